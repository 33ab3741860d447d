"""Addresses, networks and ranges as block lists are published: one on each line, with comments."""

import re
import socket
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from ripstop.manifests.problems import quoted
from ripstop.policy.bans import IPV6_START, Networks, network_number

MAX_NETWORKS = 1_000_000
_MAX_BAD_LINES = 10
_COMMENT = re.compile(r"[#;]|//")
_HOST_BITS = {bits: {str(n): bits - n for n in range(1, bits + 1)} for bits in (32, 128)}
_MAPPED = IPV6_START + (0xFFFF << 32)
_FORMS = "write one address, network or range, like 192.0.2.7, 2001:db8::/32 or 10.0.0.1-10.0.0.9"


class BadLine(NamedTuple):
    line: int
    message: str
    cure: str


class AddressListError(ValueError):
    def __init__(self, lines: list[BadLine]) -> None:
        super().__init__(f"{lines[0].message}; {lines[0].cure}")
        self.lines = lines


class _Bad(Exception):
    """With a message, and perhaps a cure."""


@lru_cache(maxsize=2)  # A change has the same list read several times.
def read_addresses(text: str) -> Networks:
    """Raises `AddressListError`, also if there are none."""
    found: dict[int, str] = {}
    bad: list[BadLine] = []
    for number, line in enumerate(text.splitlines(), start=1):
        if plain := _plain_ipv4(line):
            found[plain] = line
        else:
            entry = _COMMENT.split(line, maxsplit=1)[0].strip()
            try:
                found.update((network_number(*net), _spelt(*net)) for net in _networks(entry))
            except _Bad as error:
                bad.append(BadLine(number, f"{quoted(entry)} {error.args[0]}", error.args[-1]))
                if len(bad) == _MAX_BAD_LINES:
                    break
        if len(found) > MAX_NETWORKS:
            bad.append(BadLine(number, f"has over {MAX_NETWORKS:,} networks", "split the list"))
            break
    if not found and not bad:
        bad.append(BadLine(0, "has no addresses", "to empty a list, delete it"))
    if bad:
        raise AddressListError(bad)
    return Networks(found)


def _plain_ipv4(line: str) -> int:
    """The number of a line that is in its shortest spelling already, as most are; or 0."""
    address, slash, length = line.partition("/")
    try:
        first = int.from_bytes(socket.inet_pton(socket.AF_INET, address))
    except (OSError, ValueError):
        return 0
    if not slash:
        return first << 8 | 255
    bits = _HOST_BITS[32].get(length)
    return first << 8 | 255 - bits if bits and not first & (1 << bits) - 1 else 0


def _networks(entry: str) -> Iterator[tuple[int, int]]:
    """Each as its first address and its host bits."""
    if "-" in entry:
        first, last = (_unmapped(_place(end.strip())) for end in entry.split("-", 1))
        if first > last or _width(first) != _width(last):
            raise _Bad("is not a range", "give two addresses of one family, the lower one first")
        yield from _covering(first, last)
    elif entry:
        address, slash, length = entry.partition("/")
        first = _place(address)
        width = _width(first)
        if length == "0":
            raise _Bad("is every address", "leave it out; to close a host, use a policy")
        bits = _HOST_BITS[width].get(length) if slash else 0
        if bits is None:
            raise _Bad("is not a network", f"end it with a prefix length from /1 to /{width}")
        yield first >> bits << bits if bits else _unmapped(first), bits


def _covering(first: int, last: int) -> Iterator[tuple[int, int]]:
    if last - first + 1 == 1 << _width(first):
        raise _Bad("is every address", "leave it out; to close a host, use a policy")
    while first <= last:
        fitting = (last - first + 1).bit_length() - 1
        bits = min(fitting, (first & -first).bit_length() - 1) if first else fitting
        yield first, bits
        first += 1 << bits


def _place(address: str) -> int:
    try:
        if ":" in address:
            return IPV6_START + int.from_bytes(socket.inet_pton(socket.AF_INET6, address))
        return int.from_bytes(socket.inet_pton(socket.AF_INET, address))
    except (OSError, ValueError):
        if len(address.split()) > 1:
            raise _Bad("has several columns", "keep only the address, or put # after it") from None
        if re.search(r"(^|\.)0\d", address) and ":" not in address:
            raise _Bad("has a leading zero, which may mean octal", "leave it out") from None
        raise _Bad("is not an address", _FORMS) from None


def _unmapped(place: int) -> int:
    """A server that listens on `::` logs an IPv4 client as ::ffff:192.0.2.7."""
    return place - _MAPPED if place >> 32 == _MAPPED >> 32 else place


def _width(place: int) -> int:
    return 32 if place < IPV6_START else 128


def _spelt(first: int, host_bits: int) -> str:
    if first < IPV6_START:
        address = socket.inet_ntop(socket.AF_INET, first.to_bytes(4))
    else:
        address = socket.inet_ntop(socket.AF_INET6, (first - IPV6_START).to_bytes(16))
    return f"{address}/{_width(first) - host_bits}" if host_bits else address
