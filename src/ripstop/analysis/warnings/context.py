"""What the checks share: sets of entities as bits, and facts about rules."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import groupby

from ripstop.analysis.bitsets import LabelIndex, members, union
from ripstop.analysis.wording import some_of
from ripstop.policy.base import Object
from ripstop.policy.cluster import Cluster
from ripstop.policy.inventory import HostEndpoint, Workload
from ripstop.policy.network import PortRange
from ripstop.policy.policies import (
    ANYONE,
    Action,
    Direction,
    Peer,
    Policy,
    Profile,
    Rule,
    RuleHolder,
    find_tier,
)
from ripstop.policy.selector import ALL, And, In, Selector

RuleTest = Callable[[Rule], bool]


def conjuncts(selector: Selector | None) -> tuple[Selector, ...]:
    if selector is None or selector == ALL:
        return ()
    return selector.operands if isinstance(selector, And) else (selector,)


def contradictory(*selectors: Selector) -> bool:
    """Whether they plainly ask one label for different values."""
    wanted: dict[str, frozenset[str]] = {}
    for term in (term for selector in selectors for term in conjuncts(selector)):
        if isinstance(term, In):
            wanted[term.key] = wanted.get(term.key, term.values) & term.values
    return not all(wanted.values())


def remote_peer(rule: Rule, direction: Direction) -> Peer:
    return rule.source if direction is Direction.INGRESS else rule.destination


def matches_everything(rule: Rule) -> bool:
    return not rule.has_conditions


def matches_any_address(peer: Peer) -> bool:
    """Whether the peer has no condition other than ports."""
    anywhere = all(net.prefixlen == 0 for net in peer.nets)
    return anywhere and replace(peer, ports=(), not_ports=(), nets=()) == ANYONE


def admits_port(rule: Rule, protocol: int, port: int, names: Iterable[str] = ()) -> bool:
    def listed(items: tuple[PortRange | str, ...]) -> bool:
        return any(
            item in names if isinstance(item, str) else item.first <= port <= item.last
            for item in items
        )

    ports, not_ports = rule.destination.ports, rule.destination.not_ports
    fits = rule.protocol in (None, protocol) and rule.not_protocol != protocol
    return fits and not rule.icmp and (not ports or listed(ports)) and not listed(not_ports)


def is_ordinary(policy: Policy) -> bool:
    """Enforced, and at the stage where a tier denies what no rule allows."""
    return not (policy.staged or policy.pre_dnat or policy.do_not_track)


class CheckContext:
    def __init__(self, cluster: Cluster, is_partial: bool = False) -> None:
        self.cluster = cluster
        self.is_partial = is_partial
        self.entities = cluster.entities
        self.index = LabelIndex([entity.labels for entity in self.entities])
        self.workloads = self._of_type(Workload)
        self.hosts = self._of_type(HostEndpoint)
        self.holders: list[RuleHolder] = [
            item for item in cluster.objects.values() if isinstance(item, Policy | Profile)
        ]
        """As written: services are not expanded."""
        files = {policy.origin.file for policy in cluster.policies}
        self.is_fragment = len(files) <= 1 and not self.workloads
        """One file of policies on its own, which is usually meant to join others."""

    def _of_type(self, kind: type) -> int:
        entities = enumerate(self.entities)
        return union(1 << index for index, each in entities if isinstance(each.endpoint, kind))

    def workloads_with_dns_names(self) -> int:
        """These use their host's resolver, which no policy cuts off."""
        ends = enumerate(each.endpoint for each in self.entities)
        return union(1 << index for index, end in ends if isinstance(end, Workload) and end.names)

    def subjects(self, policy: Policy) -> int:
        return self.index.select(policy.selector) & (self.workloads | self.hosts)

    def names(self, entities: int) -> str:
        return some_of([self.entities[index].key.path for index in members(entities)])

    def rules(self) -> Iterator[tuple[RuleHolder, Direction, Rule]]:
        for holder in self.holders:
            for direction in Direction:
                for rule in holder.rules(direction):
                    yield holder, direction, rule

    def tiers(self, direction: Direction) -> Iterator[tuple[Action, list[Policy]]]:
        """In order, each tier's default action and its ordinary policies."""
        policies = (p for p in self.cluster.policies if direction in p.types and is_ordinary(p))
        for name, group in groupby(policies, key=lambda policy: policy.tier):
            yield find_tier(name, self.cluster.objects.get).default_action, list(group)

    def denied_endpoints(
        self, endpoints: int, direction: Direction, may_match: RuleTest, must_match: RuleTest
    ) -> list[tuple[Object, int]]:
        """The endpoints for which some traffic is surely denied, by what is to blame."""
        blamed: list[tuple[Object, int]] = []
        for default, policies in self.tiers(direction):
            passed = 0
            for policy in policies:
                subjects = self.subjects(policy) & endpoints
                for rule in policy.rules(direction) if subjects else ():
                    if rule.action is Action.PASS and may_match(rule):
                        passed |= subjects
                    elif rule.action is Action.ALLOW and may_match(rule):
                        endpoints &= ~subjects
                        break
                    elif (
                        rule.action is Action.DENY
                        and not rule.names_interfaces
                        and must_match(rule)
                    ):
                        blamed.append((policy, subjects & ~passed))
                        endpoints &= ~subjects | passed
                        break
            # A policy with rules comes first: that is where the missing one belongs.
            for policy in sorted(policies, key=lambda each: not each.rules(direction)):
                if default is Action.DENY:
                    blamed.append((policy, self.subjects(policy) & endpoints & ~passed))
                    endpoints &= ~blamed[-1][1]
        blamed += self._closed_by_profiles(endpoints, direction, may_match)
        return [(culprit, victims) for culprit, victims in blamed if victims]

    def _closed_by_profiles(
        self, endpoints: int, direction: Direction, may_match: RuleTest
    ) -> Iterator[tuple[Object, int]]:
        alike: dict[tuple[str, ...], list[Object]] = defaultdict(list)
        bits: dict[tuple[str, ...], int] = defaultdict(int)
        for index in members(endpoints):
            if endpoint := self.entities[index].endpoint:
                alike[endpoint.profiles].append(endpoint)
                bits[endpoint.profiles] |= 1 << index
        for names, found in alike.items():
            profiles = [self.cluster.profile(name) for name in names]
            rules = (rule for each in profiles if each for rule in each.rules(direction))
            if all(profiles) and not any(r.action is Action.ALLOW and may_match(r) for r in rules):
                yield found[0], bits[names]
