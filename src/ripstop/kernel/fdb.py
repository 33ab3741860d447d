"""Where a VXLAN device sends each frame."""

import socket
import struct

from ripstop.kernel.neighbours import DELETE_NEIGHBOUR, GET_NEIGHBOUR, NEW_NEIGHBOUR
from ripstop.kernel.netlink import codec
from ripstop.kernel.netlink.channel import Channel

_HEADER = struct.Struct("=BxxxiHBB")
_REMOTE, _MAC = 1, 2
_PERMANENT, _OF_THE_DEVICE = 0x80, 0x02


class Fdb:
    """A VXLAN device's forwarding table: the host behind each MAC address."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def all(self, index: int) -> dict[str, str]:
        answers = self._channel.dump(GET_NEIGHBOUR, _HEADER.pack(socket.AF_BRIDGE, 0, 0, 0, 0))
        ours = (a.body for a in answers if _HEADER.unpack_from(a.body)[1] == index)
        entries = (codec.decode_attributes(body, _HEADER.size) for body in ours)
        return {e[_MAC].hex(":"): codec.decode_ip(e[_REMOTE]) for e in entries if _REMOTE in e}

    def replace(self, index: int, mac: str, remote: str) -> None:
        body = _describe(index, mac, remote)
        self._channel.request(NEW_NEIGHBOUR, body, codec.CREATE | codec.REPLACE)

    def delete(self, index: int, mac: str, remote: str) -> None:
        self._channel.request(DELETE_NEIGHBOUR, _describe(index, mac, remote))


def _describe(index: int, mac: str, remote: str) -> bytes:
    header = _HEADER.pack(socket.AF_BRIDGE, index, _PERMANENT, _OF_THE_DEVICE, 0)
    return header + codec.mac(_MAC, mac) + codec.ip(_REMOTE, remote)
