"""A connection for asyncio calls, driven by the loop of its callers."""

import asyncio
import math
import socket
from collections.abc import Callable
from time import monotonic

from ripstop.rpc.client.connection import Call, Connection, Overdue
from ripstop.rpc.client.dial import Settings
from ripstop.rpc.errors import RpcError
from ripstop.rpc.transport.address import Address
from ripstop.rpc.transport.client_session import ClientSession

# Calls made in one turn of the loop share a write, but the server should not wait for them all.
_MAX_BATCH_CALLS = 32
_MAX_BATCH_FRAME = 16 * 1024


class AsyncConnection(Connection[asyncio.Future[bytes]]):
    def __init__(
        self,
        address: Address,
        sock: socket.socket,
        session: ClientSession,
        settings: Settings,
        loop: asyncio.AbstractEventLoop,
    ) -> None:
        super().__init__(address, sock, session, settings)
        self._loop = loop
        self._batch: list[bytes] = []
        self._watching = False
        self._overdue_at: dict[int, float] = {}
        # One timer serves all calls: it is set for the earliest that will be overdue or reach its
        # deadline, and left when that call is answered.
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = math.inf

    def start(self, call: Call, overdue_at: float = math.inf) -> asyncio.Future[bytes]:
        """Sends the call. With no reply at `overdue_at`, the future ends in Overdue.

        However the call ends, `finish` must follow.
        """
        frame = self._frame(call)
        now = call.sent_at = monotonic()
        alone = not self._calls
        if alone and self.usable:
            if not self._watching:
                self._watching = True
                self._loop.add_reader(self._socket.fileno(), self._receive)
            self._check_for_close()
        if not self.usable:
            raise self._unusable_error()
        reply = self._loop.create_future()
        self._calls[call.id] = call, reply
        self._last_active = now
        self._batch.append(frame)
        if alone or len(self._batch) >= _MAX_BATCH_CALLS or len(frame) >= _MAX_BATCH_FRAME:
            self._flush()
        elif len(self._batch) == 1:
            self._loop.call_soon(self._flush)
        due = call.attempt_deadline
        if overdue_at < due:
            due = self._overdue_at[call.id] = overdue_at
        if due < self._timer_due:
            self._set_timer(due)
        return reply

    def finish(self, call: Call) -> None:
        del self._calls[call.id]
        if self._overdue_at:
            self._overdue_at.pop(call.id, None)
        if not self.usable and not self._calls:
            self._fail(self._closed_here())

    def quiet_too_long(self) -> bool:
        return self._loop.is_closed() or (self._loop.is_running() and super().quiet_too_long())

    def ping_or_close(self) -> None:
        self._on_loop(self._ping_or_close)

    def close(self) -> None:
        self.usable = False
        self._on_loop(lambda: self._fail(self._closed_here()))

    def _on_loop(self, action: Callable[[], None]) -> None:
        try:
            if asyncio._get_running_loop() is self._loop:
                action()
            else:
                self._loop.call_soon_threadsafe(action)
        except RuntimeError:  # The loop has closed, and its callers are gone.
            self.abandon()

    def _ping_or_close(self) -> None:
        if self.closed or not self.quiet_too_long():
            return
        if self._calls:
            self._last_active = monotonic()
            self._batch.append(self._session.ping())
            self._flush()
        else:
            self.close()

    def _flush(self) -> None:
        if self._batch:
            was_waiting = self._send_buffer.size
            self._send_buffer.write(self._session.seal(b"".join(self._batch)))
            self._batch.clear()
            if self._send_buffer.size and not was_waiting:
                self._loop.add_writer(self._socket.fileno(), self._on_writable)

    def _on_writable(self) -> None:
        self._send_buffer.flush()
        if not self._send_buffer.size:
            self._loop.remove_writer(self._socket.fileno())

    def _set_timer(self, due: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer_due = due
        self._timer = self._loop.call_later(max(due - monotonic(), 0.001), self._expire)

    def _expire(self) -> None:
        now = monotonic()
        self._timer_due = math.inf
        for call_id in [each for each, due in self._overdue_at.items() if due <= now]:
            self._report_overdue(call_id)
        earliest = min(self._overdue_at.values(), default=math.inf)
        for call, reply in self._calls.values():
            if call.attempt_deadline > now:
                earliest = min(earliest, call.attempt_deadline)
            elif not reply.done():
                reply.set_exception(self._timed_out(call))
        if earliest < math.inf:
            self._set_timer(earliest)

    def _report_overdue(self, call_id: int) -> None:
        del self._overdue_at[call_id]
        call, reply = self._calls[call_id]
        if not reply.done():
            later = self._loop.create_future()
            # A caller that is cancelled just now never sees it, and asyncio would log its error.
            later.add_done_callback(lambda _: later.cancelled() or later.exception())
            self._calls[call_id] = call, later
            reply.set_exception(Overdue(later))

    def _deliver(self, waiter: asyncio.Future[bytes], outcome: bytes | RpcError) -> None:
        if waiter.done():
            return
        if isinstance(outcome, bytes):
            waiter.set_result(outcome)
        else:
            waiter.set_exception(outcome)

    def _shutdown(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._loop.remove_reader(self._socket.fileno())
        self._loop.remove_writer(self._socket.fileno())
        self._batch.clear()
        self._send_buffer.clear()
        self._socket.close()
