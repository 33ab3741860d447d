"""Wakes the store when `head` changes.

The events' contents are ignored, and batches are always read from the log. So a watch that is
lost, compacted or silently cut off causes a short delay, and never a missed batch.
"""

import asyncio

from ripstop.controller.store.etcd.client import Client
from ripstop.plumbing.waiting import wait_at_most

_CHECK_SECONDS = 0.5
_CHECKS_BEFORE_RENEWAL = 60


class Watch:
    def __init__(self, client: Client, key: str) -> None:
        self._client = client
        self._key = key
        self._changed = asyncio.Event()
        self.events = 0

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
        async for _ in self._client.watch(self._key):
            self.events += 1
            self._changed.set()
            self._changed = asyncio.Event()
