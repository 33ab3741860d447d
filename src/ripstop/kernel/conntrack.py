"""The kernel's table of connections."""

import errno
import socket
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from ripstop.kernel.netlink import codec
from ripstop.kernel.netlink.channel import NETLINK_NETFILTER, Channel
from ripstop.kernel.netlink.codec import NFGENMSG

NFNL_SUBSYS_CTNETLINK, IPCTNL_MSG_CT_GET, IPCTNL_MSG_CT_DELETE = 1, 1, 2
CTA_TUPLE_ORIG, CTA_TUPLE_REPLY, CTA_PROTOINFO, CTA_ID, CTA_ZONE = 1, 2, 4, 12, 18
CTA_TUPLE_IP, CTA_TUPLE_PROTO = 1, 2
CTA_IP_V4_SRC, CTA_IP_V4_DST, CTA_IP_V6_SRC, CTA_IP_V6_DST = 1, 2, 3, 4
CTA_PROTO_NUM, CTA_PROTO_SRC_PORT, CTA_PROTO_DST_PORT = 1, 2, 3
CTA_PROTOINFO_TCP, CTA_PROTOINFO_TCP_STATE = 1, 1
TCP_CONNTRACK_TIME_WAIT, TCP_CONNTRACK_CLOSE = 7, 8

CT_DELETE = NFNL_SUBSYS_CTNETLINK << 8 | IPCTNL_MSG_CT_DELETE
DUMP_REQUEST = NFNL_SUBSYS_CTNETLINK << 8 | IPCTNL_MSG_CT_GET, NFGENMSG.pack(socket.AF_UNSPEC, 0)
_TCP_ENDED = (TCP_CONNTRACK_TIME_WAIT, TCP_CONNTRACK_CLOSE)
_MAX_FILTERS = 32


class Tuple(NamedTuple):
    protocol: int
    source: str
    source_port: int
    destination: str
    destination_port: int


class Connection(NamedTuple):
    original: Tuple
    reply: Tuple
    """The mirror image of `original`, unless the connection's addresses are translated."""

    @property
    def addresses(self) -> tuple[str, str, str, str]:
        original, reply = self
        return original.source, original.destination, reply.source, reply.destination


def _decode_tuple(data: bytes) -> Tuple:
    parts = codec.decode_attributes(data)
    addresses = codec.decode_attributes(parts[CTA_TUPLE_IP])
    transport = codec.decode_attributes(parts[CTA_TUPLE_PROTO])
    return Tuple(
        transport[CTA_PROTO_NUM][0],
        codec.decode_ip(addresses.get(CTA_IP_V4_SRC) or addresses[CTA_IP_V6_SRC]),
        int.from_bytes(transport.get(CTA_PROTO_SRC_PORT, b"")),
        codec.decode_ip(addresses.get(CTA_IP_V4_DST) or addresses[CTA_IP_V6_DST]),
        int.from_bytes(transport.get(CTA_PROTO_DST_PORT, b"")),
    )


def has_ended(entry: dict[int, bytes]) -> bool:
    tcp = codec.decode_attributes(entry.get(CTA_PROTOINFO, b"")).get(CTA_PROTOINFO_TCP)
    return (
        tcp is not None and codec.decode_attributes(tcp)[CTA_PROTOINFO_TCP_STATE][0] in _TCP_ENDED
    )


class Conntrack:
    """Acts on the network namespace that it was made in."""

    def __init__(self) -> None:
        self._channel = Channel(NETLINK_NETFILTER)

    def delete_addresses(self, addresses: Collection[str]) -> None:
        """Delete every connection with one of these at either end, before or after NAT."""
        packed = {socket.inet_pton(codec.family_of(address), address) for address in addresses}
        as_text = {codec.decode_ip(address) for address in packed}
        self._delete(lambda found: not as_text.isdisjoint(found.addresses), packed)

    def delete_to_ports(self, ports: Collection[int], test: Callable[[Connection], bool]) -> None:
        """Delete the connections that were made to one of these ports and pass the test."""
        self._delete(
            lambda found: found.original.destination_port in ports and test(found),
            [codec.attribute(CTA_PROTO_DST_PORT, port.to_bytes(2))[:6] for port in ports],
        )

    def destinations_in_use(self, addresses: Collection[bytes]) -> set[bytes]:
        """Those of the packed addresses to which a connection is open."""
        as_text = {codec.decode_ip(address): address for address in addresses}
        entries = (found for _, found in self._entries(addresses) if not has_ended(found))
        ends = {_decode_tuple(found[CTA_TUPLE_REPLY]).source for found in entries}
        return {as_text[end] for end in ends & as_text.keys()}

    def _delete(self, test: Callable[[Connection], bool], filters: Collection[bytes]) -> None:
        for family, found in self._entries(filters):
            if test(
                Connection(*map(_decode_tuple, (found[CTA_TUPLE_ORIG], found[CTA_TUPLE_REPLY])))
            ):
                self._delete_entry(family, found)

    def _entries(self, filters: Collection[bytes]) -> Iterator[tuple[int, dict[int, bytes]]]:
        """One pass over the table. An entry whose bytes hold none of the filters is not decoded."""
        if len(filters) > _MAX_FILTERS:
            filters = ()
        for answer in self._channel.dump(*DUMP_REQUEST, filters):
            if not filters or any(pattern in answer.body for pattern in filters):
                yield answer.body[0], codec.decode_attributes(answer.body, NFGENMSG.size)

    def _delete_entry(self, family: int, found: dict[int, bytes]) -> None:
        body = NFGENMSG.pack(family, 0) + codec.nested(CTA_TUPLE_ORIG, found[CTA_TUPLE_ORIG])
        body += b"".join(
            codec.attribute(kind, found[kind]) for kind in (CTA_ID, CTA_ZONE) if kind in found
        )
        try:
            self._channel.request(CT_DELETE, body)
        except OSError as error:
            if error.errno != errno.ENOENT:
                raise

    def close(self) -> None:
        self._channel.close()
