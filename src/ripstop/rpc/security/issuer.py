"""Tokens as a server sees them: checking them, and issuing, renewing and cancelling them."""

import hmac
import secrets
import threading
import time
from collections.abc import Callable, MutableMapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple, Protocol

from ripstop.rpc.errors import AccessControlError, InvalidTokenError
from ripstop.rpc.security.tokens import Token
from ripstop.rpc.serialization.streams import DataInput, DataOutput

MIN_KEY_SIZE = 16
_IDENTIFIER_VERSION = 0
_PURGE_INTERVAL = 3600.0
_CANCELLED = 0.0


@dataclass(frozen=True)
class TokenGrant:
    """Whom a token stands for, if the client proves that it has the password."""

    user: str
    password: bytes = field(repr=False)
    real_user: str | None = None


class TokenVerifier(Protocol):
    def verify(self, identifier: bytes) -> TokenGrant:
        """Raises InvalidTokenError. Anyone can send any identifier, and this must not block."""


class _Identifier(NamedTuple):
    user: str
    renewer: str
    real_user: str
    max_date: float


class TokenIssuer:
    """Issues and checks tokens, whose identifier is laid out as Hadoop's delegation tokens'.

    A token without a renewer is checked by the key alone, so servers that share the key agree.
    One with a renewer is valid only while `store` has it, as in Hadoop.

    :param store: keeps renewals and cancellations; by default in memory.
    """

    def __init__(
        self,
        key: bytes,
        kind: str = "RIPSTOP_TOKEN",
        clock: Callable[[], float] = time.time,
        *,
        store: MutableMapping[str, tuple[float, float]] | None = None,
    ) -> None:
        if len(key) < MIN_KEY_SIZE:
            raise ValueError(f"a token key needs at least {MIN_KEY_SIZE} random bytes")
        self._key = key
        self._kind = kind
        self._clock = clock
        # By the identifier in hexadecimal: when the token expires, and what a renewal gives it.
        self._store = {} if store is None else store
        self._lock = threading.RLock()
        self._next_purge = 0.0

    def issue(
        self,
        user: str,
        *,
        service: str = "",
        lifetime: float = 86400,
        real_user: str | None = None,
        renewer: str = "",
        max_lifetime: float = 7 * 86400,
    ) -> Token:
        """A `renewer` can start the `lifetime` again and again, until `max_lifetime` is over."""
        if not user:
            raise ValueError("a token needs a user")
        if renewer and lifetime > max_lifetime:
            raise ValueError("a token's lifetime cannot be longer than its max_lifetime")
        now = self._clock()
        max_date = now + (max_lifetime if renewer else lifetime)
        out = DataOutput()
        out.pack("b", _IDENTIFIER_VERSION)
        serial_number, key_id = secrets.randbits(31), 0
        for name in user, renewer, real_user or "":
            out.write_text(name)
        for number in int(now * 1000), int(max_date * 1000), serial_number, key_id:
            out.write_vlong(number)
        identifier = bytes(out)
        if renewer:
            self._record(identifier, now + lifetime, lifetime)
        return Token(identifier, self._password(identifier), self._kind, service)

    def verify(self, identifier: bytes) -> TokenGrant:
        fields = self._valid(identifier)
        return TokenGrant(fields.user, self._password(identifier), fields.real_user or None)

    def renew(self, token: Token, renewer: str) -> datetime:
        """Returns when the token now expires. `renewer` is the user who asks."""
        with self._lock:
            fields = self._genuine(token)
            if not fields.renewer or renewer != fields.renewer:
                allowed = f"only {fields.renewer}" if fields.renewer else "nobody"
                raise AccessControlError(f"{renewer} may not renew this token: {allowed} may")
            _, lifetime = self._store[token.identifier.hex()]
            expiry = min(self._clock() + lifetime, fields.max_date)
            self._record(token.identifier, expiry, lifetime)
        return datetime.fromtimestamp(expiry, UTC)

    def cancel(self, token: Token, canceller: str) -> None:
        """Refuses new connections with the token. Its user and its renewer may ask for that."""
        with self._lock:
            fields = self._genuine(token)
            if not canceller or canceller not in (fields.user, fields.renewer):
                raise AccessControlError(f"{canceller} may not cancel the token of {fields.user}")
            self._record(token.identifier, fields.max_date, _CANCELLED)

    def _genuine(self, token: Token) -> _Identifier:
        if not hmac.compare_digest(token.password, self._password(token.identifier)):
            raise AccessControlError("The token's password is wrong")
        return self._valid(token.identifier)

    def _valid(self, identifier: bytes) -> _Identifier:
        fields = self._read(identifier)
        with self._lock:
            stored = self._store.get(identifier.hex())
        expiry, lifetime = stored or (fields.max_date, None)
        if (overdue := self._clock() - min(expiry, fields.max_date)) >= 0:
            raise InvalidTokenError(f"The token of {fields.user!r} expired {overdue:.0f} s ago")
        if lifetime == _CANCELLED:
            raise InvalidTokenError(f"The token of {fields.user!r} was cancelled")
        if fields.renewer and stored is None:
            raise InvalidTokenError(f"The token of {fields.user!r} has expired, or is unknown here")
        return fields

    def _read(self, identifier: bytes) -> _Identifier:
        data = DataInput(identifier)
        try:
            if data.read(1)[0] != _IDENTIFIER_VERSION:
                raise ValueError("its version is unknown")
            user, renewer, real_user = (data.read_text() for _ in range(3))
            _, max_date, _, _ = (data.read_vlong() for _ in range(4))
            data.expect_end()
        except ValueError as error:
            raise InvalidTokenError(f"This is not a {self._kind}: {error}") from None
        return _Identifier(user, renewer, real_user, max_date / 1000)

    def _record(self, identifier: bytes, expiry: float, lifetime: float) -> None:
        with self._lock:
            if (now := self._clock()) >= self._next_purge:
                self._next_purge = now + _PURGE_INTERVAL
                for key in [key for key, (until, _) in self._store.items() if until <= now]:
                    del self._store[key]
            self._store[identifier.hex()] = expiry, lifetime

    def _password(self, identifier: bytes) -> bytes:
        return hmac.digest(self._key, self._kind.encode() + b"\0" + identifier, "sha256")
