"""The client's side of Hadoop's SASL negotiation, with a token or with Kerberos.

The client sends NEGOTIATE, and the server lists the methods that it takes. The client picks its own
with INITIATE, and then answers each CHALLENGE with a RESPONSE until SUCCESS.

- The server's list is not protected, so it never chooses the principal that we expect, and a fall
  back to SIMPLE needs `allow_simple`.
- SUCCESS ends a mechanism only once the server has proved who it is.
- A message out of turn fails the connection.
"""

import logging
import re
import socket
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from fnmatch import fnmatchcase

from ripstop.rpc.errors import AuthenticationError
from ripstop.rpc.security.digest import DigestClient
from ripstop.rpc.security.kerberos import KerberosLogin
from ripstop.rpc.security.mechanism import Mechanism
from ripstop.rpc.security.principals import HOST_PLACEHOLDER, Principal, parse_pattern
from ripstop.rpc.security.protection import STRONGEST_FIRST, LevelsLike, as_levels
from ripstop.rpc.security.tokens import Token
from ripstop.rpc.transport.address import Address
from ripstop.rpc.transport.handshake import ClientHandshake, Credentials, login_name, negotiated
from ripstop.rpc.transport.headers_pb2 import SaslAuth, SaslMessage, UserInformation

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TokenAuth(Credentials):
    """Authenticates with a token.

    :param token: or a function, which is asked for the current one at each new connection.
    :param protection: the levels to accept, the favourite first.
    :param allow_simple: go on unauthenticated and unprotected if the server takes no tokens.
    :param fallback: how to authenticate instead if the server takes no tokens.
    """

    token: Token | Callable[[], Token]
    _: KW_ONLY
    protection: LevelsLike = STRONGEST_FIRST
    allow_simple: bool = False
    fallback: Credentials | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "protection", as_levels(self.protection))

    def handshake(self, address: Address, protocol: str) -> ClientHandshake:
        return _TokenHandshake(self, address, protocol)


@dataclass(frozen=True)
class KerberosAuth(Credentials):
    """Authenticates with Kerberos, to a server that must prove to be `server_principal`.

    :param server_principal: ``service/host@REALM``. ``_HOST`` stands for the host that is dialled,
        ``*`` for any text, and ``{a,b}`` for either.
    :param protection: the levels to accept, the favourite first.
    :param proxy_user: the user to act for, which the server must allow.
    :param allow_simple: go on unauthenticated and unprotected if the server has no Kerberos.
    """

    server_principal: str
    login: KerberosLogin = field(default_factory=KerberosLogin)
    _: KW_ONLY
    protection: LevelsLike = STRONGEST_FIRST
    proxy_user: str | None = None
    allow_simple: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "protection", as_levels(self.protection))
        choices = parse_pattern(self.server_principal)
        if any(each.host is None and "*" not in each.name for each in choices):
            raise ValueError(
                f"the server's principal {self.server_principal!r} has no host part: "
                "write it as service/_HOST@REALM"
            )

    def handshake(self, address: Address, protocol: str) -> ClientHandshake:
        return _KerberosHandshake(self, address)


class _SaslHandshake(ClientHandshake):
    method: str
    mechanism_name: str

    def __init__(self, address: Address, *, allow_simple: bool) -> None:
        super().__init__(UserInformation())
        self.complete = False
        self._address = address
        self._allow_simple = allow_simple
        self._mechanism: Mechanism | None = None

    @abstractmethod
    def _start(self, offer: SaslAuth) -> Mechanism: ...

    @abstractmethod
    def _simple_user(self) -> UserInformation: ...

    def step(self, message: SaslMessage) -> SaslMessage | None:
        mechanism = self._mechanism
        if mechanism is None:
            if message.state == SaslMessage.NEGOTIATE:
                return self._initiate(list(message.auths))
            if message.state == SaslMessage.SUCCESS:
                self._fall_back(["SIMPLE"])
                return None
        elif message.state == SaslMessage.CHALLENGE and not mechanism.complete:
            token = mechanism.step(message.token)
            return SaslMessage(state=SaslMessage.RESPONSE, token=token or b"")
        elif message.state == SaslMessage.SUCCESS:
            self._finish(mechanism, message.token)
            return None
        state = SaslMessage.State.Name(message.state)
        raise AuthenticationError(f"the server sent a SASL {state} out of turn")

    def _initiate(self, offers: list[SaslAuth]) -> SaslMessage:
        for offer in offers:
            if (offer.method, offer.mechanism) == (self.method, self.mechanism_name):
                if not all(_is_plain(name) for name in (offer.protocol, offer.server_id)):
                    raise AuthenticationError("the server's SASL offer has a malformed name")
                self._mechanism = self._start(offer)
                token = self._mechanism.step(offer.challenge)
                initiate = SaslMessage(state=SaslMessage.INITIATE, token=token, auths=[offer])
                initiate.auths[0].ClearField("challenge")
                return initiate
        self._fall_back([str(offer.method) for offer in offers])
        simple = SaslAuth(method="SIMPLE", mechanism="")
        return SaslMessage(state=SaslMessage.INITIATE, auths=[simple])

    def _fall_back(self, offered: list[str]) -> None:
        refusal = (
            f"the server does not take {self.method}; it offers {', '.join(offered) or 'nothing'}"
        )
        if "SIMPLE" not in offered:
            raise AuthenticationError(refusal)
        if not self._allow_simple:
            raise AuthenticationError(
                f"{refusal}. SIMPLE proves and protects nothing, so it needs allow_simple=True "
                "(ipc.client.fallback-to-simple-auth-allowed)"
            )
        log.warning("%s does not take %s: going on with SIMPLE", self._address, self.method)
        self.user = self._simple_user()
        self.complete = True

    def _finish(self, mechanism: Mechanism, token: bytes) -> None:
        unsent = mechanism.step(token) if token and not mechanism.complete else None
        if unsent or not mechanism.complete:
            raise AuthenticationError("the server claims success without having proved who it is")
        self.wrapper = mechanism.wrapper
        self.complete = True


def _is_plain(name: str | bytes) -> bool:
    # Protobuf hands over a string that is not UTF-8 as bytes.
    return isinstance(name, str) and re.fullmatch(r"[\w.:$-]*", name, re.ASCII) is not None


class _TokenHandshake(_SaslHandshake):
    method = "TOKEN"
    mechanism_name = "DIGEST-MD5"

    def __init__(self, auth: TokenAuth, address: Address, protocol: str) -> None:
        super().__init__(address, allow_simple=auth.allow_simple)
        self._auth = auth
        self._protocol = protocol
        self._instead: ClientHandshake | None = None

    def step(self, message: SaslMessage) -> SaslMessage | None:
        first = self._mechanism is None and self._instead is None
        offered = any(offer.method == self.method for offer in message.auths)
        if first and not offered and self._auth.fallback:
            self._instead = negotiated(self._auth.fallback.handshake(self._address, self._protocol))
        if (instead := self._instead) is None:
            return super().step(message)
        answer = instead.step(message)
        self.user, self.wrapper, self.complete = instead.user, instead.wrapper, instead.complete
        return answer

    def _start(self, offer: SaslAuth) -> Mechanism:
        try:
            token = self._auth.token() if callable(self._auth.token) else self._auth.token
        except (OSError, ValueError) as error:
            raise AuthenticationError(f"cannot read the token: {error}") from error
        uri = f"{offer.protocol}/{offer.server_id}"
        return DigestClient(token.identifier, token.password, uri, as_levels(self._auth.protection))

    def _simple_user(self) -> UserInformation:
        return UserInformation(effective_user=login_name())


class _KerberosHandshake(_SaslHandshake):
    method = "KERBEROS"
    mechanism_name = "GSSAPI"

    def __init__(self, auth: KerberosAuth, address: Address) -> None:
        super().__init__(address, allow_simple=auth.allow_simple)
        self._auth = auth

    def _start(self, offer: SaslAuth) -> Mechanism:
        identity = self._auth.login.identity()
        from ripstop.rpc.security.gss import GssClient, default_realm

        self.user = UserInformation(effective_user=self._auth.proxy_user or identity.principal)
        server = self._expected_server(offer, default_realm())
        return GssClient(identity, server, as_levels(self._auth.protection))

    def _expected_server(self, offer: SaslAuth, default_realm: str) -> str:
        """The offer is unprotected, so it may only choose among the principals that we expect."""
        choices = parse_pattern(self._auth.server_principal)
        expected: set[str] = set()
        # The offer names no realm. Of several, Java would take the default one.
        for pattern in sorted(choices, key=lambda each: each.realm not in (None, default_realm)):
            literal = pattern.realm and not {*"*?["} & {*pattern.realm}
            realm = pattern.realm if literal else default_realm
            claimed = str(Principal(offer.protocol, offer.server_id, realm))
            for host in _names_of(self._address) if pattern.host == HOST_PLACEHOLDER else [""]:
                principal = str(pattern._replace(realm=pattern.realm or realm).on_host(host))
                if fnmatchcase(claimed, principal):
                    return claimed
                expected.add(principal)
        raise AuthenticationError(
            f"the server says that it is {claimed}, but {' or '.join(sorted(expected))} is expected"
        )

    def _simple_user(self) -> UserInformation:
        principal = self._auth.login.principal
        name = Principal.parse(principal).name if principal else login_name()
        if self._auth.proxy_user:
            return UserInformation(effective_user=self._auth.proxy_user, real_user=name)
        return UserInformation(effective_user=name)


def _names_of(address: Address) -> Iterator[str]:
    """What `_HOST` may stand for: the name as it was given, then the one that Hadoop would use."""
    if address.path:
        yield socket.getfqdn()
        return
    yield address.host
    with suppress(OSError):
        yield socket.gethostbyaddr(address.host)[0]
