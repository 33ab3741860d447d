"""Walks the tiers and profiles of one checkpoint, for all peers and all traffic at once.

The rules become a list of steps. Peers start as one group, which splits when a step matches only
some of them. Each step moves traffic from undecided to passed, allowed or denied; the four masks
never overlap, so the first match wins. Every packet must get the action that `policy.verdict` gives
it, which the tests check.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from itertools import groupby, product
from typing import NamedTuple

from ripstop.analysis.bitsets import LabelIndex, members, union
from ripstop.analysis.equivalence import Partition
from ripstop.analysis.rule_matching import Masks, RuleMatcher
from ripstop.analysis.traffic import VERSIONS
from ripstop.policy.base import Key
from ripstop.policy.checkpoints import Checkpoint
from ripstop.policy.failsafes import Failsafe
from ripstop.policy.flow import Stage
from ripstop.policy.interfaces import admits, crossed
from ripstop.policy.inventory import HostEndpoint, Workload
from ripstop.policy.network import ICMP_VERSIONS, Icmp
from ripstop.policy.policies import Action, Direction, Policy, Rule

EARLY_STAGES = (Stage.UNTRACKED, Stage.PRE_DNAT)


class Outcome(NamedTuple):
    """What is neither allowed nor denied is left to the next checkpoint."""

    allowed: int
    denied: int


class _Control(Enum):
    RESUME = auto()
    """The next tier or profile starts: what was passed is undecided again."""
    EXEMPT = auto()
    """No policy of this checkpoint gets to see the traffic."""


class _Step(NamedTuple):
    action: Action | _Control
    traffic: int = -1
    peers: int = -1


class Walker:
    """Walks checkpoints in one of a partition's clusters, and caches the outcomes."""

    def __init__(self, partition: Partition, view: int) -> None:
        self._cluster, self._space = partition.clusters[view], partition.space
        self._count = len(partition.all_classes)
        self._matcher = RuleMatcher(partition, view)
        self._ends = [eq_class.examples[view] for eq_class in partition.all_classes]
        self._crossings: dict[object, dict[tuple[str, int], int]] = {}
        self._cache: dict[tuple[_Step, ...], list[Outcome]] = {}
        policed = {end.entity.key: end.entity for end in self._ends if end and end.entity}
        policed |= {
            each.key: each
            for each in self._cluster.entities
            if isinstance(each.endpoint, HostEndpoint)
        }
        keys, index = list(policed), LabelIndex([entity.labels for entity in policed.values()])
        self._outside = union(
            1 << index
            for index, eq_class in enumerate(partition.classes)
            if (end := eq_class.examples[view])
            and not any(self._cluster.is_inside(end, v) for v in eq_class.versions[view])
        )
        self._policies: dict[Key, list[Policy]] = defaultdict(list)
        for policy in self._cluster.policies:
            for found in () if policy.staged else members(index.select(policy.selector)):
                self._policies[keys[found]].append(policy)

    def outcomes(
        self,
        point: Checkpoint,
        near: int,
        outward: bool,
        *,
        reply: bool = False,
        shut_out: int | None = None,
    ) -> list[Outcome]:
        """By peer, for traffic out of the class `near`, or else into it.

        With `reply`, the checkpoint judges not that traffic but the answers to it. The peers
        in `shut_out`, by default those outside the cluster, get into a container only by policy.
        """
        shut_out = self._outside if shut_out is None else shut_out
        return self._run(tuple(self._steps(point, near, outward, reply, shut_out)))

    def _steps(
        self, point: Checkpoint, near: int, outward: bool, reply: bool, shut_out: int
    ) -> Iterator[_Step]:
        entity, direction, stage = point
        assert entity.endpoint
        if isinstance(entity.endpoint, HostEndpoint) and stage is not Stage.FORWARD:
            yield from self._failsafes(point, near, outward, reply)
        for name, policies in self._tiers(point):
            for policy in policies:
                yield from self._rules(policy.rules(direction), point, near, outward, reply)
            if stage not in EARLY_STAGES:
                yield _Step(self._cluster.tier(name).default_action)
            yield _Step(_Control.RESUME)
        is_container = isinstance(entity.endpoint, Workload) and entity.endpoint.is_container
        if is_container and direction is Direction.INGRESS:
            yield _Step(Action.DENY, peers=shut_out)
        if stage is Stage.NORMAL:
            for rules in self._profiles(point):
                yield from self._rules(rules, point, near, outward, reply)
                yield _Step(_Control.RESUME)
            yield _Step(Action.DENY)

    def _tiers(self, point: Checkpoint) -> Iterator[tuple[str, Iterator[Policy]]]:
        entity, direction, stage = point
        governing = (p for p in self._policies[entity.key] if governs(p, direction, stage))
        return groupby(governing, key=lambda policy: policy.tier)

    def _profiles(self, point: Checkpoint) -> Iterator[tuple[Rule, ...]]:
        assert point.entity.endpoint
        for profile in map(self._cluster.profile, point.entity.endpoint.profiles):
            if profile is None:
                break
            yield profile.rules(point.direction)

    def _rules(
        self, rules: Iterable[Rule], point: Checkpoint, near: int, outward: bool, reply: bool
    ) -> Iterator[_Step]:
        for rule in rules:
            if rule.action is not Action.LOG:
                sources, destinations = self._matcher.of(rule, reply=reply)
                own, far = (sources, destinations) if outward else (destinations, sources)
                if own_mask := _mask_of(own, near):
                    for family, crossing in self._by_interface(rule, point, near):
                        for mask, peers in far.items():
                            yield _Step(rule.action, mask & own_mask & family, peers & crossing)

    def _by_interface(self, rule: Rule, point: Checkpoint, near: int) -> list[tuple[int, int]]:
        """The traffic, and the peers, that cross an interface which the rule matches."""
        if not rule.names_interfaces:
            return [(-1, -1)]
        key = point.entity.key, point.direction, near
        if key not in self._crossings:
            found = self._crossings[key] = defaultdict(int)
            own = self._ends[near]
            for (index, peer), version in product(enumerate(self._ends), VERSIONS):
                if own and peer:
                    ends = (peer, own) if point.direction is Direction.INGRESS else (own, peer)
                    found[crossed(self._cluster, point, *ends, version), version] |= 1 << index
        return [
            (self._space.over([version], self._space.any_protocol), peers)
            for (name, version), peers in self._crossings[key].items()
            if admits(rule, name)
        ]

    def _before_ssh(
        self, point: Checkpoint, ssh: Failsafe, traffic: int, near: int, outward: bool, reply: bool
    ) -> Iterator[_Step]:
        """What the rules make of SSH, with no defaults and only the denies aimed at it."""
        tiers = [[rule for p in each for rule in p.ingress] for _, each in self._tiers(point)]
        for rules in (*tiers, *(self._profiles(point) if point.stage is Stage.NORMAL else ())):
            heeded = (rule for rule in rules if not ssh.passes_over(rule, point.entity))
            for action, mask, peers in self._rules(heeded, point, near, outward, reply):
                stays_tracked = (point.stage, action) == (Stage.UNTRACKED, Action.ALLOW)
                if mask & traffic:
                    yield _Step(_Control.EXEMPT if stays_tracked else action, mask & traffic, peers)
            yield _Step(_Control.RESUME)

    def _failsafes(
        self, point: Checkpoint, near: int, outward: bool, reply: bool
    ) -> Iterator[_Step]:
        space = self._space
        action = Action.ALLOW if point.stage is Stage.NORMAL else _Control.EXEMPT
        for failsafe in self._cluster.failsafes_of(point.entity):
            direction, protocol, port, net, is_ssh = failsafe
            # Before connection tracking, a failsafe's replies are told by their source port.
            is_back = direction is not point.direction
            if is_back and (point.stage is not Stage.UNTRACKED or protocol in ICMP_VERSIONS):
                continue
            if protocol in ICMP_VERSIONS:
                cells = space.message(Icmp(port)) & space.protocol(protocol)
            else:
                ports = space.from_ports if reply != is_back else space.to_ports
                cells = ports(protocol, [(port, port)])
            if is_ssh and not is_back:
                traffic = space.over(VERSIONS, cells)
                yield from self._before_ssh(point, failsafe, traffic, near, outward, reply)
            if net:
                peers = self._matcher.within([net], net.version) & ~self._matcher.unaddressed
                yield _Step(action, space.over([net.version], cells), peers)
            else:
                yield _Step(action, space.over(VERSIONS, cells))

    def _run(self, steps: tuple[_Step, ...]) -> list[Outcome]:
        if (outcomes := self._cache.get(steps)) is None:
            groups = _decide(steps, self._count, self._space.everything)
            groups.sort(key=lambda group: group[0].bit_count())
            outcomes = self._cache[steps] = [groups.pop()[1]] * self._count
            for peers, outcome in groups:
                for peer in members(peers):
                    outcomes[peer] = outcome
        return outcomes


def _decide(steps: tuple[_Step, ...], count: int, everything: int) -> list[tuple[int, Outcome]]:
    """Splits the peers whenever a step tells some of them from others."""
    # Each group is its peers, and their undecided, passed, allowed and denied traffic.
    groups = [[(1 << count) - 1, everything, 0, 0, 0]]
    group_of = [0] * count
    columns = {Action.PASS: 2, Action.ALLOW: 3, Action.DENY: 4}

    def split(number: int, matched: int) -> list[int]:
        """The matched part. The smaller part moves, so that no peer moves often."""
        group = groups[number]
        moved = min(group[0] & matched, group[0] & ~matched, key=int.bit_count)
        if not moved:
            return group
        for peer in members(moved):
            group_of[peer] = len(groups)
        groups.append([moved, *group[1:]])
        group[0] ^= moved
        return groups[-1] if moved & matched else group

    for action, traffic, matched in _merged(steps):
        if action is _Control.RESUME:
            for group in (group for group in groups if group[2]):
                group[1:3] = group[1] | group[2], 0
            continue
        is_narrow = matched >= 0 and matched.bit_count() < len(groups)
        near = {group_of[peer] for peer in members(matched)} if is_narrow else range(len(groups))
        for number in near:
            if groups[number][0] & matched and (decided := groups[number][1] & traffic):
                group = split(number, matched)
                if isinstance(action, Action):
                    group[columns[action]] |= decided
                group[1] ^= decided
    return [(group[0], Outcome(*group[3:])) for group in groups]


def _merged(steps: Iterable[_Step]) -> Iterator[_Step]:
    """Rules in a row that differ only in their ports would each visit every group."""
    for (action, peers), alike in groupby(steps, key=lambda step: (step.action, step.peers)):
        yield _Step(action, union(step.traffic for step in alike), peers)


def _mask_of(masks: Masks, eq_class: int) -> int:
    for mask, classes in masks.items():
        if classes >> eq_class & 1:
            return mask
    return 0


def governs(policy: Policy, direction: Direction, stage: Stage) -> bool:
    if direction not in policy.types:
        return False
    if policy.do_not_track or policy.pre_dnat:
        return stage is (Stage.UNTRACKED if policy.do_not_track else Stage.PRE_DNAT)
    return stage is Stage.NORMAL or (stage is Stage.FORWARD and policy.apply_on_forward)
