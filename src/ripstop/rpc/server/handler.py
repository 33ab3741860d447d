"""Handlers take calls from a queue and run them. This has the one for the event loop."""

import asyncio
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from time import monotonic, perf_counter
from typing import Any

from ripstop.rpc.errors import RemoteError
from ripstop.rpc.server.call import Call, running
from ripstop.rpc.server.call_queue import CallQueue
from ripstop.rpc.server.responder import Responder
from ripstop.rpc.server.retry_cache import RetryCache

# After this many seconds of calls the loop goes back to its sockets, and to its other work.
_MAX_TURN = 0.002
_CANCELLED = "java.util.concurrent.CancellationException"


class Handler(ABC):
    def __init__(self, queue: CallQueue, cache: RetryCache | None) -> None:
        self.queue = queue
        self._retry_cache = cache

    @abstractmethod
    def wake(self) -> None:
        """Says that calls have been queued. For any thread."""

    @abstractmethod
    async def stop(self, deadline: float) -> None:
        """Waits until the deadline for handlers that still run."""

    def _begin(self, call: Call) -> bool:
        """Whether the call is to run now."""
        connection = call.connection
        if connection.closed:
            return False
        if connection.responder.congested:
            connection.postpone(call)
            return False
        call.started = perf_counter()
        cache = self._retry_cache
        if cache and call.route.operation.method.at_most_once and cache.intercept(call):
            return False
        running.set(call)
        return True

    def _run(self, call: Call) -> None:
        """Its Responder may hold the result until it is flushed."""
        try:
            result = call.route.operation.handler(*call.arguments)
        except (Exception, asyncio.CancelledError, SystemExit) as error:
            call.fail(error)
            return
        if isinstance(result, Future):
            _cancel_with_connection(call, result.cancel)
            result.add_done_callback(partial(_finish_deferred, call))
        else:
            call.succeed(result, hold=True)


class LoopHandler(Handler):
    """Runs inline handlers at once, and each async one as a task, which holds no thread."""

    def __init__(
        self, queue: CallQueue, cache: RetryCache | None, loop: asyncio.AbstractEventLoop
    ) -> None:
        super().__init__(queue, cache)
        self._loop = loop
        self._thread = threading.get_ident()
        self._variables = copy_context()
        self._scheduled = False
        self._tasks: set[asyncio.Task[None]] = set()

    def wake(self) -> None:
        if self._scheduled:
            return
        self._scheduled = True
        if threading.get_ident() == self._thread:
            self._take_turn()
        else:
            self._loop.call_soon_threadsafe(self._take_turn, context=self._variables)

    async def stop(self, deadline: float) -> None:
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=max(deadline - monotonic(), 0))

    def _take_turn(self) -> None:
        queue = self.queue
        held: set[Responder] = set()
        try:
            end = perf_counter() + _MAX_TURN
            while queue.length and (call := queue.poll()):
                if self._begin(call):
                    if call.route.is_async:
                        self._spawn(call)
                    else:
                        self._run(call)
                        responder = call.connection.responder
                        if responder.batch_full or not queue.length:
                            responder.flush()
                        else:
                            held.add(responder)
                if call.started > end:
                    break
        finally:
            running.set(None)
            self._scheduled = False
            if queue.length:
                self._scheduled = True
                self._loop.call_soon(self._take_turn)
            for responder in held:
                responder.flush()

    def _spawn(self, call: Call) -> None:
        task = self._loop.create_task(self._await(call))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        _cancel_with_connection(call, partial(self._loop.call_soon_threadsafe, task.cancel))

    async def _await(self, call: Call) -> None:
        try:
            result = await call.route.operation.handler(*call.arguments)
        except asyncio.CancelledError:
            call.answer(RemoteError("The call was cancelled", java_class=_CANCELLED))
            raise
        except (Exception, SystemExit) as error:
            call.fail(error)
        else:
            call.succeed(result)
        finally:
            call.connection.deferred.pop(call, None)


def _cancel_with_connection(call: Call, cancel: Callable[[], object]) -> None:
    # An at-most-once call runs to its end: its client will come back for the result.
    if not call.route.operation.method.at_most_once:
        call.connection.deferred[call] = cancel
        if call.connection.closed:
            cancel()


def _finish_deferred(call: Call, result: Future[Any]) -> None:
    call.connection.deferred.pop(call, None)
    if result.cancelled():
        call.answer(RemoteError("The call was cancelled", java_class=_CANCELLED))
    elif (error := result.exception()) is not None:
        call.fail(error)
    else:
        call.succeed(result.result())
