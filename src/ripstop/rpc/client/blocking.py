"""A connection for blocking calls, with no thread of its own.

Whichever caller finds nobody reading does the reading, for everyone, until its own reply has
come; then it wakes another to take over. A lone caller thus never waits for a second thread.
"""

import contextlib
import select
import socket
import threading
from queue import Empty, SimpleQueue
from time import monotonic

from ripstop.rpc.client.connection import Call, Connection
from ripstop.rpc.client.dial import Settings
from ripstop.rpc.errors import RpcError
from ripstop.rpc.transport.address import Address
from ripstop.rpc.transport.client_session import ClientSession

Mailbox = SimpleQueue[bytes | RpcError | None]
"""Where a caller gets its outcome, or None when it is its turn to read."""

_MAX_POLL = 3600.0


class BlockingConnection(Connection[Mailbox]):
    def __init__(
        self, address: Address, sock: socket.socket, session: ClientSession, settings: Settings
    ) -> None:
        super().__init__(address, sock, session, settings)
        # Guards entering and leaving the table. The socket is closed only when that is empty, so
        # no thread can be left holding a descriptor number that has been given out again.
        self._table = threading.RLock()
        self._reading = threading.Lock()
        self._writing = threading.Lock()
        self._followers: dict[int, Mailbox] = {}

    def call(self, call: Call) -> bytes:
        frame = self._frame(call)
        mailbox: Mailbox = SimpleQueue()
        with self._table:
            now = call.sent_at = monotonic()
            if not self._calls:
                self._check_for_close()
            if not self.usable:
                raise self._unusable_error()
            self._calls[call.id] = call, mailbox
            self._last_active = now
        try:
            self._send(call, frame)
            outcome = self._wait(call, mailbox)
        except BaseException as error:
            if not isinstance(error, RpcError):
                # Interrupted, perhaps between taking bytes from the stream and noting it.
                self.close()
            raise
        finally:
            self._leave(call)
        if isinstance(outcome, bytes):
            return outcome
        raise outcome

    def ping_or_close(self) -> None:
        with self._table:
            if not self.quiet_too_long():
                return
            if not self._calls:
                self.close()
            elif self._writing.acquire(blocking=False):
                try:
                    self._send_buffer.flush()
                    self._send_buffer.write(self._session.seal(self._session.ping()))
                    self._last_active = monotonic()
                finally:
                    self._writing.release()

    def close(self) -> None:
        self._fail(self._closed_here())

    def _send(self, call: Call, frame: bytes) -> None:
        if not self._writing.acquire(timeout=_remaining(call)):
            raise self._timed_out(call)
        try:
            self._send_buffer.write(self._session.seal(frame))
            while self._send_buffer.size:
                writable = select.poll()
                writable.register(self._socket, select.POLLOUT)
                self._poll(writable, call)
                self._send_buffer.flush()
        finally:
            self._writing.release()

    def _wait(self, call: Call, mailbox: Mailbox) -> bytes | RpcError:
        self._followers[call.id] = mailbox
        while True:
            if self._reading.acquire(False):
                try:
                    while mailbox.empty():
                        if self._poll(self._readable, call):
                            self._receive()
                finally:
                    self._reading.release()
            try:
                outcome = mailbox.get(timeout=_remaining(call))
            except Empty:
                if monotonic() >= call.attempt_deadline:
                    raise self._timed_out(call) from None
            else:
                if outcome is not None:
                    return outcome

    def _poll(self, poller: "select.poll", call: Call) -> bool:
        remaining = _remaining(call)
        if not remaining:
            raise self._timed_out(call)
        return bool(poller.poll(remaining * 1000))

    def _leave(self, call: Call) -> None:
        with self._table:
            del self._calls[call.id]
            self._followers.pop(call.id, None)
            if self._followers and not self._reading.locked():
                # The newest is the least likely to have its reply already.
                [*self._followers.values()][-1].put(None)
            if not self.usable and not self._calls:
                self.close()
                self._socket.close()

    def _deliver(self, waiter: Mailbox, outcome: bytes | RpcError) -> None:
        waiter.put(outcome)

    def _fail(self, error: RpcError) -> None:
        with self._table:
            super()._fail(error)

    def _shutdown(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        if not self._calls:
            self._socket.close()


def _remaining(call: Call) -> float:
    remaining = call.attempt_deadline - monotonic()
    return 0.0 if remaining < 0 else remaining if remaining < _MAX_POLL else _MAX_POLL
