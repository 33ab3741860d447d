"""The kernel's table of connections."""

import errno
import socket
import struct
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from ripstop.kernel.netlink import codec
from ripstop.kernel.netlink.channel import NETFILTER, Channel

_GET, _DELETE = 0x101, 0x102
_HEADER = struct.Struct("!BBH")
_ORIGINAL, _REPLY, _ID, _ZONE = 1, 2, 12, 18
_TUPLE_ADDRESSES, _TUPLE_TRANSPORT = 1, 2
_SOURCE_V4, _DESTINATION_V4, _SOURCE_V6, _DESTINATION_V6 = 1, 2, 3, 4
_PROTOCOL, _SOURCE_PORT, _DESTINATION_PORT = 1, 2, 3
_DETAILS, _TCP_DETAILS, _TCP_STATE = 4, 1, 1
_TCP_ENDED = range(7, 9)
"""TIME_WAIT and CLOSE."""
_MAX_FILTERS = 32


class Direction(NamedTuple):
    protocol: int
    source: str
    source_port: int
    destination: str
    destination_port: int


class Connection(NamedTuple):
    original: Direction
    reply: Direction
    """The mirror image of `original`, unless the connection's addresses are translated."""

    @property
    def addresses(self) -> tuple[str, str, str, str]:
        original, reply = self
        return original.source, original.destination, reply.source, reply.destination


def _decode_direction(data: bytes) -> Direction:
    parts = codec.decode_attributes(data)
    addresses = codec.decode_attributes(parts[_TUPLE_ADDRESSES])
    transport = codec.decode_attributes(parts[_TUPLE_TRANSPORT])
    return Direction(
        transport[_PROTOCOL][0],
        codec.decode_ip(addresses.get(_SOURCE_V4) or addresses[_SOURCE_V6]),
        int.from_bytes(transport.get(_SOURCE_PORT, b"")),
        codec.decode_ip(addresses.get(_DESTINATION_V4) or addresses[_DESTINATION_V6]),
        int.from_bytes(transport.get(_DESTINATION_PORT, b"")),
    )


def _has_ended(entry: dict[int, bytes]) -> bool:
    tcp = codec.decode_attributes(entry.get(_DETAILS, b"")).get(_TCP_DETAILS)
    return tcp is not None and codec.decode_attributes(tcp)[_TCP_STATE][0] in _TCP_ENDED


class Conntrack:
    """Acts on the network namespace that it was made in."""

    def __init__(self) -> None:
        self._channel = Channel(NETFILTER)

    def delete_addresses(self, addresses: Collection[str]) -> None:
        """Delete every connection with one of these at either end, before or after NAT."""
        doomed = {socket.inet_pton(codec.family_of(address), address) for address in addresses}
        spelt = {codec.decode_ip(address) for address in doomed}
        self._delete(lambda found: not spelt.isdisjoint(found.addresses), doomed)

    def delete_to_ports(self, ports: Collection[int], test: Callable[[Connection], bool]) -> None:
        """Delete the connections that were aimed at one of these ports and pass the test."""
        self._delete(
            lambda found: found.original.destination_port in ports and test(found),
            [codec.attribute(_DESTINATION_PORT, port.to_bytes(2))[:6] for port in ports],
        )

    def destinations_in_use(self, addresses: Collection[bytes]) -> set[bytes]:
        """Those of the packed addresses to which a connection is open."""
        spelt = {codec.decode_ip(address): address for address in addresses}
        entries = (found for _, found in self._entries(addresses) if not _has_ended(found))
        ends = {_decode_direction(found[_REPLY]).source for found in entries}
        return {spelt[end] for end in ends & spelt.keys()}

    def _delete(self, test: Callable[[Connection], bool], filters: Collection[bytes]) -> None:
        for family, found in self._entries(filters):
            if test(Connection(*map(_decode_direction, (found[_ORIGINAL], found[_REPLY])))):
                self._delete_entry(family, found)

    def _entries(self, filters: Collection[bytes]) -> Iterator[tuple[int, dict[int, bytes]]]:
        """One pass over the table. An entry whose bytes hold none of the clues is not decoded."""
        if len(filters) > _MAX_FILTERS:
            filters = ()
        for answer in self._channel.dump(_GET, _HEADER.pack(socket.AF_UNSPEC, 0, 0), filters):
            if not filters or any(clue in answer.body for clue in filters):
                yield answer.body[0], codec.decode_attributes(answer.body, _HEADER.size)

    def _delete_entry(self, family: int, found: dict[int, bytes]) -> None:
        body = _HEADER.pack(family, 0, 0) + codec.nested(_ORIGINAL, found[_ORIGINAL])
        body += b"".join(
            codec.attribute(kind, found[kind]) for kind in (_ID, _ZONE) if kind in found
        )
        try:
            self._channel.request(_DELETE, body)
        except OSError as error:
            if error.errno != errno.ENOENT:
                raise

    def close(self) -> None:
        self._channel.close()
