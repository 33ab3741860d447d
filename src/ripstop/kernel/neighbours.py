"""Permanent ARP and neighbour discovery entries, and a VXLAN device's FDB entries."""

import errno
import socket
import struct
from dataclasses import dataclass

from ripstop.kernel.netlink import codec
from ripstop.kernel.netlink.channel import Channel
from ripstop.kernel.routes import RTPROT_STATIC

RTM_NEWNEIGH, RTM_DELNEIGH, RTM_GETNEIGH = 28, 29, 30

NDMSG = struct.Struct("=BxxxiHBB")
NDA_DST, NDA_LLADDR, NDA_PROTOCOL = 1, 2, 12
NUD_PERMANENT, NTF_SELF = 0x80, 0x02


@dataclass(frozen=True, slots=True)
class Neighbour:
    index: int
    ip: str
    mac: str
    protocol: int = RTPROT_STATIC


def decode_neighbour(body: bytes) -> Neighbour | None:
    """None unless it is for an IP address. An entry that is not permanent gets no MAC."""
    family, index, state, _, _ = NDMSG.unpack_from(body)
    if family not in (socket.AF_INET, socket.AF_INET6):
        return None
    found = codec.decode_attributes(body, NDMSG.size)
    protocol = found.get(NDA_PROTOCOL, b"\0")[0]
    mac = found.get(NDA_LLADDR, b"").hex(":") if state & NUD_PERMANENT else ""
    return Neighbour(index, codec.decode_ip(found[NDA_DST]), mac, protocol)


def _encode(neighbour: Neighbour) -> bytes:
    header = NDMSG.pack(codec.family_of(neighbour.ip), neighbour.index, NUD_PERMANENT, 0, 0)
    return header + codec.ip(NDA_DST, neighbour.ip)


class Neighbours:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def all(self) -> list[Neighbour]:
        answers = self._channel.dump(RTM_GETNEIGH, bytes(NDMSG.size))
        entries = (decode_neighbour(answer.body) for answer in answers)
        return [entry for entry in entries if entry and entry.mac]

    def replace(self, neighbour: Neighbour) -> None:
        body = _encode(neighbour) + codec.mac(NDA_LLADDR, neighbour.mac)
        body += codec.attribute(NDA_PROTOCOL, bytes([neighbour.protocol]))
        self._channel.request(RTM_NEWNEIGH, body, codec.NLM_F_CREATE | codec.NLM_F_REPLACE)

    def delete(self, neighbour: Neighbour) -> None:
        """One that is gone already is no error."""
        try:
            self._channel.request(RTM_DELNEIGH, _encode(neighbour))
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENODEV):
                raise


class Fdb:
    """A VXLAN device's forwarding database: the host behind each MAC address."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def all(self, index: int) -> dict[str, str]:
        answers = self._channel.dump(RTM_GETNEIGH, NDMSG.pack(socket.AF_BRIDGE, 0, 0, 0, 0))
        ours = (a.body for a in answers if NDMSG.unpack_from(a.body)[1] == index)
        entries = (codec.decode_attributes(body, NDMSG.size) for body in ours)
        return {
            e[NDA_LLADDR].hex(":"): codec.decode_ip(e[NDA_DST]) for e in entries if NDA_DST in e
        }

    def replace(self, index: int, mac: str, remote: str) -> None:
        body = _encode_fdb(index, mac, remote)
        self._channel.request(RTM_NEWNEIGH, body, codec.NLM_F_CREATE | codec.NLM_F_REPLACE)

    def delete(self, index: int, mac: str, remote: str) -> None:
        self._channel.request(RTM_DELNEIGH, _encode_fdb(index, mac, remote))


def _encode_fdb(index: int, mac: str, remote: str) -> bytes:
    header = NDMSG.pack(socket.AF_BRIDGE, index, NUD_PERMANENT, NTF_SELF, 0)
    return header + codec.mac(NDA_LLADDR, mac) + codec.ip(NDA_DST, remote)
