"""The connections to one server as one user, which are opened again as they end."""

import asyncio
import math
import threading
import weakref
from concurrent.futures import Future
from time import monotonic
from typing import Any, cast

from ripstop.rpc.client.asynchronous import AsyncConnection
from ripstop.rpc.client.background import background
from ripstop.rpc.client.blocking import BlockingConnection
from ripstop.rpc.client.connection import Call, Connection, Overdue, StaleConnectionError
from ripstop.rpc.client.dial import ConnectionId, Settings, dial
from ripstop.rpc.errors import ConnectError, DeadlineExceededError

Driver = asyncio.AbstractEventLoop | None
"""What drives a connection: an event loop, or None for the blocking callers themselves."""
Started = tuple[AsyncConnection, asyncio.Future[bytes]]
"""A call's connection, whose `finish` must follow, and its reply."""


class DialDeadlineError(ConnectError, DeadlineExceededError):
    """The call's time ran out before there was a connection to send it on."""


class Channel:
    """Has one connection for each driver, and dials when that is missing or has ended."""

    def __init__(self, target: ConnectionId, client_id: bytes, settings: Settings) -> None:
        self.address = target.address
        self.users: weakref.WeakSet[object] = weakref.WeakSet()
        self._target = target
        self._settings = settings
        self.reset(client_id)

    def reset(self, client_id: bytes) -> None:
        self._client_id = client_id
        self._lock = threading.Lock()
        self._current: dict[Driver, Any] = {}
        self._open: list[Connection[Any]] = []
        self._dials: dict[Driver, Future[Any]] = {}

    def call(self, call: Call, overdue_at: float = math.inf) -> bytes:
        connection: BlockingConnection | None = self._current.get(None)
        if connection is not None and connection.usable:
            try:
                return connection.call(call, overdue_at)
            except StaleConnectionError:
                pass
        return self.connect(call.dial_deadline()).call(call, overdue_at)

    async def call_async(self, call: Call, overdue_at: float = math.inf) -> bytes:
        started = self.start(call, overdue_at) or await self.dial_and_start(call, overdue_at)
        connection, reply = started
        try:
            body = await reply
        except Overdue as overdue:
            overdue.reply.add_done_callback(lambda _: connection.finish(call))
            raise
        except BaseException:
            connection.finish(call)
            raise
        connection.finish(call)
        return body

    def start(self, call: Call, overdue_at: float = math.inf) -> Started | None:
        """Sends the call on the running loop's connection, if it has one."""
        connection: AsyncConnection | None = self._current.get(asyncio.get_running_loop())
        try:
            if connection and connection.usable:
                return connection, connection.start(call, overdue_at)
        except StaleConnectionError:
            pass
        return None

    async def dial_and_start(self, call: Call, overdue_at: float = math.inf) -> Started:
        connection = await self._connect_async(asyncio.get_running_loop(), call.dial_deadline())
        return connection, connection.start(call, overdue_at)

    def connect(self, deadline: float) -> BlockingConnection:
        try:
            return cast(BlockingConnection, self._dial(None).result(deadline - monotonic()))
        except TimeoutError:
            raise self._connect_timeout() from None

    def retire(self) -> None:
        """The connections take no more calls, and close once they are idle."""
        with self._lock:
            self._current = {}

    def close(self) -> None:
        with self._lock:
            connections, self._open = self._open, []
            self._current.clear()
            self._dials.clear()
        for connection in connections:
            connection.close()

    async def _connect_async(
        self, loop: asyncio.AbstractEventLoop, deadline: float
    ) -> AsyncConnection:
        try:
            async with asyncio.timeout(deadline - monotonic()):
                return cast(AsyncConnection, await asyncio.wrap_future(self._dial(loop)))
        except TimeoutError:
            raise self._connect_timeout() from None

    def _connect_timeout(self) -> DialDeadlineError:
        return DialDeadlineError(f"the deadline passed while connecting to {self.address}")

    def _dial(self, driver: Driver) -> Future[Any]:
        """Everyone who needs a connection waits for the same dial, each until its own deadline."""
        with self._lock:
            if driver in self._dials:
                return self._dials[driver]
            result: Future[Any] = Future()
            result.set_running_or_notify_cancel()
            connection = self._current.get(driver)
            if connection is not None and connection.usable:
                result.set_result(connection)
            else:
                threading.Thread(
                    target=self._run_dial,
                    args=(driver, result),
                    name="ripstop-rpc-dial",
                    daemon=True,
                ).start()
                self._dials[driver] = result
            return result

    def _run_dial(self, driver: Driver, result: Future[Any]) -> None:
        try:
            parts = (self.address, *dial(self._target, self._client_id, self._settings))
        except Exception as error:
            with self._lock:
                if self._dials.get(driver) is result:
                    del self._dials[driver]
            result.set_exception(error)
            return
        connection: Connection[Any]
        if driver is None:
            connection = BlockingConnection(*parts, self._settings)
        else:
            connection = AsyncConnection(*parts, self._settings, driver)
        if self._adopt(driver, result, connection):
            background.watch(connection)
            result.set_result(connection)
        else:
            connection.abandon()
            result.set_exception(ConnectError(f"closed while connecting to {self.address}"))

    def _adopt(self, driver: Driver, dialled: Future[Any], connection: Connection[Any]) -> bool:
        with self._lock:
            if self._dials.get(driver) is not dialled:
                return False
            del self._dials[driver]
            self._current = {key: each for key, each in self._current.items() if each.usable}
            self._current[driver] = connection
            self._open = [each for each in self._open if not each.closed] + [connection]
            return True
