"""The kernel's table of connections."""

import socket
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress

from ripstop.kernel.conntrack_entry import (
    CTA_ID,
    CTA_PROTO_DST_PORT,
    CTA_TIMEOUT,
    CTA_TUPLE_MASTER,
    CTA_TUPLE_ORIG,
    CTA_TUPLE_REPLY,
    CTA_ZONE,
    Connection,
    Tuple,
    decode_tuple,
    encode_copy,
    encode_mark,
    encode_picked_up,
    encode_tuple,
    has_ended,
    was_picked_up,
)
from ripstop.kernel.netlink import codec
from ripstop.kernel.netlink.channel import NETLINK_NETFILTER, Channel
from ripstop.kernel.netlink.codec import NFGENMSG

NFNL_SUBSYS_CTNETLINK, IPCTNL_MSG_CT_NEW, IPCTNL_MSG_CT_GET, IPCTNL_MSG_CT_DELETE = 1, 0, 1, 2

CT_NEW = NFNL_SUBSYS_CTNETLINK << 8 | IPCTNL_MSG_CT_NEW
CT_GET = NFNL_SUBSYS_CTNETLINK << 8 | IPCTNL_MSG_CT_GET
CT_DELETE = NFNL_SUBSYS_CTNETLINK << 8 | IPCTNL_MSG_CT_DELETE
DUMP_REQUEST = CT_GET, NFGENMSG.pack(socket.AF_UNSPEC, 0)
MAX_FILTERS = 32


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
        ends = {decode_tuple(found[CTA_TUPLE_REPLY]).source for found in entries}
        return {as_text[end] for end in ends & as_text.keys()}

    def open_connections(self, addresses: Collection[bytes]) -> Iterator[Connection]:
        """At least those with one of the packed addresses at either end; with none, all."""
        for _, found in self._entries(addresses):
            if not has_ended(found):
                yield Connection(
                    *(decode_tuple(found[t]) for t in (CTA_TUPLE_ORIG, CTA_TUPLE_REPLY))
                )

    def clear_marks(self, family: int, value: int, mask: int, bits: int) -> None:
        """Clears `bits` in the marks that have `value` under `mask`."""
        request = NFGENMSG.pack(family, 0) + encode_mark(value, mask)
        for answer in self._channel.dump(CT_GET, request):
            found = codec.decode_attributes(answer.body, NFGENMSG.size)
            self._request(CT_NEW, family, found, encode_mark(0, bits))

    def track(self, original: Tuple, reversed_bit: int) -> None:
        """Records the direction of an open TCP connection, unless conntrack saw it start."""
        family = codec.family_of(original.source)
        key = NFGENMSG.pack(family, 0) + encode_tuple(CTA_TUPLE_ORIG, original)
        whole = key + encode_tuple(CTA_TUPLE_REPLY, original.inverse) + encode_picked_up()
        with suppress(FileExistsError):
            self._channel.request(CT_NEW, whole, codec.NLM_F_CREATE | codec.NLM_F_EXCL)
            return
        with suppress(FileNotFoundError):
            (answer,) = self._channel.request(CT_GET, key)  # It finds either direction.
            found = codec.decode_attributes(answer.body, NFGENMSG.size)
            if was_picked_up(found):
                is_reversed = decode_tuple(found[CTA_TUPLE_ORIG]) == original.inverse
                mark = encode_mark(reversed_bit * is_reversed, reversed_bit)
                self._request(CT_NEW, family, found, mark)

    def replace_with_copy(self, original: Tuple) -> None:
        """The copy is tied to no interface. No packet of the connection may pass meanwhile."""
        family = codec.family_of(original.source)
        header = NFGENMSG.pack(family, 0)
        with suppress(FileNotFoundError):
            (answer,) = self._channel.request(
                CT_GET, header + encode_tuple(CTA_TUPLE_ORIG, original)
            )
            found = codec.decode_attributes(answer.body, NFGENMSG.size)
            # One that a helper expected has no tie, and one that is offloaded has no timeout.
            if CTA_TUPLE_MASTER not in found and CTA_TIMEOUT in found:
                copy = header + encode_copy(found)
                self._request(CT_DELETE, family, found)
                self._channel.request(CT_NEW, copy, codec.NLM_F_CREATE | codec.NLM_F_EXCL)

    def _delete(self, test: Callable[[Connection], bool], filters: Collection[bytes]) -> None:
        for family, found in self._entries(filters):
            if test(
                Connection(*map(decode_tuple, (found[CTA_TUPLE_ORIG], found[CTA_TUPLE_REPLY])))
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
