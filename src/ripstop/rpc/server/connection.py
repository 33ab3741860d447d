"""One client's connection to the server: it turns the bytes that arrive into queued calls.

A decoded call goes into the connection's backlog, and from there to a Handler's queue.

- It belongs to its Reader's loop, but for what `CallConnection` lists. While it brings only calls
  for plain handlers, it is lent to their threads, which read it themselves. At anything else they
  give it back: a call for the loop, half a frame, a full queue, an error or the end of the stream.
- While the backlog is not empty, or too many response bytes are unsent, the socket is not read.
  TCP then slows the client, so what one connection can make the server hold is bounded.
- Each request gets one response, unless the connection closes first. Closing cancels its
  deferred calls, except those of at-most-once methods.
"""

import asyncio
import contextlib
import logging
import socket
import threading
from collections import deque
from collections.abc import Callable
from contextvars import copy_context
from time import perf_counter

from ripstop.rpc.errors import ErrorCode, RemoteError, RetriableError, StandbyError
from ripstop.rpc.protobuf.meta_info import ProtocolMetaInfo
from ripstop.rpc.server.call import Call
from ripstop.rpc.server.context import ServerContext
from ripstop.rpc.server.responder import Responder
from ripstop.rpc.transport.caller import Caller
from ripstop.rpc.transport.headers import error_response
from ripstop.rpc.transport.server_session import CloseConnection, Request, ServerSession

log = logging.getLogger("ripstop.rpc.server")

# Lending and giving back cost as much as a few hand-overs, so mixed traffic stays with the loop.
_PLAIN_CALLS_BEFORE_LENDING = 8


class Connection:
    def __init__(
        self,
        sock: socket.socket,
        session: ServerSession,
        context: ServerContext,
        on_buffered: Callable[[int], None],
        on_close: Callable[["Connection"], None],
    ) -> None:
        self._socket = sock
        self._session = session
        self._context = context
        _, self._threads = context.handlers
        self._on_buffered = on_buffered
        self._on_close = on_close
        self._loop = asyncio.get_running_loop()
        self._permitted = {ProtocolMetaInfo.spec.name}
        self._backlog: deque[Call] = deque()
        self._reading = False
        self._blocked = False
        self._plain_calls = 0  # in a row
        self._ended = False
        self._failure: tuple[str, bytes] | None = None  # The arguments of `drop`.
        self._variables = copy_context()
        self._lent = False
        # Held by a handler thread while it reads, and by the loop to take the connection back.
        self._lending = threading.Lock()
        self.responder = Responder(
            sock, session.seal, self._loop, context.limits.max_unsent_size, self._resume, self.drop
        )
        self.deferred: dict[Call, Callable[[], object]] = {}
        self.closed = False
        self.unfinished = 0
        """Bytes of half-received frames, as last told to the Reader."""
        self.received_data = False
        """Set whenever bytes arrive, for the Reader to see and clear."""
        self._set_reading(True)

    @property
    def identified(self) -> bool:
        return self._session.caller is not None

    @property
    def busy(self) -> bool:
        return self.responder.busy

    def postpone(self, call: Call) -> None:
        self._soon(self._requeue, call)

    def drop(self, reason: str, last_response: bytes = b"") -> None:
        log.info("closing the connection from %s: %.300r", self._session.peer, reason)
        self._context.counters.dropped_connections += 1
        self.close(last_response)

    def close(self, last_response: bytes = b"") -> None:
        if self.closed:
            return
        self._take_back()
        self.closed = True
        self._set_reading(False)
        self._backlog.clear()
        self._session.discard()
        try:
            self.responder.close(last_response)
        finally:
            self._socket.close()
            self._on_close(self)
            for cancel in list(self.deferred.values()):
                cancel()
            self.deferred.clear()

    def _on_readable(self) -> None:
        self._read()
        try:
            self._admit()
        except Exception:
            self.drop(*self._internal_error())
        if self._plain_calls >= _PLAIN_CALLS_BEFORE_LENDING:
            self._lend()

    def _read(self) -> bool:
        """Adds to the backlog, or notes a failure. True if the socket has no more for now."""
        session = self._session
        size = session.read_size
        try:
            data = self._socket.recv(size)
        except BlockingIOError:
            return True
        except OSError:
            data = b""
        if not data:
            self._ended = True
            return False
        self.received_data = True
        try:
            if session.caller is not None:
                requests = session.receive(data)
            else:
                requests = self._shake_hands(data)
            if requests:
                assert session.caller is not None
                self._accept(requests, session.caller)
        except CloseConnection as closing:
            self._failure = str(closing), closing.last_response
            return False
        except Exception:
            self._failure = self._internal_error()
            return False
        return len(data) < size

    def _internal_error(self) -> tuple[str, bytes]:
        log.exception("cannot serve the connection from %s", self._session.peer)
        return "an internal error", b""

    def _shake_hands(self, data: bytes) -> list[Request]:
        try:
            return self._session.receive(data)
        finally:
            if output := self._session.handshake_output():
                self.responder.send_sealed(output)

    def _lend(self) -> None:
        poller = self._threads.poller
        if poller and self._reading and not self.unfinished:
            with self._lending, contextlib.suppress(OSError):  # The loop can go on reading.
                poller.add(self._socket.fileno(), self._read_lent)
                self._lent = True
                self._set_reading(False)

    def _read_lent(self, hung_up: bool) -> None:
        with self._lending:
            if not self._lent:
                return
            drained = not hung_up and self._read()
            if drained and self._plain_calls >= len(self._backlog):  # None is for the loop.
                self._enqueue()
            if not drained or self._backlog or self._session.buffered or self.responder.congested:
                self._end_loan()
                self._soon(self._resume)
        if self._threads.queue.length:
            self._threads.wake()

    def _take_back(self) -> None:
        with self._lending:
            if self._lent:
                self._end_loan()

    def _end_loan(self) -> None:
        poller = self._threads.poller
        assert poller is not None
        poller.remove(self._socket.fileno())
        self._lent = False
        self._plain_calls = 0

    def _accept(self, requests: list[Request], caller: Caller) -> None:
        context = self._context
        room = context.limits.max_calls_per_connection - self.responder.unanswered
        self.responder.received += len(requests)
        now = perf_counter()
        for header, call_id, body in requests:
            try:
                if context.stopping:
                    raise StandbyError("The server is stopping")
                if room <= 0:
                    raise self._too_busy()
                route, arguments = context.router.route(header.kind, body, caller)
                protocol = route.operation.method.protocol
                if protocol not in self._permitted:
                    context.security.authorize(caller, protocol)
                    self._permitted.add(protocol)
            except RemoteError as error:
                if error.fatal:
                    raise CloseConnection.fatal(header.of(call_id), error) from error
                self.responder.respond(error_response(header.of(call_id), error, fatal=False))
            else:
                room -= 1
                self._plain_calls = self._plain_calls + 1 if route.in_thread else 0
                call = Call(self, caller, header, call_id, route, arguments, len(body), now)
                self._backlog.append(call)

    def _admit(self) -> None:
        """Acts on what has been read. While calls cannot be queued, TCP pushes back."""
        if self.closed:
            return
        if self._failure:
            self.drop(*self._failure)
            return
        if self._ended:
            self.close()
            return
        self._enqueue()
        for handler in self._context.handlers:
            if handler.queue.length:
                handler.wake()
        reading = not (self._backlog or self.responder.congested or self.closed)
        if reading != self._reading:
            self._set_reading(reading)
        if (growth := self._session.buffered - self.unfinished) and not self.closed:
            self.unfinished += growth
            self._on_buffered(growth)

    def _enqueue(self) -> None:
        backlog, handlers = self._backlog, self._context.handlers
        when_room = None if self._context.backoff else self._on_room
        while backlog and not (self._blocked or self.responder.congested):
            call = backlog[0]
            if handlers[call.route.in_thread].queue.offer(call, when_room):
                backlog.popleft()
            elif when_room:
                self._blocked = True
            else:
                backlog.popleft().refuse(self._too_busy())

    def _resume(self) -> None:
        self._take_back()
        self._admit()

    def _on_room(self) -> None:
        self._soon(self._try_again)

    def _try_again(self) -> None:
        self._take_back()
        self._blocked = False
        self._admit()

    def _requeue(self, call: Call) -> None:
        if not self.closed:
            self._take_back()
            self._backlog.append(call)
            self._admit()

    def _too_busy(self) -> RemoteError:
        self._context.counters.backed_off_calls += 1
        return RetriableError("Server too busy", code=ErrorCode.RPC_SERVER)

    def _set_reading(self, reading: bool) -> None:
        self._reading = reading
        if reading:
            self._loop.add_reader(self._socket.fileno(), self._on_readable)
        else:
            self._loop.remove_reader(self._socket.fileno())

    def _soon(self, action: Callable[..., None], *arguments: object) -> None:
        with contextlib.suppress(RuntimeError):  # The server has stopped, and its loop with it.
            self._loop.call_soon_threadsafe(action, *arguments, context=self._variables)
