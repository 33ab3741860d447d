"""Where idle handler threads wait for calls, so that the thread which reads one can run it.

The sockets are edge-triggered in one epoll set, and so the kernel wakes one waiting thread for
each arrival. While no thread waits, the event loop watches the set instead.
"""

import asyncio
import os
import select
from collections.abc import Callable

OnReadable = Callable[[bool], None]
"""Is told whether the peer has hung up. No later event follows for bytes that it leaves unread."""


class Poller:
    """Made and closed on the loop. The rest is for any thread."""

    AVAILABLE = hasattr(select, "epoll") and hasattr(os, "eventfd")

    def __init__(self, loop: asyncio.AbstractEventLoop, on_wake: Callable[[], None]) -> None:
        self._loop = loop
        self._on_wake = on_wake
        self._sockets = select.epoll()
        self._wakeup = os.eventfd(0)
        self._sockets.register(self._wakeup, select.EPOLLIN | select.EPOLLET)
        self.readers: dict[int, OnReadable] = {}
        # Only the loop's thread may change what the loop watches, but any may change this set.
        self._for_loop = select.epoll()
        self._for_loop.register(self._sockets, select.EPOLLIN)
        loop.add_reader(self._for_loop.fileno(), self._read_on_loop)

    def add(self, descriptor: int, on_readable: OnReadable) -> None:
        self.readers[descriptor] = on_readable
        try:
            self._sockets.register(descriptor, select.EPOLLIN | select.EPOLLRDHUP | select.EPOLLET)
        except OSError:
            del self.readers[descriptor]
            raise

    def remove(self, descriptor: int) -> None:
        del self.readers[descriptor]
        self._sockets.unregister(descriptor)

    def let_loop_watch(self, watch: bool) -> None:
        self._for_loop.modify(self._sockets, select.EPOLLIN if watch else 0)

    def wake(self) -> None:
        """Has one waiting thread, or else the loop, take an event that calls `on_wake`."""
        os.eventfd_write(self._wakeup, 1)

    def wait(self) -> list[tuple[int, int]]:
        """One event, since the thread may then block and the others must not wait for it."""
        return self._sockets.poll(-1, 1)

    def dispatch(self, events: list[tuple[int, int]]) -> None:
        for descriptor, flags in events:
            if on_readable := self.readers.get(descriptor):
                on_readable(flags != select.EPOLLIN)
            elif descriptor == self._wakeup:
                self._on_wake()

    def close(self) -> None:
        """No thread may be waiting."""
        self._loop.remove_reader(self._for_loop.fileno())
        self._for_loop.close()
        self._sockets.close()
        os.close(self._wakeup)

    def _read_on_loop(self) -> None:
        self.dispatch(self._sockets.poll(0))
