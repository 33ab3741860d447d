"""The page's access control and security headers."""

import base64
import hmac
import os
import ssl
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from ipaddress import ip_address
from urllib.parse import urlsplit

from ripstop.web.local_user import SOCKET_TABLES, End, user_of

MIN_PASSWORD = 16

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Server": "ripstop",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True)
class Guard:
    names: frozenset[str] = frozenset()
    """Those by which the page may be reached, besides localhost and addresses."""
    password: str = field(default="", repr=False)
    tls: ssl.SSLContext | None = None

    def may_listen_on(self, host: str) -> bool:
        return ip_address(host).is_loopback or bool(self.password and self.tls)

    @property
    def can_admit(self) -> bool:
        """Only Linux tells whose a connection is."""
        return bool(self.password) or SOCKET_TABLES[0].exists()

    def user_refusal(self, client: End, server: End) -> tuple[HTTPStatus, str] | None:
        """With no password, only the user who serves the page may read it, and root."""
        if self.password or user_of(client, server) in (0, os.geteuid()):
            return None
        cure = "to let others in, serve it with a password file"
        return HTTPStatus.FORBIDDEN, f"this page is for the user who serves it, and root; {cure}"

    def refusal(
        self, method: str, path: str, headers: Mapping[str, str]
    ) -> tuple[HTTPStatus, str] | None:
        if not self._is_own_name(headers.get("Host", "")):
            return HTTPStatus.MISDIRECTED_REQUEST, "this name is not served; see --allow-host"
        if path != "/" and headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
            return HTTPStatus.FORBIDDEN, "other sites may not use this page"
        if self.password and not self._has_password(headers.get("Authorization", "")):
            return HTTPStatus.UNAUTHORIZED, "give the password, with any user name"
        if method not in ("GET", "HEAD"):
            return HTTPStatus.METHOD_NOT_ALLOWED, "this page is read-only"
        return None

    def _is_own_name(self, header: str) -> bool:
        """Stops DNS rebinding: Host must be an address, localhost or an allowed name."""
        with suppress(ValueError):
            parts = urlsplit(f"//{header}")
            if parts.netloc == header and "@" not in header and parts.port != 0:
                name = (parts.hostname or "").removesuffix(".")
                return name == "localhost" or name in self.names or bool(ip_address(name))
        return False

    def _has_password(self, header: str) -> bool:
        scheme, _, encoded = header.partition(" ")
        with suppress(ValueError):
            given = base64.b64decode(encoded, validate=True).partition(b":")[2]
            return scheme.lower() == "basic" and hmac.compare_digest(given, self.password.encode())
        return False
