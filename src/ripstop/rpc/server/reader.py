"""A Reader looks after a share of the connections, on one event loop."""

import asyncio
import socket
import ssl
from collections.abc import Callable

from ripstop.rpc.server.connection import Connection
from ripstop.rpc.server.context import ServerContext
from ripstop.rpc.transport.caller import Peer
from ripstop.rpc.transport.server_session import ServerSession
from ripstop.rpc.transport.tls import Tls

_MAX_IDLE_CLOSES = 64


class Reader:
    """Its public methods are for any thread."""

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        context: ServerContext,
        clock: Callable[[], float],
        readers: int,
    ) -> None:
        self.loop = loop
        self._context = context
        self._clock = clock
        self._idle_threshold = context.limits.idle_threshold // readers
        self._max_unfinished = max(
            context.limits.max_unfinished_size // readers, 2 * context.limits.max_request_size
        )
        self._unfinished = 0
        # When each was last seen in use; until it has said who it is, when it came.
        self._last_used: dict[Connection, float] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._closed = False

    @property
    def connections(self) -> list[Connection]:
        return list(self._last_used)

    def adopt(self, sock: socket.socket, peer: Peer, tls: ssl.SSLContext | None) -> None:
        self.loop.call_soon_threadsafe(self._adopt, sock, peer, tls)

    def close_idle(self) -> None:
        """Frees some descriptors, by closing the connections that have been idle longest."""
        self.loop.call_soon_threadsafe(self._close_idle, _MAX_IDLE_CLOSES, 0.0)

    async def close(self) -> None:
        await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._close(), self.loop))

    def _on_buffered(self, growth: int) -> None:
        self._unfinished += growth
        if self._unfinished > self._max_unfinished:
            largest = max(self._last_used, key=lambda connection: connection.unfinished)
            largest.drop("unfinished frames take too much memory, and its own is the largest")

    def _on_close(self, connection: Connection) -> None:
        del self._last_used[connection]
        self._unfinished -= connection.unfinished

    def _adopt(self, sock: socket.socket, peer: Peer, tls: ssl.SSLContext | None) -> None:
        if self._closed:
            sock.close()
            return
        context = self._context
        session = ServerSession(
            context.security,
            peer,
            limit=context.limits.max_request_size,
            tls=Tls(tls) if tls else None,
        )
        connection = Connection(sock, session, context, self._on_buffered, self._on_close)
        self._last_used[connection] = self._clock()
        if self._timer is None:
            self._timer = self.loop.call_later(context.limits.sweep_interval, self._sweep)

    async def _close(self) -> None:
        self._closed = True
        if self._timer:
            self._timer.cancel()
        for connection in self.connections:
            connection.close()

    def _sweep(self) -> None:
        limits = self._context.limits
        self._timer = self.loop.call_later(limits.sweep_interval, self._sweep)
        now = self._clock()
        for connection in self.connections:
            if connection.responder.stuck_for(now) >= limits.purge_timeout:
                connection.drop("it does not read its responses")
            elif not connection.identified:
                if now - self._last_used[connection] >= limits.handshake_timeout:
                    connection.drop("it did not finish its handshake in time")
            elif connection.received_data or connection.busy:
                connection.received_data = False
                self._last_used[connection] = now
        if (surplus := len(self._last_used) - self._idle_threshold) > 0:
            self._close_idle(surplus, limits.idle_timeout)

    def _close_idle(self, count: int, idle_for: float) -> None:
        cutoff = self._clock() - idle_for
        idle = [each for each, used in self._last_used.items() if used <= cutoff and not each.busy]
        idle.sort(key=lambda each: (each.received_data and each.identified, self._last_used[each]))
        for connection in idle[:count]:
            connection.close()
