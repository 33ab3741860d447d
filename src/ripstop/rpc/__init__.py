"""Hadoop RPC for Python: call, or be, a Hadoop service with no JVM.

There are four layers, and each imports only from those below it:

- `server`: the reactor, with its Listener, Readers, CallQueue, Handlers and Responder;
- `calls`: function calls, that is protocol classes and proxies, over the connections of `client`;
- `serialization`: the engines' interface, the protobuf engine and Java's data streams;
- `transport`: frames, headers, TLS and the handshake's interface.

`security`, `writable` and `protobuf` plug in from above: SASL, a second engine, and protocols made
from protobuf services. Each name is imported at its first use, so a client never loads the server.
"""

import importlib
from typing import TYPE_CHECKING

from ripstop.rpc.errors import (
    AccessControlError,
    AuthenticationError,
    AuthorizationError,
    ConnectError,
    ConnectionLostError,
    DeadlineExceededError,
    ErrorCode,
    InvalidTokenError,
    MessageTooLargeError,
    NoSuchMethodError,
    NoSuchProtocolError,
    ProtocolError,
    RemoteError,
    RetriableError,
    RpcError,
    RpcServerError,
    SaslError,
    StandbyError,
    VersionMismatchError,
)
from ripstop.rpc.transport.address import Address, AddressLike

if TYPE_CHECKING:
    from ripstop.rpc.calls.protocol import Protocol, inline, method
    from ripstop.rpc.calls.proxy import (
        ProxyOptions,
        current_address,
        get_proxy,
        stop_proxy,
        wait_for_proxy,
    )
    from ripstop.rpc.calls.remote_method import RemoteMethod
    from ripstop.rpc.calls.retry import NO_RETRY, RetryAction, RetryPolicy
    from ripstop.rpc.client.client import Client
    from ripstop.rpc.protobuf.meta_info import ProtocolMetaInfo
    from ripstop.rpc.protobuf.services import protocol_from_service
    from ripstop.rpc.serialization.engine import MethodSpec, ProtocolSpec
    from ripstop.rpc.server.builder import ServerBuilder
    from ripstop.rpc.server.call import current_call, current_caller
    from ripstop.rpc.server.context import Limits
    from ripstop.rpc.server.metrics import Metrics
    from ripstop.rpc.server.server import Server
    from ripstop.rpc.transport.caller import Caller, Peer
    from ripstop.rpc.transport.handshake import Credentials, SecurityPolicy, SimpleUser

__all__ = [
    "NO_RETRY",
    "AccessControlError",
    "Address",
    "AddressLike",
    "AuthenticationError",
    "AuthorizationError",
    "Caller",
    "Client",
    "ConnectError",
    "ConnectionLostError",
    "Credentials",
    "DeadlineExceededError",
    "ErrorCode",
    "InvalidTokenError",
    "Limits",
    "MessageTooLargeError",
    "MethodSpec",
    "Metrics",
    "NoSuchMethodError",
    "NoSuchProtocolError",
    "Peer",
    "Protocol",
    "ProtocolError",
    "ProtocolMetaInfo",
    "ProtocolSpec",
    "ProxyOptions",
    "RemoteError",
    "RemoteMethod",
    "RetriableError",
    "RetryAction",
    "RetryPolicy",
    "RpcError",
    "RpcServerError",
    "SaslError",
    "SecurityPolicy",
    "Server",
    "ServerBuilder",
    "SimpleUser",
    "StandbyError",
    "VersionMismatchError",
    "current_address",
    "current_call",
    "current_caller",
    "get_proxy",
    "inline",
    "method",
    "protocol_from_service",
    "stop_proxy",
    "wait_for_proxy",
]

_LAZY = {
    "transport.caller": ("Caller", "Peer"),
    "client.client": ("Client",),
    "calls.proxy": (
        "ProxyOptions",
        "current_address",
        "get_proxy",
        "stop_proxy",
        "wait_for_proxy",
    ),
    "calls.remote_method": ("RemoteMethod",),
    "calls.retry": ("NO_RETRY", "RetryAction", "RetryPolicy"),
    "transport.handshake": ("Credentials", "SecurityPolicy", "SimpleUser"),
    "protobuf.meta_info": ("ProtocolMetaInfo",),
    "protobuf.services": ("protocol_from_service",),
    "calls.protocol": ("Protocol", "inline", "method"),
    "serialization.engine": ("MethodSpec", "ProtocolSpec"),
    "server.builder": ("ServerBuilder",),
    "server.call": ("current_call", "current_caller"),
    "server.context": ("Limits",),
    "server.metrics": ("Metrics",),
    "server.server": ("Server",),
}

if not TYPE_CHECKING:  # Hidden from type checkers, which would otherwise accept any name.

    def __getattr__(name):
        for module, names in _LAZY.items():
            if name in names:
                value = getattr(importlib.import_module(f"{__name__}.{module}"), name)
                globals()[name] = value
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__
