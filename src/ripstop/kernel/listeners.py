"""The listening sockets and TCP connections of the calling thread's network namespace."""

import socket
import struct
from collections.abc import Iterator
from contextlib import closing
from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple

from ripstop.kernel.netlink.channel import NETLINK_SOCK_DIAG, Channel
from ripstop.kernel.netlink.codec import decode_attributes

SOCK_DIAG_BY_FAMILY, INET_DIAG_SKV6ONLY = 20, 11
TCP_ESTABLISHED, TCP_CLOSE, TCP_LISTEN = 1, 7, 10
INET_DIAG_REQ_V2 = struct.Struct("=BBxxI2s46x")
INET_DIAG_MSG = struct.Struct("=4x2s2s16s16s28xI")

Address = IPv4Address | IPv6Address


class Socket(NamedTuple):
    inode: int
    protocol: int
    address: Address
    port: int
    peer: Address
    peer_port: int
    is_dual_stack: bool
    """It is on `::`, and takes IPv4 too."""


def listening(protocol: int = socket.IPPROTO_TCP) -> list[Socket]:
    """For UDP, the sockets that have a port and no fixed peer. Raises OSError."""
    state = TCP_LISTEN if protocol == socket.IPPROTO_TCP else TCP_CLOSE
    return [each for each in _dump(protocol, state) if each.port]


def connections(port: int) -> list[Socket]:
    """Those to a TCP port of this host that a program has accepted. Raises OSError."""
    return [each for each in _dump(socket.IPPROTO_TCP, TCP_ESTABLISHED, port) if each.inode]


def _dump(protocol: int, state: int, port: int = 0) -> Iterator[Socket]:
    # Reading /proc/net/tcp instead would print every one of the machine's connections.
    with closing(Channel(NETLINK_SOCK_DIAG)) as channel:
        for family in (socket.AF_INET, socket.AF_INET6):
            request = INET_DIAG_REQ_V2.pack(family, protocol, 1 << state, port.to_bytes(2))
            for answer in channel.dump(SOCK_DIAG_BY_FAMILY, request):
                own_port, peer_port, own, peer, inode = INET_DIAG_MSG.unpack_from(answer.body)
                attributes = decode_attributes(answer.body, INET_DIAG_MSG.size)
                yield Socket(
                    inode,
                    protocol,
                    _address(family, own),
                    int.from_bytes(own_port),
                    _address(family, peer),
                    int.from_bytes(peer_port),
                    attributes.get(INET_DIAG_SKV6ONLY) == b"\0" and not any(own),
                )


def _address(family: int, packed: bytes) -> Address:
    if family == socket.AF_INET:
        return IPv4Address(packed[:4])
    address = IPv6Address(packed)
    return address.ipv4_mapped or address
