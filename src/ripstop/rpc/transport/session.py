"""What both ends of a connection do to bytes.

From the socket inwards there are up to four layers::

    TLS  ->  frames  ->  SASL WRAP tokens  ->  frames again

With wrapping, the tokens' contents form a stream of their own: one token may hold several frames,
or part of one.
"""

import threading
from abc import ABC, abstractmethod

from ripstop.rpc.errors import ProtocolError
from ripstop.rpc.transport.frames import FrameDecoder, read_part
from ripstop.rpc.transport.handshake import Wrapper
from ripstop.rpc.transport.header_patterns import HeaderPattern
from ripstop.rpc.transport.headers_pb2 import SaslMessage
from ripstop.rpc.transport.tls import Tls

# Below the size at which the allocator maps fresh pages for every buffer.
_USUAL_READ = 64 * 1024
_MAX_READ = 4 * 1024 * 1024


class Session(ABC):
    """One thread may receive while another seals. Send sealed bytes in the order of sealing."""

    def __init__(self, limit: int, tls: Tls | None) -> None:
        self._tls = tls
        self._frames = FrameDecoder(limit)
        self._wrapper: Wrapper | None = None
        self._wrapped_frames = FrameDecoder(limit)
        self._ciphers = threading.Lock()
        self._handshake_output = b""
        self._pattern: HeaderPattern | None = None
        self.read_size = _USUAL_READ
        """How much to ask the socket for."""
        self.buffered = 0
        """How many bytes of unfinished frames it holds."""

    def seal(self, frames: bytes) -> bytes:
        """Whole frames, as they go on the wire."""
        if self._wrapper is None and self._tls is None:
            return frames
        with self._ciphers:
            if wrapper := self._wrapper:
                starts = range(0, len(frames), wrapper.max_size)
                tokens = (wrapper.wrap(frames[at : at + wrapper.max_size]) for at in starts)
                frames = b"".join(
                    self._sasl_frame(SaslMessage(state=SaslMessage.WRAP, token=token))
                    for token in tokens
                )
            return self._tls.encrypt(frames) if self._tls else frames

    def handshake_output(self) -> bytes:
        """What the opening exchange has to send now, already sealed."""
        output, self._handshake_output = self._handshake_output, b""
        return output + self.seal(b"")

    def discard(self) -> None:
        """Frees the buffers now, since a closed connection may wait long for the collector."""
        self._frames = self._wrapped_frames = FrameDecoder(0)
        self.buffered = 0

    def _count_buffered(self) -> None:
        self.buffered = self._frames.buffered + self._wrapped_frames.buffered
        self.read_size = min(max(self._frames.missing, _USUAL_READ), _MAX_READ)

    def _send_handshake(self, frames: bytes) -> None:
        self._handshake_output += self.seal(frames)

    def _decrypt(self, data: bytes) -> bytes:
        if self._tls is None:
            return data
        with self._ciphers:
            return self._tls.decrypt(data)

    def _unwrap(self, wrapper: Wrapper, body: bytes) -> list[bytes]:
        message, _ = read_part(SaslMessage, body)
        if message.state != SaslMessage.WRAP:
            raise ProtocolError("a SASL message other than WRAP came after the handshake")
        with self._ciphers:
            data = wrapper.unwrap(message.token)
        return self._wrapped_frames.feed(data)

    @abstractmethod
    def _sasl_frame(self, message: SaslMessage) -> bytes: ...
