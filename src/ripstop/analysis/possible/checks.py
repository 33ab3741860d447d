"""The checks on a flow's way, as steps for the search, where one end or both are possible pods.

Such a pod is on no node, so that no packet of its is translated, tunnelled or kept on one host.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import groupby, product
from typing import NamedTuple

from ripstop.analysis.bitsets import LabelIndex, members, union
from ripstop.analysis.equivalence import Partition
from ripstop.analysis.possible.conditions import (
    DESTINATION,
    SOURCE,
    Translator,
    both,
    either,
    one_of,
    pod_of,
)
from ripstop.analysis.possible.search import ALLOW_ALL, DENY_ALL, NEXT_TIER, Check, Found, Step
from ripstop.analysis.rule_matching import RuleMatcher, port_cells, protocol_cells
from ripstop.analysis.traffic import VERSIONS
from ripstop.analysis.walk import EARLY_STAGES, governs
from ripstop.policy import labels
from ripstop.policy.checkpoints import Checkpoint, checkpoints
from ripstop.policy.flow import End, Flow, Stage
from ripstop.policy.interfaces import UNNAMED, admits, crossed
from ripstop.policy.inventory import HostEndpoint
from ripstop.policy.network import (
    ICMP_VERSIONS,
    MAX_PORT,
    PORT_PROTOCOLS,
    Icmp,
    Network,
    PortRange,
    protocol_name,
)
from ripstop.policy.policies import Action, Direction, Peer, Policy, Rule
from ripstop.policy.possible import ADDRESS, PORT_PREFIX, PossiblePod
from ripstop.policy.profiles import namespace_profile
from ripstop.policy.selector import ALL, NOTHING, Has, Selector, equals, negate

_UNADDRESSED = End("")
_SIDES = {Direction.EGRESS: SOURCE, Direction.INGRESS: DESTINATION}

Match = list[tuple[Selector, int]]
"""Alternatives: a condition, and the traffic that matches if it holds."""


class Pair(NamedTuple):
    """The class of each end, or None for a possible pod."""

    source: int | None
    destination: int | None


class Checks:
    """For one of a partition's clusters."""

    def __init__(self, partition: Partition, view: int, *, with_addresses: bool = False) -> None:
        """Without addresses, the pods have none yet, like most workloads in files."""
        self._partition, self._view, self._space = partition, view, partition.space
        self._cluster = partition.clusters[view]
        self.translate = Translator(self._cluster, partition.clusters)
        self._matcher = RuleMatcher(partition, view)
        outside = (each.examples[view] for each in partition.classes if each.outside)
        self._addresses = list(filter(None, outside)) if with_addresses else []
        self._policies = [policy for policy in self._cluster.policies if not policy.staged]
        self._matches: dict[tuple[int, str], Match] = {}
        self._own: dict[Direction, dict[int | None, list[tuple[int, Step]]]] = {}
        self._shared: dict[Direction, list[tuple[int, Step]]] = {}

    def between(self, pair: Pair) -> dict[str, Check]:
        """Each under a name that is the same in the other cluster. A flow must pass them all."""
        found = {}
        for direction, near, far in ((Direction.EGRESS, *pair), (Direction.INGRESS, *pair[::-1])):
            if near is None:
                found[direction.value] = self._of_a_pod(direction, far)
            else:
                found |= self._of_a_class(direction, near)
        return found

    def _of_a_class(self, direction: Direction, near: int) -> dict[str, Check]:
        eq_class = self._partition.classes[near]
        if (end := eq_class.examples[self._view]) is None:
            return {"families": DENY_ALL}
        families = self._space.over(eq_class.versions[self._view], self._space.any_protocol)
        found = {"families": (Step(Action.ALLOW, ALL, families), *DENY_ALL)}
        ends = (end, _UNADDRESSED) if direction is Direction.EGRESS else (_UNADDRESSED, end)
        # An Allow at an early stage skips that host's later checks in the same direction.
        by_place: dict[str, list[Step]] = defaultdict(list)
        for point in checkpoints(self._cluster, *ends):
            is_hosts = isinstance(point.entity.endpoint, HostEndpoint)
            steps = by_place[f"{'host' if is_hosts else 'workload'} {point.direction}"]
            steps += self._failsafes(point) if end.is_host and not steps else ()
            steps += self._at(point, direction, near, ends)
        return found | {place: (*steps, *ALLOW_ALL) for place, steps in by_place.items()}

    def _failsafes(self, point: Checkpoint) -> Iterator[Step]:
        for direction, protocol, port, net, _ in self._cluster.failsafes_of(point.entity):
            if direction is point.direction and not net:
                if protocol in ICMP_VERSIONS:
                    cells = self._space.message(Icmp(port)) & self._space.protocol(protocol)
                else:
                    cells = self._space.to_ports(protocol, [(port, port)])
                yield Step(Action.ALLOW, ALL, self._space.over(VERSIONS, cells))

    def _at(
        self, point: Checkpoint, direction: Direction, near: int, ends: tuple[End, End]
    ) -> Iterator[Step]:
        def steps(rules: Iterable[Rule]) -> Iterator[Step]:
            for rule in (rule for rule in rules if rule.action is not Action.LOG):
                masks = self._matcher.of(rule, reply=False)[direction is Direction.INGRESS]
                own = union(mask for mask, classes in masks.items() if classes >> near & 1)
                if rule.interfaces or rule.not_interfaces:
                    by = (
                        v for v in VERSIONS if admits(rule, crossed(self._cluster, point, *ends, v))
                    )
                    own &= self._space.over(by, self._space.any_protocol)
                for condition, mask in self._match(rule, direction.opposite) if own else ():
                    yield Step(rule.action, condition, mask & own)

        selecting = self._selecting[point.entity.key]
        governing = (each for each in selecting if governs(each, point.direction, point.stage))
        for tier, policies in groupby(governing, key=lambda policy: policy.tier):
            for policy in policies:
                yield from steps(policy.rules(point.direction))
            if point.stage not in EARLY_STAGES:
                yield Step(self._cluster.tier(tier).default_action)
            yield NEXT_TIER
        if point.stage is Stage.NORMAL and point.entity.endpoint:
            for profile in map(self._cluster.profile, point.entity.endpoint.profiles):
                if profile is None:
                    break
                yield from (*steps(profile.rules(point.direction)), NEXT_TIER)
            yield from DENY_ALL

    @cached_property
    def _selecting(self) -> dict[object, list[Policy]]:
        endpoints = [entity for entity in self._cluster.entities if entity.endpoint]
        index = LabelIndex([entity.labels for entity in endpoints])
        selecting: dict[object, list[Policy]] = defaultdict(list)
        for policy in self._policies:
            for found in members(index.select(policy.selector)):
                selecting[endpoints[found].key].append(policy)
        return selecting

    def _of_a_pod(self, direction: Direction, far: int | None) -> Check:
        if direction not in self._own:
            self._arrange(direction)
        numbered = self._shared[direction] + self._own[direction].get(far, [])
        return tuple(step for _, step in sorted(numbered, key=lambda item: item[0]))

    def _arrange(self, direction: Direction) -> None:
        """Files each step under the peers that it is about, so that no peer has to try them all."""
        own = self._own[direction] = defaultdict(list)
        shared = self._shared[direction] = []
        for number, (subject, rule) in enumerate(self._rules_for_pods(direction)):
            if isinstance(rule, Step):
                shared.append((number, rule))
                continue
            if rule.action is Action.LOG or not admits(rule, self._cluster.interface or UNNAMED):
                continue
            peers = self._matcher.of(rule, reply=False)[direction is Direction.EGRESS]
            for condition, traffic in self._match(rule, direction):
                condition = both(subject, condition)
                for mask, classes in peers.items():
                    item = number, Step(rule.action, condition, traffic & mask)
                    for index in members(classes):
                        own[index].append(item)
                for other, mask in self._match(rule, direction.opposite):
                    own[None].append(
                        (number, Step(rule.action, both(condition, other), traffic & mask))
                    )

    def _rules_for_pods(self, direction: Direction) -> Iterator[tuple[Selector, Rule | Step]]:
        side = _SIDES[direction]
        governing = (each for each in self._policies if governs(each, direction, Stage.NORMAL))
        for tier, policies in groupby(governing, key=lambda policy: policy.tier):
            subjects = [(self.translate(each.selector, side), each) for each in policies]
            for subject, policy in (each for each in subjects if each[0] != NOTHING):
                yield from ((subject, rule) for rule in policy.rules(direction))
            selected = either(*(subject for subject, _ in subjects))
            if selected != NOTHING:
                yield ALL, Step(self._cluster.tier(tier).default_action, selected)
            yield ALL, NEXT_TIER
        for key in self._cluster.objects:
            namespace = key.name.partition(".")[2]
            if key.kind == "Profile" and key.name == namespace_profile(namespace):
                subject = equals(side + labels.NAMESPACE, namespace)
                profile = self._cluster.profile(key.name)
                yield from (
                    (subject, rule) for rule in (profile.rules(direction) if profile else ())
                )
                yield from ((ALL, NEXT_TIER), (ALL, Step(Action.DENY, subject)))
        yield ALL, ALLOW_ALL[0]

    def _match(self, rule: Rule, direction: Direction) -> Match:
        """What the rule asks of the sending pod, for egress, or else of the receiving one."""
        side = _SIDES[direction]
        if (id(rule), side) not in self._matches:
            peer = rule.source if side == SOURCE else rule.destination
            masks: dict[Selector, int] = defaultdict(int)
            for version in (rule.ip_version,) if rule.ip_version else VERSIONS:
                for condition, cells in self._by_port(peer, side):
                    condition = both(condition, self._is_peer(peer, side, version))
                    cells &= protocol_cells(self._space, rule)
                    masks[condition] |= self._space.over([version], cells)
            masks.pop(NOTHING, None)
            self._matches[id(rule), side] = list(masks.items())
        return self._matches[id(rule), side]

    def _by_port(self, peer: Peer, side: str) -> Match:
        """A name's variable says that the pod gives this name to the very port of the packet."""

        def named(ports: Iterable[PortRange | str]) -> Selector:
            names = (Has(side + PORT_PREFIX + each) for each in ports if isinstance(each, str))
            return both(either(*names), self.translate(peer.selector or ALL, side))

        def cells(ports: Iterable[PortRange | str]) -> int:
            return port_cells(self._space, ports, at_source=side == SOURCE)

        wanted = [(ALL, cells(peer.ports)), (named(peer.ports), cells([PortRange(1, MAX_PORT)]))]
        return [
            (both(condition, negate(named(peer.not_ports))), mask & ~cells(peer.not_ports))
            for condition, mask in (wanted if peer.ports else [(ALL, self._space.any_protocol)])
            if mask
        ]

    def _is_peer(self, peer: Peer, side: str, version: int) -> Selector:
        def by_address(holds: Callable[[End], bool]) -> Selector:
            usual = holds(_UNADDRESSED)
            ends = (end for end in self._addresses if end.address(version) and holds(end) != usual)
            unusual = one_of(f"{side}{ADDRESS}{version}", (end.name for end in ends))
            return negate(unusual) if usual else unusual

        def selected(selector: Selector) -> Selector:
            def is_listed(end: End) -> bool:
                return any(
                    selector.matches(e.labels) for e in self._cluster.identities(end, version)
                )

            return either(self.translate(selector, side), by_address(is_listed))

        def within(nets: tuple[Network, ...]) -> Selector:
            return by_address(
                lambda end: any(
                    end.addresses[0] in net if end.addresses else not net.prefixlen for net in nets
                )
            )

        return both(
            NOTHING if peer.domains else ALL,
            selected(peer.selector) if peer.selector else ALL,
            negate(selected(peer.not_selector)) if peer.not_selector else ALL,
            within(peer.nets) if peer.nets else ALL,
            negate(within(peer.not_nets)) if peer.not_nets else ALL,
        )


def pairs(partition: Partition) -> Iterator[Pair]:
    """Those with a possible pod."""
    for (index, each), is_source in product(enumerate(partition.classes), (False, True)):
        if each.is_source if is_source else each.is_destination:
            yield Pair(index, None) if is_source else Pair(None, index)
    yield Pair(None, None)


def pods_of(found: Found, packet: Flow) -> tuple[PossiblePod, PossiblePod]:
    """The source and the destination, with the ports and addresses that the packet needs."""
    values = {}
    for variable, value in found.values.items():
        side, key = variable[0], variable[1:]
        if key == f"{ADDRESS}{packet.version}":
            values[side + ADDRESS] = value
        elif key.startswith(PORT_PREFIX) and packet.protocol in PORT_PROTOCOLS:
            port = packet.source_port if side == SOURCE else packet.port
            values[variable] = f"{protocol_name(packet.protocol)}/{port}"
        elif ":" not in key:
            values[variable] = value
    return pod_of(values, SOURCE), pod_of(values, DESTINATION)
