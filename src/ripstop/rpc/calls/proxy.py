"""Making and ending proxies."""

import ssl
from collections.abc import Sequence
from typing import TypedDict, TypeVar, Unpack

from ripstop.rpc.calls.invoker import CallOptions, Invoker
from ripstop.rpc.calls.protocol import Protocol, spec_of
from ripstop.rpc.calls.remote_method import RemoteMethod
from ripstop.rpc.calls.retry import DEFAULT_RETRY, RetryPolicy
from ripstop.rpc.client.client import DEFAULT_CLIENT, Client
from ripstop.rpc.client.dial import ConnectionId
from ripstop.rpc.transport.address import Address, AddressLike
from ripstop.rpc.transport.handshake import Credentials, SimpleUser

T = TypeVar("T", bound=Protocol)


class ProxyOptions(TypedDict, total=False):
    """The keywords of `get_proxy`, for functions that pass them on."""

    credentials: Credentials | None
    tls: ssl.SSLContext | None
    server_name: str | None
    timeout: float
    retry: RetryPolicy
    client: Client | None


def get_proxy(
    protocol: type[T],
    address: AddressLike | Sequence[AddressLike],
    *,
    credentials: Credentials | None = None,
    tls: ssl.SSLContext | None = None,
    server_name: str | None = None,
    timeout: float = 60.0,
    retry: RetryPolicy = DEFAULT_RETRY,
    client: Client | None = None,
) -> T:
    """A proxy for any number of threads and event loops. It connects when it is first called.

    :param address: ``HOST:PORT`` or ``unix:FILE``; or a list, to fail over among.
    :param credentials: who calls; by default the login name, unproved.
    :param server_name: the name that the TLS certificate must have; by default the host.
    :param timeout: the deadline of each call in seconds, with its dials and retries.
    """
    spec = spec_of(protocol)
    credentials = credentials or SimpleUser()
    addresses = _parse(address)
    negotiate = retry.hedge_after is not None and len(addresses) > 1
    targets = [
        ConnectionId(each, spec.name, credentials, tls, server_name, negotiate)
        for each in addresses
    ]
    proxy = object.__new__(protocol)
    options = CallOptions(timeout, retry)
    invoker = proxy._invoker = Invoker(spec.engine.kind, targets, client or DEFAULT_CLIENT)
    proxy._remote_methods = {
        each.attribute: RemoteMethod(invoker, each, spec.engine.stub(each), options)
        for each in spec.methods
    }
    return proxy


def wait_for_proxy(
    protocol: type[T],
    address: AddressLike | Sequence[AddressLike],
    *,
    wait: float = 60.0,
    **options: Unpack[ProxyOptions],
) -> T:
    """Like `get_proxy`, but first waits up to `wait` seconds for a server to take a connection."""
    proxy = get_proxy(protocol, address, **options)
    try:
        proxy._invoker.wait_for_server(wait)
    except BaseException:
        stop_proxy(proxy)
        raise
    return proxy


def stop_proxy(proxy: Protocol) -> None:
    """Ends a proxy, and closes the connections that no other proxy shares."""
    proxy._invoker.close()


def current_address(proxy: Protocol) -> Address:
    """The server that the proxy's next call will try first."""
    return proxy._invoker.address


def _parse(address: AddressLike | Sequence[AddressLike]) -> list[Address]:
    match address:
        case str() | Address():
            return [Address.parse(address)]
        case (str(host), int(port)):
            return [Address(host, port)]
        case []:
            raise ValueError("a proxy needs at least one address")
    return list(dict.fromkeys(Address.parse(each) for each in address))
