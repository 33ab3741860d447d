"""The words of a one-line rule: its ports, and its two ends. Bad ones raise `ValueError`."""

import re
import socket
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_network
from itertools import groupby
from typing import NamedTuple

from ripstop.manifests.calico_inventory import HOST_LABEL
from ripstop.policy.network import (
    ICMP,
    ICMPV6,
    MAX_PORT,
    PORT_PROTOCOLS,
    PROTOCOLS,
    TCP,
    UDP,
    Network,
    PortRange,
    protocol_name,
    protocol_number,
)
from ripstop.policy.selector import Has, Selector, all_of, equals
from ripstop.policy.selector_parser import SelectorError, parse_selector
from ripstop.policy.spelling import did_you_mean


class Ports(NamedTuple):
    protocol: int
    range: PortRange | None = None
    """None for the whole protocol. For ICMP, the type."""


PING = (Ports(ICMP, PortRange(8, 8)), Ports(ICMPV6, PortRange(128, 128)))

_PROTOCOLS = PROTOCOLS | {"igmp": 2, "gre": 47, "esp": 50, "ah": 51, "vrrp": 112}
# Names that people use and /etc/services lacks, or that must work without that file.
_SERVICES = {
    "http": "80/tcp",
    "https": "443",
    "dns": "53",
    "postgres": "5432/tcp",
    "wireguard": "51820/udp",
}
_SSH = ("ssh", "openssh")
_OPTION_FOR = {"from": "--from ADDRESS", "to": "--to ADDRESS", "out": "--out", "on": "--on NAME"}
_RANGE = re.compile(r"([0-9]{1,9})(?:[:-]([0-9]{1,9}))?")
_LABEL = re.compile(r"([A-Za-z0-9_./-]+) *= *([A-Za-z0-9_.-]+)")
_EXAMPLES = "write ports like 443/tcp, 80,443/tcp, 6000:6007/udp or ssh"


def ports(text: str, ssh_ports: Collection[int] = (22,)) -> tuple[Ports, ...]:
    """A protocol holds for the ports before it that have none. With none, they are TCP and UDP."""
    found: set[Ports] = set()
    for word in re.sub(r" *, *", ",", text.lower()).split():
        waiting: list[str] = []
        for item in word.split(","):
            name, slash, protocol = item.partition("/")
            if name == "protocol" and slash:
                found.add(Ports(protocol_number(protocol)))
                continue
            if slash and name in _PROTOCOLS:
                name, protocol = protocol, name
            waiting.append(name)
            if slash:
                found.update(_of_protocol(waiting, protocol, word, ssh_ports))
                waiting = []
        found.update(each for name in waiting for each in _named(name, word, ssh_ports))
    whole = {each.protocol for each in found if each.range is None}
    return tuple(sorted(each for each in found if each.range is None or each.protocol not in whole))


def _of_protocol(
    names: Iterable[str], protocol: str, word: str, ssh_ports: Collection[int]
) -> Iterator[Ports]:
    for name in names:
        named = _named(name, word, ssh_ports)
        if _PROTOCOLS.get(protocol) not in PORT_PROTOCOLS:
            raise ValueError(f"{word!r} has no protocol with ports; use tcp, udp or sctp")
        for each in named:
            if each.range is None or each.protocol not in PORT_PROTOCOLS:
                raise ValueError(f"{name} has no ports; give it as a word of its own")
            yield Ports(_PROTOCOLS[protocol], each.range)


def _named(name: str, word: str, ssh_ports: Collection[int]) -> tuple[Ports, ...]:
    if match := _RANGE.fullmatch(name):
        first, last = int(match[1]), int(match[2] or match[1])
        if not (0 < first <= MAX_PORT and 0 < last <= MAX_PORT):
            raise ValueError(f"{name} is out of range; a port is from 1 to {MAX_PORT}")
        if first > last:
            raise ValueError(f"the range {name} runs backwards; write {last}:{first}")
        return Ports(TCP, PortRange(first, last)), Ports(UDP, PortRange(first, last))
    if name in _SSH:
        return tuple(Ports(TCP, PortRange(port, port)) for port in ssh_ports)
    if name in _SERVICES:
        return ports(_SERVICES[name])
    if name == "ping":
        return PING
    if name == "icmp":
        return Ports(ICMP), Ports(ICMPV6)
    if name in _PROTOCOLS:
        return (Ports(_PROTOCOLS[name]),)
    if name in _OPTION_FOR:
        raise ValueError(f"{name!r} is an option here; write {_OPTION_FOR[name]}")
    if not re.fullmatch(r"[a-z][a-z0-9_+-]{0,62}", name):
        is_end = re.search(r"[.=]|:.*:", name)
        cure = "an address or a label goes after --from or --to" if is_end else _EXAMPLES
        raise ValueError(f"{word!r} is not a port; {cure}")
    if listed := tuple(_in_services_file(name)):
        return listed
    cure = did_you_mean(name, [*_SSH, *_SERVICES, "ping"]) or "give its port, as in 8080/tcp"
    raise ValueError(f"there is no service {name!r} in /etc/services; {cure}")


def _in_services_file(name: str) -> Iterator[Ports]:
    for protocol in (TCP, UDP):
        with suppress(OSError):
            port = socket.getservbyname(name, protocol_name(protocol))
            yield Ports(protocol, PortRange(port, port))


def ports_as_text(listed: Collection[Ports]) -> str:
    """What `ports` reads back to the same."""
    words, rest = [], set(listed)
    if rest.issuperset(icmp := (Ports(ICMP), Ports(ICMPV6))):
        words.append("icmp")
        rest.difference_update(icmp)
    if rest.intersection(PING):
        words.append("ping")
        rest.difference_update(PING)
    names = {number: name for name, number in _PROTOCOLS.items() if number != ICMP}
    ranges = {
        protocol: ",".join(str(each.range) for each in group if each.range)
        for protocol, group in groupby(sorted(rest), key=lambda each: each.protocol)
    }
    if ranges.get(TCP) and ranges[TCP] == ranges.get(UDP):
        words.append(ranges.pop(TCP))
        del ranges[UDP]
    for protocol, text in ranges.items():
        name = names.get(protocol, f"protocol/{protocol}")
        words.append(f"{text}/{name}" if text else name)
    return " ".join(words)


@dataclass(frozen=True, slots=True)
class End:
    """Networks, or a selector. With neither, it is anyone."""

    nets: tuple[Network, ...] = ()
    selector: Selector | None = None
    text: str = field(default="", compare=False)
    """What `end` reads back to the same."""

    def __bool__(self) -> bool:
        return bool(self.nets or self.selector)


ANYONE = End()
HOSTS = End(selector=Has(HOST_LABEL), text="hosts")


def end(text: str) -> End:
    """Addresses are alternatives. Labels must all hold, as for kubectl."""
    text = text.strip()
    if text.lower() in ("any", "anywhere"):
        return ANYONE
    if text == HOSTS.text:
        return HOSTS
    if re.search(r"""[('"]""", text):
        try:
            selector = parse_selector(text)
        except SelectorError as error:
            raise ValueError(f"{text!r} is not a selector: {error}") from None
        return End(selector=selector, text=selector.text)
    items = [item.strip() for item in text.split(",")]
    labels = [_label(item) for item in items]
    if not any(labels):
        nets = sorted(set(map(_network, items)), key=lambda net: (net.version, net))
        shown = (net.network_address if net.num_addresses == 1 else net for net in nets)
        return End(tuple(nets), text=",".join(map(str, shown)))
    pairs = sorted(set(filter(None, labels)))
    if not all(labels):
        raise ValueError(f"{text!r} mixes labels with something else; make a rule for each")
    if len(dict(pairs)) < len(pairs):
        raise ValueError(f"nothing has all the labels {text!r} at once; make a rule for each")
    words = (f"host:{value}" if key == HOST_LABEL else f"{key}={value}" for key, value in pairs)
    return End(selector=all_of(*(equals(*pair) for pair in pairs)), text=",".join(words))


def _label(item: str) -> tuple[str, str] | None:
    match = _LABEL.fullmatch(re.sub("^host:", f"{HOST_LABEL}=", item))
    return (match[1], match[2]) if match else None


def _network(item: str) -> Network:
    with suppress(ValueError):
        if "%" not in item:
            return ip_network(item, strict=False)
    raise ValueError(
        f"{item!r} is no address, network or label; write it like 198.51.100.7, 10.0.0.0/8, "
        "2001:db8::/32, app=db or host:web-1"
    )
