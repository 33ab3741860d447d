"""A call as the Writable engine sends it, and a method's Java signature."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from ripstop.rpc.serialization.engine import MethodSpec
from ripstop.rpc.serialization.fingerprints import method_fingerprint
from ripstop.rpc.serialization.streams import DataInput, DataOutput
from ripstop.rpc.writable.annotations import java_type
from ripstop.rpc.writable.objects import JavaType

ENGINE_VERSION = 2
VERSIONED_PROTOCOL = "org.apache.hadoop.ipc.VersionedProtocol"


@dataclass(frozen=True)
class Invocation:
    """What comes before the arguments, each of which then names its own parameter class."""

    protocol: str
    """The protocol that declares the method."""
    method: str
    client_version: int
    fingerprint: int
    """Of the client's whole protocol. As in Java, no server holds it against a call."""
    argument_count: int
    engine_version: int = ENGINE_VERSION

    def __bytes__(self) -> bytes:
        out = DataOutput()
        out.write_long(self.engine_version)
        out.write_string(self.protocol)
        out.write_string(self.method)
        out.pack("qii", self.client_version, self.fingerprint, self.argument_count)
        return bytes(out)

    @classmethod
    def read(cls, data: DataInput) -> Self:
        engine_version = data.read_long()
        return cls(
            protocol=data.read_string(),
            method=data.read_string(),
            client_version=data.read_long(),
            fingerprint=data.read_int(),
            argument_count=data.read_count(),
            engine_version=engine_version,
        )


@dataclass(frozen=True)
class Signature:
    name: str
    parameters: tuple[JavaType, ...]
    result: JavaType

    @classmethod
    def of(cls, method: MethodSpec) -> Self:
        try:
            parameters = tuple(map(java_type, method.parameters))
            return cls(method.name, parameters, java_type(method.result))
        except TypeError as error:
            raise TypeError(f"{method}: {error}") from None

    @property
    def fingerprint(self) -> int:
        parameters = (parameter.name for parameter in self.parameters)
        return method_fingerprint(self.name, parameters, self.result.name)

    def __str__(self) -> str:
        return f"{self.name}({', '.join(parameter.name for parameter in self.parameters)})"

    def write_arguments(self, out: DataOutput, arguments: Sequence[Any]) -> None:
        if len(arguments) != len(self.parameters):
            raise TypeError(f"{self} takes {len(self.parameters)} arguments, not {len(arguments)}")
        for parameter, argument in zip(self.parameters, arguments, strict=True):
            parameter.write(out, argument, compact=True)

    def read_arguments(self, data: DataInput) -> list[Any]:
        arguments = [parameter.read(data) for parameter in self.parameters]
        data.expect_end()
        return arguments

    def encode_result(self, value: Any) -> bytes:
        out = DataOutput()
        self.result.write(out, value, compact=False)
        return bytes(out)

    def decode_result(self, body: bytes) -> Any:
        data = DataInput(body)
        value = self.result.read(data)
        data.expect_end()
        return value
