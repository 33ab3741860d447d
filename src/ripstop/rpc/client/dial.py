"""Opening a connection. Name look-ups and Kerberos can only block, so all of this does."""

import socket
import ssl
import time
from dataclasses import dataclass

from ripstop.rpc.errors import ConnectError, RemoteError, RpcError
from ripstop.rpc.transport.address import Address
from ripstop.rpc.transport.client_session import ClientSession
from ripstop.rpc.transport.handshake import Credentials, negotiated
from ripstop.rpc.transport.tls import Tls


@dataclass(frozen=True, slots=True)
class ConnectionId:
    """Calls for which all of this is equal share a connection."""

    address: Address
    protocol: str
    credentials: Credentials
    tls: ssl.SSLContext | None
    server_name: str | None
    negotiate: bool = False
    """Hear from the server before any call is sent, even under SIMPLE.

    The kernel accepts connections for a frozen process, and a call sent there may yet run.
    """


@dataclass(frozen=True, slots=True)
class Settings:
    connect_timeout: float
    ping_interval: float
    idle_timeout: float
    max_request_size: int
    max_response_size: int


def dial(
    target: ConnectionId, client_id: bytes, settings: Settings
) -> tuple[socket.socket, ClientSession]:
    """A non-blocking socket and its session, ready for calls."""
    address = target.address
    deadline = time.monotonic() + settings.connect_timeout
    sock = None
    try:
        sock = _connect(address, settings.connect_timeout)
        server_name = target.server_name or address.host or "localhost"
        handshake = target.credentials.handshake(address, target.protocol)
        session = ClientSession(
            negotiated(handshake) if target.negotiate else handshake,
            target.protocol,
            client_id,
            limit=settings.max_response_size,
            tls=Tls(target.tls, server_name=server_name) if target.tls else None,
        )
        _shake_hands(sock, session, deadline)
    except BaseException as error:
        if sock is not None:
            sock.close()
        if isinstance(error, OSError | UnicodeError):
            raise ConnectError(f"cannot connect to {address}: {_reason(error)}") from error
        if isinstance(error, RpcError):
            add_address(error, address)
        raise
    sock.setblocking(False)
    return sock, session


def add_address(error: RpcError, address: Address) -> RpcError:
    """Adds the address to an error from the wire layer, which knows of none."""
    if not isinstance(error, RemoteError):
        error.args = (f"{address}: {error}",)
    return error


def _connect(address: Address, timeout: float) -> socket.socket:
    if not address.path:
        sock = socket.create_connection((address.host, address.port), timeout)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return sock
    sock = socket.socket(socket.AF_UNIX)
    try:
        sock.settimeout(timeout)
        sock.connect(address.path)
    except OSError:
        sock.close()
        raise
    return sock


def _shake_hands(sock: socket.socket, session: ClientSession, deadline: float) -> None:
    while True:
        sock.settimeout(max(deadline - time.monotonic(), 0.001))
        if output := session.handshake_output():
            sock.sendall(output)
        if session.established:
            return
        data = sock.recv(session.read_size)
        if not data:
            raise ConnectionResetError(
                "the server hung up during the handshake; do both ends agree on TLS and SASL?"
            )
        session.receive(data)


def _reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
