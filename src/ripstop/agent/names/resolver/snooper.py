"""DNS snooping: learns from the answers that a trusted server sends to a workload or the host.

The firewall hands over only what connection tracking knows as that server's reply. Every packet
is reinjected, unless the addresses in its answer cannot be allowed. A copy for the flow log is
only read, and opens nothing.
"""

import asyncio
import socket
from collections import OrderedDict
from contextlib import suppress
from typing import TypeVar

from ripstop.agent.names.resolver.agent_connection import AgentConnection
from ripstop.agent.names.resolver.messages import Question
from ripstop.agent.names.resolver.quota import Quota, spawn
from ripstop.host.addresses import pack
from ripstop.kernel.nflog import LogReader
from ripstop.kernel.reinject import Injector, Packet
from ripstop.rules.dns import COPY, DNS_PORT, QUESTION

K = TypeVar("K")
V = TypeVar("V")

_MAX_QUESTIONS, _MAX_STREAMS = 4096, 256
_BURST = 32
_SYN = 2
_WRAP = 1 << 32


def _remember(table: OrderedDict[K, V], key: K, value: V, limit: int) -> None:
    table[key] = value
    table.move_to_end(key)
    if len(table) > limit:
        table.popitem(last=False)


class Stream:
    """What a server has sent on one TCP connection."""

    def __init__(self, sequence: int) -> None:
        self.lock = asyncio.Lock()
        self._next = sequence
        self._buffer = b""

    def take(self, sequence: int, payload: bytes) -> bool:
        """False if what comes before it is missing, or still held. The server will repeat it."""
        known = (self._next - sequence) % _WRAP
        if known >= _WRAP // 2:
            return not payload
        if payload[known:] and self.first():
            return False
        self._buffer += payload[known:]
        self._next += len(payload[known:])
        return True

    def first(self) -> bytes:
        """The oldest message, with its length before it; empty until it is whole."""
        end = 2 + int.from_bytes(self._buffer[:2])
        return self._buffer[:end] if len(self._buffer) >= end else b""

    def forget(self, first: bytes) -> None:
        self._buffer = self._buffer[len(first) :]


class Snooper:
    def __init__(self, log: socket.socket, agent: AgentConnection) -> None:
        log.setblocking(False)
        self._log = log
        self._reader = LogReader(log)
        self._agent = agent
        self._injector = Injector()
        self._asked: OrderedDict[tuple[bytes, bytes, int, Question], None] = OrderedDict()
        self._streams: OrderedDict[tuple[bytes, bytes, int], Stream] = OrderedDict()
        self._held = Quota(each=64, total=512)

    async def start(self) -> None:
        asyncio.get_running_loop().add_reader(self._log, self._read)

    def stop(self) -> None:
        """Only one socket can have the NFLOG group, and the next agent needs it."""
        asyncio.get_running_loop().remove_reader(self._log)
        self._log.close()

    def _read(self) -> None:
        for prefix, data in self._reader.read(_BURST):
            if not (packet := Packet.parse(data)):
                continue
            self._agent.catch_up()
            if prefix == QUESTION:
                self._on_question(packet)
            elif prefix == COPY:
                self._on_copy(packet)
            elif packet.protocol == socket.IPPROTO_UDP:
                self._on_datagram(packet.sent_from(pack(prefix), DNS_PORT))
            else:
                self._on_segment(packet.sent_from(pack(prefix), DNS_PORT))

    def _on_question(self, packet: Packet) -> None:
        question = Question.of(packet.payload)
        if not question:
            return
        key = packet.destination, packet.source, packet.source_port, question
        if self._agent.allowed_names(question.name):
            _remember(self._asked, key, None, _MAX_QUESTIONS)

    def _on_copy(self, packet: Packet) -> None:
        """Copies have a socket of their own, so these are not the streams that are held."""
        key = packet.source, packet.destination, packet.destination_port
        if packet.protocol == socket.IPPROTO_UDP:
            self._report(packet.payload)
        elif packet.segment[13] & _SYN:
            _remember(self._streams, key, Stream(_sequence(packet) + 1), _MAX_STREAMS)
        elif (stream := self._streams.get(key)) and stream.take(_sequence(packet), packet.payload):
            self._streams.move_to_end(key)
            while answer := stream.first():
                self._report(answer[2:])
                stream.forget(answer)

    def _report(self, answer: bytes) -> None:
        if question := Question.of(answer, is_answer=True):
            self._agent.report(question.name, answer)

    def _on_datagram(self, packet: Packet) -> None:
        question = Question.of(packet.payload, is_answer=True)
        ends = packet.source, packet.destination, packet.destination_port
        # The question stays on record: the answer to its repetition must not overtake this one.
        if question and (*ends, question) in self._asked:
            spawn(self._hold(packet, None))
        else:
            self._reinject(packet)

    def _on_segment(self, packet: Packet) -> None:
        key = packet.source, packet.destination, packet.destination_port
        if packet.segment[13] & _SYN:
            _remember(self._streams, key, Stream(_sequence(packet) + 1), _MAX_STREAMS)
        elif stream := self._streams.get(key):
            self._streams.move_to_end(key)
            spawn(self._hold(packet, stream))
            return
        self._reinject(packet)

    async def _hold(self, packet: Packet, stream: Stream | None) -> None:
        """Without room the packet is dropped, and will be asked for again."""
        with self._held.slot(packet.destination) as has_room:
            if has_room and not stream:
                if await self._learn(packet.payload):
                    self._reinject(packet)
            elif has_room and stream:
                async with stream.lock:
                    if not stream.take(_sequence(packet), packet.payload):
                        return
                    while answer := stream.first():
                        if not await self._learn(answer[2:]):
                            return
                        stream.forget(answer)
                    self._reinject(packet)

    async def _learn(self, answer: bytes) -> bool:
        question = Question.of(answer, is_answer=True)
        return not question or await self._agent.learn(question, answer)

    def _reinject(self, packet: Packet) -> None:
        with suppress(OSError):
            self._injector.send(packet)


def _sequence(packet: Packet) -> int:
    return int.from_bytes(packet.segment[4:8])
