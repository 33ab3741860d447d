"""The resolver's own UDP and TCP sockets."""

import asyncio
import socket
from contextlib import closing, suppress

from ripstop.agent.names.resolver.quota import Quota, spawn
from ripstop.agent.names.resolver.service import Service
from ripstop.rules.dns import LISTENER

_MAX_QUERY = 4096
_IDLE_SECONDS = 10.0
_BURST = 256
_MAX_PER_CLIENT = 8
"""How many queries of one client are answered from a burst, if still more are waiting."""
_IPV6_LISTENER = socket.inet_pton(socket.AF_INET6, LISTENER[6])

_Datagram = tuple[bytes, list[tuple[int, int, bytes]], int, tuple[str, int]]


class DatagramListener:
    def __init__(self, bound: socket.socket, service: Service) -> None:
        bound.setblocking(False)
        self._socket = bound
        self._service = service

    async def start(self) -> None:
        asyncio.get_running_loop().add_reader(self._socket, self._read)

    def stop(self) -> None:
        asyncio.get_running_loop().remove_reader(self._socket)

    def _read(self) -> None:
        """Reading is far cheaper than answering, so a flood is shed here and not in the kernel."""
        waiting: dict[str, list[_Datagram]] = {}
        share = _MAX_PER_CLIENT
        try:
            for _ in range(_BURST):
                datagram = self._socket.recvmsg(_MAX_QUERY, 64)
                waiting.setdefault(datagram[3][0], []).append(datagram)
        except OSError:
            share = _BURST
        for datagrams in waiting.values():
            for datagram in datagrams[:share]:
                spawn(self._answer(datagram))

    async def _answer(self, datagram: _Datagram) -> None:
        query, arrival, flags, sender = datagram
        if flags & socket.MSG_TRUNC or any(data[:16] != _IPV6_LISTENER for _, _, data in arrival):
            return
        if answer := await self._service.answer(sender[0], query, is_stream=False):
            with suppress(OSError):
                self._socket.sendmsg([answer], arrival, 0, sender)


class StreamListener:
    def __init__(self, listening: socket.socket, service: Service) -> None:
        self._socket = listening
        self._service = service
        self._connections = Quota(each=16, total=128)

    async def start(self) -> None:
        self._server = await asyncio.start_server(self._on_connection, sock=self._socket)

    def stop(self) -> None:
        self._server.close()

    async def _on_connection(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        with closing(writer), suppress(OSError, EOFError):
            here, there = (writer.get_extra_info(end) for end in ("sockname", "peername"))
            if there and here[0] in LISTENER.values() and self._service.client(there[0]):
                with self._connections.slot(there[0]) as has_room:
                    while has_room and await self._exchange(there[0], reader, writer):
                        await asyncio.sleep(0)

    async def _exchange(
        self, address: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> bool:
        try:
            async with asyncio.timeout(_IDLE_SECONDS):
                await writer.drain()
                length = int.from_bytes(await reader.readexactly(2))
                query = await reader.readexactly(length) if length <= _MAX_QUERY else b""
        except TimeoutError:
            writer.transport.abort()
            return False
        if answer := await self._service.answer(address, query, is_stream=True):
            writer.write(len(answer).to_bytes(2) + answer)
        return bool(answer)
