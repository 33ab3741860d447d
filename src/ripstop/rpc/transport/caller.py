"""Who is at the other end of a server's connection."""

from dataclasses import dataclass, field
from typing import Any, Literal

from ripstop.rpc.transport.address import Address


@dataclass(frozen=True, slots=True)
class Peer:
    """What the transport knows, whatever the client claims."""

    address: str = ""
    """The IP address; empty on a Unix socket."""
    port: int = 0
    listener: Address = field(default_factory=Address)
    """Which of the server's addresses it came to."""
    uid: int | None = None
    """The user id of the process, on a Unix socket under Linux."""
    certificate: dict[str, Any] | None = field(default=None, hash=False)
    """The TLS client certificate as `ssl.SSLSocket.getpeercert` gives it, only if verified."""
    certificate_der: bytes | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return str(Address(self.address, self.port)) if self.address else f"uid {self.uid}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Caller:
    user: str
    """The user to act for. Under SIMPLE this is only a claim."""
    real_user: str | None = None
    """Who authenticated, if that is someone acting for `user`."""
    method: Literal["SIMPLE", "TOKEN", "KERBEROS"] = "SIMPLE"
    protocol: str = ""
    """The protocol that the connection was opened for."""
    peer: Peer = field(default_factory=Peer)
    principal: str | None = None
    """The full Kerberos name."""
    token_identifier: bytes | None = None
