"""The client's end of the protocol: bytes in, replies out."""

from ripstop.rpc.errors import (
    ErrorCode,
    MessageTooLargeError,
    ProtocolError,
    RemoteError,
    RpcError,
    VersionMismatchError,
    rebuild_remote_error,
)
from ripstop.rpc.transport import headers
from ripstop.rpc.transport.frames import MAX_FRAME_SIZE, FrameLengthError, read_part
from ripstop.rpc.transport.handshake import ClientHandshake
from ripstop.rpc.transport.header_patterns import HeaderPattern
from ripstop.rpc.transport.headers import ControlId
from ripstop.rpc.transport.headers_pb2 import ConnectionContext, ResponseHeader, SaslMessage
from ripstop.rpc.transport.session import Session
from ripstop.rpc.transport.tls import Tls

Reply = tuple[int, bytes | RemoteError]
"""A call id, with the response body or the error. A fatal error is the last thing to come."""

_SASL_ID = headers.unsigned(ControlId.SASL)
_SUCCESS = ResponseHeader.SUCCESS
_KNOWN_CODES = frozenset(ErrorCode)


class ClientSession(Session):
    """Send `handshake_output` and `receive` in turn until `established`; calls may follow."""

    def __init__(
        self,
        handshake: ClientHandshake,
        protocol: str,
        client_id: bytes,
        *,
        limit: int = MAX_FRAME_SIZE,
        tls: Tls | None = None,
    ) -> None:
        super().__init__(limit, tls)
        self._handshake = handshake
        self._protocol = protocol
        self._preamble_sent = False
        self.client_id = client_id
        self.established = False
        self.receive(b"")

    def ping(self) -> bytes:
        return headers.control_request(ControlId.PING, self.client_id)

    def receive(self, data: bytes) -> list[Reply]:
        """Raises an RpcError when the connection is of no more use."""
        replies: list[Reply] = []
        if self._tls:
            data = self._decrypt(data)
        if not self._preamble_sent and (self._tls is None or self._tls.established):
            self._send_preamble()
        try:
            for frame in self._frames.feed(data):
                if self._wrapper or not self.established:
                    replies += self._on_security_frame(frame)
                else:
                    replies.append(self._reply(frame))
        except FrameLengthError as error:
            raise _explain(error) from None
        if self.buffered or self._frames.buffered or self._wrapper:
            self._count_buffered()
        return replies

    def _reply(self, frame: bytes) -> Reply:
        if (pattern := self._pattern) and (call_id := pattern.match(frame)) >= 0:
            return call_id, frame[pattern.end :]
        header, end = read_part(ResponseHeader, frame)
        if header.call_id == _SASL_ID and not self._wrapper:
            self._check_security_frame(header)
            raise ProtocolError("the server sent a SASL frame, though no protection was agreed")
        if header.client_id not in (self.client_id, b""):
            raise ProtocolError("the server sent a reply that is meant for another client")
        if header.status != _SUCCESS:
            return header.call_id, _remote_error(header)
        if header.call_id <= headers.MAX_CALL_ID and HeaderPattern.fits(header, frame, end):
            self._pattern = HeaderPattern(header, frame, end)
        return header.call_id, frame[end:]

    def _send_preamble(self) -> None:
        self._preamble_sent = True
        self._send_handshake(headers.preamble(sasl=not self._handshake.complete))
        if self._handshake.complete:
            self._establish()
        else:
            self._send_handshake(headers.sasl_request(SaslMessage(state=SaslMessage.NEGOTIATE)))

    def _check_security_frame(self, header: ResponseHeader) -> None:
        # Under protection a real error comes wrapped; a bare one could be anyone's.
        if header.status == ResponseHeader.FATAL and not self._wrapper:
            raise _remote_error(header)
        if header.call_id != _SASL_ID or header.status != _SUCCESS:
            raise ProtocolError("the server sent an unprotected frame where SASL was due")

    def _on_security_frame(self, frame: bytes) -> list[Reply]:
        header, end = read_part(ResponseHeader, frame)
        self._check_security_frame(header)
        if self._wrapper:
            return [self._reply(each) for each in self._unwrap(self._wrapper, frame[end:])]
        answer = self._handshake.step(read_part(SaslMessage, frame, end)[0])
        if answer is not None:
            self._send_handshake(headers.sasl_request(answer))
        if self._handshake.complete:
            self._establish()
        return []

    def _establish(self) -> None:
        self._wrapper = self._handshake.wrapper
        context = ConnectionContext(user_info=self._handshake.user, protocol=self._protocol)
        self._send_handshake(headers.control_request(ControlId.CONTEXT, self.client_id, context))
        self.established = True

    def _sasl_frame(self, message: SaslMessage) -> bytes:
        return headers.sasl_request(message)


def _remote_error(header: ResponseHeader) -> RemoteError:
    return rebuild_remote_error(
        _text(header.exception_class),
        _text(header.error_message),
        header.error_code if header.error_code in _KNOWN_CODES else 0,
        fatal=header.status == ResponseHeader.FATAL,
    )


def _text(field: str | bytes) -> str:
    """Protobuf hands over a string that is not UTF-8 as bytes."""
    return field if isinstance(field, str) else field.decode(errors="replace")


def _explain(error: FrameLengthError) -> RpcError:
    """An absurd length is usually the first four bytes of some other protocol."""
    if error.start.upper().startswith((b"HTTP", b"<!DO", b"<HTM")):
        return ProtocolError("this port speaks HTTP, not Hadoop RPC: is it the web interface's?")
    if error.start.startswith((b"\x15\x03", b"\x16\x03")):
        return ProtocolError("this port speaks TLS: give the proxy an SSLContext as tls=")
    if error.length == -1:
        return VersionMismatchError(
            f"the server speaks a Hadoop IPC older than version {headers.VERSION}",
            code=ErrorCode.FATAL_VERSION_MISMATCH,
        )
    if error.length < 0 or all(0x20 <= byte < 0x7F for byte in error.start[:4]):
        return ProtocolError(f"this port does not speak Hadoop RPC: it said {error.start[:40]!r}")
    return MessageTooLargeError(
        f"a reply of {error.length:,} bytes is over the limit of {error.limit:,}: "
        "raise the Client's max_response_size"
    )
