"""SASL's GSSAPI (RFC 4752) over Kerberos. The only module that imports the gssapi package."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from gssapi import raw

from ripstop.rpc.errors import AuthenticationError
from ripstop.rpc.security.mechanism import MAX_TOKEN_SIZE, Mechanism, checked_token_size
from ripstop.rpc.security.protection import Levels, Protection, negotiate_qop
from ripstop.rpc.transport.handshake import Wrapper

# The package's annotations come and go with it, so nothing here may depend on them.
_gss: Any = raw
_KERBEROS = _gss.MechType.kerberos
_Flag = _gss.RequirementFlag
_BITS = {Protection.AUTHENTICATION: 1, Protection.INTEGRITY: 2, Protection.PRIVACY: 4}


@contextmanager
def _explained(action: str) -> Iterator[None]:
    try:
        yield
    except _gss.GSSError as error:
        # The minor status is Kerberos's own, and says far more than the generic major one.
        minor = error.get_all_statuses(error.min_code, False) if error.min_code else []
        causes = [cause for cause in minor if cause not in ("Success", "Unknown error")]
        causes = causes or error.get_all_statuses(error.maj_code, True)
        raise AuthenticationError(f"{action}: {'; '.join(causes)}") from None


def _import_name(principal: str) -> Any:
    return _gss.import_name(principal.encode(), _gss.NameType.kerberos_principal)


def _display(name: Any) -> str:
    return str(_gss.display_name(name, name_type=False).name.decode(errors="backslashreplace"))


def default_realm() -> str:
    """From krb5.conf; empty if that names none."""
    try:
        return _display(_gss.canonicalize_name(_import_name("x"), _KERBEROS)).partition("@")[2]
    except _gss.GSSError:
        return ""


class Identity:
    """The tickets of a client, or the keys of a server."""

    def __init__(self, principal: str | None, store: Mapping[str, str], usage: str) -> None:
        with _explained(f"no Kerberos credentials for {principal or 'this user'}"):
            name = _import_name(principal) if principal else None
            self.credentials = _gss.acquire_cred_from(
                dict(store) or None, name, mechs=[_KERBEROS], usage=usage
            ).creds
            details = _gss.inquire_cred(self.credentials)
            self.principal = _display(details.name)
        self.lifetime: float = math.inf if details.lifetime is None else details.lifetime

    def http_token(self, host: str) -> bytes:
        """For the header ``Authorization: Negotiate`` of one request to that host."""
        with _explained(f"{self.principal} cannot authenticate to HTTP/{host}"):
            name = _gss.import_name(f"HTTP@{host}".encode(), _gss.NameType.hostbased_service)
            return bytes(_gss.init_sec_context(name, self.credentials, mech=_KERBEROS).token)


class _GssWrapper(Wrapper):
    def __init__(self, context: Any, level: Protection, peer_token_size: int) -> None:
        self._context = context
        self._private = level is Protection.PRIVACY
        self.max_size = _gss.wrap_size_limit(context, peer_token_size, self._private)

    def wrap(self, data: bytes) -> bytes:
        with _explained("cannot protect a message"):
            return bytes(_gss.wrap(self._context, data, self._private).message)

    def unwrap(self, token: bytes) -> bytes:
        with _explained("a protected message was changed, repeated or lost on the way"):
            result = _gss.unwrap(self._context, token)
        if self._private and not result.encrypted:
            raise AuthenticationError("a message was not encrypted, though privacy was agreed")
        return bytes(result.message)


class _GssMechanism(Mechanism):
    """First Kerberos's own exchange; then the server offers levels, and the client picks one."""

    def __init__(self, levels: Levels, first_step: Callable[[bytes], bytes | None]) -> None:
        self._levels = levels
        self._context: Any = None
        self._next_step = first_step

    def step(self, token: bytes) -> bytes | None:
        with _explained("Kerberos authentication failed"):
            return self._next_step(token)

    def _write_security_layer(self, levels: Levels) -> bytes:
        bits = sum({_BITS[level] for level in levels})
        size = 0 if bits == _BITS[Protection.AUTHENTICATION] else MAX_TOKEN_SIZE
        return bytes(_gss.wrap(self._context, bytes([bits]) + size.to_bytes(3), False).message)

    def _read_security_layer(self, token: bytes) -> tuple[Levels, int, bytes]:
        """The peer's levels, its largest token, and whom it wants to act as."""
        terms = _gss.unwrap(self._context, token).message
        if len(terms) < 4:
            raise AuthenticationError("the peer's GSSAPI security layer message is too short")
        levels = tuple(level for level, bit in _BITS.items() if terms[0] & bit)
        return levels, int.from_bytes(terms[1:4]), terms[4:]

    def _finish(self, level: Protection, peer_token_size: int) -> None:
        if level is not Protection.AUTHENTICATION:
            self.wrapper = _GssWrapper(self._context, level, checked_token_size(peer_token_size))
        self.complete = True


class GssClient(_GssMechanism):
    def __init__(self, identity: Identity, server_principal: str, levels: Levels) -> None:
        super().__init__(levels, self._initiate)
        self._identity = identity
        self._server_principal = server_principal

    def _initiate(self, token: bytes) -> bytes:
        with _explained(
            f"{self._identity.principal} cannot authenticate to {self._server_principal}"
        ):
            result = _gss.init_sec_context(
                _import_name(self._server_principal),
                self._identity.credentials,
                self._context,
                _KERBEROS,
                flags=[
                    _Flag.mutual_authentication,
                    _Flag.replay_detection,
                    _Flag.out_of_sequence_detection,
                    _Flag.integrity,
                    _Flag.confidentiality,
                ],
                input_token=token or None,
            )
        self._context = result.context
        if not result.more_steps:
            self._next_step = self._choose
        return bytes(result.token or b"")

    def _choose(self, token: bytes) -> bytes:
        offered, token_size, _ = self._read_security_layer(token)
        level = negotiate_qop(self._levels, offered)
        self._finish(level, token_size)
        return self._write_security_layer((level,))


class GssServer(_GssMechanism):
    client_principal = ""

    def __init__(self, identity: Identity, levels: Levels) -> None:
        super().__init__(levels, self._accept)
        self._identity = identity

    def _accept(self, token: bytes) -> bytes:
        result = _gss.accept_sec_context(token, self._identity.credentials, self._context)
        self._context = result.context
        if result.more_steps:
            return bytes(result.token or b"")
        self.client_principal = _display(result.initiator_name)
        if self.client_principal.startswith("WELLKNOWN/ANONYMOUS@"):
            raise AuthenticationError("anonymous Kerberos tickets are not accepted")
        self._next_step = self._offer
        return bytes(result.token) if result.token else self._offer(b"")

    def _offer(self, token: bytes) -> bytes:
        self._next_step = self._confirm
        return self._write_security_layer(self._levels)

    def _confirm(self, token: bytes) -> None:
        chosen, token_size, acting_as = self._read_security_layer(token)
        if len(chosen) != 1:
            raise AuthenticationError("the client must choose exactly one protection")
        if acting_as not in (b"", self.client_principal.encode()):
            raise AuthenticationError(
                f"{self.client_principal} may name a proxy user only in the connection context"
            )
        self._finish(negotiate_qop(chosen, self._levels), token_size)
