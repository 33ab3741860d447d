"""The preamble, and the header that each kind of frame begins with."""

from enum import IntEnum
from functools import lru_cache

from google.protobuf.message import Message

from ripstop.rpc.errors import RemoteError
from ripstop.rpc.transport.frames import ONE_BYTE, delimited, frame, pack_length, varint
from ripstop.rpc.transport.headers_pb2 import (
    CallerContext,
    RequestHeader,
    ResponseHeader,
    SaslMessage,
)

MAGIC = b"hrpc"
VERSION = 9
PREAMBLE_SIZE = 7
AUTH_NONE = 0x00
AUTH_SASL = 0xDF
MAX_CALL_ID = 2**31 - 1


class RpcKind(IntEnum):
    """Names the engine in each request header."""

    RPC_BUILTIN = 0
    RPC_WRITABLE = 1
    RPC_PROTOCOL_BUFFER = 2


class ControlId(IntEnum):
    """The negative call ids, which mark frames that are not calls."""

    UNREADABLE = -1
    CONTEXT = -3
    PING = -4
    SASL = -33


def preamble(*, sasl: bool) -> bytes:
    return MAGIC + bytes([VERSION, 0, AUTH_SASL if sasl else AUTH_NONE])


def unsigned(call_id: int) -> int:
    """A call id as a response carries it."""
    return call_id & 0xFFFFFFFF


def control_request(call_id: ControlId, client_id: bytes, *parts: Message) -> bytes:
    header = RequestHeader(
        kind=RpcKind.RPC_PROTOCOL_BUFFER,
        operation=0,
        call_id=call_id,
        client_id=client_id,
        retry_count=-1,
    )
    return frame(header, *parts)


def sasl_request(message: SaslMessage) -> bytes:
    return control_request(ControlId.SASL, b"", message)


def sasl_response(message: SaslMessage) -> bytes:
    header = ResponseHeader(call_id=unsigned(ControlId.SASL), status=ResponseHeader.SUCCESS)
    if message.state != SaslMessage.WRAP:
        header.MergeFrom(ResponseHeader(ipc_version=VERSION, client_id=b"", retry_count=-1))
    return frame(header, message)


def error_response(request: RequestHeader | None, error: RemoteError, *, fatal: bool) -> bytes:
    header = ResponseHeader(
        call_id=unsigned(request.call_id if request else ControlId.UNREADABLE),
        status=ResponseHeader.FATAL if fatal else ResponseHeader.ERROR,
        ipc_version=VERSION,
        exception_class=error.java_class,
        error_message=error.message.encode(errors="replace"),  # type: ignore[arg-type]
        error_code=error.code,
        client_id=request.client_id if request and not fatal else b"",
        retry_count=request.retry_count if request else -1,
    )
    return frame(header)


# From one call to the next only the id differs, so the two headers that every call pays for are
# spliced from cached bytes around it.


def call_request(
    kind: RpcKind,
    call_id: int,
    client_id: bytes,
    retry_count: int,
    caller_context: str | None,
    body: bytes,
) -> bytes:
    size, before, more, after = _around_request_id(
        kind, call_id >> 6, client_id, retry_count, caller_context
    )
    lowest = ONE_BYTE[call_id << 1 & 0x7F | more]
    return b"".join((pack_length(size + len(body)), before, lowest, after, body))


def success_response(request: RequestHeader, body: bytes) -> bytes:
    after = _after_response_id(request.client_id, request.retry_count)
    header = delimited(b"\x08" + varint(request.call_id) + after)
    return b"".join((pack_length(len(header) + len(body)), header, body))


@lru_cache(maxsize=1024)
def _around_request_id(
    kind: RpcKind, high_bits: int, client_id: bytes, retry_count: int, caller_context: str | None
) -> tuple[int, bytes, int, bytes]:
    """The size, what precedes the id's first byte, that byte's top bit, and what follows it."""
    header = RequestHeader(
        kind=kind,
        operation=0,
        call_id=high_bits << 6,
        client_id=client_id,
        retry_count=retry_count,
        caller_context=CallerContext(context=caller_context) if caller_context else None,
    ).SerializeToString()
    length = varint(len(header))
    return len(length) + len(header), length + header[:5], header[5], header[6:]


@lru_cache(maxsize=4096)
def _after_response_id(client_id: bytes, retry_count: int) -> bytes:
    return ResponseHeader(
        status=ResponseHeader.SUCCESS,
        ipc_version=VERSION,
        client_id=client_id,
        retry_count=retry_count,
    ).SerializePartialToString()
