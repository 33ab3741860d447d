"""The packets that a rule of another firewall matches, within one IP family and direction."""

from dataclasses import dataclass

from ripstop.policy.network import MAX_PORT, Icmp, Network, PortRange

LOOPBACK = "lo"
Nets = tuple[Network, ...]
Ranges = tuple[PortRange, ...]


class UnsupportedError(Exception):
    """Valid for the other firewall, but Ripstop's rules cannot say it. The text names what."""


@dataclass(frozen=True, slots=True)
class Match:
    """An empty field matches anything. An interface that ends in `*` is a prefix."""

    protocol: int | None = None
    not_protocol: int | None = None
    icmp: Icmp | None = None
    sources: Nets = ()
    not_sources: Nets = ()
    destinations: Nets = ()
    not_destinations: Nets = ()
    source_ports: Ranges = ()
    ports: Ranges = ()
    interfaces: tuple[str, ...] = ()
    not_interfaces: tuple[str, ...] = ()

    def __and__(self, other: "Match") -> "Match | None":
        """None if no packet can match both."""
        if self == ANYTHING or other == ANYTHING:
            return other if self == ANYTHING else self
        protocol = self.protocol or other.protocol
        excluded = {self.not_protocol, other.not_protocol} - {None}
        if protocol in excluded or other.protocol not in (None, protocol):
            return None
        if len(excluded) > 1 and not protocol:
            raise UnsupportedError("a second negated protocol")
        icmp = self.icmp or other.icmp
        if self.icmp and other.icmp:
            wide, icmp = sorted((self.icmp, other.icmp), key=lambda each: each.code is not None)
            if wide not in (icmp, Icmp(icmp.type)):
                return None
        sources = _common_nets(self.sources, other.sources)
        destinations = _common_nets(self.destinations, other.destinations)
        source_ports = _common_ports(self.source_ports, other.source_ports)
        ports = _common_ports(self.ports, other.ports)
        interfaces = _common_interfaces(self.interfaces, other.interfaces)
        if sources is None or destinations is None or interfaces is None:
            return None
        if source_ports is None or ports is None:
            return None
        return Match(
            protocol,
            None if protocol else self.not_protocol or other.not_protocol,
            icmp,
            sources,
            tuple(dict.fromkeys(self.not_sources + other.not_sources)),
            destinations,
            tuple(dict.fromkeys(self.not_destinations + other.not_destinations)),
            source_ports,
            ports,
            interfaces,
            tuple(dict.fromkeys(self.not_interfaces + other.not_interfaces)),
        )

    def names_port(self, protocol: int, port: int) -> bool:
        return self.protocol == protocol and PortRange(port, port) in self.ports


ANYTHING = Match()


def on_nets(side: str, nets: Nets, negated: bool = False) -> Match | None:
    """`side` is "source" or "destination". None if that leaves no address."""
    if not nets or any(net.prefixlen == 0 for net in nets):
        return ANYTHING if bool(nets) != negated else None
    if side == "source":
        return Match(not_sources=nets) if negated else Match(sources=nets)
    return Match(not_destinations=nets) if negated else Match(destinations=nets)


def other_ports(ranges: Ranges) -> Ranges:
    gaps, first = [], 1
    for taken in sorted(ranges):
        gaps.append(PortRange(first, taken.first - 1))
        first = max(first, taken.last + 1)
    return tuple(gap for gap in [*gaps, PortRange(first, MAX_PORT)] if gap.first <= gap.last)


def _common_nets(ours: Nets, theirs: Nets) -> Nets | None:
    if not ours or not theirs:
        return ours or theirs
    return tuple(dict.fromkeys(_within(ours, theirs) + _within(theirs, ours))) or None


def _within(nets: Nets, others: Nets) -> list[Network]:
    known, lengths = set(others), {other.prefixlen for other in others}
    return [
        net
        for net in nets
        if any(net.supernet(new_prefix=n) in known for n in lengths if n <= net.prefixlen)
    ]


def _common_ports(ours: Ranges, theirs: Ranges) -> Ranges | None:
    if not ours or not theirs:
        return ours or theirs
    pairs = (PortRange(max(a.first, b.first), min(a.last, b.last)) for a in ours for b in theirs)
    return tuple(dict.fromkeys(each for each in pairs if each.first <= each.last)) or None


def _common_interfaces(ours: tuple[str, ...], theirs: tuple[str, ...]) -> tuple[str, ...] | None:
    if not ours or not theirs:
        return ours or theirs
    common = (
        narrow
        for a in ours
        for b in theirs
        for narrow, wide in ((a, b), (b, a))
        if narrow == wide or (wide.endswith("*") and narrow.startswith(wide[:-1]))
    )
    return tuple(dict.fromkeys(common)) or None
