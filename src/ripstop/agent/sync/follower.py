"""Follows the feed: polls whichever controller answers, and joins pages into batches."""

import asyncio
import logging
from collections.abc import Callable

from ripstop import rpc
from ripstop.agent.sync.host_state import FeedBatch, HostState
from ripstop.agent.sync.takeover import Takeover
from ripstop.messages.dataplane_pb2 import ToDataplane
from ripstop.messages.feed_pb2 import PollRequest, PollResponse
from ripstop.messages.items import is_item
from ripstop.plumbing.backoff import Backoff
from ripstop.protocols.feed import FeedProtocol

log = logging.getLogger(__name__)

_FIRST_PAUSE = 0.02
_MAX_PAUSE = 1.0
_DISK_RETRY_SECONDS = 1.0
_MAX_TIMEOUT = 60.0
_HEAD_START_SECONDS = 0.005


class FeedFollower:
    def __init__(
        self,
        feed: FeedProtocol,
        node: str,
        state: HostState,
        takeover: Takeover,
        *,
        can_fail_over: bool,
    ) -> None:
        self._feed = feed
        self._node = node
        self._state = state
        self._takeover = takeover
        # Only a poll that comes back shows that a controller is alive, so with another one to
        # turn to, polls are short.
        self._long_poll = 1.0 if can_fail_over else 10.0
        self._min_timeout = self._timeout = 1.5 if can_fail_over else 10.0
        self.notice = ""
        self.is_connected = False
        self.failure = ""
        """Why no controller answers, once that has lasted longer than a failover."""
        self.on_connection: Callable[[], None] = lambda: None
        """Called when `is_connected` has changed."""
        self.has_failed = asyncio.Event()

    async def run(self) -> None:
        backoff = Backoff(_FIRST_PAUSE, _MAX_PAUSE, factor=1.5)
        while True:
            try:
                await self._take_next_batch()
            except rpc.RpcError as error:
                self._set_connected(False)
                self.has_failed.set()
                has_warned, pause = backoff.is_at_longest, backoff.next_pause()
                self.failure = str(error) if backoff.is_at_longest else ""
                if backoff.is_at_longest and not has_warned:
                    log.warning("no controller answers; the rules stay in force: %s", error)
                if isinstance(error, rpc.DeadlineExceededError):
                    # It may only be busy, and giving up on it at once would keep it so.
                    self._timeout = min(self._timeout * 2, _MAX_TIMEOUT)
                await asyncio.sleep(pause)
                continue
            if backoff.is_at_longest:
                log.info(
                    "the controller answers again, at revision %d", self._state.cursor.revision
                )
            backoff.reset()
            self._timeout = self._min_timeout
            if self._state.disk_problem:
                await asyncio.sleep(_DISK_RETRY_SECONDS)

    async def _take_next_batch(self) -> None:
        batch, response = await self._next_batch()
        self._set_connected(True)
        self.failure = ""
        await self._takeover.take(batch, response)
        # Polling at once would take the interpreter's lock from the dataplane's thread.
        await self._state.wait_for_dataplane(_HEAD_START_SECONDS)

    def _set_connected(self, is_connected: bool) -> None:
        if is_connected != self.is_connected:
            self.is_connected = is_connected
            self.on_connection()

    async def _next_batch(self) -> tuple[FeedBatch, PollResponse]:
        """With its last page."""
        updates: list[ToDataplane] = []
        next_page = b""
        while True:
            response = await self._poll(next_page)
            if response.page_expired:
                updates, next_page = [], b""
                continue
            updates += filter(is_item, map(ToDataplane.FromString, response.updates))
            next_page = response.next_page
            if not next_page:
                break
        if response.store_replaced:
            self.notice = (
                f"the store went back in time or was replaced: from revision "
                f"{self._state.cursor.revision} to {response.cursor.revision}"
            )
            log.warning("%s; following it", self.notice)
        trial = response.trial if response.HasField("trial") else None
        return FeedBatch(updates, response.cursor, response.snapshot, trial), response

    async def _poll(self, next_page: bytes) -> PollResponse:
        request = PollRequest(
            node=self._node,
            after=self._state.cursor,
            snapshot=self._state.needs_snapshot,
            wait_ms=int(self._long_poll * 1000),
            next_page=next_page,
        )
        retry = rpc.RetryPolicy(attempts=1, attempt_timeout=self._long_poll + self._timeout)
        poll = self._feed.poll.with_options(retry=retry, timeout=10 * _MAX_TIMEOUT)
        return await poll.aio(request)
