"""One policy rule as kernel matches.

The kernel has no "or", and limits the length of a rule. So a small policy rule becomes a kernel
rule for each combination of its lists, and a larger one a chain that tries the lists in turn.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from math import prod
from typing import NamedTuple

from ripstop.host.addresses import Cidr, disjoint
from ripstop.host.ip_sets import Edits, IpSet, MemberType
from ripstop.host.marks import Marks
from ripstop.host.policies import EntityRule, PolicyRule
from ripstop.rules.dns import kept_set, learned_set
from ripstop.rules.form import (
    ICMP,
    PORT_PROTOCOLS,
    Connection,
    InSet,
    Interface,
    Key,
    Mark,
    Match,
    Net,
    OriginalNet,
    OriginalPorts,
    Ports,
    Protocol,
    Rule,
    Set,
    SetMark,
    Side,
    State,
    Statement,
)
from ripstop.rules.names import name_for
from ripstop.rules.ruleset import ABSENT, Ruleset

MAX_INLINE_NETS, MAX_INLINE_PORTS = 4, 8
"""A longer list becomes a set."""
MAX_INLINE_COMBINATIONS, MAX_INLINE_MATCHES = 64, 12
"""A larger rule becomes a chain. nftables takes 128 expressions a rule, and a match has up to 4."""

Choice = Sequence[Net | Ports | InSet | Interface | OriginalNet | OriginalPorts]
"""One of these must hold; so an empty choice never does."""

_SET_KINDS = {Key.ADDRESS: "hosts", Key.NET: "nets", Key.ADDRESS_AND_PORT: "ports"}


class Conditions(NamedTuple):
    """A packet matches if all of `start` hold, and one of each choice."""

    start: tuple[Match, ...]
    choices: Sequence[Choice]

    @property
    def is_small(self) -> bool:
        combinations = prod(map(len, self.choices))
        # An iptables rule tests an interface only once.
        interfaces = sum(type(match) is Interface for c in self.choices for match in c[:1])
        is_short = len(self.choices) <= MAX_INLINE_MATCHES and interfaces <= 1
        return not combinations or (is_short and combinations <= MAX_INLINE_COMBINATIONS)

    @property
    def may_overlap(self) -> bool:
        """Whether one packet could match two of the combinations."""
        return any(len(c) > 1 and any(type(m) is InSet for m in c) for c in self.choices)

    def combinations(self) -> Iterator[tuple[Match, ...]]:
        for chosen in product(*self.choices):
            # Comparisons are cheaper than lookups, so they go first.
            yield (*self.start, *sorted(chosen, key=lambda match: isinstance(match, InSet)))

    def in_turn(self, marks: Marks) -> Iterator[Rule]:
        """For a packet that has passed `start`: sets both verdict marks if it matches."""
        protocol = self.start[:1]  # iptables wants it in each rule that has ports.
        for choice in sorted(self.choices, key=len):
            if len(choice) == 1 and choice[0].negated:
                yield Rule((*protocol, replace(choice[0], negated=False)), Statement.RETURN)
                continue
            for match in choice:
                yield Rule((*protocol, match), SetMark(marks.allowed, marks.allowed))
            yield Rule((Mark(0, marks.allowed),), Statement.RETURN)
            yield Rule((), SetMark(0, marks.allowed))
        yield Rule((), SetMark(marks.verdict, marks.verdict))


_NEVER = Conditions((), [()])


def interface_choices(rule: PolicyRule, side: Side) -> Iterator[Choice]:
    def match(name: str, negated: bool) -> Interface:
        return Interface(side, name.removesuffix("*"), name.endswith("*"), negated)

    if rule.interfaces:
        yield [match(name, negated=False) for name in rule.interfaces]
    yield from ([match(name, negated=True)] for name in rule.not_interfaces)


class Matcher:
    """Also keeps in the ruleset the sets that the matches name."""

    def __init__(self, ruleset: Ruleset, ip_sets: Mapping[str, IpSet], has_port_sets: bool) -> None:
        self._has_port_sets = has_port_sets
        self._ruleset = ruleset
        self._family = ruleset.family
        self._ip_sets = ip_sets

    def names_domains(self, rule: PolicyRule) -> bool:
        ends = (end for end in (rule.source, rule.destination) if end.by_name)
        return any(self._ip_sets[name].domains for end in ends for name in end.sets)

    def conditions(self, rule: PolicyRule, *more: Choice, if_open: bool = False) -> Conditions:
        """With `if_open`: for open connections alone, whose domains' addresses may have expired."""
        if rule.family not in (0, self._family):
            return _NEVER
        if rule.protocol is not None and rule.protocol == rule.not_protocol:
            return _NEVER
        if rule.icmp and rule.protocol != ICMP[self._family]:
            return _NEVER
        start: tuple[Match, ...] = ()
        if rule.protocol is not None:
            start = (Protocol(rule.protocol), *rule.icmp)
        elif rule.not_protocol is not None:
            start = (Protocol(rule.not_protocol, negated=True),)
        start += (Connection(State.KNOWN),) * if_open
        has_ports = rule.protocol is None or rule.protocol in PORT_PROTOCOLS.values()
        choices = [
            *self._choices(rule.source, Side.SOURCE, has_ports, if_open),
            *self._choices(rule.destination, Side.DESTINATION, has_ports, if_open),
            *more,
        ]
        return Conditions(start, choices)

    def members_changed(self, ip_set: str, edits: Edits) -> Iterator[tuple[str, list[bytes]]]:
        """Updates the ruleset; yields each of its sets of single addresses with those touched."""
        for (family, kind), changed in edits.items():
            key = Key(kind)
            name = name_for(_SET_KINDS[key], ip_set)
            if family != self._family or name not in self._ruleset:
                continue
            if key is Key.NET:
                self._ruleset.put(name, self._part(ip_set, key))
            else:
                self._ruleset.edited(
                    name, {e: ABSENT if now else None for e, now in changed.items()}
                )
            if key is Key.ADDRESS:
                yield name, list(changed)

    def _choices(
        self, end: EntityRule, side: Side, has_ports: bool, if_open: bool
    ) -> Iterator[Choice]:
        if not has_ports:
            if end.named_ports or end.services:
                yield ()
            end = end._replace(named_ports=(), not_named_ports=(), services=())
        # A list with nothing of this family, even a negated one, is a rule for the other family.
        if end.nets:
            yield self._nets(end.nets, side)
        excluded: list[Net | Ports | InSet | Interface | OriginalNet | OriginalPorts] = []
        if end.not_nets:
            excluded += self._nets(end.not_nets, side)
            if not excluded:
                yield ()
        if end.ports or end.named_ports:
            yield self._ports(end.ports, end.named_ports, side)
        excluded += self._ports(end.not_ports, end.not_named_ports, side)
        for name in end.sets:
            yield [
                *self._addresses(name, side),
                *(self._learned(name, side, if_open) if end.by_name else ()),
            ]
        for name in end.not_sets:
            excluded += self._addresses(name, side)
        for name in end.services:
            yield [self._lookup(name, Key.ADDRESS_AND_PORT, side)]
        for match in excluded:
            yield [replace(match, negated=True)]

    def _nets(self, nets: Sequence[Cidr], side: Side) -> Choice:
        ours = disjoint(net for net in nets if net.family == self._family)
        if len(ours) <= MAX_INLINE_NETS:
            return [Net(side, net) for net in ours]
        name = self._ruleset.put(name_for("list", ours), Set(Key.NET, dict.fromkeys(ours)))
        return [InSet(name, Key.NET, side)]

    def _ports(self, ranges: Sequence[tuple[int, int]], named: Sequence[str], side: Side) -> Choice:
        lookups = [self._lookup(name, Key.ADDRESS_AND_PORT, side) for name in named]
        if len(ranges) <= MAX_INLINE_PORTS or not self._has_port_sets:
            return [*(Ports(side, first, last) for first, last in ranges), *lookups]
        ports = Set(Key.PORT_RANGE, dict.fromkeys(ranges))
        name = self._ruleset.put(name_for("list", ranges), ports)
        return [InSet(name, Key.PORT_RANGE, side), *lookups]

    def _addresses(self, ip_set: str, side: Side) -> Choice:
        """Single addresses go in a hash, whose cost does not grow; networks cannot."""
        has_nets = bool(self._ip_sets[ip_set].part(self._family, MemberType.NET))
        keys = (Key.ADDRESS, Key.NET) if has_nets else (Key.ADDRESS,)
        return [self._lookup(ip_set, key, side) for key in keys]

    def _learned(self, ip_set: str, side: Side, if_open: bool) -> Iterator[InSet]:
        """A set for each domain, so that taking one away closes its addresses and no others."""
        for domain in sorted(self._ip_sets[ip_set].domains):
            name = kept_set(domain) if if_open else learned_set(domain)
            yield InSet(self._ruleset.use_expiring(name), Key.EXPIRING, side)

    def _lookup(self, ip_set: str, key: Key, side: Side) -> InSet:
        name = name_for(_SET_KINDS[key], ip_set)
        if name not in self._ruleset:
            self._ruleset.put(name, self._part(ip_set, key))
        return InSet(name, key, side)

    def _part(self, ip_set: str, key: Key) -> Set:
        members = self._ip_sets[ip_set].part(self._family, MemberType(key))
        return Set(key, dict.fromkeys(disjoint(members)) if key is Key.NET else members)
