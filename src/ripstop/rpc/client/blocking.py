"""A connection for blocking calls, with no thread of its own.

Whichever caller finds nobody reading does the reading, for everyone, until its own reply has
come; then it wakes another to take over. A lone caller thus never waits for a second thread.
"""

import contextlib
import math
import select
import socket
import threading
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from time import monotonic

from ripstop.rpc.client.connection import Call, Connection, Overdue
from ripstop.rpc.client.dial import Settings
from ripstop.rpc.errors import RpcError
from ripstop.rpc.transport.address import Address
from ripstop.rpc.transport.client_session import ClientSession

Mailbox = SimpleQueue[bytes | RpcError | None]
"""Where a caller gets its outcome, or None when it is its turn to read."""

_MAX_POLL = 3600.0
# How soon the thread of an overdue call notices that nobody wants its reply any more.
_CHECK_INTERVAL = 0.25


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

    def call(self, call: Call, overdue_at: float = math.inf) -> bytes:
        """Raises Overdue if there is no reply at that time, and the deadline is later."""
        unsent = [self._frame(call)]
        mailbox: Mailbox = SimpleQueue()
        with self._table:
            now = call.sent_at = monotonic()
            if not self._calls and self.usable and self._readable.poll(0):
                self._check_for_close()
            if not self.usable:
                raise self._unusable_error()
            self._calls[call.id] = call, mailbox
            self._last_active = now
        deadline = call.attempt_deadline
        until = overdue_at if overdue_at < deadline else deadline
        try:
            outcome = self._exchange(call.id, unsent, mailbox, until)
            if outcome is None and until < deadline:
                raise Overdue(self._go_on_in_thread(call, unsent, mailbox))
            if outcome is None:
                outcome = self._timed_out(call)
        except Overdue:
            raise
        except BaseException:
            # Interrupted, perhaps between taking bytes from the stream and noting it.
            self.close()
            self._leave(call)
            raise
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

    def _exchange(
        self, call_id: int, unsent: list[bytes], mailbox: Mailbox, until: float
    ) -> bytes | RpcError | None:
        """Sends and waits. None if the time has come first; it may then be run again."""
        if call_id not in self._followers:
            if not self._send(unsent, until):
                return None
            self._followers[call_id] = mailbox
        while True:
            if self._reading.acquire(False):
                try:
                    while mailbox.empty() and (remaining := _remaining(until)):
                        if self._readable.poll(remaining * 1000):
                            self._receive()
                finally:
                    self._reading.release()
            try:
                outcome = mailbox.get(True, _remaining(until) if mailbox.empty() else None)
            except Empty:
                if monotonic() >= until:
                    return None
            else:
                if outcome is not None:
                    return outcome

    def _send(self, unsent: list[bytes], until: float) -> bool:
        if not (self._writing.acquire(False) or self._writing.acquire(True, _remaining(until))):
            return False
        try:
            if unsent:
                self._send_buffer.write(self._session.seal(unsent.pop()))
            while self._send_buffer.size:
                if not (remaining := _remaining(until)):
                    return False
                writable = select.poll()
                writable.register(self._socket, select.POLLOUT)
                writable.poll(remaining * 1000)
                self._send_buffer.flush()
            return True
        finally:
            self._writing.release()

    def _go_on_in_thread(self, call: Call, unsent: list[bytes], mailbox: Mailbox) -> Future[bytes]:
        reply: Future[bytes] = Future()
        deadline = call.attempt_deadline

        def wait() -> None:
            outcome = None
            try:
                while outcome is None and not reply.cancelled():
                    until = min(monotonic() + _CHECK_INTERVAL, deadline)
                    outcome = self._exchange(call.id, unsent, mailbox, until)
                    if outcome is None and until == deadline:
                        outcome = self._timed_out(call)
            finally:
                self._leave(call)
            if outcome is not None and reply.set_running_or_notify_cancel():
                if isinstance(outcome, bytes):
                    reply.set_result(outcome)
                else:
                    reply.set_exception(outcome)

        threading.Thread(target=wait, name="ripstop-rpc-overdue", daemon=True).start()
        return reply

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


def _remaining(until: float) -> float:
    remaining = until - monotonic()
    return 0.0 if remaining < 0 else remaining if remaining < _MAX_POLL else _MAX_POLL
