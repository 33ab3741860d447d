"""Exact sets of addresses. Both families lie on one line of numbers, IPv6 after IPv4."""

from collections.abc import Iterable, Iterator
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_network
from itertools import islice, pairwise
from typing import NamedTuple

from ripstop.analysis.traffic import Range, Ranges
from ripstop.policy.network import Address, Network

_MAX_SHORTENED = 1000
_IPV6_START = 2**32
FAMILIES = {4: (0, _IPV6_START - 1), 6: (_IPV6_START, _IPV6_START + 2**128 - 1)}
EVERY_ADDRESS = (0, FAMILIES[6][1])


def position(address: Address) -> int:
    return int(address) + FAMILIES[address.version][0]


def address_at(place: int) -> Address:
    return IPv4Address(place) if place < _IPV6_START else IPv6Address(place - _IPV6_START)


def extent(net: Network) -> Range:
    first = position(net.network_address)
    return first, first + (1 << (net.max_prefixlen - net.prefixlen)) - 1


def merged(ranges: Iterable[Range]) -> Ranges:
    result: list[Range] = []
    for first, last in sorted(ranges):
        if result and first <= result[-1][1] + 1 and first != _IPV6_START:
            result[-1] = result[-1][0], max(last, result[-1][1])
        else:
            result.append((first, last))
    return tuple(result)


def _aligned(ranges: Iterable[Range]) -> Iterator[Range]:
    """The fewest pieces that are each one CIDR."""
    for first, last in ranges:
        start = FAMILIES[4 if first < _IPV6_START else 6][0]
        while first <= last:
            fitting = 1 << ((last - first + 1).bit_length() - 1)
            size = min(fitting, (first - start) & (start - first) or fitting)
            yield first, first + size - 1
            first += size


def _network(piece: Range) -> Network:
    first, last = piece
    host_bits = (last - first).bit_length()
    if first < _IPV6_START:
        return IPv4Network((first, 32 - host_bits))
    return IPv6Network((first - _IPV6_START, 128 - host_bits))


def cidrs(ranges: Iterable[Range]) -> list[Network]:
    return list(map(_network, _aligned(ranges)))


class Block(NamedTuple):
    net: Network
    holes: list[Network]

    def __str__(self) -> str:
        holes = ", ".join(map(str, self.holes))
        return f"{self.net} (except {holes})" if holes else str(self.net)


def blocks(ranges: Ranges) -> list[Block]:
    """The shortest way to write merged ranges as CIDRs with exceptions, unless they are many."""
    if len(ranges) > _MAX_SHORTENED:
        return [Block(net, []) for net in cidrs(ranges)]
    return [
        Block(_network(whole), list(map(_network, holes)))
        for family in FAMILIES.values()
        if (part := clipped(ranges, family))
        for whole, *holes in _cover(part, family[0])
    ]


def _cover(ranges: Ranges, origin: int) -> list[list[Range]]:
    """Each item is a CIDR and then its holes."""
    lowest, highest = ranges[0][0] - origin, ranges[-1][1] - origin
    size = 1 << (lowest ^ highest).bit_length()
    start = origin + lowest // size * size
    middle, end = start + size // 2, start + size - 1
    if ranges == ((start, end),):
        return [[(start, end)]]
    halves = _cover(clipped(ranges, (start, middle - 1)), origin)
    halves += _cover(clipped(ranges, (middle, end)), origin)
    cost = sum(map(len, halves))
    around = pairwise(((0, start - 1), *ranges, (end + 1, 0)))
    gaps = ((below + 1, above - 1) for (_, below), (above, _) in around)
    whole = [(start, end), *islice(_aligned(gaps), cost)]
    return [whole] if len(whole) < cost else halves


def clipped(ranges: Ranges, window: Range) -> Ranges:
    low, high = window
    return tuple((max(a, low), min(b, high)) for a, b in ranges if a <= high and b >= low)


_PREFERRED = [extent(ip_network(net)) for net in ("203.0.113.0/24", "2001:db8::/32")]
_ROUTABLE = [
    (position(IPv4Address("1.0.0.0")), position(IPv4Address("126.255.255.255"))),
    (position(IPv4Address("128.0.0.0")), position(IPv4Address("169.253.255.255"))),
    (position(IPv4Address("169.255.0.0")), position(IPv4Address("223.255.255.255"))),
    *(extent(ip_network(net)) for net in ("2000::/3", "fc00::/7")),
]


def examples(ranges: Ranges) -> Iterator[Address]:
    """The addresses in the ranges, starting with ones that an ordinary peer could have."""
    for window in (*_PREFERRED, *_ROUTABLE, EVERY_ADDRESS):
        for first, last in clipped(ranges, window):
            yield from map(address_at, range(first + 1, last + 1))
            yield address_at(first)


def is_routable(address: Address) -> bool:
    return any(first <= position(address) <= last for first, last in _ROUTABLE)
