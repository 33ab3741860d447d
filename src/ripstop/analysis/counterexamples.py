"""Judges an expectation over sets, by looking for a flow that breaks it."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice, product
from typing import NamedTuple

from ripstop.analysis import vocabulary
from ripstop.analysis.end_sets import EndSet, is_set
from ripstop.analysis.equivalence import Partition
from ripstop.analysis.matrix import is_pair
from ripstop.analysis.possible.checks import Checks, Pair, pods_of
from ripstop.analysis.possible.conditions import DESTINATION, SOURCE, both
from ripstop.analysis.possible.examples import has_pods
from ripstop.analysis.possible.packets import packet_in
from ripstop.analysis.possible.search import DENY_ALL, Search
from ripstop.analysis.questions import Questions, parse_message, port_range
from ripstop.analysis.reach import reach
from ripstop.analysis.rule_matching import port_cells, protocol_cells
from ripstop.analysis.scope import Scope
from ripstop.analysis.traffic import VERSIONS
from ripstop.policy.backends import find_service
from ripstop.policy.cluster import Cluster
from ripstop.policy.flow import End, Flow
from ripstop.policy.network import ICMP_VERSIONS, PORT_PROTOCOLS, protocol_number
from ripstop.policy.policies import Action, Rule
from ripstop.policy.policy_tests import Row
from ripstop.policy.selector import ALL, NOTHING
from ripstop.policy.verdict import verdict

_ANY = ("any", "all", "*")


class Claim(NamedTuple):
    sources: EndSet
    destinations: EndSet
    traffic: Rule
    service: str = ""


def is_over_sets(row: Row) -> bool:
    return is_set(row.source) or is_set(row.destination) or row.protocol.lower() in _ANY


def claims_of(row: Row, cluster: Cluster, questions: Questions) -> list[Claim]:
    """One, or for a Service one for each backend and port. Raises ValueError."""
    sources = EndSet(row.source, cluster, questions)
    if sources.domains:
        raise ValueError(
            f"{sources.domains[0]!r} is no workload; a domain can only be the destination"
        )
    if is_set(row.destination) or not find_service(cluster, row.destination):
        destinations = EndSet(row.destination, cluster, questions)
        one = None if is_set(row.destination) else questions.ends(row.destination)[0]
        return [Claim(sources, destinations, _traffic(row.protocol, row.port, one))]
    service, targets = questions.targets(row.destination, row.protocol, row.port)
    return [
        Claim(sources, EndSet(end.name, cluster, questions), _traffic(row.protocol, port), service)
        for end, port in targets
    ]


def _traffic(protocol: str, port: str, destination: End | None = None) -> Rule:
    is_whole = port.lower() in (*_ANY, "", "-")
    number = None if protocol.lower() in _ANY else protocol_number(protocol)
    if number in PORT_PROTOCOLS:
        end = destination or End("a single destination")
        return vocabulary.to_ports(*port_range(port, Flow(end, end, number)), number)
    if number in ICMP_VERSIONS and not is_whole:
        return Rule(Action.ALLOW, number, icmp=parse_message(port))
    if not is_whole:
        raise ValueError(f"rules see no ports in protocol {protocol}; leave the port out")
    return Rule(Action.ALLOW, number)


class Counterexamples:
    def __init__(self, cluster: Cluster, claims: Iterable[Claim], ip_version: int | None) -> None:
        claims = list(claims)
        self._cluster, self._versions = cluster, (ip_version,) if ip_version else VERSIONS
        domains = (domain for claim in claims for domain in claim.destinations.domains)
        scope = Scope((), ("*", *domains), self._versions)
        self._partition = Partition([cluster], scope, asked=[claim.traffic for claim in claims])
        self._allowed = list(reach(self._partition, 0))

    @cached_property
    def _checks(self) -> Checks:
        return Checks(self._partition, 0)

    def find(self, claim: Claim, allowed: bool) -> Flow | None:
        """A flow of the claim with this verdict, between the files' ends if there is one.

        Raises ValueError if that cannot be settled.
        """
        space, rule = self._partition.space, claim.traffic
        cells = protocol_cells(space, rule)
        cells &= port_cells(space, rule.destination.ports) if rule.destination.ports else -1
        wanted = space.over(self._versions, cells)
        sides = self._members(claim.sources, True), self._members(claim.destinations, False)
        flow = next(self._among_known(*sides, wanted, allowed), None)
        flow = flow or next(self._among_possible(claim, *sides, wanted, allowed), None)
        if flow and verdict(self._cluster, flow).allowed != allowed:
            names = f"{flow.source.name} -> {flow.destination.name}"
            raise ValueError(f"cannot judge {names} as part of a set; leave one out with `except`")
        return flow and replace(flow, service=claim.service)

    def _members(self, ends: EndSet, as_sources: bool) -> dict[int, list[End]]:
        """Two of a class are enough to make a pair."""
        return {
            index: found
            for index, each in enumerate(self._partition.classes)
            if (each.is_source if as_sources else each.is_destination)
            and (found := list(islice(ends.among(each), 2)))
        }

    def _families(self, index: int | None) -> int:
        versions = VERSIONS if index is None else self._partition.classes[index].versions[0]
        return self._partition.space.over(versions, self._partition.space.any_protocol)

    def _among_known(
        self,
        sources: dict[int, list[End]],
        targets: dict[int, list[End]],
        wanted: int,
        allowed: bool,
    ) -> Iterator[Flow]:
        families = {index: wanted & self._families(index) for index in sources | targets}
        named = [target for target in targets if target < self._partition.named_count]
        pairs = (
            (source, target)
            for source in sources
            for target in (named if self._partition.classes[source].outside else targets)
        )
        for source, target in pairs:
            passing = self._allowed[source][target]
            if mask := families[source] & families[target] & (passing if allowed else ~passing):
                for ends in product(sources[source], targets[target]):
                    if is_pair(*ends) and any(end.entity or end.is_host for end in ends):
                        packet = packet_in(self._partition.space, mask)
                        yield replace(packet, source=ends[0], destination=ends[1])

    def _among_possible(
        self,
        claim: Claim,
        sources: dict[int, list[End]],
        targets: dict[int, list[End]],
        wanted: int,
        allowed: bool,
    ) -> Iterator[Flow]:
        if not has_pods([self._cluster]):
            return
        search, checks = Search(), self._checks
        sending = checks.translate(claim.sources.selector, SOURCE)
        receiving = checks.translate(claim.destinations.selector, DESTINATION)
        pairs = [*(Pair(None, each) for each in targets), *(Pair(each, None) for each in sources)]
        for source, target in (*pairs, Pair(None, None)):
            required = both(
                sending if source is None else ALL, receiving if target is None else ALL
            )
            if required == NOTHING:
                continue
            traffic = wanted & self._families(source) & self._families(target)
            every = list(checks.between(Pair(source, target)).values())
            for denying, allowing in [(DENY_ALL, every)] if allowed else [(e, []) for e in every]:
                if found := search.find(required, traffic, denying, allowing):
                    packet = packet_in(self._partition.space, found.traffic)
                    ends = [pod.end(self._cluster.objects.get) for pod in pods_of(found, packet)]
                    yield replace(
                        packet,
                        source=ends[0] if source is None else sources[source][0],
                        destination=ends[1] if target is None else targets[target][0],
                    )
