"""Declaring a protocol as a typed class."""

from __future__ import annotations

import inspect
import re
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Concatenate, Generic, ParamSpec, Self, TypeVar

from ripstop.rpc.serialization.engine import Engine, MethodSpec, ProtocolSpec
from ripstop.rpc.serialization.protobuf import PROTOBUF

if TYPE_CHECKING:
    from ripstop.rpc.calls.invoker import Invoker
    from ripstop.rpc.calls.remote_method import RemoteMethod

P = ParamSpec("P")
R = TypeVar("R")
H = TypeVar("H", bound=Callable[..., Any])


@dataclass
class Method(Generic[P, R]):
    """A method as its protocol declares it. On a proxy it turns into a `RemoteMethod`."""

    declaration: Callable[Concatenate[Any, P], R]
    name: str | None
    idempotent: bool
    at_most_once: bool

    def __set_name__(self, owner: type[Protocol], attribute: str) -> None:
        self._owner = owner
        self._attribute = attribute
        self.__doc__ = self.declaration.__doc__

    def describe(self, protocol: str, version: int) -> MethodSpec:
        camel_case = re.sub(r"(?<=[^_])_([a-z])", lambda match: match[1].upper(), self._attribute)
        return MethodSpec(
            protocol,
            version,
            self.name or camel_case,
            self._attribute,
            self.idempotent,
            self.at_most_once,
            self._owner,
            self.declaration,
        )

    @typing.overload
    def __get__(self, proxy: None, owner: type) -> Self: ...
    @typing.overload
    def __get__(self, proxy: Protocol, owner: type) -> RemoteMethod[P, R]: ...
    def __get__(self, proxy: Protocol | None, owner: type) -> Self | RemoteMethod[P, R]:
        if proxy is None:
            return self
        # Stored on the instance, where later look-ups find it without coming here.
        bound: RemoteMethod[P, R] = proxy._remote_methods[self._attribute]
        vars(proxy)[self._attribute] = bound
        return bound


@typing.overload
def method(declaration: Callable[Concatenate[Any, P], R], /) -> Method[P, R]: ...
@typing.overload
def method(
    *, name: str | None = None, idempotent: bool = False, at_most_once: bool = False
) -> Callable[[Callable[Concatenate[Any, P], R]], Method[P, R]]: ...
def method(
    declaration: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    idempotent: bool = False,
    at_most_once: bool = False,
) -> Any:
    """Declares a remote method. Its annotations say what travels; its body never runs.

    :param name: the name on the wire; by default the Python name in lowerCamelCase.
    :param idempotent: running it twice does no harm, so a call that may have run is retried.
    :param at_most_once: the server recognises a repeated call, so it is retried too.
    """

    def declare(declaration: Callable[..., Any]) -> Method[..., Any]:
        return Method(declaration, name, idempotent, at_most_once)

    return declare(declaration) if declaration else declare


def inline(handler: H) -> H:
    """Marks a plain handler to run on the server's event loop, so it must never block."""
    vars(handler)["runs_inline"] = True
    return handler


class Protocol:
    """The base of protocol classes, whose instances are proxies.

    ::

        class Echo(rpc.Protocol, name="example.Echo", version=1):
            @rpc.method(idempotent=True)
            def echo(self, request: Text) -> Text:
                raise NotImplementedError

    A subclass without a name only lends its methods, and its engine, to its own subclasses.
    """

    spec: ClassVar[ProtocolSpec]
    _engine: ClassVar[Engine] = PROTOBUF
    _invoker: Invoker
    _remote_methods: dict[str, RemoteMethod[Any, Any]]

    def __init_subclass__(
        cls,
        *,
        name: str | None = None,
        version: int = 1,
        engine: Engine | None = None,
        java_interface: str | None = None,
    ) -> None:
        if engine is not None:
            cls._engine = engine
        if name is not None:
            members = inspect.getmembers(cls, lambda member: isinstance(member, Method))
            methods = tuple(member.describe(name, version) for _, member in members)
            cls.spec = ProtocolSpec(name, version, cls._engine, methods, java_interface)

    def __init__(self) -> None:
        raise TypeError(
            f"{type(self).__name__} is a protocol: get_proxy() makes a proxy for it, and an "
            "implementation is a plain class with the same method names, not a subclass"
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._invoker.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._invoker.close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} proxy for {self._invoker.address}>"


def spec_of(protocol: type[Protocol]) -> ProtocolSpec:
    spec = getattr(protocol, "spec", None)
    if not isinstance(spec, ProtocolSpec):
        raise TypeError(
            f'{protocol!r} is not a protocol: declare it as class X(rpc.Protocol, name="...")'
        )
    return spec
