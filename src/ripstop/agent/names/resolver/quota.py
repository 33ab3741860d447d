"""Bounds on work in progress, so that one client cannot crowd out the others."""

import asyncio
from collections import Counter
from collections.abc import Coroutine, Hashable, Iterator
from contextlib import contextmanager

_running: set[asyncio.Task[None]] = set()


def spawn(work: Coroutine[None, None, None]) -> None:
    task = asyncio.create_task(work)
    _running.add(task)
    task.add_done_callback(_running.discard)


class Quota:
    def __init__(self, each: int, total: int) -> None:
        self._each = each
        self._free = total
        self._taken = Counter[Hashable]()

    @contextmanager
    def slot(self, client: Hashable) -> Iterator[bool]:
        """Yields whether the client got one of the slots."""
        if not self._free or self._taken[client] >= self._each:
            yield False
            return
        self._free -= 1
        self._taken[client] += 1
        try:
            yield True
        finally:
            self._free += 1
            self._taken[client] -= 1
            if not self._taken[client]:
                del self._taken[client]
