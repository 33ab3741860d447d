"""The interface between connections and security, with SIMPLE as its plainest case.

Nothing here sees a socket or a frame. A connection opens in three steps: SASL messages go back
and forth, if the client wants them; from then on a `Wrapper` may protect every byte; and the
client sends its connection context, from which the server learns its `Caller`.
"""

import getpass
import os
from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from ripstop.rpc.errors import AccessControlError, AuthenticationError
from ripstop.rpc.transport.address import Address
from ripstop.rpc.transport.caller import Caller, Peer
from ripstop.rpc.transport.headers_pb2 import (
    ConnectionContext,
    SaslAuth,
    SaslMessage,
    UserInformation,
)


class Wrapper(ABC):
    """Integrity or privacy. Calls never overlap, and tokens travel in the order they were made."""

    max_size: int
    """The most bytes that `wrap` is given at once."""

    @abstractmethod
    def wrap(self, data: bytes) -> bytes: ...

    @abstractmethod
    def unwrap(self, token: bytes) -> bytes:
        """Raises an RpcError for a token that was tampered with; the connection then closes."""


class ClientHandshake:
    """One connection's authentication. It never runs on an event loop, so it may block."""

    wrapper: Wrapper | None = None
    complete = True
    """Whether SASL is over. One that starts complete uses none; otherwise NEGOTIATE is sent."""

    def __init__(self, user: UserInformation) -> None:
        self.user = user
        """Goes into the connection context; read once the handshake is complete."""

    def step(self, message: SaslMessage) -> SaslMessage | None:
        """Takes the server's message and gives the answer, if any. Raises AuthenticationError."""
        raise NotImplementedError


class _NegotiatedSimple(ClientHandshake):
    """SIMPLE, agreed on by SASL, as Java's client does it when it holds a token."""

    complete = False

    def step(self, message: SaslMessage) -> SaslMessage | None:
        if message.state == SaslMessage.SUCCESS:
            self.complete = True
            return None
        if message.state != SaslMessage.NEGOTIATE:
            raise AuthenticationError("the server sent a SASL message out of turn")
        # A server that does not offer it answers with its own refusal.
        self.complete = any(offer.method == "SIMPLE" for offer in message.auths)
        simple = SaslAuth(method="SIMPLE", mechanism="")
        return SaslMessage(state=SaslMessage.INITIATE, auths=[simple])


def negotiated(handshake: ClientHandshake) -> ClientHandshake:
    """The same authentication, in a form that begins with NEGOTIATE."""
    return _NegotiatedSimple(handshake.user) if handshake.complete else handshake


class Credentials(ABC):
    """Who a client is. Proxies with equal credentials share connections, so these are hashable."""

    @abstractmethod
    def handshake(self, address: Address, protocol: str) -> ClientHandshake:
        """Begins to authenticate one new connection."""


def login_name() -> str:
    """The name that Hadoop's own client would claim."""
    try:
        return os.environ.get("HADOOP_USER_NAME") or getpass.getuser()
    except (KeyError, OSError):
        return str(os.getuid())


@dataclass(frozen=True)
class SimpleUser(Credentials):
    """A name that is claimed and not proved."""

    name: str = field(default_factory=login_name)
    real_user: str | None = None

    def handshake(self, address: Address, protocol: str) -> ClientHandshake:
        return ClientHandshake(UserInformation(effective_user=self.name, real_user=self.real_user))


class ServerHandshake:
    """One connection's authentication; this base believes whatever name the client claims.

    Each method refuses by raising a RemoteError, which is sent as FATAL_UNAUTHORIZED.
    """

    wrapper: Wrapper | None = None
    """Applies to all that follows the answer which completed the handshake."""

    def __init__(self, peer: Peer, *, sasl: bool) -> None:
        self.peer = peer
        self.complete = not sasl

    def step(self, message: SaslMessage) -> SaslMessage | None:
        """Takes the client's message and gives the answer, if any. Not called once complete."""
        self.complete = True
        return SaslMessage(state=SaslMessage.SUCCESS)

    def identify(self, context: ConnectionContext) -> Caller:
        """Called once, after the handshake is complete."""
        user = context.user_info
        if not user.effective_user:
            raise AccessControlError("The connection context names no user")
        return Caller(
            user=user.effective_user,
            real_user=user.real_user or None,
            protocol=context.protocol,
            peer=self.peer,
        )


class SecurityPolicy:
    """Whom a server lets in; this base lets in everyone. It runs on a Reader: do not block."""

    def handshake(self, peer: Peer, *, sasl: bool) -> ServerHandshake:
        """Begins to authenticate a connection whose preamble did, or did not, ask for SASL."""
        return ServerHandshake(peer, sasl=sasl)

    def authorize(self, caller: Caller, protocol: str) -> None:
        """Raises a RemoteError unless the caller may use the protocol.

        Asked about the protocol in the connection context, where a refusal is fatal, and then
        about each other protocol that the connection calls, where it fails only that call.
        """
