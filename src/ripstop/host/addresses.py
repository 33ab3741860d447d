"""Addresses as packed bytes, which are small, quick to compare and what the kernel takes."""

import socket
from collections.abc import Iterable
from typing import Literal, NamedTuple

Family = Literal[4, 6]
FAMILIES: tuple[Family, ...] = (4, 6)
ADDRESS_BYTES: dict[Family, int] = {4: 4, 6: 16}


def pack(text: str) -> bytes:
    try:
        return socket.inet_pton(socket.AF_INET6 if ":" in text else socket.AF_INET, text)
    except (OSError, ValueError):
        raise ValueError(f"{text[:64]!r} is not an IP address") from None


def unpack(address: bytes) -> str:
    return socket.inet_ntop(socket.AF_INET if len(address) == 4 else socket.AF_INET6, address)


def family_of(address: bytes) -> Family:
    return 4 if len(address) == 4 else 6


def netmask(family: Family, length: int) -> bytes:
    size = ADDRESS_BYTES[family]
    return ((1 << length) - 1 << size * 8 - length).to_bytes(size)


class Cidr(NamedTuple):
    first: bytes
    length: int

    @classmethod
    def parse(cls, text: str) -> "Cidr":
        """A bare address is a network of one; host bits are cleared."""
        address, slash, digits = text.partition("/")
        packed = pack(address)
        bits = len(packed) * 8
        if not slash:
            return cls(packed, bits)
        if not (digits.isascii() and digits.isdigit() and len(digits) <= 3) or int(digits) > bits:
            raise ValueError(f"{text[:64]!r} needs a prefix length from 0 to {bits}")
        spare = bits - int(digits)
        return cls((int.from_bytes(packed) >> spare << spare).to_bytes(len(packed)), int(digits))

    @classmethod
    def of(cls, address: bytes) -> "Cidr":
        return cls(address, len(address) * 8)

    @property
    def family(self) -> Family:
        return family_of(self.first)

    @property
    def is_single(self) -> bool:
        return self.length == len(self.first) * 8

    @property
    def last(self) -> bytes:
        size = len(self.first)
        return (int.from_bytes(self.first) | (1 << size * 8 - self.length) - 1).to_bytes(size)

    def __str__(self) -> str:
        return f"{unpack(self.first)}/{self.length}"


class Networks:
    """Networks of either family, in which to look addresses up."""

    def __init__(self, nets: Iterable[Cidr]) -> None:
        self._nets = frozenset(nets)
        self._shapes = sorted({(net.family, net.length) for net in self._nets}, reverse=True)

    def find(self, address: bytes) -> Cidr | None:
        """The smallest that holds it."""
        for family, length in self._shapes:
            if family == family_of(address):
                spare = len(address) * 8 - length
                first = (int.from_bytes(address) >> spare << spare).to_bytes(len(address))
                if (net := Cidr(first, length)) in self._nets:
                    return net
        return None

    def __contains__(self, address: bytes) -> bool:
        return self.find(address) is not None


def parse_address(text: str, family: Family) -> bytes:
    """One address of this family. A /32 or /128 may follow it."""
    try:
        net = Cidr.parse(text)
    except ValueError:
        net = None
    if net is None or net.family != family:
        raise ValueError(f"{text[:64]!r} is not an IPv{family} address")
    if not net.is_single:
        raise ValueError(f"{text!r} is a network, not one address")
    return net.first


def disjoint(nets: Iterable[Cidr]) -> list[Cidr]:
    """The same addresses of one family, as kernel sets take them: no overlap, and no /0."""
    kept: list[Cidr] = []
    covered = b""
    for net in sorted(nets):
        if net.length == 0:
            return [Cidr(net.first, 1), Cidr(b"\x80" + net.first[1:], 1)]
        if net.first > covered:
            kept.append(net)
            covered = net.last
    return kept
