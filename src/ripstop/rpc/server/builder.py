"""Describing a server."""

import ssl
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

from ripstop.rpc.calls.protocol import Protocol, spec_of
from ripstop.rpc.serialization.engine import ProtocolSpec
from ripstop.rpc.server.listener import ListenAddress
from ripstop.rpc.server.server import Server, ServerConfig
from ripstop.rpc.transport.address import Address, AddressLike
from ripstop.rpc.transport.handshake import SecurityPolicy


class ServerBuilder:
    """Needs at least one `add` and one `listen`; the rest has defaults."""

    def __init__(self) -> None:
        self._config = ServerConfig()

    def add(
        self, protocol: type[Protocol], implementation: object, *, partial: bool = False
    ) -> Self:
        """Serves a protocol with the methods of the same names in `implementation`.

        :param partial: accept that some are missing; calling one gives a NoSuchMethodError.
        """
        spec = spec_of(protocol)
        if isinstance(implementation, type):
            raise TypeError(f"add() needs an instance of {implementation.__name__}, not the class")
        if any(_identity(spec) == _identity(other) for other, _ in self._config.services):
            raise ValueError(f"{spec.name} version {spec.version} has been added already")
        missing = [
            method.attribute
            for method in spec.methods
            if not callable(getattr(implementation, method.attribute, None))
            and not spec.engine.implements(method)
        ]
        if missing and not partial:
            raise TypeError(
                f"{type(implementation).__name__} lacks these methods of {spec.name}: "
                f"{', '.join(missing)}; write them, or pass partial=True"
            )
        served = tuple(method for method in spec.methods if method.attribute not in missing)
        self._config.services.append((replace(spec, methods=served), implementation))
        return self

    def listen(
        self,
        address: AddressLike,
        *,
        tls: ssl.SSLContext | None = None,
        mode: int = 0o600,
        reuse_port: bool = False,
    ) -> Self:
        """Adds an address: ``HOST:PORT``, where port 0 picks a free one, or ``unix:FILE``.

        :param mode: the permissions of a Unix socket's file.
        :param reuse_port: lets several processes listen on the port, and share its connections.
        """
        if tls is not None and tls.protocol == ssl.PROTOCOL_TLS_CLIENT:
            raise ValueError("this SSLContext is a client's: make it with ssl.PROTOCOL_TLS_SERVER")
        self._config.addresses.append(ListenAddress(Address.parse(address), tls, mode, reuse_port))
        return self

    def security(self, policy: SecurityPolicy) -> Self:
        """Says whom to let in. Without one, any name that a client claims is believed."""
        self._config.security = policy
        return self

    def handlers(self, count: int) -> Self:
        """The most threads that run plain handlers."""
        self._config.handlers = _positive("handlers", count)
        return self

    def readers(self, count: int) -> Self:
        """Readers after the first get a thread each, which pays only when TLS is the main cost."""
        self._config.readers = _positive("readers", count)
        return self

    def call_queue(
        self, capacity: int = 1000, *, fair: bool = False, backoff: bool = False
    ) -> Self:
        """How calls wait for a handler.

        :param fair: serve the users who call least first.
        :param backoff: when full, answer "Server too busy" instead of ceasing to read.
        """
        self._config.capacity = _positive("capacity", capacity)
        self._config.fair = fair
        self._config.backoff = backoff
        return self

    def retry_cache(self, lifetime: float = 600.0, max_size: int = 32 * 1024 * 1024) -> Self:
        """Answers a repeated call of an ``at_most_once`` method with the first one's result."""
        self._config.retry_cache = lifetime, max_size
        return self

    def limits(self, **changes: Any) -> Self:
        """Changes some of the `Limits`."""
        self._config.limits = replace(self._config.limits, **changes)
        return self

    def clock(self, clock: Callable[[], float]) -> Self:
        """Replaces `time.monotonic` for timeouts, expiry and decay, so tests need not wait."""
        self._config.clock = clock
        return self

    def build(self) -> Server:
        config = self._config
        if not (config.services and config.addresses):
            raise ValueError("a server needs a protocol and an address: call add() and listen()")
        return Server(replace(config, services=[*config.services], addresses=[*config.addresses]))


def _identity(spec: ProtocolSpec) -> tuple[int, str, int]:
    return spec.engine.kind, spec.name, spec.version


def _positive(name: str, value: int) -> int:
    if value < 1:
        raise ValueError(f"{name} must be at least 1, not {value}")
    return value
