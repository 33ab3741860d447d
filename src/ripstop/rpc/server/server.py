"""The server: it puts the parts together, starts them and stops them.

::

    Listener -> Reader -> CallQueue -> Handler -> Responder
"""

import asyncio
import copy
import itertools
import os
import signal
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic
from typing import Self

from ripstop.rpc.server.call_queue import CallQueue, FairCallQueue
from ripstop.rpc.server.connection import Connection
from ripstop.rpc.server.context import Limits, ServerContext
from ripstop.rpc.server.handler import LoopHandler
from ripstop.rpc.server.listener import ListenAddress, Listener
from ripstop.rpc.server.metrics import Counters, Metrics
from ripstop.rpc.server.reader import Reader
from ripstop.rpc.server.retry_cache import RetryCache
from ripstop.rpc.server.router import Router, Service, make_dispatchers
from ripstop.rpc.server.thread_handler import ThreadHandler
from ripstop.rpc.transport.address import Address
from ripstop.rpc.transport.handshake import SecurityPolicy
from ripstop.rpc.transport.loops import LoopThread

_DEFAULT_GRACE = 5.0
# How long a handler gets to clean up after it has been cancelled.
_CLEAN_UP = 1.0


@dataclass
class ServerConfig:
    """What a `ServerBuilder` has collected."""

    services: list[Service] = field(default_factory=list)
    addresses: list[ListenAddress] = field(default_factory=list)
    security: SecurityPolicy = field(default_factory=SecurityPolicy)
    limits: Limits = field(default_factory=Limits)
    handlers: int = 8
    readers: int = 1
    capacity: int = 1000
    fair: bool = False
    backoff: bool = False
    retry_cache: tuple[float, int] | None = None
    clock: Callable[[], float] = monotonic


class Server:
    """Runs once: on a thread of its own with `start`, or in your event loop with `start_async`."""

    def __init__(self, config: ServerConfig) -> None:
        self._config = config
        self._dispatchers = make_dispatchers(config.services)
        self._context: ServerContext | None = None
        self._listeners: list[Listener] = []
        self._readers: list[Reader] = []
        self._reader_threads: list[LoopThread] = []
        self._own_thread: LoopThread | None = None
        self._stopping = threading.Lock()
        self._stopped = threading.Event()
        self._pid = 0

    @property
    def addresses(self) -> list[Address]:
        """In the order of the `listen` calls, with the ports that were picked."""
        self._running()
        return [listener.address for listener in self._listeners]

    @property
    def address(self) -> Address:
        return self.addresses[0]

    def start(self) -> Self:
        """Returns once it is listening. Raises OSError if it cannot."""
        thread = LoopThread("ripstop-rpc-server")
        try:
            thread.run(self.start_async())
        except BaseException:
            thread.stop()
            raise
        self._own_thread = thread
        return self

    def stop(self, grace: float = _DEFAULT_GRACE) -> None:
        """Like `stop_async`, for a server that was begun with `start`."""
        if self._is_inherited:
            return
        if self._own_thread and self._own_thread.is_current:
            raise RuntimeError("stop() would block the server's own loop: call it from a thread")
        with self._stopping:
            if self._own_thread:
                self._own_thread.run(self.stop_async(grace))
                self._own_thread.stop()
                self._own_thread = None
            elif self._context and not self._stopped.is_set():
                raise RuntimeError("this server runs in your event loop: await stop_async()")

    def serve_forever(self) -> None:
        """Starts if need be, and serves until Ctrl-C, SIGTERM or a `stop` from another thread."""
        if self._context is None:
            self.start()
        in_main_thread = threading.current_thread() is threading.main_thread()
        if in_main_thread:
            previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            self._stopped.wait()
        except KeyboardInterrupt:
            pass
        finally:
            if in_main_thread:
                signal.signal(signal.SIGTERM, previous)
            self.stop()

    async def start_async(self) -> Self:
        """Starts in the running loop, where async and inline handlers will run too."""
        if self._context is not None:
            raise RuntimeError("a server runs only once: build another")
        config, self._pid = self._config, os.getpid()
        loop = asyncio.get_running_loop()
        context = self._context = self._assemble(loop)
        self._reader_threads = [
            LoopThread(f"ripstop-rpc-reader-{index}") for index in range(1, config.readers)
        ]
        self._readers = [
            Reader(each, context, config.clock, config.readers)
            for each in (loop, *(thread.loop for thread in self._reader_threads))
        ]
        in_turn = itertools.cycle(self._readers)
        try:
            for listen in config.addresses:
                self._listeners.append(Listener(listen, in_turn, context.counters))
        except BaseException:
            await self.stop_async(0)
            raise
        return self

    async def stop_async(self, grace: float = _DEFAULT_GRACE) -> None:
        """Takes no more calls, and gives those that it has `grace` seconds to finish.

        Calls that come meanwhile get a StandbyError, which sends their clients to another server.
        """
        if self._is_inherited:
            return
        if self._own_thread and not self._own_thread.is_current:
            await asyncio.to_thread(self.stop, grace)
            return
        context = self._context
        if context is None or context.stopping:
            return
        context.stopping = True
        for listener in self._listeners:
            listener.close()
        deadline = monotonic() + grace
        try:
            while monotonic() < deadline and any(each.busy for each in self._connections()):
                await asyncio.sleep(0.01)
        finally:
            for reader in self._readers:
                await reader.close()
            deadline = max(deadline, monotonic() + _CLEAN_UP)
            for handler in context.handlers:
                await handler.stop(deadline)
            for thread in self._reader_threads:
                thread.stop()
            self._stopped.set()

    def metrics(self) -> Metrics:
        context = self._running()
        responders = [connection.responder for connection in self._connections()]
        return Metrics(
            open_connections=len(responders),
            queued_calls=sum(handler.queue.length for handler in context.handlers),
            unanswered_calls=sum(responder.unanswered for responder in responders),
            unsent_bytes=sum(responder.unsent for responder in responders),
            counters=copy.copy(context.counters),
            methods=copy.deepcopy(context.router.metrics.copy()),
        )

    def __enter__(self) -> Self:
        return self if self._own_thread else self.start()

    def __exit__(self, *exception: object) -> None:
        self.stop()

    async def __aenter__(self) -> Self:
        return await self.start_async()

    async def __aexit__(self, *exception: object) -> None:
        await self.stop_async()

    @property
    def _is_inherited(self) -> bool:
        """In a forked child there is nothing to stop."""
        return self._pid not in (0, os.getpid())

    def _assemble(self, loop: asyncio.AbstractEventLoop) -> ServerContext:
        config = self._config
        counters = Counters()
        bounds = config.retry_cache
        cache = RetryCache(*bounds, config.clock, counters) if bounds else None
        handlers = (
            LoopHandler(self._new_queue(), cache, loop),
            ThreadHandler(self._new_queue(), cache, config.handlers, loop),
        )
        router = Router(self._dispatchers)
        return ServerContext(
            router, handlers, config.security, config.limits, config.backoff, counters
        )

    def _new_queue(self) -> CallQueue:
        if self._config.fair:
            return FairCallQueue(self._config.capacity, self._config.clock)
        return CallQueue(self._config.capacity)

    def _running(self) -> ServerContext:
        if self._context is None:
            raise RuntimeError("the server has not been started")
        return self._context

    def _connections(self) -> list[Connection]:
        return [connection for reader in self._readers for connection in reader.connections]
