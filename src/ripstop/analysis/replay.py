"""Evaluates logged flows against a cluster, also between workloads that the manifests lack."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from ipaddress import ip_address
from itertools import count
from typing import NamedTuple

from ripstop.analysis.vocabulary import interface_cases
from ripstop.flows.record import FlowEnd, FlowRecord
from ripstop.policy import labels
from ripstop.policy.base import Key
from ripstop.policy.cluster import Cluster
from ripstop.policy.entities import entity_of
from ripstop.policy.flow import End, Flow
from ripstop.policy.inventory import Workload
from ripstop.policy.network import ICMP_VERSIONS, Icmp, NamedPort
from ripstop.policy.policies import Action, Policy
from ripstop.policy.trace import Check, Verdict
from ripstop.policy.verdict import verdict

_serial = count()


def with_staged_enforced(cluster: Cluster) -> Cluster:
    """A staged policy takes the place of the enforced one of its name, and keeps its own key."""
    objects = dict(cluster.objects)
    for key, item in cluster.objects.items():
        if isinstance(item, Policy) and item.staged:
            objects[key] = replace(item, staged=False)
            if item.replaces:
                objects.pop(key._replace(kind=key.kind.removeprefix("Staged")), None)
    return Cluster(objects.values(), cluster.failsafes, cluster.facts)


class Replay:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self._ends: dict[Hashable, End] = {}

    def flow(self, record: FlowRecord) -> Flow:
        port = NamedPort(record.port_name, record.protocol, record.port)
        ends = self.end(record.source), self.end(record.destination, port if port.name else None)
        flow = Flow(*ends, record.protocol, ip_version=6 if ":" in record.source.address else 4)
        if record.protocol in ICMP_VERSIONS:
            return replace(flow, icmp=Icmp(record.port))
        return replace(flow, port=record.port)

    def verdict(self, record: FlowRecord) -> Verdict:
        """As in the kernel, an address is open if any of the names that gave it is."""
        flow = self.flow(record)
        named = (replace(flow.destination, domain=domain) for domain in record.domains)
        flows = [replace(flow, destination=end) for end in named] or [flow]
        return max((verdict(self.cluster, each) for each in flows), key=bool)

    def end(self, recorded: FlowEnd, port: NamedPort | None = None) -> End:
        key = recorded.address, recorded.name, frozenset(recorded.labels.items()), port
        if key not in self._ends:
            end = self._in_manifests(recorded) or self._as_recorded(recorded, port)
            addresses = (ip_address(recorded.address),)
            self._ends[key] = replace(end, addresses=addresses, node=recorded.node or end.node)
        return self._ends[key]

    def _in_manifests(self, recorded: FlowEnd) -> End | None:
        """The workload of that name, or its controller: `shop/web` for `shop/web-5d9c-x2`."""
        if not recorded.is_workload:
            return self.cluster.hosts.get(recorded.name) if recorded.is_host else None
        name = recorded.name
        while name:
            if (end := self.cluster.workloads.get(name)) and end.entity:
                is_controller = end.entity.key.kind not in ("Pod", "WorkloadEndpoint")
                if name == recorded.name or is_controller:
                    return end
            name = name.rpartition("-")[0]
        return None

    def _as_recorded(self, recorded: FlowEnd, port: NamedPort | None) -> End:
        if recorded.is_host:
            uplink = self.cluster.directory.uplink(recorded.node, ip_address(recorded.address))
            return End(recorded.name, entity=uplink, is_host=True)
        if not recorded.is_workload:
            return self.cluster.end(recorded.address)
        namespace, _, name = recorded.name.partition("/")
        workload = Workload(
            # The cluster remembers by key which policies select an endpoint, and labels change.
            Key("WorkloadEndpoint", namespace, f"{name}#{next(_serial)}"),
            labels.Labels(recorded.labels),
            ports=(port,) if port else (),
            profiles=tuple(recorded.profiles),
            service_account=recorded.labels.get(labels.SERVICE_ACCOUNT, ""),
            orchestrator=recorded.labels.get(labels.ORCHESTRATOR, ""),
            node=recorded.node,
        )
        return End(recorded.name, entity=entity_of(workload, self.cluster.objects.get))


class Break(NamedTuple):
    record: FlowRecord
    check: Check
    """The first check that denies the flow."""


def would_break(
    records: Iterable[FlowRecord], old: Cluster | None, new: Cluster
) -> Iterator[Break]:
    """The flows that `new` denies, but for those that `old` denies too.

    A record names no interface, so with `old` any by which the flow would break counts.
    """
    cases = [None, *(interface_cases([old, new]) if old else ())]
    replays = [(old and Replay(old.on_interface(i)), Replay(new.on_interface(i))) for i in cases]
    for record in records:
        for before, after in replays:
            answer = after.verdict(record)
            if not answer and (not before or before.verdict(record)):
                yield Break(record, next(c for c in answer.checks if c.action is Action.DENY))
                break
