"""The controllers' addresses, and the credentials to call them with."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ripstop.protocols.trust.identity import CONTROLLER_NAME

if TYPE_CHECKING:
    import ssl


@dataclass(frozen=True)
class Target:
    addresses: Sequence[str]
    tls: "ssl.SSLContext | None" = None
    credentials: Path | None = None

    @classmethod
    def secured(cls, addresses: Sequence[str], credentials: Path) -> Self:
        """Each new connection uses the file as it is by then. Raises CredentialsError."""
        from ripstop.protocols.trust.tls import reloading_context

        return cls(addresses, reloading_context(credentials), credentials)

    @property
    def proxy_options(self) -> dict[str, Any]:
        return {"tls": self.tls, "server_name": CONTROLLER_NAME} if self.tls else {}

    def __str__(self) -> str:
        return ",".join(self.addresses)
