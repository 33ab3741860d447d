"""The store's connections between hosts. Keys travel through it, so no tunnel may carry them."""

import time
from ipaddress import ip_address
from urllib.parse import SplitResult, urlsplit

from ripstop.controller.store import Store

_READ_SECONDS = 60.0


class StoreLinks:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._urls: list[SplitResult] = []
        self._next_read = 0.0

    async def read(self) -> None:
        """Raises Unavailable."""
        self._urls = list(filter(_leaves_host, map(urlsplit, sorted(await self._store.urls()))))

    async def read_if_due(self) -> None:
        if time.monotonic() >= self._next_read:
            self._next_read = time.monotonic() + _READ_SECONDS
            await self.read()

    @property
    def ports(self) -> set[int]:
        return {url.port for url in self._urls if url.port}

    @property
    def lack_of_tls(self) -> str:
        """Empty if all have it."""
        plain = ", ".join(url.geturl() for url in self._urls if url.scheme == "http")
        return plain and (
            f"etcd has no TLS at {plain}: outside the tunnel a neighbour could read the CA's key, "
            "and inside it a lost key could not be replaced; give etcd TLS, or run "
            "`ripstop encryption on --allow-plain-etcd`"
        )


def _leaves_host(url: SplitResult) -> bool:
    if url.scheme not in ("http", "https"):
        return False
    try:
        return not ip_address(url.hostname or "").is_loopback
    except ValueError:
        return url.hostname != "localhost"
