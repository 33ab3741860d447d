"""The server's end of the protocol: bytes in, requests out.

A connection goes through preamble, SASL (if asked for) and context, and only then carries calls.
The answers to a wrong step, their texts included, are the ones that Hadoop's clients know.
"""

import contextlib
from dataclasses import replace

from ripstop.rpc.errors import (
    AccessControlError,
    ErrorCode,
    ProtocolError,
    RemoteError,
    RequestTooLargeError,
    RpcError,
    RpcServerError,
    VersionMismatchError,
)
from ripstop.rpc.transport import headers
from ripstop.rpc.transport.caller import Caller, Peer
from ripstop.rpc.transport.frames import MAX_FRAME_SIZE, FrameLengthError, pack_length, read_part
from ripstop.rpc.transport.handshake import SecurityPolicy, ServerHandshake
from ripstop.rpc.transport.header_patterns import CallHeader, HeaderPattern
from ripstop.rpc.transport.headers import ControlId
from ripstop.rpc.transport.headers_pb2 import ConnectionContext, RequestHeader, SaslMessage
from ripstop.rpc.transport.session import Session
from ripstop.rpc.transport.tls import Tls

Request = tuple[CallHeader, int, bytes]
"""With the call id and the body."""

# Until it has authenticated, a client gets room for no more than the largest Kerberos ticket.
_MAX_HANDSHAKE_SIZE = 256 * 1024
_MAX_CLIENT_ID = 64
_HTTP_ANSWER = (
    b"HTTP/1.1 404 Not Found\r\nContent-type: text/plain\r\n\r\n"
    b"It looks like you are making an HTTP request to a Hadoop IPC port. "
    b"This is not the correct port for the web interface on this daemon.\r\n"
)


class CloseConnection(Exception):
    """The connection must close, after `last_response` is sealed and sent."""

    def __init__(self, reason: str, last_response: bytes = b"") -> None:
        super().__init__(reason)
        self.last_response = last_response

    @classmethod
    def fatal(cls, request: RequestHeader | None, error: RemoteError) -> "CloseConnection":
        return cls(error.message, headers.error_response(request, error, fatal=True))


class ServerSession(Session):
    def __init__(
        self,
        security: SecurityPolicy,
        peer: Peer,
        *,
        limit: int = MAX_FRAME_SIZE,
        tls: Tls | None = None,
    ) -> None:
        super().__init__(limit, tls)
        self._security = security
        self._first_read = True
        self._preamble = b""
        self._handshake: ServerHandshake | None = None
        self._header: CallHeader  # of the calls that match the pattern
        self.peer = peer
        self.caller: Caller | None = None

    def receive(self, data: bytes) -> list[Request]:
        """Raises CloseConnection, and nothing else, when the connection is of no more use."""
        requests: list[Request] = []
        try:
            if self._handshake is None:
                data = self._open(data)
            elif self._tls:
                data = self._decrypt(data)
            for frame in self._frames.feed(data):
                for plain in self._unwrap_frame(frame) if self._wrapper else (frame,):
                    if request := self._on_frame(plain):
                        requests.append(request)
        except FrameLengthError as error:
            raise _too_large(error) from error
        except RpcError as error:
            raise CloseConnection(str(error)) from error
        if self.buffered or self._frames.buffered or self._wrapper:
            self._count_buffered()
        if self.caller is None and self.buffered > _MAX_HANDSHAKE_SIZE:
            raise CloseConnection("too large a frame before the connection context")
        return requests

    def _open(self, data: bytes) -> bytes:
        """Reads the preamble, and returns what follows it."""
        if self._tls and self._first_read and data.startswith(headers.MAGIC[:1]):
            self._tls = None
            raise _unauthorized(None, AccessControlError("This port requires TLS"))
        self._first_read = False
        data = self._preamble + self._decrypt(data)
        if len(data) < headers.PREAMBLE_SIZE:
            self._preamble = data
            return b""
        _check_version(data[:4], data[4])
        auth = data[6]
        if auth not in (headers.AUTH_NONE, headers.AUTH_SASL):
            raise _unauthorized(None, AccessControlError(f"Unknown auth protocol: {auth}"))
        if self._tls:
            decoded, der = self._tls.peer_certificate()
            self.peer = replace(self.peer, certificate=decoded, certificate_der=der)
        try:
            self._handshake = self._security.handshake(self.peer, sasl=auth == headers.AUTH_SASL)
        except RemoteError as error:
            raise _unauthorized(None, error) from error
        return data[headers.PREAMBLE_SIZE :]

    def _unwrap_frame(self, frame: bytes) -> list[bytes]:
        assert self._wrapper is not None
        header, end = _read_header(frame)
        if header.call_id != ControlId.SASL:
            raise _invalid(header, "The connection is protected, but this frame is not wrapped")
        try:
            return self._unwrap(self._wrapper, frame[end:])
        except FrameLengthError:
            raise
        except RpcError as error:
            raise _unauthorized(header, error) from error

    def _on_frame(self, frame: bytes) -> Request | None:
        if (pattern := self._pattern) and (call_id := pattern.match(frame)) >= 0:
            return self._header, call_id, frame[pattern.end :]
        header, end = _read_header(frame)
        if header.call_id < 0:
            self._on_control_frame(header, frame[end:])
            return None
        if self.caller is None:
            raise _invalid(header, "Connection context not established")
        common = CallHeader(header)
        if HeaderPattern.fits(header, frame, end):
            self._pattern, self._header = HeaderPattern(header, frame, end), common
        return common, header.call_id, frame[end:]

    def _on_control_frame(self, header: RequestHeader, body: bytes) -> None:
        assert self._handshake is not None
        try:
            if header.call_id == ControlId.SASL:
                self._on_sasl(self._handshake, header, body)
            elif header.call_id == ControlId.CONTEXT:
                self._on_context(self._handshake, header, body)
            elif header.call_id != ControlId.PING:
                raise _invalid(header, f"Unknown out of band call #{header.call_id}")
        except ProtocolError as error:
            raise _undecodable(header, error) from error
        except RpcError as error:
            raise _unauthorized(header, error) from error

    def _on_sasl(self, handshake: ServerHandshake, header: RequestHeader, body: bytes) -> None:
        if handshake.complete:
            raise _invalid(header, "SASL is not in progress on this connection")
        answer = handshake.step(read_part(SaslMessage, body)[0])
        if answer is not None:
            self._send_handshake(headers.sasl_response(answer))
        if handshake.complete:
            self._wrapper = handshake.wrapper

    def _on_context(self, handshake: ServerHandshake, header: RequestHeader, body: bytes) -> None:
        if not handshake.complete:
            raise _invalid(header, "Connection header sent during SASL negotiation")
        if self.caller is not None:
            raise _invalid(header, "Connection context already processed")
        context, _ = read_part(ConnectionContext, body)
        names = (context.protocol, context.user_info.effective_user, context.user_info.real_user)
        if not all(isinstance(name, str) for name in names):
            raise ProtocolError("a name in the connection context is not UTF-8")
        caller = handshake.identify(context)
        self._security.authorize(caller, context.protocol)
        self.caller = caller

    def _sasl_frame(self, message: SaslMessage) -> bytes:
        return headers.sasl_response(message)


def _check_version(magic: bytes, version: int) -> None:
    if magic == b"GET ":
        raise CloseConnection("an HTTP request", _HTTP_ANSWER)
    if magic == headers.MAGIC and version == headers.VERSION:
        return
    text = f"Server IPC version {headers.VERSION} cannot communicate with client version {version}"
    error = VersionMismatchError(text, code=ErrorCode.FATAL_VERSION_MISMATCH)
    if headers.VERSION <= version < 128:
        raise CloseConnection.fatal(None, error)
    if 3 <= version < headers.VERSION:
        strings = (error.java_class.encode(), text.encode())
        old_layout = pack_length(-1) * 2 + b"".join(pack_length(len(s)) + s for s in strings)
        raise CloseConnection(text, old_layout)
    raise CloseConnection(text)


def _read_header(frame: bytes) -> tuple[RequestHeader, int]:
    try:
        header, end = read_part(RequestHeader, frame)
    except ProtocolError as error:
        raise _undecodable(None, error) from error
    if not header.HasField("operation"):
        raise _invalid(header, " IPC Server: No rpc op in rpcRequestHeader")
    if header.operation:
        raise _invalid(header, f"IPC Server does not implement rpc operation {header.operation}")
    if not (header.kind or header.HasField("kind")):
        raise _invalid(header, " IPC Server: No rpc kind in rpcRequestHeader")
    if end > _MAX_CLIENT_ID and len(header.client_id) > _MAX_CLIENT_ID:
        raise _invalid(header, "The client id is too long")
    return header, end


def _too_large(error: FrameLengthError) -> CloseConnection:
    """What begins like a call is told both sizes. Anything else is just closed, as in Hadoop."""
    with contextlib.suppress(ProtocolError):
        header, _ = read_part(RequestHeader, error.start, 4)
        if error.length > 0 and header.call_id >= 0:
            text = (
                f"a request of {error.length:,} bytes is over the server's limit of "
                f"{error.limit:,}: raise its max_request_size"
            )
            return CloseConnection.fatal(header, RequestTooLargeError(text))
    return CloseConnection(str(error))


def _invalid(header: RequestHeader, text: str) -> CloseConnection:
    return CloseConnection.fatal(header, RpcServerError(text, code=ErrorCode.FATAL_INVALID_HEADER))


def _undecodable(header: RequestHeader | None, error: ProtocolError) -> CloseConnection:
    code = ErrorCode.FATAL_DESERIALIZING_REQUEST
    return CloseConnection.fatal(
        header, RpcServerError(f"Error decoding a frame: {error}", code=code)
    )


def _unauthorized(header: RequestHeader | None, error: RpcError) -> CloseConnection:
    refusal = error if isinstance(error, RemoteError) else AccessControlError(str(error))
    code = ErrorCode.FATAL_UNAUTHORIZED
    return CloseConnection.fatal(
        header, RemoteError(refusal.message, java_class=refusal.java_class, code=code)
    )
