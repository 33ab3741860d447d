"""Tokens as a server sees them: checking them, and a simple way to issue them."""

import hmac
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from ripstop.rpc.errors import InvalidTokenError
from ripstop.rpc.security.tokens import Token
from ripstop.rpc.serialization.streams import DataInput, DataOutput

MIN_KEY_SIZE = 16
_IDENTIFIER_VERSION = 0


@dataclass(frozen=True)
class TokenGrant:
    """Whom a token stands for, if the client proves that it has the password."""

    user: str
    password: bytes = field(repr=False)
    real_user: str | None = None


class TokenVerifier(Protocol):
    def verify(self, identifier: bytes) -> TokenGrant:
        """Raises InvalidTokenError. Anyone can send any identifier, and this must not block."""


class TokenIssuer:
    """Issues and checks tokens without storing them, so servers that share the key agree.

    The identifier is laid out as that of Hadoop's delegation tokens.
    """

    def __init__(
        self, key: bytes, kind: str = "RIPSTOP_TOKEN", clock: Callable[[], float] = time.time
    ) -> None:
        if len(key) < MIN_KEY_SIZE:
            raise ValueError(f"a token key needs at least {MIN_KEY_SIZE} random bytes")
        self._key = key
        self._kind = kind
        self._clock = clock

    def issue(
        self, user: str, *, service: str = "", lifetime: float = 86400, real_user: str | None = None
    ) -> Token:
        if not user:
            raise ValueError("a token needs a user")
        now = self._clock()
        out = DataOutput()
        out.pack("b", _IDENTIFIER_VERSION)
        renewer, serial_number, key_id = "", secrets.randbits(31), 0
        for name in user, renewer, real_user or "":
            out.write_text(name)
        for number in int(now * 1000), int((now + lifetime) * 1000), serial_number, key_id:
            out.write_vlong(number)
        return Token(bytes(out), self._password(bytes(out)), self._kind, service)

    def verify(self, identifier: bytes) -> TokenGrant:
        data = DataInput(identifier)
        try:
            if data.read(1)[0] != _IDENTIFIER_VERSION:
                raise ValueError("its version is unknown")
            user, _, real_user = (data.read_text() for _ in range(3))
            _, expiry, _, _ = (data.read_vlong() for _ in range(4))
            data.expect_end()
        except ValueError as error:
            raise InvalidTokenError(f"This is not a {self._kind}: {error}") from None
        if (overdue := self._clock() - expiry / 1000) >= 0:
            raise InvalidTokenError(f"The token of {user!r} expired {overdue:.0f} s ago")
        return TokenGrant(user, self._password(identifier), real_user or None)

    def _password(self, identifier: bytes) -> bytes:
        return hmac.digest(self._key, self._kind.encode() + b"\0" + identifier, "sha256")
