"""The server's side of Hadoop's SASL negotiation, which ends in knowing the caller.

NEGOTIATE is answered with the methods on offer, and INITIATE picks one. CHALLENGE and RESPONSE then
alternate until the mechanism is complete, and the server sends SUCCESS.

- The methods are offered once, and a client's choice must equal an offer and cannot change.
- The user comes from the token or the Kerberos ticket. Under Kerberos the connection context may
  name another, which `ServerSecurity.authorize` then checks as a proxy user.
- A message out of turn fails the connection.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ripstop.rpc.errors import AccessControlError, AuthenticationError, SaslError
from ripstop.rpc.security.digest import REALM, DigestServer
from ripstop.rpc.security.issuer import TokenGrant, TokenVerifier
from ripstop.rpc.security.kerberos import KerberosService
from ripstop.rpc.security.mechanism import Mechanism
from ripstop.rpc.security.protection import Levels
from ripstop.rpc.transport.caller import Caller, Peer
from ripstop.rpc.transport.handshake import ServerHandshake
from ripstop.rpc.transport.headers_pb2 import ConnectionContext, SaslAuth, SaslMessage

_SIMPLE = SaslAuth(method="SIMPLE", mechanism="")


class AuthMethod(ABC):
    """One way in which one connection may authenticate."""

    offer: SaslAuth
    mechanism: Mechanism

    def offer_with_challenge(self) -> SaslAuth:
        return self.offer

    @abstractmethod
    def identify(self, claimed: str, protocol: str, peer: Peer) -> Caller:
        """Once the mechanism is complete. `claimed` is the user in the connection context."""


class TokenMethod(AuthMethod):
    offer = SaslAuth(method="TOKEN", mechanism="DIGEST-MD5", protocol="", server_id=REALM)
    _identifier: bytes
    _grant: TokenGrant

    def __init__(self, verifier: TokenVerifier, levels: Levels) -> None:
        self._verifier = verifier
        self.mechanism = DigestServer(self._password_of, levels)

    def _password_of(self, identifier: bytes) -> bytes:
        self._identifier = identifier
        self._grant = self._verifier.verify(identifier)
        return self._grant.password

    def offer_with_challenge(self) -> SaslAuth:
        offer = SaslAuth(challenge=self.mechanism.step(b""))
        offer.MergeFrom(self.offer)
        return offer

    def identify(self, claimed: str, protocol: str, peer: Peer) -> Caller:
        grant = self._grant
        if claimed not in ("", grant.user):
            raise AccessControlError(f"The token is that of {grant.user}, not of {claimed}")
        return Caller(
            user=grant.user,
            real_user=grant.real_user,
            method="TOKEN",
            protocol=protocol,
            peer=peer,
            token_identifier=self._identifier,
        )


class KerberosMethod(AuthMethod):
    def __init__(self, service: KerberosService, levels: Levels) -> None:
        name, host, _ = service.principal
        self.offer = SaslAuth(method="KERBEROS", mechanism="GSSAPI", protocol=name, server_id=host)
        self.mechanism = self._gss = service.mechanism(levels)
        self._names = service.names

    def identify(self, claimed: str, protocol: str, peer: Peer) -> Caller:
        principal = self._gss.client_principal
        authenticated = self._names.user(principal)
        user = self._names.user(claimed or principal)
        return Caller(
            user=user,
            real_user=None if user == authenticated else authenticated,
            method="KERBEROS",
            protocol=protocol,
            peer=peer,
            principal=principal,
        )


@contextmanager
def _refusing_as(kind: type[SaslError | AccessControlError]) -> Iterator[None]:
    try:
        yield
    except AuthenticationError as error:
        raise kind(str(error)) from None


class SaslServerHandshake(ServerHandshake):
    def __init__(
        self, peer: Peer, methods: Sequence[AuthMethod], *, sasl: bool, simple: bool
    ) -> None:
        super().__init__(peer, sasl=sasl)
        self._methods = methods
        self._simple = simple
        self._offered = False
        self._chosen: AuthMethod | None = None
        if not sasl and not simple:
            raise self._not_enabled("SIMPLE")

    def step(self, message: SaslMessage) -> SaslMessage | None:
        if self._chosen is not None:
            if message.state == SaslMessage.RESPONSE:
                return self._exchange(self._chosen.mechanism, message.token)
        elif message.state == SaslMessage.NEGOTIATE and not self._offered:
            return self._make_offers()
        elif message.state == SaslMessage.INITIATE and len(message.auths) == 1:
            return self._initiate(message.auths[0], message.token)
        raise SaslError(
            f"The client sent a SASL {SaslMessage.State.Name(message.state)} out of turn"
        )

    def identify(self, context: ConnectionContext) -> Caller:
        if self._chosen is None:
            return super().identify(context)
        with _refusing_as(AccessControlError):
            claimed = context.user_info.effective_user
            return self._chosen.identify(claimed, context.protocol, self.peer)

    def _make_offers(self) -> SaslMessage:
        self._offered = True
        if not self._methods:
            self.complete = True
            return SaslMessage(state=SaslMessage.SUCCESS)
        offers = [method.offer_with_challenge() for method in self._methods]
        return SaslMessage(state=SaslMessage.NEGOTIATE, auths=offers + [_SIMPLE] * self._simple)

    def _initiate(self, choice: SaslAuth, token: bytes) -> SaslMessage | None:
        if self._simple and choice == _SIMPLE:
            self.complete = True
            return None
        for method in self._methods:
            if choice == method.offer:
                self._chosen = method
                return self._exchange(method.mechanism, token)
        if self._offered:
            raise self._not_enabled(choice.method)
        # A client may guess without asking; after a wrong guess it is told the choices.
        return self._make_offers()

    def _exchange(self, mechanism: Mechanism, token: bytes) -> SaslMessage:
        with _refusing_as(SaslError):
            answer = mechanism.step(token)
        if not mechanism.complete:
            return SaslMessage(state=SaslMessage.CHALLENGE, token=answer)
        self.wrapper = mechanism.wrapper
        self.complete = True
        return SaslMessage(state=SaslMessage.SUCCESS, token=answer)

    def _not_enabled(self, name: str) -> AccessControlError:
        enabled = [method.offer.method for method in self._methods] + ["SIMPLE"] * self._simple
        # Word for word as Java has it, because tools and people search for this text.
        return AccessControlError(
            f"{name} authentication is not enabled.  Available:[{', '.join(enabled)}]"
        )
