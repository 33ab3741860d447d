"""The kernel's table of connections."""

import socket
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

from ripstop.kernel.netlink import codec
from ripstop.kernel.netlink.channel import NETLINK_NETFILTER, Channel
from ripstop.kernel.netlink.codec import NFGENMSG

NFNL_SUBSYS_CTNETLINK, IPCTNL_MSG_CT_NEW, IPCTNL_MSG_CT_GET, IPCTNL_MSG_CT_DELETE = 1, 0, 1, 2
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

CT_NEW = NFNL_SUBSYS_CTNETLINK << 8 | IPCTNL_MSG_CT_NEW
CT_GET = NFNL_SUBSYS_CTNETLINK << 8 | IPCTNL_MSG_CT_GET
CT_DELETE = NFNL_SUBSYS_CTNETLINK << 8 | IPCTNL_MSG_CT_DELETE
DUMP_REQUEST = CT_GET, NFGENMSG.pack(socket.AF_UNSPEC, 0)
_TCP_ENDED = (TCP_CONNTRACK_TIME_WAIT, TCP_CONNTRACK_CLOSE)
MAX_FILTERS = 32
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


def _encode_tuple(kind: int, ends: Tuple) -> bytes:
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


def _encode_mark(value: int, mask: int) -> bytes:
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


def _encode_picked_up() -> bytes:
    timeout = codec.attribute(CTA_TIMEOUT, _ESTABLISHED_SECONDS.to_bytes(4))
    return timeout + _encode_tcp(TCP_CONNTRACK_ESTABLISHED)


def _encode_nat(kind: int, address: str, port: int) -> bytes:
    ports = codec.nested(CTA_NAT_PROTO, codec.attribute(CTA_PROTONAT_PORT_MIN, port.to_bytes(2)))
    first = CTA_NAT_V6_MINIP if ":" in address else CTA_NAT_V4_MINIP
    return codec.nested(kind, codec.ip(first, address), ports)


def _encode_copy(entry: dict[int, bytes]) -> bytes:
    """The kernel takes the reply as it was before NAT, which IPVS changes without NAT's help."""
    original, reply = (_decode_tuple(entry[kind]) for kind in (CTA_TUPLE_ORIG, CTA_TUPLE_REPLY))
    status, body = int.from_bytes(entry[CTA_STATUS]), b""
    if status & IPS_DST_NAT:
        body += _encode_nat(CTA_NAT_DST, reply.source, reply.source_port)
        reply = reply._replace(source=original.destination, source_port=original.destination_port)
    if status & IPS_SRC_NAT:
        body += _encode_nat(CTA_NAT_SRC, reply.destination, reply.destination_port)
        reply = reply._replace(destination=original.source, destination_port=original.source_port)
    body += _encode_tuple(CTA_TUPLE_ORIG, original) + _encode_tuple(CTA_TUPLE_REPLY, reply)
    nested = [CTA_HELP, CTA_SEQ_ADJ_ORIG, CTA_SEQ_ADJ_REPLY, CTA_SYNPROXY]
    if (state := _tcp_state(entry)) is None:
        nested.append(CTA_PROTOINFO)
    else:
        body += _encode_tcp(state)
    body += b"".join(codec.nested(kind, entry[kind]) for kind in nested if kind in entry)
    plain = CTA_STATUS, CTA_TIMEOUT, CTA_MARK
    return body + b"".join(codec.attribute(kind, entry[kind]) for kind in plain if kind in entry)


def _was_picked_up(entry: dict[int, bytes]) -> bool:
    tcp = codec.decode_attributes(codec.decode_attributes(entry[CTA_PROTOINFO])[CTA_PROTOINFO_TCP])
    return bool(tcp[CTA_PROTOINFO_TCP_FLAGS_ORIGINAL][0] & IP_CT_TCP_FLAG_BE_LIBERAL)


def _tcp_state(entry: dict[int, bytes]) -> int | None:
    tcp = codec.decode_attributes(entry.get(CTA_PROTOINFO, b"")).get(CTA_PROTOINFO_TCP)
    return None if tcp is None else codec.decode_attributes(tcp)[CTA_PROTOINFO_TCP_STATE][0]


def has_ended(entry: dict[int, bytes]) -> bool:
    return _tcp_state(entry) in _TCP_ENDED


class Conntrack:
    """Acts on the network namespace that it was made in."""

    def __init__(self) -> None:
        self._channel = Channel(NETLINK_NETFILTER)

    def delete_addresses(self, addresses: Collection[str], seek: Collection[str] = ()) -> set[str]:
        """Delete every connection with one of these at either end, before or after NAT.

        Returns those in `seek` that no connection has, which takes no second walk.
        """
        packed = {a: socket.inet_pton(codec.family_of(a), a) for a in (*addresses, *seek)}
        as_text = {codec.decode_ip(packed[address]) for address in addresses}
        seen: set[str] = set()

        def is_doomed(found: Connection) -> bool:
            seen.update(found.addresses)
            return not as_text.isdisjoint(found.addresses)

        self._delete(is_doomed, packed.values())
        return {address for address in seek if codec.decode_ip(packed[address]) not in seen}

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

    def open_connections(self, addresses: Collection[bytes]) -> Iterator[Connection]:
        """At least those with one of the packed addresses at either end; with none, all."""
        for _, found in self._entries(addresses):
            if not has_ended(found):
                yield Connection(
                    *(_decode_tuple(found[t]) for t in (CTA_TUPLE_ORIG, CTA_TUPLE_REPLY))
                )

    def clear_marks(self, family: int, value: int, mask: int, bits: int) -> None:
        """Clears `bits` in the marks that have `value` under `mask`."""
        request = NFGENMSG.pack(family, 0) + _encode_mark(value, mask)
        for answer in self._channel.dump(CT_GET, request):
            found = codec.decode_attributes(answer.body, NFGENMSG.size)
            self._request(CT_NEW, family, found, _encode_mark(0, bits))

    def track(self, original: Tuple, reversed_bit: int) -> None:
        """Records the direction of an open TCP connection, unless conntrack saw it start."""
        family = codec.family_of(original.source)
        key = NFGENMSG.pack(family, 0) + _encode_tuple(CTA_TUPLE_ORIG, original)
        whole = key + _encode_tuple(CTA_TUPLE_REPLY, original.inverse) + _encode_picked_up()
        with suppress(FileExistsError):
            self._channel.request(CT_NEW, whole, codec.NLM_F_CREATE | codec.NLM_F_EXCL)
            return
        with suppress(FileNotFoundError):
            (answer,) = self._channel.request(CT_GET, key)  # It finds either direction.
            found = codec.decode_attributes(answer.body, NFGENMSG.size)
            if _was_picked_up(found):
                is_reversed = _decode_tuple(found[CTA_TUPLE_ORIG]) == original.inverse
                mark = _encode_mark(reversed_bit * is_reversed, reversed_bit)
                self._request(CT_NEW, family, found, mark)

    def replace_with_copy(self, original: Tuple) -> None:
        """The copy is tied to no interface. No packet of the connection may pass meanwhile."""
        family = codec.family_of(original.source)
        header = NFGENMSG.pack(family, 0)
        with suppress(FileNotFoundError):
            (answer,) = self._channel.request(
                CT_GET, header + _encode_tuple(CTA_TUPLE_ORIG, original)
            )
            found = codec.decode_attributes(answer.body, NFGENMSG.size)
            # One that a helper expected has no tie, and one that is offloaded has no timeout.
            if CTA_TUPLE_MASTER not in found and CTA_TIMEOUT in found:
                copy = header + _encode_copy(found)
                self._request(CT_DELETE, family, found)
                self._channel.request(CT_NEW, copy, codec.NLM_F_CREATE | codec.NLM_F_EXCL)

    def _delete(self, test: Callable[[Connection], bool], filters: Collection[bytes]) -> None:
        for family, found in self._entries(filters):
            if test(
                Connection(*map(_decode_tuple, (found[CTA_TUPLE_ORIG], found[CTA_TUPLE_REPLY])))
            ):
                self._request(CT_DELETE, family, found)

    def _entries(self, filters: Collection[bytes]) -> Iterator[tuple[int, dict[int, bytes]]]:
        """One pass over the table. An entry whose bytes hold none of the filters is not decoded."""
        if len(filters) > MAX_FILTERS:
            filters = ()
        for answer in self._channel.dump(*DUMP_REQUEST, filters):
            if not filters or any(pattern in answer.body for pattern in filters):
                yield answer.body[0], codec.decode_attributes(answer.body, NFGENMSG.size)

    def _request(self, verb: int, family: int, found: dict[int, bytes], more: bytes = b"") -> None:
        """About one entry, which may have gone."""
        body = NFGENMSG.pack(family, 0) + codec.nested(CTA_TUPLE_ORIG, found[CTA_TUPLE_ORIG])
        body += b"".join(
            codec.attribute(kind, found[kind]) for kind in (CTA_ID, CTA_ZONE) if kind in found
        )
        with suppress(FileNotFoundError):
            self._channel.request(verb, body + more)

    def close(self) -> None:
        self._channel.close()
