"""Wakes the store when `head` changes.

Batches are always read from the log, and never taken from the events. So a watch that is
lost, compacted or silently cut off causes a short delay, and never a missed batch.
"""

import asyncio

from ripstop.controller.store.etcd.client import Client
from ripstop.plumbing.waiting import wait_at_most

_CHECK_SECONDS = 0.5
_CHECKS_BEFORE_RENEWAL = 60
_OWN_EVENT_SECONDS = 0.05


class Watch:
    def __init__(self, client: Client, key: str) -> None:
        self._client = client
        self._key = key
        self._changed = asyncio.Event()
        self.events = 0
        self.own_value = b""
        """What this store is writing. Its writer has the batch, so that event is passed on late:
        reading the log at once would hold up the hosts' updates."""

    async def wait(self, deadline: float) -> None:
        await wait_at_most(self._changed, deadline - asyncio.get_running_loop().time())

    async def run(self) -> None:
        while True:
            member = self._client.preferred
            async with asyncio.TaskGroup() as tasks:
                listening = tasks.create_task(self._listen())
                for _ in range(_CHECKS_BEFORE_RENEWAL):
                    await asyncio.sleep(_CHECK_SECONDS)
                    if listening.done() or member != self._client.preferred:
                        break
                listening.cancel()

    async def _listen(self) -> None:
        async for values in self._client.watch(self._key):
            if values == [self.own_value]:
                asyncio.get_running_loop().call_later(_OWN_EVENT_SECONDS, self._wake)
            else:
                self._wake()

    def _wake(self) -> None:
        self.events += 1
        self._changed.set()
        self._changed = asyncio.Event()
