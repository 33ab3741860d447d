"""Asking the host's own servers."""

import asyncio
import os
import socket
from collections.abc import Sequence

import dns.rcode

from ripstop.agent.names.resolver.messages import Question, rcode_of
from ripstop.rules.dns import DNS_PORT

_TIMEOUT = 2.0
"""Seconds for each server."""
_MAX_TRIES = 3
_TRY_NEXT_SERVER = (dns.rcode.SERVFAIL, dns.rcode.REFUSED)


class Upstream:
    def __init__(self) -> None:
        self._preferred = ""

    async def ask(
        self, servers: Sequence[str], query: bytes, question: Question, *, is_stream: bool
    ) -> bytes | None:
        """The answer, or None if no server gave one. The last server that helped comes first.

        The id and the port are our own, so the client cannot tell a forger what to send.
        """
        ours = question._replace(id=os.urandom(2))
        exchange = _by_stream if is_stream else _by_datagram
        answer = None
        for server in sorted(servers, key=lambda each: each != self._preferred)[:_MAX_TRIES]:
            try:
                async with asyncio.timeout(_TIMEOUT):
                    answer = question.id + (await exchange(server, ours.id + query[2:], ours))[2:]
            except OSError:
                continue
            if rcode_of(answer) not in _TRY_NEXT_SERVER:
                self._preferred = server
                break
        return answer


def _open(server: str, kind: int) -> tuple[socket.socket, tuple[str, int]]:
    address = server, DNS_PORT
    if "%" in server:
        address = socket.getaddrinfo(*address, flags=socket.AI_NUMERICHOST)[0][4]  # type: ignore[assignment]
    family = socket.AF_INET6 if ":" in server else socket.AF_INET
    return socket.socket(family, kind | socket.SOCK_NONBLOCK), address


async def _by_datagram(server: str, query: bytes, question: Question) -> bytes:
    opened, address = _open(server, socket.SOCK_DGRAM)
    with opened:
        opened.connect(address)
        opened.send(query)
        while True:
            answer = await asyncio.get_running_loop().sock_recv(opened, 1 << 16)
            if Question.of(answer, is_answer=True) == question:
                return answer
            await asyncio.sleep(0)


async def _by_stream(server: str, query: bytes, question: Question) -> bytes:
    loop = asyncio.get_running_loop()
    opened, address = _open(server, socket.SOCK_STREAM)
    with opened:
        await loop.sock_connect(opened, address)
        await loop.sock_sendall(opened, len(query).to_bytes(2) + query)
        received = b""
        while len(received) < 2 + int.from_bytes(received[:2]):
            if not (more := await loop.sock_recv(opened, 1 << 16)):
                raise ConnectionResetError
            received += more
    answer = received[2:][: int.from_bytes(received[:2])]
    if Question.of(answer, is_answer=True) != question:
        raise ConnectionResetError
    return answer
