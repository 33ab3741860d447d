"""The two methods that every Java protocol of the Writable engine inherits."""

from dataclasses import dataclass
from typing import Self

from ripstop.rpc.calls.protocol import Protocol, method
from ripstop.rpc.serialization.engine import ProtocolSpec
from ripstop.rpc.serialization.fingerprints import protocol_fingerprint
from ripstop.rpc.serialization.streams import DataInput, DataOutput
from ripstop.rpc.writable.invocation import Signature
from ripstop.rpc.writable.values import Long, Writable


@dataclass(frozen=True)
class ProtocolSignature(Writable):
    java_class = "org.apache.hadoop.ipc.ProtocolSignature"

    version: int
    methods: tuple[int, ...] | None
    """The fingerprint of each method; None if the caller's protocol has exactly the same ones."""

    def write(self, out: DataOutput) -> None:
        out.write_long(self.version)
        out.write_boolean(self.methods is not None)
        if self.methods is not None:
            out.pack(f"i{len(self.methods)}i", len(self.methods), *self.methods)

    @classmethod
    def read(cls, data: DataInput) -> Self:
        version = data.read_long()
        return cls(version, data.unpack(f"{data.read_count()}i") if data.read_boolean() else None)


class VersionMethods(Protocol):
    """Exempt from the version check: they go to the newest version of the connection's protocol."""

    @method(idempotent=True)
    def get_protocol_version(self, protocol: str, client_version: Long) -> Long:
        raise NotImplementedError

    @method(idempotent=True)
    def get_protocol_signature(
        self, protocol: str, client_version: Long, client_fingerprint: int
    ) -> ProtocolSignature:
        raise NotImplementedError


def method_fingerprints(protocol: ProtocolSpec) -> tuple[int, ...]:
    return tuple(sorted(Signature.of(declared).fingerprint for declared in protocol.methods))


class DefaultVersionMethods:
    """Answers for an implementation that does not."""

    def __init__(self, protocol: ProtocolSpec) -> None:
        self._version = protocol.version
        self._methods = method_fingerprints(protocol)

    async def get_protocol_version(self, protocol: str, client_version: int) -> int:
        return self._version

    async def get_protocol_signature(
        self, protocol: str, client_version: int, client_fingerprint: int
    ) -> ProtocolSignature:
        same = client_fingerprint == protocol_fingerprint(self._methods)
        return ProtocolSignature(self._version, None if same else self._methods)
