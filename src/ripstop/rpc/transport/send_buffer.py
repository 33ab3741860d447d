"""Writing to a socket that must never block."""

import socket
from collections import deque

from ripstop.rpc.transport.frames import LARGE_BUFFER, expect_large_buffers


class SendBuffer:
    """Sends at once what the socket takes, and keeps the rest in order."""

    __slots__ = ("_chunks", "_socket", "size")

    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock
        self._chunks: deque[memoryview] | None = None
        self.size = 0
        """How many bytes are waiting."""

    def write(self, data: bytes) -> None:
        if len(data) > LARGE_BUFFER:
            expect_large_buffers()
        sent = 0 if self.size else self._send(data)
        if sent < len(data):
            if self._chunks is None:
                self._chunks = deque()
            self._chunks.append(memoryview(data)[sent:])
            self.size += len(data) - sent

    def flush(self) -> None:
        while chunks := self._chunks:
            sent = self._send(chunks[0])
            self.size -= sent
            if sent < len(chunks[0]):
                chunks[0] = chunks[0][sent:]
                return
            chunks.popleft()

    def clear(self) -> None:
        self._chunks = None
        self.size = 0

    def _send(self, data: bytes | memoryview) -> int:
        try:
            return self._socket.send(data)
        except BlockingIOError:
            return 0
        except OSError:
            # The peer has gone. The reading side finds that out too, after what is left to read.
            return len(data)
