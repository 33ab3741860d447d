"""Getting responses out, without ever waiting for a client that does not read."""

import asyncio
import socket
import threading
from collections.abc import Callable

from ripstop.rpc.errors import RpcError
from ripstop.rpc.transport.send_buffer import SendBuffer

# Responses of one Handler's turn share a write, but the client should not wait for them all.
_MAX_BATCH_RESPONSES = 32
_MAX_BATCH_FRAME = 16 * 1024


class Responder:
    """One connection's response queue.

    A Handler, on whatever thread, writes at once what the socket takes. The rest waits here, and
    the loop sends it as the client reads.
    """

    def __init__(
        self,
        sock: socket.socket,
        seal: Callable[[bytes], bytes],
        loop: asyncio.AbstractEventLoop,
        max_unsent: int,
        on_drained: Callable[[], None],
        on_failure: Callable[[str], None],
    ) -> None:
        self._descriptor = sock.fileno()
        self._send_buffer = SendBuffer(sock)
        self._seal = seal
        self._loop = loop
        self._loop_thread = threading.get_ident()
        self._max_unsent = max_unsent
        self._on_drained = on_drained
        self._on_failure = on_failure
        # A write lets another thread run. If that one had to wait to add its response, it would
        # look like a blocked handler and wake a third, until all the threads took turns at the
        # lock. So `_lock` guards only the batch, and `_writing`, taken first, guards the socket.
        self._lock = threading.Lock()
        self._writing = threading.Lock()
        self._batch: list[bytes] = []
        self._flush_scheduled = False
        self._closed = False
        self._stuck_since: float | None = None
        self._answered = 0
        self.received = 0
        """How many calls have come. Whoever reads the connection adds to it."""
        self.batch_full = False
        """Enough responses are held for a write."""
        self.congested = False
        """Too much is waiting. When that has been sent, `on_drained` runs on the loop."""

    @property
    def unsent(self) -> int:
        return self._send_buffer.size + sum(map(len, self._batch))

    @property
    def unanswered(self) -> int:
        answered = self._answered  # First, so that the difference is never negative.
        return self.received - answered

    @property
    def busy(self) -> bool:
        # In the order in which a response moves, so that one on its way is not missed.
        waiting = self.unanswered or self._batch
        return bool(waiting or self._writing.locked() or self._send_buffer.size)

    def respond(self, frame: bytes, hold: bool = False) -> None:
        """With `hold`, a short response waits for a `flush`, which the caller must see to."""
        with self._lock:
            self._answered += 1
            if self._closed:
                return
            batch = self._batch
            batch.append(frame)
            last = self._answered == self.received
            full = len(batch) >= _MAX_BATCH_RESPONSES
            if len(frame) < _MAX_BATCH_FRAME and not (last and len(batch) == 1):
                if hold:
                    self.batch_full = full
                    return
                if not (last or full) and threading.get_ident() == self._loop_thread:
                    if not self._flush_scheduled:
                        self._flush_scheduled = True
                        self._loop.call_soon(self._flush_on_loop)
                    return
        self.flush()

    def flush(self) -> None:
        if self._batch:
            with self._writing:
                with self._lock:
                    batch, self._batch = self._batch, []
                    self.batch_full = False
                if batch:
                    self._write(b"".join(batch))

    def send_sealed(self, data: bytes) -> None:
        with self._writing:
            self._write(data, sealed=True)

    def stuck_for(self, now: float) -> float:
        """How long the client has been seen to read nothing of what is waiting for it."""
        if not self._send_buffer.size:
            return 0.0
        if self._stuck_since is None:
            self._stuck_since = now
        return now - self._stuck_since

    def close(self, last_response: bytes) -> None:
        """Sends what the socket takes now, and drops the rest."""
        with self._writing, self._lock:
            self._closed = True
            self._send_buffer.flush()
            if last := self._seal(b"".join([*self._batch, last_response])):
                self._send_buffer.write(last)
            self._batch.clear()
            self._send_buffer.clear()
        self._loop.remove_writer(self._descriptor)

    def _flush_on_loop(self) -> None:
        self._flush_scheduled = False
        self.flush()

    def _write(self, data: bytes, sealed: bool = False) -> None:
        was_waiting = self._send_buffer.size
        try:
            self._send_buffer.write(data if sealed else self._seal(data))
        except RpcError as error:  # Such as a Kerberos context that has expired.
            self._closed = True
            self._loop.call_soon_threadsafe(self._on_failure, str(error))
        if self._send_buffer.size:
            self.congested |= self._send_buffer.size > self._max_unsent
            if not was_waiting:
                self._loop.call_soon_threadsafe(self._watch)

    def _watch(self) -> None:
        if not self._closed:
            self._loop.add_writer(self._descriptor, self._on_writable)

    def _on_writable(self) -> None:
        with self._writing:
            self._stuck_since = None
            self._send_buffer.flush()
            if not self._send_buffer.size:
                self._loop.remove_writer(self._descriptor)
            drained = self.congested and self._send_buffer.size <= self._max_unsent // 2
            if drained:
                self.congested = False
        if drained:
            self._on_drained()
