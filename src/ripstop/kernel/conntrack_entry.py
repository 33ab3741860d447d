"""One entry of the table of connections, as netlink carries it."""

import socket
from typing import NamedTuple

from ripstop.kernel.netlink import codec

CTA_TUPLE_ORIG, CTA_TUPLE_REPLY, CTA_PROTOINFO, CTA_ID, CTA_ZONE = 1, 2, 4, 12, 18
CTA_TIMEOUT, CTA_MARK, CTA_MARK_MASK = 7, 8, 21
CTA_STATUS, CTA_HELP, CTA_NAT_SRC, CTA_NAT_DST, CTA_TUPLE_MASTER = 3, 5, 6, 13, 14
CTA_SEQ_ADJ_ORIG, CTA_SEQ_ADJ_REPLY, CTA_SYNPROXY = 15, 16, 24
CTA_NAT_V4_MINIP, CTA_NAT_PROTO, CTA_NAT_V6_MINIP, CTA_PROTONAT_PORT_MIN = 1, 3, 4, 1
IPS_SRC_NAT, IPS_DST_NAT = 16, 32
CTA_TUPLE_IP, CTA_TUPLE_PROTO = 1, 2
CTA_IP_V4_SRC, CTA_IP_V4_DST, CTA_IP_V6_SRC, CTA_IP_V6_DST = 1, 2, 3, 4
CTA_PROTO_NUM, CTA_PROTO_SRC_PORT, CTA_PROTO_DST_PORT = 1, 2, 3
CTA_PROTOINFO_TCP, CTA_PROTOINFO_TCP_STATE = 1, 1
CTA_PROTOINFO_TCP_FLAGS_ORIGINAL, CTA_PROTOINFO_TCP_FLAGS_REPLY = 4, 5
TCP_CONNTRACK_ESTABLISHED, TCP_CONNTRACK_TIME_WAIT, TCP_CONNTRACK_CLOSE = 3, 7, 8
IP_CT_TCP_FLAG_SACK_PERM, IP_CT_TCP_FLAG_BE_LIBERAL = 2, 8

_TCP_ENDED = (TCP_CONNTRACK_TIME_WAIT, TCP_CONNTRACK_CLOSE)
_ESTABLISHED_SECONDS = 5 * 86_400
"""The kernel's default for an idle TCP connection."""


class Tuple(NamedTuple):
    protocol: int
    source: str
    source_port: int
    destination: str
    destination_port: int

    @property
    def inverse(self) -> "Tuple":
        return Tuple(
            self.protocol, self.destination, self.destination_port, self.source, self.source_port
        )


class Connection(NamedTuple):
    original: Tuple
    reply: Tuple
    """The mirror image of `original`, unless the connection's addresses are translated."""

    @property
    def addresses(self) -> tuple[str, str, str, str]:
        original, reply = self
        return original.source, original.destination, reply.source, reply.destination


def decode_tuple(data: bytes) -> Tuple:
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


def encode_tuple(kind: int, ends: Tuple) -> bytes:
    is_ipv4 = codec.family_of(ends.source) == socket.AF_INET
    kinds = (CTA_IP_V4_SRC, CTA_IP_V4_DST) if is_ipv4 else (CTA_IP_V6_SRC, CTA_IP_V6_DST)
    return codec.nested(
        kind,
        codec.nested(CTA_TUPLE_IP, *map(codec.ip, kinds, (ends.source, ends.destination))),
        codec.nested(
            CTA_TUPLE_PROTO,
            codec.attribute(CTA_PROTO_NUM, bytes([ends.protocol])),
            codec.attribute(CTA_PROTO_SRC_PORT, ends.source_port.to_bytes(2)),
            codec.attribute(CTA_PROTO_DST_PORT, ends.destination_port.to_bytes(2)),
        ),
    )


def encode_mark(value: int, mask: int) -> bytes:
    mark = codec.attribute(CTA_MARK, value.to_bytes(4))
    return mark + codec.attribute(CTA_MARK_MASK, mask.to_bytes(4))


def _encode_tcp(state: int) -> bytes:
    """With the flags that conntrack itself gives a connection which it finds in the middle."""
    flags = bytes([IP_CT_TCP_FLAG_SACK_PERM | IP_CT_TCP_FLAG_BE_LIBERAL] * 2)  # and their mask
    tcp = codec.nested(
        CTA_PROTOINFO_TCP,
        codec.attribute(CTA_PROTOINFO_TCP_STATE, bytes([state])),
        codec.attribute(CTA_PROTOINFO_TCP_FLAGS_ORIGINAL, flags),
        codec.attribute(CTA_PROTOINFO_TCP_FLAGS_REPLY, flags),
    )
    return codec.nested(CTA_PROTOINFO, tcp)


def encode_picked_up() -> bytes:
    timeout = codec.attribute(CTA_TIMEOUT, _ESTABLISHED_SECONDS.to_bytes(4))
    return timeout + _encode_tcp(TCP_CONNTRACK_ESTABLISHED)


def _encode_nat(kind: int, address: str, port: int) -> bytes:
    ports = codec.nested(CTA_NAT_PROTO, codec.attribute(CTA_PROTONAT_PORT_MIN, port.to_bytes(2)))
    first = CTA_NAT_V6_MINIP if ":" in address else CTA_NAT_V4_MINIP
    return codec.nested(kind, codec.ip(first, address), ports)


def encode_copy(entry: dict[int, bytes]) -> bytes:
    """The kernel takes the reply as it was before NAT, which IPVS changes without NAT's help."""
    original, reply = (decode_tuple(entry[kind]) for kind in (CTA_TUPLE_ORIG, CTA_TUPLE_REPLY))
    status, body = int.from_bytes(entry[CTA_STATUS]), b""
    if status & IPS_DST_NAT:
        body += _encode_nat(CTA_NAT_DST, reply.source, reply.source_port)
        reply = reply._replace(source=original.destination, source_port=original.destination_port)
    if status & IPS_SRC_NAT:
        body += _encode_nat(CTA_NAT_SRC, reply.destination, reply.destination_port)
        reply = reply._replace(destination=original.source, destination_port=original.source_port)
    body += encode_tuple(CTA_TUPLE_ORIG, original) + encode_tuple(CTA_TUPLE_REPLY, reply)
    nested = [CTA_HELP, CTA_SEQ_ADJ_ORIG, CTA_SEQ_ADJ_REPLY, CTA_SYNPROXY]
    if (state := _tcp_state(entry)) is None:
        nested.append(CTA_PROTOINFO)
    else:
        body += _encode_tcp(state)
    body += b"".join(codec.nested(kind, entry[kind]) for kind in nested if kind in entry)
    plain = CTA_STATUS, CTA_TIMEOUT, CTA_MARK
    return body + b"".join(codec.attribute(kind, entry[kind]) for kind in plain if kind in entry)


def was_picked_up(entry: dict[int, bytes]) -> bool:
    tcp = codec.decode_attributes(codec.decode_attributes(entry[CTA_PROTOINFO])[CTA_PROTOINFO_TCP])
    return bool(tcp[CTA_PROTOINFO_TCP_FLAGS_ORIGINAL][0] & IP_CT_TCP_FLAG_BE_LIBERAL)


def _tcp_state(entry: dict[int, bytes]) -> int | None:
    tcp = codec.decode_attributes(entry.get(CTA_PROTOINFO, b"")).get(CTA_PROTOINFO_TCP)
    return None if tcp is None else codec.decode_attributes(tcp)[CTA_PROTOINFO_TCP_STATE][0]


def has_ended(entry: dict[int, bytes]) -> bool:
    return _tcp_state(entry) in _TCP_ENDED
