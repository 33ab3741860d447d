"""Reinjects packets that a rule has logged and dropped, as NFQUEUE would on a kernel with it."""

import errno
import os
import socket
import struct
from collections.abc import Iterator
from typing import NamedTuple, Self

from ripstop.kernel.netlink import codec

_CHECKSUM_AT: dict[int, int] = {socket.IPPROTO_UDP: 6, socket.IPPROTO_TCP: 16}
_UDP_HEADER, _TCP_HEADER = 8, 20
_FRAGMENT_SIZE, _HOPS = 512, 64


class Packet(NamedTuple):
    """A whole UDP datagram or TCP segment."""

    source: bytes
    destination: bytes
    protocol: int
    segment: bytes
    """From the transport header on."""

    @classmethod
    def parse(cls, data: bytes) -> Self | None:
        if len(data) >= 20 and data[0] >> 4 == 4:
            packet = cls(data[12:16], data[16:20], data[9], data[(data[0] & 15) * 4 :])
        elif len(data) >= 40 and data[0] >> 4 == 6:
            packet = cls(data[8:24], data[24:40], data[6], data[40:])
        else:
            return None
        shortest = _UDP_HEADER if packet.protocol == socket.IPPROTO_UDP else _TCP_HEADER
        return (
            packet if packet.protocol in _CHECKSUM_AT and packet.segment[shortest - 1 :] else None
        )

    @property
    def source_port(self) -> int:
        return int.from_bytes(self.segment[:2])

    @property
    def destination_port(self) -> int:
        return int.from_bytes(self.segment[2:4])

    @property
    def payload(self) -> bytes:
        is_udp = self.protocol == socket.IPPROTO_UDP
        return self.segment[_UDP_HEADER if is_udp else (self.segment[12] >> 4) * 4 :]

    def sent_from(self, address: bytes, port: int) -> Self:
        return self._replace(source=address, segment=port.to_bytes(2) + self.segment[2:])

    def checksummed(self) -> bytes:
        """The segment. One that came by a veth has only the beginning of a checksum."""
        at = _CHECKSUM_AT[self.protocol]
        before, after = self.segment[:at], self.segment[at + 2 :]
        words = self.source + self.destination + before + after + bytes(len(after) % 2)
        total = int.from_bytes(words) + self.protocol + len(self.segment)
        return before + (0xFFFF - total % 0xFFFF).to_bytes(2) + after


class Injector:
    """Sends packets as they are, whoever their source is."""

    def __init__(self) -> None:
        self._sockets: dict[int, socket.socket] = {}
        for size, family in ((4, socket.AF_INET), (16, socket.AF_INET6)):
            try:
                self._sockets[size] = socket.socket(family, socket.SOCK_RAW, socket.IPPROTO_RAW)
                self._sockets[size].setblocking(False)
            except OSError as error:
                if error.errno != errno.EAFNOSUPPORT:
                    raise

    def send(self, packet: Packet) -> None:
        sender = self._sockets[len(packet.destination)]
        target = codec.decode_ip(packet.destination), 0
        segment = packet.checksummed()
        try:
            sender.sendto(_with_header(packet, packet.protocol, segment), target)
        except OSError as error:
            if error.errno != errno.EMSGSIZE:
                raise
            for fragment in _fragments(packet, segment):
                sender.sendto(fragment, target)


def _with_header(packet: Packet, protocol: int, body: bytes, fragment: bytes = bytes(4)) -> bytes:
    """In IPv4, the kernel fills in the length and the checksum."""
    ends = packet.source + packet.destination
    if len(packet.source) == 4:
        return struct.pack("!B3x4sBB2x", 0x45, fragment, _HOPS, protocol) + ends + body
    return struct.pack("!B3xHBB", 0x60, len(body), protocol, _HOPS) + ends + body


def _fragments(packet: Packet, segment: bytes) -> Iterator[bytes]:
    number = int.from_bytes(os.urandom(2)) or 1
    for offset in range(0, len(segment), _FRAGMENT_SIZE):
        piece = segment[offset : offset + _FRAGMENT_SIZE]
        more = offset + _FRAGMENT_SIZE < len(segment)
        if len(packet.source) == 4:
            place = struct.pack("!HH", number, more << 13 | offset // 8)
            yield _with_header(packet, packet.protocol, piece, place)
        else:
            place = struct.pack("!BxHI", packet.protocol, offset | more, number)
            yield _with_header(packet, socket.IPPROTO_FRAGMENT, place + piece)
