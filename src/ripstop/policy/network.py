"""Addresses, protocols, ports and domain names."""

from fnmatch import fnmatchcase
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from typing import NamedTuple

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

ICMP, TCP, UDP, ICMPV6, SCTP, UDPLITE = 1, 6, 17, 58, 132, 136
PROTOCOLS = {
    "icmp": ICMP,
    "tcp": TCP,
    "udp": UDP,
    "icmpv6": ICMPV6,
    "sctp": SCTP,
    "udplite": UDPLITE,
}
PORT_PROTOCOLS = (TCP, UDP, SCTP)
ICMP_VERSIONS = {ICMP: 4, ICMPV6: 6}
MAX_PORT = 65535
LINK_LOCAL: dict[int, Network] = {4: IPv4Network("169.254.0.0/16"), 6: IPv6Network("fe80::/10")}

_PROTOCOL_NAMES = {number: name for name, number in PROTOCOLS.items()}


class PortRange(NamedTuple):
    """Both ends are included."""

    first: int
    last: int

    def __str__(self) -> str:
        return str(self.first) if self.first == self.last else f"{self.first}:{self.last}"


class NamedPort(NamedTuple):
    name: str
    protocol: int
    port: int


class Icmp(NamedTuple):
    type: int
    code: int | None = None

    def __str__(self) -> str:
        return f"type {self.type}" + ("" if self.code is None else f" code {self.code}")


def protocol_name(number: int) -> str:
    return _PROTOCOL_NAMES.get(number, str(number))


def protocol_number(text: str) -> int:
    """Reads a name in any letter case, or a number. Raises `ValueError`."""
    if text.isascii() and text.isdigit() and len(text) <= 3 and 1 <= int(text) <= 255:
        return int(text)
    if text.lower() not in PROTOCOLS:
        raise ValueError(f"{text!r} is not a protocol; use {', '.join(PROTOCOLS)} or 1 to 255")
    return PROTOCOLS[text.lower()]


def host_network(address: Address) -> Network:
    """The /32 or /128 of one address."""
    return IPv4Network(int(address)) if address.version == 4 else IPv6Network(int(address))


WITHIN_A_LABEL = "[^.]*"
"""Cilium's wildcard, in a domain."""


def domain_matches(pattern: str, domain: str) -> bool:
    """Both are in lower case with no final dot. A `*` stands for one or more whole labels."""
    if WITHIN_A_LABEL in pattern:
        # The domain may be a pattern itself. Its narrow wildcards fit into ours, its wide ones not.
        labels = pattern.replace(WITHIN_A_LABEL, "%").split(".")
        found = domain.replace(WITHIN_A_LABEL, "%").split(".")
        if labels[0] == "*" and len(found) >= len(labels):
            labels, found = labels[1:], found[len(found) - len(labels) + 1 :]
        return len(labels) == len(found) and all(
            name != "*" and fnmatchcase(name, label.replace("%", "*"))
            for label, name in zip(labels, found, strict=True)
        )
    before, star, after = pattern.partition("*")
    if not star:
        return pattern == domain
    has_room = len(domain) > len(before) + len(after)
    return has_room and domain.startswith(before) and domain.endswith(after)
