"""Hadoop's ProtobufRpcEngine: a method header and one message go out, one message comes back."""

import re
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath
from typing import Any

from google.protobuf.message import Message

from ripstop.rpc.errors import (
    ErrorCode,
    NoSuchMethodError,
    NoSuchProtocolError,
    ProtocolError,
    RemoteError,
    RpcServerError,
    VersionMismatchError,
)
from ripstop.rpc.serialization.engine import (
    Dispatcher,
    Engine,
    MethodSpec,
    Operation,
    ProtocolSpec,
    Stub,
)
from ripstop.rpc.serialization.fingerprints import method_fingerprint
from ripstop.rpc.transport.caller import Caller
from ripstop.rpc.transport.frames import delimited, find_part, part_reader, read_part, varint
from ripstop.rpc.transport.headers import RpcKind
from ripstop.rpc.transport.headers_pb2 import MethodHeader

_CONTROLLER = "org.apache.hadoop.thirdparty.protobuf.RpcController"
_INVALID_MESSAGE = "org.apache.hadoop.thirdparty.protobuf.InvalidProtocolBufferException"


class ProtobufEngine(Engine):
    kind = RpcKind.RPC_PROTOCOL_BUFFER

    def stub(self, method: MethodSpec) -> Stub:
        return _Stub(method)

    def dispatcher(self) -> Dispatcher:
        return _Dispatcher()

    def fingerprint(self, method: MethodSpec) -> int:
        request, reply = (_java_class(each.DESCRIPTOR) for each in _message_types(method))
        return method_fingerprint(method.name, (_CONTROLLER, request), reply)


PROTOBUF = ProtobufEngine()


class _Stub(Stub):
    def __init__(self, method: MethodSpec) -> None:
        self._method = method
        self._request, self._reply = _message_types(method)
        self._header = _method_header(method.protocol, method.version, method.name)
        self._write = self._request.SerializeToString
        self._read = part_reader(self._reply)

    def encode(self, arguments: Sequence[Any]) -> bytes:
        if len(arguments) != 1 or not isinstance(arguments[0], self._request):
            given = ", ".join(type(argument).__name__ for argument in arguments)
            raise TypeError(f"{self._method} takes one {self._request.__name__}, not ({given})")
        message = self._write(arguments[0])
        return b"".join((self._header, varint(len(message)), message))

    def decode(self, body: bytes) -> Message:
        try:
            return self._read(body, 0)
        except ProtocolError as error:
            raise ProtocolError(
                f"the reply to {self._method} is not a {self._reply.__name__}: {error}"
            ) from None


_Entry = tuple[Operation, Callable[[bytes, int], Message]]
"""With the reader of its request."""


class _Dispatcher(Dispatcher):
    def __init__(self) -> None:
        self._versions: dict[str, set[int]] = {}
        # Keyed by the encoded method header, which then need not be parsed.
        self._operations: dict[bytes, _Entry] = {}

    def add(self, protocol: ProtocolSpec, implementation: object) -> None:
        self._versions.setdefault(protocol.name, set()).add(protocol.version)
        for method in protocol.methods:
            request, reply = _message_types(method)
            if handler := getattr(implementation, method.attribute, None):
                operation = Operation(method, handler, _reply_encoder(reply))
                header = _method_header(protocol.name, protocol.version, method.name)
                self._operations[header] = operation, part_reader(request)

    def decode(self, body: bytes, caller: Caller) -> tuple[Operation, Sequence[Any]]:
        end = body[0] + 1 if body else 0  # Right for a header of less than 128 bytes.
        entry = self._operations.get(body[:end])
        if entry is None:
            try:
                _, end = find_part(body)
                entry = self._operations.get(body[:end]) or self._look_up(body)
            except ProtocolError as error:
                raise RpcServerError(
                    f"Error decoding the method header: {error}",
                    code=ErrorCode.FATAL_DESERIALIZING_REQUEST,
                ) from None
        operation, read = entry
        try:
            return operation, (read(body, end),)
        except ProtocolError as error:
            raise RemoteError(str(error), java_class=_INVALID_MESSAGE) from None

    def _look_up(self, body: bytes) -> _Entry:
        """For a header that is encoded unusually, or names something unknown."""
        header, _ = read_part(MethodHeader, body)
        if not (isinstance(header.protocol, str) and isinstance(header.method, str)):
            raise ProtocolError("a name is not UTF-8")
        versions = self._versions.get(header.protocol)
        if versions is None:
            raise NoSuchProtocolError(f"Unknown protocol: {header.protocol:.200}")
        if header.version not in versions:
            raise VersionMismatchError(
                f"Protocol {header.protocol} version mismatch. "
                f"(client = {header.version}, server = {max(versions)})"
            )
        found = self._operations.get(_method_header(header.protocol, header.version, header.method))
        if found is None:
            raise NoSuchMethodError(
                f"Unknown method {header.method:.200} called on {header.protocol} protocol."
            )
        return found


def _method_header(protocol: str, version: int, method: str) -> bytes:
    header = MethodHeader(method=method, protocol=protocol, version=version)
    return delimited(header.SerializeToString())


def _reply_encoder(expected: type[Message]) -> Callable[[object], bytes]:
    write = expected.SerializeToString

    def encode(reply: object) -> bytes:
        if isinstance(reply, expected):
            reply = write(reply)
        elif not isinstance(reply, bytes):
            raise TypeError(f"the handler returned {type(reply).__name__}, not {expected.__name__}")
        return varint(len(reply)) + reply

    return encode


def _message_types(method: MethodSpec) -> tuple[type[Message], type[Message]]:
    types = (*method.parameters, method.result)
    if len(types) != 2 or not all(isinstance(t, type) and issubclass(t, Message) for t in types):
        raise TypeError(f"{method} must take one protobuf message and return one")
    return types[0], types[1]


def _java_class(message: Any) -> str:
    """The class that protoc generates for a message descriptor."""
    file = message.file
    options = file.GetOptions()
    name: str = message.full_name.removeprefix(f"{file.package}.").replace(".", "$")
    if not options.java_multiple_files:
        name = f"{options.java_outer_classname or _default_outer_class(file)}${name}"
    package = options.java_package or file.package
    return f"{package}.{name}" if package else name


def _default_outer_class(file: Any) -> str:
    words = re.findall(r"[A-Za-z]+|[0-9]+", PurePosixPath(file.name).stem)
    name = "".join(word[0].upper() + word[1:] for word in words)
    taken = {*file.message_types_by_name, *file.enum_types_by_name, *file.services_by_name}
    return f"{name}OuterClass" if name in taken else name
