"""The IP addresses of interfaces."""

import socket
import struct
from dataclasses import dataclass
from ipaddress import ip_interface

from ripstop.host.encryption import WIREGUARD_DEVICE
from ripstop.kernel.netlink import codec
from ripstop.kernel.netlink.channel import Channel
from ripstop.kernel.routes import RT_SCOPE_UNIVERSE

RTM_NEWADDR, RTM_DELADDR, RTM_GETADDR = 20, 21, 22

IFADDRMSG = struct.Struct("=BBBBi")
IFA_ADDRESS, IFA_LOCAL, IFA_LABEL = 1, 2, 3
IFA_F_NODAD = 0x2


@dataclass(frozen=True, slots=True)
class Address:
    index: int
    ip: str
    prefix_length: int


def decode_address(body: bytes, *, borrowed: bool = False) -> Address | None:
    """None for an address that is not IP, and as a rule for one that is `Addresses.borrowed`."""
    family, prefix_length, _, _, index = IFADDRMSG.unpack_from(body)
    if family not in (socket.AF_INET, socket.AF_INET6):
        return None
    found = codec.decode_attributes(body, IFADDRMSG.size)
    if borrowed != (codec.decode_text(found.get(IFA_LABEL, b"")) == WIREGUARD_DEVICE):
        return None
    return Address(
        index, codec.decode_ip(found.get(IFA_LOCAL) or found[IFA_ADDRESS]), prefix_length
    )


def _encode(index: int, cidr: str) -> bytes:
    parsed = ip_interface(cidr)
    ip = str(parsed.ip)
    flags = IFA_F_NODAD if parsed.version == 6 else 0
    header = IFADDRMSG.pack(
        codec.family_of(ip), parsed.network.prefixlen, flags, RT_SCOPE_UNIVERSE, index
    )
    return header + codec.ip(IFA_LOCAL, ip) + codec.ip(IFA_ADDRESS, ip)


class Addresses:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def all(self) -> list[Address]:
        answers = self._channel.dump(RTM_GETADDR, bytes(IFADDRMSG.size))
        return [address for answer in answers if (address := decode_address(answer.body))]

    def borrowed(self) -> list[Address]:
        """The WireGuard device's copy of the uplink's, which must not pass for the real one."""
        answers = self._channel.dump(RTM_GETADDR, bytes(IFADDRMSG.size))
        return [found for each in answers if (found := decode_address(each.body, borrowed=True))]

    def add(self, index: int, cidr: str) -> None:
        """The address is usable at once: IPv6's duplicate detection is skipped."""
        self._channel.request(
            RTM_NEWADDR, _encode(index, cidr), codec.NLM_F_CREATE | codec.NLM_F_REPLACE
        )

    def delete(self, index: int, cidr: str) -> None:
        self._channel.request(RTM_DELADDR, _encode(index, cidr))
