"""The channel between the agent and its resolver: one JSON message a line. It never blocks.

To the resolver go `["configure", upstream, domains, clients]`, `["opened", is_open]`,
`["names", is_whole, added, removed]` and `["retire"]`.
To the agent go `["ready"]` and `[names, addresses, ttl]`, which each get one `opened`, in order.
After an upgrade the resolver is for a moment of the release before, so only add to these.
"""

import json
import socket
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

_CHUNK = 8192
"""Small, so that a flood from the resolver cannot delay policy updates."""


class Channel:
    def __init__(self, connected: socket.socket) -> None:
        connected.setblocking(False)
        self.socket = connected
        self._incoming = bytearray()
        self._outgoing = bytearray()

    def send(self, *message: object) -> None:
        self._outgoing += json.dumps(message).encode() + b"\n"

    def flush(self) -> bool:
        """Whether all has gone. If the other end has gone, `receive` will say so."""
        with suppress(BlockingIOError, ConnectionError):
            while self._outgoing:
                del self._outgoing[: self.socket.send(self._outgoing)]
        return not self._outgoing

    @property
    def backlog(self) -> int:
        return len(self._outgoing)

    def receive(self, *, everything: bool = False) -> Iterator[list[Any]]:
        """Raises ConnectionError once the other end has gone."""
        while True:
            try:
                data = self.socket.recv(_CHUNK)
            except BlockingIOError:
                return
            if not data:
                raise ConnectionResetError("the other end has gone")
            self._incoming += data
            if b"\n" in data:
                *lines, self._incoming = self._incoming.split(b"\n")
                yield from map(json.loads, lines)
            if not everything:
                return
