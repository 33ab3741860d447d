"""The store's connections between hosts. Keys travel through it, so no tunnel may carry them."""

import time
from ipaddress import ip_address
from urllib.parse import SplitResult, urlsplit

from ripstop.controller.store import Store
from ripstop.protocols.errors import Refused

_READ_SECONDS = 60.0


class StoreLinks:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._urls: list[SplitResult] = []
        self._next_read = 0.0

    async def read(self) -> None:
        """Raises Unavailable."""
        self._urls = list(filter(_leaves_host, map(urlsplit, sorted(await self._store.urls()))))
        self._next_read = time.monotonic() + _READ_SECONDS

    async def read_if_due(self) -> None:
        if time.monotonic() >= self._next_read:
            self._next_read = time.monotonic() + _READ_SECONDS
            await self.read()

    @property
    def ports(self) -> set[int]:
        return {url.port for url in self._urls if url.port}

    def require_tls(self) -> None:
        if plain := [url.geturl() for url in self._urls if url.scheme == "http"]:
            raise Refused(
                f"etcd has no TLS at {', '.join(plain)}, and the tunnel cannot carry its traffic, "
                "so a neighbour could read the CA's key; give etcd TLS, or give --force"
            )


def _leaves_host(url: SplitResult) -> bool:
    if url.scheme not in ("http", "https"):
        return False
    try:
        return not ip_address(url.hostname or "").is_loopback
    except ValueError:
        return url.hostname != "localhost"
