"""Hearing at once of a new revision.

etcd's watch only rings the bell, and the news itself is always read. So a watch that is lost,
compacted or silently cut off costs a moment's delay, and never a batch.
"""

import asyncio
import contextlib

from ripstop.controller.store.etcd.gateway import Gateway

_CHECK_SECONDS = 0.5
_CHECKS_BEFORE_RENEWAL = 60


class Watch:
    def __init__(self, gateway: Gateway, key: str) -> None:
        self._gateway = gateway
        self._key = key
        self._rung = asyncio.Event()
        self.rings = 0

    async def wait(self, deadline: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                await self._rung.wait()

    async def run(self) -> None:
        while True:
            member = self._gateway.favourite
            async with asyncio.TaskGroup() as tasks:
                listening = tasks.create_task(self._listen())
                for _ in range(_CHECKS_BEFORE_RENEWAL):
                    await asyncio.sleep(_CHECK_SECONDS)
                    if listening.done() or member != self._gateway.favourite:
                        break
                listening.cancel()

    async def _listen(self) -> None:
        async for _ in self._gateway.signs_of_change(self._key):
            self.rings += 1
            self._rung.set()
            self._rung = asyncio.Event()
