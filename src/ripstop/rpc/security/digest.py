"""SASL's DIGEST-MD5 (RFC 2831), by which a client proves that it holds a token's password."""

import hashlib
import hmac
import re
import secrets
from base64 import b64decode, b64encode
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from ripstop.rpc.errors import AuthenticationError
from ripstop.rpc.security.digest_wrappers import CIPHERS, IntegrityWrapper, PrivacyWrapper
from ripstop.rpc.security.mechanism import MAX_TOKEN_SIZE, Mechanism, checked_token_size
from ripstop.rpc.security.protection import Levels, Protection, negotiate_qop
from ripstop.rpc.transport.handshake import Wrapper

REALM = "default"
MAX_MESSAGE_SIZE = 4096
_FIRST_USE = "00000001"

_DIRECTIVE = re.compile(
    r'[\s,]*+([\w-]++)\s*+=\s*+(?:"((?:[^"\\]|\\.)*+)"|([^\s,"]*+))\s*+(?:,[\s,]*+|\Z)',
    re.ASCII | re.DOTALL,
)


class Directives(dict[str, str]):
    """A message's ``name=value`` pairs. Latin-1 keeps each byte as it is, for the digests."""

    def __init__(self, message: bytes) -> None:
        if len(message) > MAX_MESSAGE_SIZE:
            raise _broken(f"{len(message)} bytes are over the limit of {MAX_MESSAGE_SIZE}")
        text = message.decode("latin-1")
        position = 0
        while position < len(text):
            match = _DIRECTIVE.match(text, position)
            if match is None:
                raise _broken(f"no name=value at offset {position}")
            name, quoted = match[1].lower(), match[2]
            # Only realms may repeat: they are a choice, and any one will do.
            if name in self and name != "realm":
                raise _broken(f"{name} is given twice")
            self[name] = match[3] if quoted is None else re.sub(r"(?s)\\(.)", r"\1", quoted)
            position = match.end()

    def __missing__(self, name: str) -> str:
        raise _broken(f"{name} is missing")

    def words(self, name: str, default: str = "") -> list[str]:
        return [word.strip().lower() for word in self.get(name, default).split(",")]

    def levels(self) -> Levels:
        return tuple(level for level in Protection if level.value in self.words("qop", "auth"))

    def token_size(self) -> int:
        text = self.get("maxbuf", str(MAX_TOKEN_SIZE))
        if not re.fullmatch("[0-9]{1,10}", text):
            raise _broken("maxbuf is not a number")
        return checked_token_size(int(text))


def _broken(reason: str) -> AuthenticationError:
    return AuthenticationError(f"bad DIGEST-MD5 message: {reason}")


def _quote(value: str) -> str:
    return '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'


def _message(directives: dict[str, str]) -> bytes:
    return ",".join(f"{name}={value}" for name, value in directives.items()).encode("latin-1")


def _md5(*parts: str | bytes) -> bytes:
    encoded = (part.encode("latin-1") if isinstance(part, str) else part for part in parts)
    return hashlib.md5(b":".join(encoded)).digest()


def _nonce() -> str:
    return b64encode(secrets.token_bytes(30)).decode()


def _same(received: str, expected: str) -> bool:
    return hmac.compare_digest(received.encode("latin-1"), expected.encode("latin-1"))


@dataclass(frozen=True, repr=False)
class _Session:
    """All that both sides know once the client has answered the challenge."""

    username: str
    password: bytes
    realm: str
    nonce: str
    client_nonce: str
    uri: str
    level: Protection
    cipher: str | None
    peer_token_size: int

    @property
    def _key(self) -> bytes:
        secret = _md5(self.username, self.realm, b64encode(self.password))
        return _md5(secret, self.nonce, self.client_nonce)

    def proof(self, side: Literal["client", "server"]) -> str:
        target = ["AUTHENTICATE" if side == "client" else "", self.uri]
        if self.level is not Protection.AUTHENTICATION:
            target.append("0" * 32)
        exchange = self.nonce, _FIRST_USE, self.client_nonce, self.level.value
        return _md5(self._key.hex(), *exchange, _md5(*target).hex()).hex()

    def wrapper(self, side: Literal["client", "server"]) -> Wrapper | None:
        if self.level is Protection.AUTHENTICATION:
            return None
        if self.level is Protection.INTEGRITY:
            return IntegrityWrapper(self._key, side, self.peer_token_size)
        if self.cipher not in CIPHERS:
            raise AuthenticationError(f"privacy needs one of the ciphers {', '.join(CIPHERS)}")
        return PrivacyWrapper(self._key, side, self.peer_token_size, self.cipher)


class DigestClient(Mechanism):
    def __init__(self, identifier: bytes, password: bytes, uri: str, levels: Levels) -> None:
        self._username = b64encode(identifier).decode()
        self._password = password
        self._uri = uri
        self._levels = levels
        self._session: _Session | None = None

    def step(self, token: bytes) -> bytes | None:
        if self._session is None:
            return self._respond(Directives(token)) if token else b""
        if not _same(Directives(token)["rspauth"], self._session.proof("server")):
            raise AuthenticationError("the server does not know the token's password")
        self.complete = True
        return None

    def _respond(self, challenge: Directives) -> bytes:
        if challenge["algorithm"].lower() != "md5-sess":
            raise _broken("the algorithm is not md5-sess")
        session = self._session = _Session(
            self._username,
            self._password,
            realm=challenge.get("realm", ""),
            nonce=challenge["nonce"],
            client_nonce=_nonce(),
            uri=self._uri,
            level=negotiate_qop(self._levels, challenge.levels()),
            cipher=next((name for name in CIPHERS if name in challenge.words("cipher")), None),
            peer_token_size=challenge.token_size(),
        )
        self.wrapper = session.wrapper("client")
        response = {
            "charset": "utf-8",
            "username": _quote(session.username),
            "realm": _quote(session.realm),
            "nonce": _quote(session.nonce),
            "nc": _FIRST_USE,
            "cnonce": _quote(session.client_nonce),
            "digest-uri": _quote(session.uri),
            "maxbuf": str(MAX_TOKEN_SIZE),
            "response": session.proof("client"),
            "qop": session.level.value,
        }
        if session.level is Protection.PRIVACY:
            response["cipher"] = f'"{session.cipher}"'
        return _message(response)


class DigestServer(Mechanism):
    def __init__(self, password_of: Callable[[bytes], bytes], levels: Levels) -> None:
        self._password_of = password_of
        self._levels = levels
        self._nonce: str | None = None

    def step(self, token: bytes) -> bytes | None:
        if self._nonce is not None:
            return self._verify(Directives(token), self._nonce)
        self._nonce = _nonce()
        challenge = {
            "realm": _quote(REALM),
            "nonce": _quote(self._nonce),
            "qop": _quote(",".join(level.value for level in self._levels)),
            "charset": "utf-8",
        }
        if Protection.PRIVACY in self._levels:
            challenge["cipher"] = _quote(",".join(CIPHERS))
        return _message(challenge | {"algorithm": "md5-sess"})

    def _verify(self, response: Directives, nonce: str) -> bytes:
        expected = {"realm": REALM, "nonce": nonce, "nc": _FIRST_USE, "digest-uri": f"/{REALM}"}
        for name, value in expected.items():
            if response[name] != value:
                raise _broken(f"{name} should be {value}")
        if "authzid" in response:
            raise _broken("a token cannot act for someone else")
        try:
            identifier = b64decode(response["username"], validate=True)
        except ValueError:
            raise _broken("the username is not a token identifier in base64") from None
        session = _Session(
            response["username"],
            level=negotiate_qop(response.levels(), self._levels),
            password=self._password_of(identifier),
            realm=REALM,
            nonce=nonce,
            client_nonce=response["cnonce"],
            uri=response["digest-uri"],
            cipher=response.get("cipher"),
            peer_token_size=response.token_size(),
        )
        if not _same(response["response"], session.proof("client")):
            raise AuthenticationError("the token's password is wrong")
        self.wrapper = session.wrapper("server")
        self.complete = True
        return _message({"rspauth": session.proof("server")})
