"""The demo's tour: try the likely flows, then take a label away and put it back."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path

from ripstop.lab.cluster import Lab
from ripstop.lab.label_change import allows, find_label_change
from ripstop.lab.probes import Observation, Outcome
from ripstop.policy.cluster import Cluster
from ripstop.policy.flow import End, Flow
from ripstop.policy.network import PORT_PROTOCOLS, TCP, PortRange, protocol_name

MAX_WORKLOADS = 30
_MAX_PORTS = 4
_INTERNET = ip_address("203.0.113.7")
_HTTP, _HTTPS = (TCP, 80), (TCP, 443)


def shop_folder() -> Path:
    """The wheel carries the example inside this package; a checkout has it under examples."""
    here = Path(__file__).resolve()
    packaged = here.with_name("shop")
    return packaged if packaged.is_dir() else here.parents[3] / "examples" / "shop"


def flows_to_try(cluster: Cluster) -> list[Flow]:
    """From every workload and from the internet, to each of those on its likely ports."""
    workloads = [end for end in cluster.workloads.values() if not end.is_host][:MAX_WORKLOADS]
    ends = [*workloads, End(str(_INTERNET), (_INTERNET,))]
    return [
        Flow(source, destination, protocol, port, ip_version=4)
        for destination in ends
        for protocol, port in _likely_ports(cluster, destination)
        for source in ends
        if source is not destination
    ]


def _likely_ports(cluster: Cluster, end: End) -> list[tuple[int, int]]:
    if not end.entity:
        return [_HTTPS]
    ports = [(named.protocol, named.port) for named in end.entity.ports]
    ports += [
        (rule.protocol, port.first)
        for policy in cluster.policies
        if policy.selector.matches(end.entity.labels)
        for rule in policy.ingress
        for port in rule.destination.ports
        if isinstance(port, PortRange) and rule.protocol in PORT_PROTOCOLS
    ]
    return list(dict.fromkeys(ports))[:_MAX_PORTS] or [_HTTP]


@dataclass(frozen=True, slots=True)
class Attempt:
    source: str
    destination: str
    port: str
    outcome: Outcome
    detail: str
    policy_allows: bool


@dataclass(frozen=True, slots=True)
class Step:
    workload: str
    label: str
    value: str
    removed: bool
    seconds: float
    """From sending the change until every host had reported it in force."""
    attempts: list[Attempt]


@dataclass(frozen=True, slots=True)
class Tour:
    attempts: list[Attempt]
    steps: list[Step] = field(default_factory=list)

    @property
    def surprises(self) -> list[Attempt]:
        """Where the packets did not do what the policy says."""
        attempts = [*self.attempts, *(one for step in self.steps for one in step.attempts)]
        expected = {True: Outcome.ALLOWED, False: Outcome.DENIED}
        return [
            one
            for one in attempts
            if one.outcome not in (expected[one.policy_allows], Outcome.IMPOSSIBLE)
        ]


def take_tour(lab: Lab, flows: Sequence[Flow]) -> Tour:
    tour = Tour(_attempt(lab, flows))
    if change := find_label_change(lab.documents, flows):
        for document, removed in ((change.without_label, True), (change.original, False)):
            started = time.monotonic()
            lab.apply([document])
            seconds = time.monotonic() - started
            attempts = _attempt(lab, change.flipped)
            step = Step(change.workload, change.label, change.value, removed, seconds, attempts)
            tour.steps.append(step)
    return tour


def _attempt(lab: Lab, flows: Sequence[Flow]) -> list[Attempt]:
    cluster = lab.cluster

    def describe(flow: Flow, seen: Observation) -> Attempt:
        port = f"{protocol_name(flow.protocol)}/{flow.port}"
        ends = (flow.source.name, flow.destination.name)
        return Attempt(*ends, port, seen.outcome, seen.detail, allows(cluster, flow))

    return list(map(describe, flows, lab.probe(flows)))
