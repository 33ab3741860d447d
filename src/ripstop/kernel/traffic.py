"""Flows for the flow log, read from logged packets and from conntrack entries."""

import socket
import struct
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from ripstop.kernel.conntrack import DUMP_REQUEST
from ripstop.kernel.conntrack_entry import (
    CTA_ID,
    CTA_STATUS,
    CTA_TUPLE_ORIG,
    CTA_TUPLE_REPLY,
    has_ended,
)
from ripstop.kernel.netlink import codec
from ripstop.kernel.netlink.channel import NETLINK_NETFILTER, Channel

ACCOUNTING = "netfilter/nf_conntrack_acct"
"""The sysctl without which connections have no counts."""

_WITH_PORTS = (socket.IPPROTO_TCP, socket.IPPROTO_UDP, socket.IPPROTO_SCTP)
_ICMP = (socket.IPPROTO_ICMP, socket.IPPROTO_ICMPV6)
_OPTION_HEADERS = (socket.IPPROTO_HOPOPTS, socket.IPPROTO_ROUTING, socket.IPPROTO_DSTOPTS)
CTA_COUNTERS_ORIG, CTA_COUNTERS_REPLY = 9, 10
IPS_SEEN_REPLY = 2
_COUNTS = struct.Struct("!4xQ4xQ")
# The kernel writes a tuple's attributes in one order: addresses, protocol, then ports.
_TUPLES = {
    int(socket.AF_INET): struct.Struct("!8x4s8x8xB7xH"),
    int(socket.AF_INET6): struct.Struct("!8x16s20x8xB7xH"),
}


class Flow(NamedTuple):
    source: bytes
    destination: bytes
    protocol: int
    port: int
    """Or the ICMP type; 0 if the packet does not tell."""


class Connection(NamedTuple):
    flow: Flow
    """As policy sees it: after DNAT, and before SNAT."""
    id: bytes
    packets: int
    bytes: int
    has_ended: bool
    """The table keeps a closed TCP connection for up to two minutes."""


def flow_of(packet: bytes) -> Flow | None:
    """None if it is not an IP packet."""
    if len(packet) >= 20 and packet[0] >> 4 == 4:
        ends, protocol = (packet[12:16], packet[16:20]), packet[9]
        is_later_fragment = int.from_bytes(packet[6:8]) & 0x1FFF
        rest = b"" if is_later_fragment else packet[(packet[0] & 15) * 4 :]
    elif len(packet) >= 40 and packet[0] >> 4 == 6:
        ends, protocol, rest = (packet[8:24], packet[24:40]), packet[6], packet[40:]
        while protocol in _OPTION_HEADERS and len(rest) > 1:
            protocol, rest = rest[0], rest[8 * (rest[1] + 1) :]
    else:
        return None
    port = rest[2:4] if protocol in _WITH_PORTS else rest[:1] if protocol in _ICMP else b""
    return Flow(*ends, protocol, int.from_bytes(port))


def answered_connections() -> Iterator[Connection | None]:
    """Those with ports, read as they are asked for. None stands for any other entry."""
    with closing(Channel(NETLINK_NETFILTER)) as channel:
        for entry in channel.stream(*DUMP_REQUEST):
            yield _connection(entry.body)


def _connection(body: bytes) -> Connection | None:
    found, layout = codec.decode_attributes(body, codec.NFGENMSG.size), _TUPLES.get(body[0])
    seen_reply = found[CTA_STATUS][-1] & IPS_SEEN_REPLY
    if not layout or not seen_reply or len(found[CTA_TUPLE_REPLY]) < layout.size:
        return None
    server, protocol, port = layout.unpack_from(found[CTA_TUPLE_REPLY])
    if protocol not in _WITH_PORTS:
        return None
    packets = size = 0
    for direction in (CTA_COUNTERS_ORIG, CTA_COUNTERS_REPLY):
        if direction in found:
            counts = _COUNTS.unpack_from(found[direction])
            packets, size = packets + counts[0], size + counts[1]
    client = layout.unpack_from(found[CTA_TUPLE_ORIG])[0]
    flow = Flow(client, server, protocol, port)
    return Connection(flow, found[CTA_ID], packets, size, has_ended(found))
