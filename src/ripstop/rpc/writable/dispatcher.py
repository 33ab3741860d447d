"""The server's side of the Writable engine: from an invocation to its handler."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from ripstop.rpc.errors import ErrorCode, RemoteError, RpcServerError, VersionMismatchError
from ripstop.rpc.serialization.engine import Dispatcher, MethodSpec, Operation, ProtocolSpec
from ripstop.rpc.serialization.streams import DataInput
from ripstop.rpc.transport.caller import Caller
from ripstop.rpc.writable.invocation import (
    ENGINE_VERSION,
    VERSIONED_PROTOCOL,
    Invocation,
    Signature,
)
from ripstop.rpc.writable.objects import ClassMismatchError
from ripstop.rpc.writable.versioned import DefaultVersionMethods, VersionMethods

_Overloads: TypeAlias = list[tuple[Signature, Operation]]
_Methods: TypeAlias = dict[str, _Overloads]


def declaring_protocol(method: MethodSpec) -> ProtocolSpec | None:
    """Java sends an inherited method under the name of the protocol that declares it."""
    spec: ProtocolSpec | None = vars(method.declared_by).get("spec")
    return spec


class WritableDispatcher(Dispatcher):
    def __init__(self) -> None:
        self._protocols: dict[str, dict[int, _Methods]] = {}
        self._inherited: dict[tuple[str, str, int], _Methods] = {}

    def add(self, protocol: ProtocolSpec, implementation: object) -> None:
        own = _bind(protocol, implementation, protocol.name)
        self._protocols.setdefault(protocol.name, {})[protocol.version] = own
        for base in set(filter(None, map(declaring_protocol, protocol.methods))):
            methods = _bind(base, implementation, protocol.name)
            self._protocols.setdefault(base.name, {}).setdefault(base.version, methods)
            if base.name != protocol.name:
                self._inherited[protocol.name, base.name, base.version] = methods

    def decode(self, body: bytes, caller: Caller) -> tuple[Operation, Sequence[Any]]:
        data = DataInput(body)
        try:
            invocation = Invocation.read(data)
            overloads = self._methods(invocation, caller).get(invocation.method, [])
            return _choose(overloads, invocation, data)
        except ValueError as error:
            raise RpcServerError(
                f"IPC server unable to read call parameters: {error}",
                code=ErrorCode.FATAL_DESERIALIZING_REQUEST,
            ) from None

    def _methods(self, invocation: Invocation, caller: Caller) -> _Methods:
        if invocation.engine_version != ENGINE_VERSION:
            raise RpcServerError(
                f"The client speaks version {invocation.engine_version} of the Writable engine, "
                f"and the server {ENGINE_VERSION}"
            )
        exempt = invocation.protocol == VERSIONED_PROTOCOL
        name = caller.protocol if exempt else invocation.protocol
        versions = self._protocols.get(name)
        if versions is None:
            raise RpcServerError(f"Unknown protocol: {name}")
        version = max(versions) if exempt else invocation.client_version
        if version not in versions:
            raise VersionMismatchError(
                f"Protocol {name} version mismatch. (client = {version}, server = {max(versions)})"
            )
        # Of several protocols with one base, the caller means the one that it connected for.
        return self._inherited.get((caller.protocol, name, version), versions[version])


def _bind(protocol: ProtocolSpec, implementation: object, served_as: str) -> _Methods:
    """`served_as` is the protocol whose access list guards these handlers."""
    answers = DefaultVersionMethods(protocol)
    methods: _Methods = {}
    for method in protocol.methods:
        handler = getattr(implementation, method.attribute, None)
        if handler is None and method.declared_by is VersionMethods:
            handler = getattr(answers, method.attribute)
        if handler is None:
            continue
        signature = Signature.of(method)
        overloads = methods.setdefault(method.name, [])
        if any(str(other) == str(signature) for other, _ in overloads):
            raise TypeError(f"{protocol.name} declares {signature} twice")
        operation = Operation(replace(method, protocol=served_as), handler, signature.encode_result)
        overloads.append((signature, operation))
    return methods


def _choose(
    overloads: _Overloads, invocation: Invocation, data: DataInput
) -> tuple[Operation, Sequence[Any]]:
    start = data.position
    mismatches = []
    for signature, operation in overloads:
        if len(signature.parameters) != invocation.argument_count:
            mismatches.append(f"; {signature} does not take {invocation.argument_count} arguments")
            continue
        data.position = start
        try:
            return operation, signature.read_arguments(data)
        except ClassMismatchError as error:
            mismatches.append(f"; for {signature}, {error}")
    # Java's Writable server has no error code for this: it reports what its reflection threw.
    raise RemoteError(
        f"java.lang.NoSuchMethodException: {invocation.protocol}.{invocation.method}"
        + "".join(mismatches),
        java_class="java.io.IOException",
    )
