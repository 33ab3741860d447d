"""Decides, without touching the kernel, where everything in a set of manifests goes in a lab.

The layout must not change a verdict. So a workload stays on its own node wherever that could
matter, and is otherwise moved only to a host that no policy and no flow speaks of.
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from ripstop.analysis.vocabulary import peers_of, rules_of
from ripstop.kernel.veth import interface_name
from ripstop.lab import LabError
from ripstop.lab.addressing import (
    HOST_RANGES,
    WORKLOAD_RANGES,
    SpareAddresses,
    domain_addresses,
    why_unroutable,
)
from ripstop.lab.attachments import REPLICA_SUFFIX, WORKLOAD_MAC, placed_documents
from ripstop.lab.topology import HostPlan, Uplink, WorkloadPlan
from ripstop.manifests import Document
from ripstop.policy.base import Key
from ripstop.policy.checkpoints import checkpoints
from ripstop.policy.cluster import Cluster
from ripstop.policy.entities import Entity
from ripstop.policy.flow import End, Flow
from ripstop.policy.inventory import ALL_INTERFACES, Node, Workload
from ripstop.policy.network import Address

MAX_HOSTS = 32
MAX_WORKLOADS = 2000


@dataclass(slots=True)
class Plan:
    ip_versions: tuple[int, ...]
    documents: list[Document] = field(default_factory=list)
    """What the controller gets: the user's documents, and Attachments that place the workloads."""
    hosts: list[HostPlan] = field(default_factory=list)
    workloads: list[WorkloadPlan] = field(default_factory=list)
    addresses: dict[str, tuple[Address, ...]] = field(default_factory=dict)
    """By the name of the end."""
    replicas: dict[str, End] = field(default_factory=dict)
    """A second pod, for each Deployment or the like that a flow asks to reach itself."""
    domains: dict[tuple[str, int], Address] = field(default_factory=dict)
    """What the lab's DNS server says, by domain and IP version."""
    left_out: dict[str, str] = field(default_factory=dict)
    """The ends that no lab can hold, and why."""


def plan_lab(
    documents: Sequence[Document], hosts: int = 2, flows: Sequence[Flow] | None = None
) -> Plan:
    """Given flows, the plan has only what they need; otherwise everything."""
    cluster = Cluster(document.object for document in documents)
    delivered = filter(None, map(cluster.routing.translated, flows or ()))
    every = (*(flows or ()), *delivered)
    named = {end.name: end for flow in every for end in (flow.source, flow.destination)}
    ends = (*cluster.hosts.values(), *cluster.workloads.values(), *named.values())
    taken = {address for end in ends for address in end.addresses}
    versions = {4, *(address.version for address in taken), *(f.version for f in flows or ())}
    plan = Plan(tuple(sorted(versions)), replicas=_replicas(cluster, flows or ()))
    wanted = _everything(cluster) if flows is None else _needed_for(cluster, list(named.values()))
    _Planner(cluster, plan, taken).lay_out([*wanted, *plan.replicas.values()], hosts)
    plan.domains = _domains(cluster, flows or ())
    plan.documents = placed_documents(documents, cluster, plan.workloads, bool(plan.domains))
    plan.left_out |= _floating_addresses(cluster)
    return plan


def _domains(cluster: Cluster, flows: Iterable[Flow]) -> dict[tuple[str, int], Address]:
    asked = sorted({(f.destination.domain, f.version) for f in flows if f.destination.domain})
    if not asked:
        return {}
    nets = [net for peer in peers_of(rules_of([cluster])) for net in (*peer.nets, *peer.not_nets)]
    nets += (net for entity in cluster.entities for net in entity.nets)
    spare = {version: domain_addresses(version, nets) for version in (4, 6)}
    return {key: address for key in asked if (address := next(spare[key[1]], None))}


def _floating_addresses(cluster: Cluster) -> dict[str, str]:
    return {
        str(nat.external): f"the lab cannot follow {nat.external} through NAT to {item.key.path}"
        for item in cluster.objects.values()
        if isinstance(item, Workload)
        for nat in item.nats
    }


def _everything(cluster: Cluster) -> list[End]:
    # Not the bare Nodes: an export of a large cluster has many, and each host costs an agent.
    return [*(end for end in cluster.hosts.values() if end.entity), *cluster.workloads.values()]


def _needed_for(cluster: Cluster, named: Sequence[End]) -> list[End]:
    """The hosts and workloads among these ends, of which some may be named by address."""
    keys = {end.entity.key for end in named if end.entity and not end.is_host}
    workloads = [end for end in cluster.workloads.values() if end.entity and end.entity.key in keys]
    return [*(end for end in named if end.is_host), *workloads]


def _replicas(cluster: Cluster, flows: Iterable[Flow]) -> dict[str, End]:
    alone = (flow.source for flow in flows if flow.source.name == flow.destination.name)
    return {
        end.name: replace(end, name=end.name + REPLICA_SUFFIX, addresses=())
        for end in alone
        if end.name in cluster.workloads and not end.is_host and checkpoints(cluster, end, end)
    }


class _Planner:
    def __init__(self, cluster: Cluster, plan: Plan, taken: set[Address]) -> None:
        self._cluster = cluster
        self._plan = plan
        self._known = [*cluster.hosts.values(), *cluster.workloads.values()]
        self._for_workloads = SpareAddresses(WORKLOAD_RANGES, plan.ip_versions, taken)
        self._for_hosts = SpareAddresses(HOST_RANGES, plan.ip_versions, taken)
        self._owners: dict[Address, str] = {}

    def lay_out(self, ends: Sequence[End], host_count: int) -> None:
        workloads = [end for end in ends if not end.is_host]
        policed = {end.node for end in self._cluster.hosts.values() if end.entity}
        pinned = {end.node for end in ends if end.node and (end.is_host or end.node in policed)}
        named = {end.node for end in workloads if end.node} | pinned
        kept = named if len(named) <= host_count else pinned
        must_move = any(end.node not in kept for end in workloads)
        free = sorted(kept - pinned)
        _check_size(max(host_count, len(kept)), MAX_HOSTS, "hosts")
        _check_size(len(workloads), MAX_WORKLOADS, "workloads")
        free += self._new_host_names(max(host_count - len(kept), int(must_move and not free)))
        for node in sorted({*kept, *free}):
            self._add_host(node, ends)
        round_robin = itertools.cycle(free)
        for end in workloads:
            self._add_workload(end, end.node if end.node in kept else next(round_robin))
        for end in ends:
            if end.is_host and not end.node and self._claim(end, "a host"):
                # A host of which nothing is known has no policy, and is just part of the outside.
                self._plan.addresses[end.name] = self._for_hosts.complete(end.addresses)

    def _new_host_names(self, count: int) -> list[str]:
        used = {name for end in self._known for name in (end.node, end.name.removeprefix("host:"))}
        names = (f"host-{number}" for number in itertools.count(1))
        return list(itertools.islice((name for name in names if name not in used), count))

    def _add_host(self, node: str, wanted: Sequence[End]) -> None:
        """An interface for each HostEndpoint, with the addresses of the ends that it polices."""
        ends = self._ends_on(node, wanted)
        asked = {_asked_name(end.entity) for end in ends}
        spare = (f"eth{number}" for number in itertools.count() if f"eth{number}" not in asked)
        names: dict[Key | None, str] = {}

        def interface_of(entity: Entity | None) -> str:
            key = entity.key if entity else None
            if key not in names:
                names[key] = _asked_name(entity) or next(spare)
            return names[key]

        sharing: dict[str, list[End]] = {interface_of(self._cluster.directory.uplink(node)): []}
        for end in ends:
            users = sharing.setdefault(name := interface_of(end.entity), [])
            if self._claim(end, f"{name} of the host {node}"):
                users.append(end)
        uplinks = []
        for name, users in sharing.items():
            own = dict.fromkeys(address for end in users for address in end.addresses)
            uplinks.append(Uplink(name, self._for_hosts.complete(list(own))))
            self._plan.addresses |= {
                end.name: uplinks[-1].addresses for end in users if end in wanted
            }
        self._plan.hosts.append(HostPlan(node, tuple(uplinks)))

    def _ends_on(self, node: str, wanted: Sequence[End]) -> list[End]:
        """The node's ends. Those that list an address come first, and so get to keep it."""
        item = self._cluster.objects.get(Key("Node", "", node))
        addresses = item.addresses if isinstance(item, Node) else ()
        ends = [*wanted, *self._known, *(self._cluster.end(str(one)) for one in addresses)]
        ends = [end for end in ends if end.is_host and end.node == node]
        return sorted(ends, key=lambda end: not (end.entity and end.entity.nets))

    def _add_workload(self, end: End, node: str) -> None:
        if self._claim(end, end.name):
            addresses = self._plan.addresses[end.name] = self._for_workloads.complete(end.addresses)
            interface = interface_name(*end.name.split("/", 1))
            workload = WorkloadPlan(end.name, node, interface, WORKLOAD_MAC, addresses)
            self._plan.workloads.append(workload)

    def _claim(self, end: End, owner: str) -> bool:
        for address in end.addresses:
            other = self._owners.get(address, owner)
            shared = f"{other} has its address, {address}, too" if other != owner else None
            if reason := why_unroutable(address) or shared:
                self._plan.left_out[end.name] = f"{end.name} is not in the lab: {reason}"
                return False
        self._owners |= dict.fromkeys(end.addresses, owner)
        return True


def _check_size(count: int, most: int, what: str) -> None:
    if count > most:
        raise LabError(f"this lab would need {count} {what}, and the most is {most}")


def _asked_name(host_endpoint: Entity | None) -> str:
    """The name that its interface must have, if any."""
    name = host_endpoint.endpoint.interface_name if host_endpoint and host_endpoint.endpoint else ""
    return "" if name == ALL_INTERFACES else name
