"""The feed: serves each host its share (see `calc.shares`) by long poll.

A host polls with its cursor, the revision and stamp that it last received. If this controller has
seen that cursor, the answer is the changes since, as soon as there are any. Otherwise it is a
snapshot. The host keeps the cursor, so it may poll any controller.

An answer is computed at one revision, and then sent in pages. Only the last page carries the new
cursor, so a host applies all of it or none. A controller that has lost its store starts no answer,
and an expired trial is never sent.
"""

import asyncio
import os
from collections import deque
from dataclasses import dataclass

from ripstop.calc.shares import EVERY_HOST, Shares
from ripstop.controller.claims import Claims
from ripstop.controller.encryption import caller_address
from ripstop.controller.nodes import Nodes
from ripstop.controller.protection import MARK_PREFIX
from ripstop.controller.replica import Replica
from ripstop.controller.share_keeper import ShareKeeper
from ripstop.controller.store import Batch
from ripstop.controller.trials import Trials
from ripstop.controller.trust.access import Access
from ripstop.controller.trust.credentials import changed_hosts
from ripstop.messages.feed_pb2 import Cursor, NodeReport, PollRequest, PollResponse, ReportResponse

MAX_PAGE_BYTES = 1 << 20
_MAX_WAIT_MS = 60_000


@dataclass
class _PagedBatch:
    """The unsent pages of a batch. They stay as they were at its revision."""

    updates: deque[bytes]
    cursor: Cursor
    snapshot: bool
    store_replaced: bool
    continues: bool
    unprotected: bool
    trial_change: int
    next_page: bytes = b""


class FeedService:
    def __init__(
        self,
        replica: Replica,
        shares: Shares,
        keeper: ShareKeeper,
        claims: Claims,
        trials: Trials,
        nodes: Nodes,
        access: Access,
    ) -> None:
        self._replica = replica
        self._shares = shares
        self._keeper = keeper
        self._claims = claims
        self._last_claim: dict[str, int] = {}
        self._trials = trials
        self._nodes = nodes
        self._access = access
        self._waiting: dict[str, set[asyncio.Future[None]]] = {}
        self._transfers: dict[str, _PagedBatch] = {}

    def on_batch(self, batch: Batch, *, reloaded: bool) -> None:
        if reloaded:
            self._last_claim.clear()
        # A host waits for the revision of its claim, also if that leaves its share as it was.
        claimed = self._claims.take_touched()
        self._last_claim |= dict.fromkeys(claimed, batch.revision)
        touched = claimed.union(self._shares.take_touched())
        if EVERY_HOST in touched or self._trials.last_change == batch.revision:
            touched = set(self._waiting)
        # A poll whose certificate was revoked ends at once.
        for host in changed_hosts(batch.changes).union(touched):
            for waiter in self._waiting.get(host, ()):
                _wake(waiter)

    def end_polls(self) -> None:
        for waiters in self._waiting.values():
            for waiter in waiters:
                _wake(waiter)

    async def poll(self, request: PollRequest) -> PollResponse:
        self._access.require_node(request.node)
        if request.next_page:
            return self._continue(request.node, request.next_page)
        with self._replica.standby_if_unavailable():
            await self._keeper.work_out(request.node)
            if request.snapshot or not self._replica.has_seen(request.after):
                # The host may have come from a controller that is ahead of this one.
                await self._replica.catch_up()
            elif not self._has_changes(request.node, request.after.revision):
                await self._wait(request.node, min(request.wait_ms, _MAX_WAIT_MS) / 1000)
            # A host that has taken an expired trial back must not be handed it again.
            while (trial := self._trials.current) and not trial.remaining_ms:
                self._replica.require_available()
                await self._wait(request.node, _MAX_WAIT_MS / 1000)
            self._replica.require_available()
        self._access.require_node(request.node)
        if request.node not in self._shares:  # it was removed meanwhile
            return await self.poll(request)
        return self._page(request.node, self._begin(request))

    async def report(self, request: NodeReport) -> ReportResponse:
        self._access.require_node(request.node)
        if request.facts.HasField("encryption"):
            request.facts.encryption.seen_from = caller_address()
        with self._replica.standby_if_unavailable():
            self._nodes.record_report(request)
        return ReportResponse()

    def _has_changes(self, host: str, revision: int) -> bool:
        last_claim = self._last_claim.get(host, 0)
        return max(self._shares.last_change(host), self._trials.last_change, last_claim) > revision

    async def _wait(self, host: str, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        waiter = loop.create_future()
        timer = loop.call_later(seconds, _wake, waiter)
        self._waiting.setdefault(host, set()).add(waiter)
        try:
            await waiter
        finally:
            timer.cancel()
            self._waiting[host].remove(waiter)
            if not self._waiting[host]:
                del self._waiting[host]

    def _begin(self, request: PollRequest) -> _PagedBatch:
        host, after, replica = request.node, request.after, self._replica
        in_any_release = Cursor(
            revision=after.revision, stamp=after.stamp, release=replica.cursor.release
        )
        updates = None
        if not request.snapshot and replica.has_seen(after):
            updates = self._shares.updates_since(host, after.revision)
        return _PagedBatch(
            deque(self._shares.snapshot(host) if updates is None else updates),
            replica.cursor,
            snapshot=updates is None,
            store_replaced=after.revision > replica.revision or replica.has_diverged(after),
            # A host under a new name brings the state of its old one.
            continues=replica.has_seen(in_any_release)
            and self._nodes.was_member_at(host, after.revision),
            unprotected=replica.get(MARK_PREFIX + host) is not None,
            trial_change=self._trials.last_change,
        )

    def _continue(self, host: str, page: bytes) -> PollResponse:
        transfer = self._transfers.get(host)
        # The trial that the last page names must be the one that the batch was made under.
        if not transfer or (transfer.next_page, transfer.trial_change) != (
            page,
            self._trials.last_change,
        ):
            return PollResponse(page_expired=True)
        return self._page(host, transfer)

    def _page(self, host: str, transfer: _PagedBatch) -> PollResponse:
        page, size = [], 0
        while transfer.updates and size < MAX_PAGE_BYTES:
            page.append(transfer.updates.popleft())
            size += len(page[-1])
        if transfer.updates:
            transfer.next_page = os.urandom(8)
            self._transfers[host] = transfer
            return PollResponse(updates=page, next_page=transfer.next_page)
        self._transfers.pop(host, None)
        return PollResponse(
            updates=page,
            cursor=transfer.cursor,
            snapshot=transfer.snapshot,
            store_replaced=transfer.store_replaced,
            continues=transfer.continues,
            unprotected=transfer.unprotected,
            trial=self._trials.current,
        )


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)
