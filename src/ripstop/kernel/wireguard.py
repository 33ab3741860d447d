"""The kernel's WireGuard, by generic netlink."""

import errno
import socket
import struct
from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass, field
from typing import NamedTuple

from ripstop.host.addresses import Cidr
from ripstop.kernel.links import Link, Links
from ripstop.kernel.netlink import codec
from ripstop.kernel.netlink.channel import Channel

NETLINK_GENERIC, GENL_ID_CTRL, CTRL_CMD_GETFAMILY = 16, 16, 3
CTRL_ATTR_FAMILY_ID, CTRL_ATTR_FAMILY_NAME = 1, 2
WG_CMD_GET_DEVICE, WG_CMD_SET_DEVICE = 0, 1
WGDEVICE_A_IFINDEX, WGDEVICE_A_PRIVATE_KEY = 1, 3
WGDEVICE_A_LISTEN_PORT, WGDEVICE_A_PEERS = 6, 8
WGPEER_A_PUBLIC_KEY, WGPEER_A_FLAGS, WGPEER_A_ENDPOINT = 1, 3, 4
WGPEER_A_PERSISTENT_KEEPALIVE_INTERVAL, WGPEER_A_LAST_HANDSHAKE_TIME = 5, 6
WGPEER_A_RX_BYTES, WGPEER_A_ALLOWEDIPS = 7, 9
WGPEER_F_REMOVE_ME, WGPEER_F_REPLACE_ALLOWEDIPS = 1, 2
WGALLOWEDIP_A_FAMILY, WGALLOWEDIP_A_IPADDR, WGALLOWEDIP_A_CIDR_MASK = 1, 2, 3

KIND = "wireguard"
_GENLMSGHDR = struct.Struct("=BBxx")
_U16, _U64 = struct.Struct("=H"), struct.Struct("=Q")
_NETS_PER_MESSAGE = 1000
"""An attribute holds 64 kB."""


class Endpoint(NamedTuple):
    address: str
    port: int


@dataclass(slots=True)
class PeerState:
    endpoint: Endpoint | None = None
    keepalive: int = 0
    has_handshake: bool = False
    received: int = 0
    allowed: set[Cidr] = field(default_factory=set)


@dataclass(slots=True)
class DeviceState:
    private_key: bytes = field(default=b"", repr=False)
    port: int = 0
    peers: dict[bytes, PeerState] = field(default_factory=dict)


def clamped(private_key: bytes) -> bytes:
    """As the kernel keeps it, with the bits that X25519 fixes."""
    return bytes([private_key[0] & 248, *private_key[1:-1], private_key[-1] & 127 | 64])


def add_device(links: Links, name: str) -> Link:
    try:
        return links.add_plain(name, KIND)
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        text = "this kernel has no WireGuard; install its `wireguard` module, or Linux 5.6 or later"
        raise OSError(error.errno, text) from error


class Wireguard:
    """One device, in the caller's network namespace."""

    def __init__(self, index: int) -> None:
        self._device = codec.u32(WGDEVICE_A_IFINDEX, index)
        with closing(Channel(NETLINK_GENERIC)) as channel:
            question = _header(CTRL_CMD_GETFAMILY) + codec.text(CTRL_ATTR_FAMILY_NAME, KIND)
            [answer] = channel.request(GENL_ID_CTRL, question)
        found = codec.decode_attributes(answer.body, _GENLMSGHDR.size)
        self._family: int = _U16.unpack(found[CTRL_ATTR_FAMILY_ID])[0]
        self._channel = Channel(NETLINK_GENERIC)

    def read(self) -> DeviceState:
        state = DeviceState()
        for answer in self._channel.dump(self._family, _header(WG_CMD_GET_DEVICE) + self._device):
            found = codec.decode_attributes(answer.body, _GENLMSGHDR.size)
            state.private_key = found.get(WGDEVICE_A_PRIVATE_KEY, state.private_key)
            if WGDEVICE_A_LISTEN_PORT in found:
                state.port = _U16.unpack(found[WGDEVICE_A_LISTEN_PORT])[0]
            for peer in map(codec.decode_attributes, _list(found, WGDEVICE_A_PEERS)):
                _decode_peer(peer, state.peers.setdefault(peer[WGPEER_A_PUBLIC_KEY], PeerState()))
        return state

    def set_key(self, private_key: bytes) -> None:
        """Nothing more is sent to a peer until the next handshake with it."""
        self._set(codec.attribute(WGDEVICE_A_PRIVATE_KEY, private_key))

    def set_port(self, port: int) -> None:
        self._set(codec.attribute(WGDEVICE_A_LISTEN_PORT, _U16.pack(port)))

    def set_endpoint(self, key: bytes, endpoint: Endpoint) -> None:
        self._set_peer(key, codec.attribute(WGPEER_A_ENDPOINT, _encode_endpoint(endpoint)))

    def set_keepalive(self, key: bytes, seconds: int) -> None:
        """Turning it on sends one at once, after a handshake if there is no session."""
        interval = codec.attribute(WGPEER_A_PERSISTENT_KEEPALIVE_INTERVAL, _U16.pack(seconds))
        self._set_peer(key, interval)

    def allow(self, key: bytes, nets: Collection[Cidr], *, replace: bool = False) -> None:
        """Takes them from any other peer that has them. The peer is added if it is new."""
        encoded = list(map(_encode_net, nets))
        for start in range(0, len(encoded) or 1, _NETS_PER_MESSAGE):
            flags = WGPEER_F_REPLACE_ALLOWEDIPS if replace and not start else 0
            some = codec.nested(WGPEER_A_ALLOWEDIPS, *encoded[start : start + _NETS_PER_MESSAGE])
            self._set_peer(key, codec.u32(WGPEER_A_FLAGS, flags) + some)

    def remove_peer(self, key: bytes) -> None:
        self._set_peer(key, codec.u32(WGPEER_A_FLAGS, WGPEER_F_REMOVE_ME))

    def close(self) -> None:
        self._channel.close()

    def _set_peer(self, key: bytes, attributes: bytes) -> None:
        peer = codec.nested(0, codec.attribute(WGPEER_A_PUBLIC_KEY, key), attributes)
        self._set(codec.nested(WGDEVICE_A_PEERS, peer))

    def _set(self, attributes: bytes) -> None:
        self._channel.request(self._family, _header(WG_CMD_SET_DEVICE) + self._device + attributes)


def _header(command: int) -> bytes:
    return _GENLMSGHDR.pack(command, 1)


def _list(found: dict[int, bytes], kind: int) -> list[bytes]:
    return list(codec.decode_list(found.get(kind, b"")))


def _decode_peer(found: dict[int, bytes], peer: PeerState) -> None:
    """A peer with many networks goes on in the next message, with only its key and those."""
    if WGPEER_A_RX_BYTES in found:
        peer.received = _U64.unpack(found[WGPEER_A_RX_BYTES])[0]
        peer.has_handshake = any(found[WGPEER_A_LAST_HANDSHAKE_TIME])
        peer.keepalive = _U16.unpack(found[WGPEER_A_PERSISTENT_KEEPALIVE_INTERVAL])[0]
    if raw := found.get(WGPEER_A_ENDPOINT):
        is_ipv4 = _U16.unpack_from(raw)[0] == socket.AF_INET
        address = codec.decode_ip(raw[4:8] if is_ipv4 else raw[8:24])
        peer.endpoint = Endpoint(address, int.from_bytes(raw[2:4]))
    for net in map(codec.decode_attributes, _list(found, WGPEER_A_ALLOWEDIPS)):
        peer.allowed.add(Cidr(net[WGALLOWEDIP_A_IPADDR], net[WGALLOWEDIP_A_CIDR_MASK][0]))


def _encode_endpoint(endpoint: Endpoint) -> bytes:
    """As a `sockaddr_in` or a `sockaddr_in6`."""
    family = codec.family_of(endpoint.address)
    head = _U16.pack(family) + endpoint.port.to_bytes(2)
    packed = socket.inet_pton(family, endpoint.address)
    return head + (packed + bytes(8) if family == socket.AF_INET else bytes(4) + packed + bytes(4))


def _encode_net(net: Cidr) -> bytes:
    family = socket.AF_INET if net.family == 4 else socket.AF_INET6
    return codec.nested(
        0,
        codec.attribute(WGALLOWEDIP_A_FAMILY, _U16.pack(family)),
        codec.attribute(WGALLOWEDIP_A_IPADDR, net.first),
        codec.attribute(WGALLOWEDIP_A_CIDR_MASK, bytes([net.length])),
    )
