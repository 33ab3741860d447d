"""The Writable engine, and its client's side."""

from collections.abc import Sequence
from typing import Any

from ripstop.rpc.errors import ProtocolError
from ripstop.rpc.serialization.engine import Dispatcher, Engine, MethodSpec, Stub
from ripstop.rpc.serialization.fingerprints import protocol_fingerprint
from ripstop.rpc.serialization.streams import DataOutput
from ripstop.rpc.transport.headers import RpcKind
from ripstop.rpc.writable.dispatcher import WritableDispatcher, declaring_protocol
from ripstop.rpc.writable.invocation import VERSIONED_PROTOCOL, Invocation, Signature
from ripstop.rpc.writable.versioned import VersionMethods, method_fingerprints


class WritableStub(Stub):
    def __init__(self, method: MethodSpec) -> None:
        self._method = method
        self._signature = Signature.of(method)
        self._invocation = bytes(_invocation(method))

    def encode(self, arguments: Sequence[Any]) -> bytes:
        out = DataOutput()
        out.write(self._invocation)
        self._signature.write_arguments(out, arguments)
        return bytes(out)

    def decode(self, body: bytes) -> Any:
        try:
            return self._signature.decode_result(body)
        except ValueError as error:
            raise ProtocolError(f"cannot read the result of {self._method}: {error}") from None


def _invocation(method: MethodSpec) -> Invocation:
    count = len(method.parameters)
    if method.declared_by is VersionMethods:
        return Invocation(VERSIONED_PROTOCOL, method.name, 0, 0, count)
    base = declaring_protocol(method)
    if base is None:
        # A base class without a name is no Java interface, so it has no fingerprint to send.
        return Invocation(method.protocol, method.name, method.version, 0, count)
    fingerprint = protocol_fingerprint(method_fingerprints(base))
    return Invocation(base.name, method.name, base.version, fingerprint, count)


class WritableEngine(Engine):
    kind = RpcKind.RPC_WRITABLE

    def stub(self, method: MethodSpec) -> Stub:
        return WritableStub(method)

    def dispatcher(self) -> Dispatcher:
        return WritableDispatcher()

    def fingerprint(self, method: MethodSpec) -> int:
        return Signature.of(method).fingerprint

    def implements(self, method: MethodSpec) -> bool:
        return method.declared_by is VersionMethods


WRITABLE = WritableEngine()


class VersionedProtocol(VersionMethods, engine=WRITABLE):
    """The base of protocols that use the Writable engine, as its namesake is in Java."""
