"""Tells conntrack which end is the client, in TCP connections whose start it did not see."""

import socket
import struct
from collections.abc import Iterator
from contextlib import closing

from ripstop.host.packets import FIRST_EPHEMERAL_PORT
from ripstop.kernel.conntrack import Conntrack, Tuple
from ripstop.kernel.listeners import INET_DIAG_REQ_V2, SOCK_DIAG_BY_FAMILY, TCP_LISTEN
from ripstop.kernel.netlink import codec
from ripstop.kernel.netlink.channel import NETLINK_SOCK_DIAG, Channel

TCP_ESTABLISHED = 1
_INET_DIAG_MSG = struct.Struct("!BB2xHH16s16s")  # its start
_IPV4_MAPPED = bytes(10) + b"\xff\xff"
_ANY_ADDRESS = ("0.0.0.0", "::")


def track_open_connections(conntrack: Conntrack, reversed_bit: int) -> None:
    """Those of the calling thread's network namespace."""
    sockets = list(_sockets())
    listening = {(own.source, own.source_port) for state, own in sockets if state == TCP_LISTEN}
    from_clients = []
    for state, own in sockets:
        if state == TCP_LISTEN or own.source == own.destination:
            continue
        is_server = any((at, own.source_port) in listening for at in (own.source, *_ANY_ADDRESS))
        # A server may have stopped listening.
        is_server |= own.source_port < FIRST_EPHEMERAL_PORT <= own.destination_port
        from_clients.append(own.inverse if is_server else own)
    for original in from_clients:
        conntrack.track(original, reversed_bit)


def _sockets() -> Iterator[tuple[int, Tuple]]:
    """Each with its state, and its own end as the source."""
    states = 1 << TCP_LISTEN | 1 << TCP_ESTABLISHED
    with closing(Channel(NETLINK_SOCK_DIAG)) as channel:
        for family in (socket.AF_INET, socket.AF_INET6):
            request = INET_DIAG_REQ_V2.pack(family, socket.IPPROTO_TCP, states)
            for answer in channel.dump(SOCK_DIAG_BY_FAMILY, request):
                _, state, port, peer_port, *ends = _INET_DIAG_MSG.unpack_from(answer.body)
                own, peer = (_address(family, end) for end in ends)
                yield state, Tuple(socket.IPPROTO_TCP, own, port, peer, peer_port)


def _address(family: int, packed: bytes) -> str:
    is_ipv4 = family == socket.AF_INET
    return codec.decode_ip(packed[:4] if is_ipv4 else packed.removeprefix(_IPV4_MAPPED))
