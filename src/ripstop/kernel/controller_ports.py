"""How a controller tells the agent of its host which ports must stay open.

It listens on an abstract Unix socket whose name says so. Such a name belongs to one network
namespace, as the firewall does, needs no shared folder, and ends with its process.
"""

import asyncio
import re
import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Literal

from ripstop.plumbing.sockets import peer_credentials

Direction = Literal["in", "out"]

_LISTED = re.compile(rb" @(ripstop-failsafe/1/(in|out)/([1-9][0-9]{0,4})/[0-9a-f]{16})$", re.M)


@asynccontextmanager
async def announce(direction: Direction, port: int) -> AsyncIterator[None]:
    """A TCP port. The name ends at random, so that nobody can take it first."""
    name = f"\0ripstop-failsafe/1/{direction}/{port}/{secrets.token_hex(8)}"
    with closing(await asyncio.get_running_loop().create_unix_server(_HangUp, name)):
        yield


class _HangUp(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        transport.close()


class ControllerPorts:
    """Any user can bind any name, so only root and this process's own user are believed."""

    def __init__(self) -> None:
        self._believed: set[bytes] = set()
        self._last_seen: frozenset[tuple[Direction, int]] = frozenset()

    def current(self) -> frozenset[tuple[Direction, int]]:
        """While there is none, as when the controller restarts, those last seen."""
        try:
            listed = _LISTED.findall(Path("/proc/thread-self/net/unix").read_bytes())
        except OSError:
            listed = []
        self._believed = {name for name, *_ in listed if name in self._believed or _is_ours(name)}
        found: frozenset[tuple[Direction, int]] = frozenset(
            ("in" if direction == b"in" else "out", int(port))
            for name, direction, port in listed
            if name in self._believed and int(port) < 65536
        )
        self._last_seen = found or self._last_seen
        return self._last_seen


def _is_ours(name: bytes) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        if probe.connect_ex(b"\0" + name):
            return False
        return peer_credentials(probe).is_root_or_us
