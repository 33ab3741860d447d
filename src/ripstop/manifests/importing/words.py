"""Addresses, ports, protocols and ICMP types, as iptables and firewalld spell them.

Each function raises `BadValueError` for what the other firewall would itself refuse.
"""

import re
import socket
from ipaddress import ip_address, ip_network, summarize_address_range

from ripstop.manifests.importing.firewall import Rate
from ripstop.manifests.importing.match import Match, Nets, Ranges, UnsupportedError
from ripstop.manifests.problems import quoted
from ripstop.policy.network import ICMP, ICMPV6, MAX_PORT, PROTOCOLS, Icmp, PortRange

ICMP_OF = {4: ICMP, 6: ICMPV6}
MAX_RATE = 10_000

_PROTOCOLS = PROTOCOLS | {
    "igmp": 2,
    "dccp": 33,
    "ipv6": 41,
    "gre": 47,
    "esp": 50,
    "ah": 51,
    "vrrp": 112,
    "ipv6-icmp": ICMPV6,
    "icmp6": ICMPV6,
}
# In IPv4, and in IPv6.
_ICMP_TYPES = {
    "echo-request": (Icmp(8), Icmp(128)),
    "ping": (Icmp(8), Icmp(128)),
    "echo-reply": (Icmp(0), Icmp(129)),
    "pong": (Icmp(0), Icmp(129)),
    "destination-unreachable": (Icmp(3), Icmp(1)),
    "port-unreachable": (Icmp(3, 3), Icmp(1, 4)),
    "fragmentation-needed": (Icmp(3, 4), None),
    "packet-too-big": (None, Icmp(2)),
    "source-quench": (Icmp(4), None),
    "redirect": (Icmp(5), Icmp(137)),
    "time-exceeded": (Icmp(11), Icmp(3)),
    "ttl-exceeded": (Icmp(11), Icmp(3)),
    "parameter-problem": (Icmp(12), Icmp(4)),
    "timestamp-request": (Icmp(13), None),
    "timestamp-reply": (Icmp(14), None),
    "router-solicitation": (Icmp(10), Icmp(133)),
    "router-advertisement": (Icmp(9), Icmp(134)),
    "neighbor-solicitation": (None, Icmp(135)),
    "neighbor-advertisement": (None, Icmp(136)),
}
_UNITS = ("second", "minute", "hour", "day")


class BadValueError(Exception):
    """Its arguments are the cause and the cure."""


def number(text: str, what: str, first: int, last: int) -> int:
    if not re.fullmatch(r"-?[0-9]{1,9}", text) or not first <= int(text) <= last:
        raise BadValueError(f"{quoted(text)} is not {what}", f"use {first} to {last}")
    if re.match("0[0-9]", text):
        raise BadValueError(f"{quoted(text)} may be meant as octal", "drop the leading zero")
    return int(text)


def nets(text: str) -> Nets:
    """An address, a network or a range."""
    first, is_range, last = text.strip().partition("-")
    try:
        if is_range:
            return tuple(summarize_address_range(ip_address(first), ip_address(last)))
        net = ip_network(first, strict=False)
    except (ValueError, TypeError):
        cure = "write an address or a network, such as 192.0.2.7 or 2001:db8::/32"
        raise BadValueError(f"{quoted(text)} is not an address", cure) from None
    # Python would read 0.0.0.255 as /24, where the kernel compares the last byte.
    if "." in (mask := first.partition("/")[2]) and mask != str(net.netmask):
        raise UnsupportedError(f"the mask {mask}")
    return (net,)


def ports(text: str, separator: str) -> Ranges:
    """Empty for port 0, to which nothing connects."""
    first, is_range, last = text.partition(separator)
    if not is_range or (separator == "-" and not first.isdigit()):
        first = last = text
    elif separator == ":":
        first, last = first or "0", last or str(MAX_PORT)
    low, high = _port(first), _port(last)
    if low > high:
        raise BadValueError(f"{quoted(text)} is not a range of ports", "put the lower one first")
    return (PortRange(max(low, 1), high),) if high else ()


def _port(text: str) -> int:
    if not re.fullmatch(r"[a-z][a-z0-9-]*", text):
        return number(text, "a port", 0, MAX_PORT)
    try:
        return socket.getservbyname(text)
    except OSError:
        raise BadValueError(f"{quoted(text)} is not in /etc/services", "use its number") from None


def protocol(text: str) -> int | None:
    """None for any."""
    name = text.lower()
    if name == "all" or name in _PROTOCOLS:
        return _PROTOCOLS.get(name)
    if not re.fullmatch(r"[a-z][a-z0-9-]*", name):
        return number(text, "a protocol", 0, 255) or None
    try:
        return socket.getprotobyname(name) or None
    except OSError:
        raise BadValueError(f"{quoted(text)} is not in /etc/protocols", "use its number") from None


def icmp(text: str, version: int) -> Match | None:
    """None if this family has no such message."""
    name = text.lower().replace("neighbour", "neighbor")
    if name == "any" or (name, version) == ("255", 4):
        return Match(ICMP_OF[version])
    if name[:1].isdigit():
        kind, has_code, code = name.partition("/")
        found: Icmp | None = Icmp(
            number(kind, "an ICMP type", 0, 254),
            number(code, "an ICMP code", 0, 255) if has_code else None,
        )
    elif name in _ICMP_TYPES:
        found = _ICMP_TYPES[name][version == 6]
    else:
        raise UnsupportedError(f"a name for the ICMP type {quoted(text)}")
    return Match(ICMP_OF[version], icmp=found) if found else None


def interface(text: str) -> str:
    """`*` for any."""
    if not re.fullmatch(r"[A-Za-z0-9_.-]{1,15}|[A-Za-z0-9_.-]{0,14}\+", text):
        raise UnsupportedError(f"a match on the interface {quoted(text)}")
    return text.replace("+", "*")


def rate(text: str, burst: str) -> Rate:
    count, _, unit = text.partition("/")
    if not (units := [each for each in _UNITS if each.startswith(unit.lower())]):
        raise BadValueError(f"{quoted(text)} is not a rate", "write one such as 10/minute")
    found = Rate(number(count, "a rate", 1, 10**9), units[0], number(burst, "a burst", 1, 10**9))
    if max(found.number, found.burst) > MAX_RATE:
        raise UnsupportedError(f"rates above {MAX_RATE:,}")
    return found
