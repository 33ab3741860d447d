"""Keeps a host protected when a new, empty or restored controller takes it over.

A controller refuses a change that unprotects a host by accident. But it can judge only its own
changes, not the difference between its state and what another gave the host. So if a snapshot from
another history would open the host, the host's policy stays, as held items beside the new share.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import replace

from ripstop.agent.sync.held_encryption import HeldEncryption
from ripstop.agent.sync.held_workloads import HeldWorkloads
from ripstop.agent.sync.host_state import FeedBatch, HostState
from ripstop.agent.sync.saved_state import SavedState
from ripstop.host.protection import closes_anything, held_items, hold, loses_protection
from ripstop.messages.dataplane_pb2 import ToDataplane
from ripstop.messages.feed_pb2 import PollResponse

log = logging.getLogger(__name__)

_NOTICE = (
    "the cluster does not police this host, so it keeps the policy that it had (or, if that was "
    "lost, only its failsafes); give it a HostEndpoint and a policy, or run `ripstop cleanup` on it"
)


class Takeover:
    """Stands between the feed and the host's state.

    `claim_again` tells the controller of the running workloads, and says whether that was news.
    """

    def __init__(
        self, state: HostState, saved: SavedState, claim_again: Callable[[], Awaitable[bool]]
    ) -> None:
        self._state = state
        self._claim_again = claim_again
        # While a trial has taken their place, they are kept for its undoing.
        share, fallback = saved.messages(), saved.messages(fallback=True)
        self._held = held_items(share)
        self._is_holding = bool(self._held)
        self._held = self._held or held_items(fallback)
        self.workloads = HeldWorkloads(share, fallback)
        self.encryption = HeldEncryption(share)
        self.has_batch = asyncio.Event()

    def notice(self) -> str:
        return _NOTICE if self._is_holding else ""

    async def take(self, batch: FeedBatch, response: PollResponse) -> None:
        on_trial = batch.trial is not None
        if response.store_replaced:
            self.workloads.remember(await self._state.saved_messages())
        if response.store_replaced and await self._claim_again():
            self._state.needs_snapshot = True  # This one would cut the workloads off.
        elif batch.snapshot:
            batch = await self._amended(batch, response)
            updates = self.workloads.amend(batch.updates, on_trial=on_trial)
            self.encryption.note(updates)
            if self.encryption.is_lost_by(updates):
                before = await self._state.saved_messages()
                updates = [*updates, *self.encryption.hold(before)]
            await self._state.take(replace(batch, updates=updates))
            self.has_batch.set()
        elif (
            self.workloads.may_change(batch.updates, on_trial=on_trial)
            or self.encryption.may_change(batch.updates)
            or (self._held and self._may_change_hold(batch, response))
        ):
            self._state.needs_snapshot = True
        else:
            self.encryption.note(batch.updates)
            await self._state.take(batch)

    def _may_change_hold(self, batch: FeedBatch, response: PollResponse) -> bool:
        is_decided = not self._is_holding and batch.trial is None
        is_released = self._is_holding and response.unprotected
        return is_decided or is_released or any(map(_is_about_a_host_endpoint, batch.updates))

    async def _amended(self, batch: FeedBatch, response: PollResponse) -> FeedBatch:
        if not (self._held or response.continues or response.unprotected):
            before = await self._state.saved_messages()
            self._held = hold(before) if closes_anything(before) else []
        was_holding = self._is_holding
        self._is_holding = not response.unprotected and loses_protection(self._held, batch.updates)
        if not self._is_holding:
            self._held = self._held if batch.trial else []
            return batch
        if not was_holding:
            log.warning("%s", _NOTICE)
        others = (update for update in batch.updates if not _is_about_a_host_endpoint(update))
        return replace(batch, updates=[*others, *self._held])


def _is_about_a_host_endpoint(update: ToDataplane) -> bool:
    return update.HasField("host_endpoint_update") or update.HasField("host_endpoint_remove")
