"""Policies and profiles, checked so that every rule can be enforced exactly."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any, NamedTuple

from google.protobuf.unknown_fields import UnknownFieldSet

from ripstop.host.addresses import Cidr
from ripstop.host.packets import ICMP, PORT_PROTOCOLS, Icmp, Side, check_ports
from ripstop.messages import dataplane_pb2 as pb

_LAST_CONDITION = 113
"""Felix numbers a rule's conditions up to here, and after them what only describes the rule."""
_PROTOCOLS = PORT_PROTOCOLS | {"icmp": 1, "icmpv6": 58, "udplite": 136}
_TCP = _PROTOCOLS["tcp"]
_ACTIONS = {a: a for a in ("allow", "deny", "pass", "log")}
_ACTIONS |= {"": "allow", "next-tier": "pass", "reject": "deny"}
_INTERFACE = re.compile(r"(?!.{16})[A-Za-z0-9_.][A-Za-z0-9_.-]*\*?")
_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400}
MAX_RATE = 10_000


class Direction(StrEnum):
    INGRESS = auto()
    EGRESS = auto()

    @property
    def peer(self) -> Side:
        return Side.SOURCE if self is Direction.INGRESS else Side.DESTINATION

    @property
    def other(self) -> "Direction":
        return Direction.EGRESS if self is Direction.INGRESS else Direction.INGRESS


class PolicyKey(NamedTuple):
    """Names a policy or a profile."""

    kind: str
    name: str
    namespace: str = ""
    tier: str = ""
    is_profile: bool = False

    @classmethod
    def of(cls, policy: pb.PolicyID) -> "PolicyKey":
        return cls(policy.kind, policy.name, policy.namespace, policy.tier)

    @classmethod
    def of_profile(cls, name: str) -> "PolicyKey":
        return cls("Profile", name, is_profile=True)

    @property
    def is_staged(self) -> bool:
        if self.kind:
            return self.kind.startswith("Staged")
        return "staged:" in self.name

    def __str__(self) -> str:
        return f"{self.kind or 'policy'} {'/'.join(filter(None, (self.namespace, self.name)))}"


class EntityRule(NamedTuple):
    """What a rule asks of the source or of the destination."""

    nets: tuple[Cidr, ...] = ()
    not_nets: tuple[Cidr, ...] = ()
    sets: tuple[str, ...] = ()
    not_sets: tuple[str, ...] = ()
    ports: tuple[tuple[int, int], ...] = ()
    not_ports: tuple[tuple[int, int], ...] = ()
    named_ports: tuple[str, ...] = ()
    not_named_ports: tuple[str, ...] = ()
    services: tuple[str, ...] = ()
    by_name: bool = False
    """The domains in `sets` count. Nothing is denied by name: a lookup is easily avoided."""


_ANYTHING = EntityRule()


@dataclass(frozen=True, slots=True)
class RateLimit:
    """A token bucket of new connections for each source address."""

    count: int
    unit: str
    burst: int

    @property
    def unit_seconds(self) -> int:
        return _SECONDS[self.unit]

    @property
    def refill_seconds(self) -> int:
        """A source that has been silent for so long can be forgotten."""
        return math.ceil(self.burst * self.unit_seconds / self.count)


class PolicyRule(NamedTuple):
    number: int
    action: str
    family: int
    """0 for both."""
    protocol: int | None
    not_protocol: int | None
    icmp: tuple[Icmp, ...]
    source: EntityRule
    destination: EntityRule
    singled_out: tuple[int | str, ...] = ()
    """The destination's TCP ports that it lists one by one, by number or by name."""
    interfaces: tuple[str, ...] = ()
    """On the peer's side. A final `*` makes a name a prefix."""
    not_interfaces: tuple[str, ...] = ()
    rejects: bool = False
    rate_limit: RateLimit | None = None

    @property
    def names_sources(self) -> bool:
        source = self.source
        has_nets = bool(source.nets) and all(net.length for net in source.nets)
        return has_nets or any((source.not_nets, source.sets, source.not_sets, source.named_ports))

    def may_match_tcp(self, port: int) -> bool:
        ranges, named = self.destination.ports, self.destination.named_ports
        has_port = bool(named) or not ranges or any(low <= port <= high for low, high in ranges)
        return has_port and self.protocol in (None, _TCP) and self.not_protocol != _TCP

    def is_aimed_at(self, port: int, names: Collection[str]) -> bool:
        """Whether, as a Deny, it beats SSH's failsafe on this port."""
        names_port = any(each == port or each in names for each in self.singled_out)
        return self.may_match_tcp(port) and (names_port or self.names_sources)


@dataclass(frozen=True, slots=True)
class Policy:
    ingress: tuple[PolicyRule, ...] = ()
    egress: tuple[PolicyRule, ...] = ()
    problem: str = ""
    taken_ports: frozenset[int | str] = field(default=frozenset(), compare=False)
    """The TCP ports that an Allow or a Pass of its ingress singles out."""
    aimed_denies: tuple[PolicyRule, ...] = field(default=(), compare=False)
    """The denies of its ingress that single out a port or name sources."""

    @classmethod
    def parse(cls, message: pb.Policy | pb.Profile) -> "Policy":
        try:
            ingress = _rules(message.inbound_rules, Direction.INGRESS)
            egress = _rules(message.outbound_rules, Direction.EGRESS)
        except ValueError as error:
            return cls(problem=str(error))
        admitting = (rule for rule in ingress if rule.action in ("allow", "pass"))
        denies = (rule for rule in ingress if rule.action == "deny")
        return cls(
            ingress,
            egress,
            taken_ports=frozenset(port for rule in admitting for port in rule.singled_out),
            aimed_denies=tuple(rule for rule in denies if rule.singled_out or rule.names_sources),
        )

    def rules(self, direction: Direction) -> tuple[PolicyRule, ...]:
        return self.ingress if direction is Direction.INGRESS else self.egress

    def sets(self) -> Iterable[tuple[str, bool]]:
        """The IP sets that it names, and whether each must have ports."""
        for rule in self.ingress + self.egress:
            for end in (rule.source, rule.destination):
                for name in end.sets + end.not_sets:
                    yield name, False
                for name in end.named_ports + end.not_named_ports + end.services:
                    yield name, True


def _rules(messages: Sequence[pb.Rule], direction: Direction) -> tuple[PolicyRule, ...]:
    rules = []
    for place, message in enumerate(messages, 1):
        number = message.number or place
        try:
            rules.append(_rule(message, number))
        except ValueError as error:
            raise ValueError(f"{direction} rule {number}: {error}") from None
    return tuple(rules)


def _rule(message: pb.Rule, number: int) -> PolicyRule:
    if message.action.lower() not in _ACTIONS:
        raise ValueError(f"the action {message.action!r} is not allow, deny, reject, pass or log")
    if message.ip_version not in (0, 4, 6):
        raise ValueError(f"there is no IP version {message.ip_version}")
    if message.HasField("http_match"):
        raise ValueError("an HTTP match cannot be enforced by a packet filter")
    for unknown in UnknownFieldSet(message):  # type: ignore[attr-defined]
        if unknown.field_number <= _LAST_CONDITION:
            raise ValueError(f"it has a condition that is not known (field {unknown.field_number})")
    protocol = _protocol(message.protocol)
    source, destination = _ends(message)
    has_ports = any(end.ports or end.not_ports for end in (source, destination))
    if has_ports and protocol not in PORT_PROTOCOLS.values():
        raise ValueError("ports need the protocol tcp, udp or sctp")
    icmp = _icmp(message)
    if icmp and protocol not in ICMP.values():
        raise ValueError("an ICMP type needs the protocol icmp or icmpv6")
    if destination.sets and _ACTIONS[message.action.lower()] == "allow":
        destination = destination._replace(by_name=True)
    return PolicyRule(
        number,
        _ACTIONS[message.action.lower()],
        message.ip_version,
        protocol,
        _protocol(message.not_protocol),
        icmp,
        source,
        destination,
        _singled_out(message) if protocol in (None, _TCP) else (),
        _interfaces(message.interfaces),
        _interfaces(message.not_interfaces),
        message.action.lower() == "reject",
        _rate_limit(message),
    )


def _interfaces(names: Sequence[str]) -> tuple[str, ...]:
    """Without those that a prefix covers, so that no packet matches two."""
    for name in names:
        if not _INTERFACE.fullmatch(name):
            raise ValueError(f"{name!r} is not an interface name")
    prefixes = {name for name in names if name.endswith("*")}
    return tuple(
        name
        for name in sorted(set(names))
        if not any(name.startswith(each[:-1]) for each in prefixes - {name})
    )


def _rate_limit(message: pb.Rule) -> RateLimit | None:
    if not message.HasField("rate_limit"):
        return None
    limit = RateLimit(message.rate_limit.count, message.rate_limit.unit, message.rate_limit.burst)
    is_in_range = all(1 <= each <= MAX_RATE for each in (limit.count, limit.burst))
    if not is_in_range or limit.unit not in _SECONDS or limit.refill_seconds > _SECONDS["day"]:
        raise ValueError(f"{limit.count}/{limit.unit}, burst {limit.burst} is not a rate limit")
    if _ACTIONS[message.action.lower()] != "allow":
        raise ValueError("a rate limit needs the action allow")
    return limit


def _singled_out(message: pb.Rule) -> tuple[int | str, ...]:
    ranges = *message.dst_ports, *message.not_dst_ports
    return *(each.first for each in ranges if each.first == each.last), *message.dst_port_names


def _protocol(message: pb.Protocol) -> int | None:
    match message.WhichOneof("number_or_name"):
        case None:
            return None
        case "number" if 1 <= message.number <= 255:
            return message.number
        case "name" if message.name.lower() in _PROTOCOLS:
            return _PROTOCOLS[message.name.lower()]
    raise ValueError(f"there is no protocol {message.name or message.number!r}")


def _icmp(message: pb.Rule) -> tuple[Icmp, ...]:
    matches = []
    for choice, negated in (("icmp", False), ("not_icmp", True)):
        if message.HasField(f"{choice}_type"):  # type: ignore[arg-type]
            matches.append(Icmp(getattr(message, f"{choice}_type"), None, negated))
        elif message.HasField(f"{choice}_type_code"):  # type: ignore[arg-type]
            pair = getattr(message, f"{choice}_type_code")
            matches.append(Icmp(pair.type, pair.code, negated))
    for match in matches:
        if not (0 <= match.type <= 254 and 0 <= (match.code or 0) <= 255):
            raise ValueError("an ICMP type is 0 to 254, and a code 0 to 255")
    return tuple(matches)


def _nets(texts: Sequence[str]) -> tuple[Cidr, ...]:
    return tuple(map(Cidr.parse, texts))


def _ports(messages: Sequence[pb.PortRange]) -> tuple[tuple[int, int], ...]:
    """Sorted, with overlapping and adjacent ranges joined."""
    ranges: list[tuple[int, int]] = []
    for first, last in sorted((message.first, message.last) for message in messages):
        check_ports(first, last, lowest=0)
        if ranges and first <= ranges[-1][1] + 1:
            ranges[-1] = ranges[-1][0], max(last, ranges[-1][1])
        else:
            ranges.append((first, last))
    return tuple(ranges)


_END_FIELDS: dict[str, tuple[str, str, Callable[[Any], Any]]] = {
    template.format(side): (side, name, parse)
    for side in ("src", "dst")
    for template, name, parse in (
        ("{}_nets", "nets", _nets),
        ("not_{}_nets", "not_nets", _nets),
        ("{}_ip_set_ids", "sets", tuple),
        ("not_{}_ip_set_ids", "not_sets", tuple),
        ("{}_ports", "ports", _ports),
        ("not_{}_ports", "not_ports", _ports),
        ("{}_named_port_ip_set_ids", "named_ports", tuple),
        ("not_{}_named_port_ip_set_ids", "not_named_ports", tuple),
        ("{}_ip_port_set_ids", "services", tuple),
    )
}


def _ends(message: pb.Rule) -> tuple[EntityRule, EntityRule]:
    ends = {"src": _ANYTHING, "dst": _ANYTHING}
    for descriptor, value in message.ListFields():
        if descriptor.name in _END_FIELDS:
            side, name, parse = _END_FIELDS[descriptor.name]
            ends[side] = ends[side]._replace(**{name: parse(value)})
    return ends["src"], ends["dst"]
