"""What an RpcEngine does, and the descriptions of methods and protocols that it works from.

A *body* is all of a frame that follows its request or response header.
"""

import inspect
import typing
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ripstop.rpc.transport.caller import Caller
from ripstop.rpc.transport.headers import RpcKind


@dataclass(frozen=True, eq=False)
class MethodSpec:
    protocol: str
    version: int
    name: str
    """On the wire."""
    attribute: str
    """In Python, on proxies and implementations."""
    idempotent: bool
    at_most_once: bool
    declared_by: type[Any]
    declaration: Callable[..., Any] = field(repr=False)

    @property
    def repeatable(self) -> bool:
        """Whether a call that may have run can safely be sent again."""
        return self.idempotent or self.at_most_once

    @property
    def parameters(self) -> tuple[Any, ...]:
        """The annotation of each parameter after ``self``."""
        return self._annotations[:-1]

    @property
    def result(self) -> Any:
        return self._annotations[-1]

    @cached_property
    def _annotations(self) -> tuple[Any, ...]:
        hints = typing.get_type_hints(self.declaration, include_extras=True)
        _, *names = *inspect.signature(self.declaration).parameters, "return"
        if missing := [name for name in names if name not in hints]:
            raise TypeError(f"{self} needs a type annotation for: {', '.join(missing)}")
        return tuple(hints[name] for name in names)

    def __str__(self) -> str:
        return f"{self.protocol}.{self.name}"


@dataclass(frozen=True, eq=False)
class ProtocolSpec:
    name: str
    version: int
    engine: "Engine"
    methods: tuple[MethodSpec, ...]
    java_interface: str | None = None
    """What Java clients call it when they ask ProtocolMetaInfo, if that is not `name`."""


class Stub(ABC):
    """The client's side of one method."""

    @abstractmethod
    def encode(self, arguments: Sequence[Any]) -> bytes:
        """The request body. Raises TypeError or ValueError for arguments that do not fit."""

    @abstractmethod
    def decode(self, body: bytes) -> Any:
        """The result in a successful response's body. Raises ProtocolError for a broken one."""


@dataclass(frozen=True, slots=True, eq=False)
class Operation:
    """The server's side of one method. A dispatcher makes each once, and returns it every time."""

    method: MethodSpec
    handler: Callable[..., Any]
    encode: Callable[[Any], bytes]
    """Turns the handler's result into the response body."""


class Dispatcher(ABC):
    """One server's protocols of one engine."""

    @abstractmethod
    def add(self, protocol: ProtocolSpec, implementation: object) -> None:
        """Serves each method with the attribute of that name, where `implementation` has one."""

    @abstractmethod
    def decode(self, body: bytes, caller: Caller) -> tuple[Operation, Sequence[Any]]:
        """Finds what a request body asks for, and its arguments.

        Raises a RemoteError to answer with instead; a fatal one also closes the connection.
        """


class Engine(ABC):
    kind: RpcKind

    @abstractmethod
    def stub(self, method: MethodSpec) -> Stub:
        """Raises TypeError if the method's annotations are not ones that this engine can carry."""

    @abstractmethod
    def dispatcher(self) -> Dispatcher:
        """A new one, with no protocols yet."""

    def implements(self, method: MethodSpec) -> bool:
        """Whether its dispatchers answer the method themselves, so that it needs no handler."""
        return False

    @abstractmethod
    def fingerprint(self, method: MethodSpec) -> int:
        """The signed 32-bit hash by which Java knows the method."""
