"""Where Kerberos credentials come from: a client's login, and a server's keytab."""

import socket
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ripstop.plumbing.extras import missing_extra
from ripstop.rpc.errors import AuthenticationError
from ripstop.rpc.security.principals import HOST_PLACEHOLDER, AuthToLocal, Principal
from ripstop.rpc.security.protection import Levels

if TYPE_CHECKING:
    from ripstop.rpc.security.gss import GssServer, Identity


def require_gssapi() -> None:
    try:
        import gssapi  # noqa: F401
    except ImportError as error:
        raise AuthenticationError(missing_extra("Kerberos", "gssapi", "kerberos", error)) from None


def _local(principal: str, hostname: str | None = None) -> Principal:
    parsed = Principal.parse(principal)
    if parsed.host != HOST_PLACEHOLDER:
        return parsed
    return parsed.on_host(hostname or socket.getfqdn())


def _readable_keytab(keytab: str | Path) -> str:
    """Kerberos itself reports a missing keytab as missing tickets, or not at all."""
    path = Path(keytab).expanduser().absolute()
    try:
        path.open("rb").close()
    except OSError as error:
        raise AuthenticationError(f"cannot read the keytab {path}: {error.strerror}") from None
    return f"FILE:{path}"


@dataclass(frozen=True)
class KerberosLogin:
    """Who a client is to Kerberos; by default, whoever last ran `kinit`.

    Each new connection looks at the tickets afresh. With a keytab they are kept in memory, and
    replaced once half of their life is over.
    """

    principal: str | None = None
    keytab: str | Path | None = None
    ccache: str | None = None

    def __post_init__(self) -> None:
        if self.principal is not None:
            Principal.parse(self.principal)
        if self.keytab is not None and self.ccache is not None:
            raise ValueError("give a Kerberos login a keytab or a ticket cache, not both")

    def identity(self) -> "Identity":
        """May wait for the KDC."""
        require_gssapi()
        from ripstop.rpc.security.tickets import from_cache, from_keytab

        principal = str(_local(self.principal)) if self.principal else None
        if self.keytab is None:
            return from_cache(principal, self.ccache)
        return from_keytab(principal, _readable_keytab(self.keytab))


class KerberosService:
    """A server's own principal. The keytab is read for each client, so keys can be rolled.

    :param principal: ``service/host@REALM``, where the host may be ``_HOST``.
    :param auth_to_local: Hadoop's rules for turning a client's principal into a user name.
    :param hostname: what ``_HOST`` stands for; by default this machine's full name.
    """

    def __init__(
        self,
        principal: str,
        keytab: str | Path,
        auth_to_local: str = "DEFAULT",
        hostname: str | None = None,
    ) -> None:
        self.principal = _local(principal, hostname)
        if self.principal.host is None:
            raise ValueError(f"a server's principal needs a host part, as in {principal}/_HOST")
        require_gssapi()
        from ripstop.rpc.security.gss import Identity, default_realm

        self.names = AuthToLocal(auth_to_local, default_realm() or self.principal.realm or "")
        store = {"keytab": _readable_keytab(keytab)}
        self._identity = Identity(str(self.principal), store, "accept")

    def mechanism(self, levels: Levels) -> "GssServer":
        from ripstop.rpc.security.gss import GssServer

        return GssServer(self._identity, levels)
