"""The two threads that all clients of a process share. Each starts when it is first needed."""

import asyncio
import os
import threading
from typing import Any

from ripstop.rpc.client.connection import Connection
from ripstop.rpc.transport.loops import LoopThread


class _Background:
    def __init__(self) -> None:
        self._inherited: list[LoopThread] = []
        self._reset()

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._connections: set[Connection[Any]] = set()
        self._interval = 1.0
        self._futures: LoopThread | None = None

    def future_loop(self) -> asyncio.AbstractEventLoop:
        """The loop that carries calls made with ``.future()``."""
        with self._changed:
            if self._futures is None:
                self._futures = LoopThread("ripstop-rpc-futures")
            return self._futures.loop

    def in_future_loop(self) -> bool:
        return self._futures is not None and self._futures.is_current

    def watch(self, connection: Connection[Any]) -> None:
        """Sees to its pings, and closes it once it is idle."""
        with self._changed:
            if not self._connections:
                threading.Thread(
                    target=self._check_connections, name="ripstop-rpc-keeper", daemon=True
                ).start()
            self._connections.add(connection)
            if connection.check_interval < self._interval:
                self._interval = connection.check_interval
                self._changed.notify()

    def after_fork(self) -> None:
        for connection in self._connections:
            connection.abandon()
        if self._futures:
            # Never finalised, since that would disturb the poller it shares with the parent.
            self._inherited.append(self._futures)
        self._reset()

    def _check_connections(self) -> None:
        while True:
            with self._changed:
                self._changed.wait(self._interval)
                self._connections = {each for each in self._connections if not each.closed}
                if not self._connections:
                    self._interval = 1.0
                    return
                due = [each for each in self._connections if each.quiet_too_long()]
            for connection in due:
                connection.ping_or_close()


background = _Background()
os.register_at_fork(after_in_child=background.after_fork)
