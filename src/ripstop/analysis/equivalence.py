"""Sorts every possible end of a flow into equivalence classes.

Two ends are in one class if no rule can tell them apart: they agree on the labels that selectors
mention, named ports, profiles, and the CIDR lists that hold their addresses. So one example stands
for the class, and the cost of a matrix follows the classes and not the pods.

Each end in scope is in exactly one class, and `_class_key` must hold all that a verdict can depend
on. A diff partitions two clusters together; `view` is the index of one of them.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from ripstop.analysis import addresses, vocabulary
from ripstop.analysis.bans import BannedRanges
from ripstop.analysis.bitsets import members
from ripstop.analysis.scope import OUTSIDE, Scope
from ripstop.analysis.traffic import Axis, Range, Ranges
from ripstop.policy.bans import find_ban
from ripstop.policy.cluster import Cluster
from ripstop.policy.entities import Entity
from ripstop.policy.flow import End
from ripstop.policy.interfaces import is_among, usual_interface
from ripstop.policy.network import Address, Network
from ripstop.policy.policies import Rule
from ripstop.policy.possible import PossiblePod


@dataclass(frozen=True, slots=True)
class EquivalenceClass:
    """The first three fields have an item for each cluster, empty where the class is absent."""

    ends: tuple[tuple[End, ...], ...]
    """Its workloads, hosts or domains."""
    examples: tuple[End | None, ...]
    """One member to stand for all."""
    versions: tuple[tuple[int, ...], ...]
    outside: Ranges
    is_source: bool
    is_destination: bool

    @property
    def is_domain(self) -> bool:
        return any(end and end.domain for end in self.examples)


class Partition:
    """The classes of one or more clusters. Sharing them makes matrices comparable bit by bit."""

    def __init__(
        self,
        clusters: Sequence[Cluster],
        scope: Scope,
        possible: Iterable[PossiblePod] = (),
        asked: Iterable[Rule] = (),
    ) -> None:
        """Each `possible` pod gets a class of its own. The space can hold the `asked` traffic."""
        self.clusters = clusters
        pods = {pod.name: pod for pod in possible}
        absent = [
            {name: pod.end(each.objects.get) for name, pod in pods.items()} for each in clusters
        ]
        declared = {port for end in absent[0].values() if end.entity for port in end.entity.ports}
        ports = (vocabulary.to_ports(each.port, each.port) for each in declared)
        self.space = vocabulary.traffic_space(
            clusters,
            [*asked, *(way for rule in ports for way in (rule, vocabulary.mirrored(rule)))],
        )
        # A wildcard stands for the names that it matches and that no narrower domain does.
        domains = vocabulary.domains_of(clusters).union(scope.domains(clusters[-1]).values())
        by_name = {domain: End(domain, domain=domain) for domain in domains}
        self.ends = [
            by_name | {end.name: end for end in _ends(cluster)} | more
            for cluster, more in zip(clusters, absent, strict=True)
        ]
        self.policed_nodes = [
            {end.node for end in ends.values() if end.is_host and end.node} for ends in self.ends
        ]
        """For each cluster, the nodes whose host policy may apply to the workloads on them."""
        self._scope = scope
        self._keys = vocabulary.label_keys(clusters)
        self._interfaces = vocabulary.interface_names(clusters)
        self._named: dict[str, int] = {}
        self._outside: dict[Hashable, int] = {}

        net_lists = _net_lists(clusters)
        extents = [[addresses.extent(net) for net in nets] for nets in net_lists]
        cuts = [*addresses.FAMILIES.values(), *(each for nets in extents for each in nets)]
        self.axis = Axis(addresses.EVERY_ADDRESS, cuts)
        inside: list[list[int]] = [[] for _ in range(self.axis.size)]
        for number, nets in enumerate([[addresses.FAMILIES[6]], *extents]):
            for cell in members(self.axis.cells(nets)):
                inside[cell].append(number)
        self._regions = [tuple(numbers) for numbers in inside]

        self.classes: list[EquivalenceClass] = []
        self._add_named_classes()
        self.named_count = len(self.classes)
        """The classes after these are of outside addresses."""
        self.possible = {self._named[name]: pods[name] for name in pods if name in self._named}
        """By class."""
        if any(scope.roles(OUTSIDE)):
            self._add_outside_classes()
        self.all_classes = list(self.classes)
        """Also the ends that packets are changed to on their way, in scope or not."""
        self._stand_ins: dict[tuple[int, Hashable], int] = {}
        for view in range(len(clusters)):
            self._add_stand_ins(view)

    def stand_in(self, view: int, end: End) -> int:
        """The class of a workload behind a published port, or of a host in its tunnel or NAT."""
        return self._stand_ins[view, self._class_key(view, end)]

    def are_alike(self, view: int, end: End, other: End) -> bool:
        return self._class_key(view, end) == self._class_key(view, other)

    def _add_stand_ins(self, view: int) -> None:
        routing = self.clusters[view].routing
        examples = [end for each in self.classes if (end := each.examples[view])]
        hosts = [end for end in examples if end.is_host]
        ends = [routing.through_tunnel(host) for host in hosts if routing.has_tunnel(host)]
        for host, version in product(hosts, self._scope.versions):
            ends += (workload for _, workload in routing.published(host, version))
        if _has_untracked(self.clusters[view]):
            pairs = product(examples, self._scope.versions)
            ends += filter(None, (routing.masquerader(*pair) for pair in pairs))
        views = range(len(self.clusters))
        for end in ends:
            key, index = (view, self._class_key(view, end)), len(self.all_classes)
            if self._stand_ins.setdefault(key, index) == index:
                alone = tuple(end if each == view else None for each in views)
                parts = ((),) * len(views), alone, tuple(map(self._versions, alone))
                self.all_classes.append(EquivalenceClass(*parts, (), False, False))

    def class_of(self, end: End) -> int:
        """Raises KeyError for an end that is out of scope."""
        if end.name in self._named:
            return self._named[end.name]
        bans = (find_ban(cluster.bans, end.addresses[0]) for cluster in self.clusters)
        return self._outside[self._region(end.addresses[0]), *(ban and ban.key for ban in bans)]

    def _region(self, address: Address | None) -> Hashable:
        return address and self._regions[self.axis.cell_of(addresses.position(address))]

    def _versions(self, end: End | None) -> tuple[int, ...]:
        """An end with no address yet may get one of either family."""
        wanted = self._scope.versions if end else ()
        return tuple(v for v in wanted if end and (end.address(v) or not end.addresses))

    def _add_named_classes(self) -> None:
        alike: dict[Hashable, list[str]] = defaultdict(list)
        for name in sorted({name for ends in self.ends for name in ends}):
            if any(roles := self._roles(name)):
                views = enumerate(ends.get(name) for ends in self.ends)
                key = (end and self._class_key(view, end) for view, end in views)
                alike[roles, *key].append(name)
        for names in alike.values():
            self._named.update(dict.fromkeys(names, len(self.classes)))
            ends = tuple(tuple(view[name] for name in names if name in view) for view in self.ends)
            examples = tuple(view.get(names[0]) for view in self.ends)
            versions = tuple(map(self._versions, examples))
            self.classes.append(
                EquivalenceClass(ends, examples, versions, (), *self._roles(names[0]))
            )

    def _roles(self, name: str) -> tuple[bool, bool]:
        end = self.ends[0].get(name)
        return self._scope.domain_roles(name) if end and end.domain else self._scope.roles(name)

    def _class_key(self, view: int, end: End) -> Hashable:
        """Everything about an end that a verdict can depend on."""

        def seen(entity: Entity) -> Hashable:
            labels = frozenset(item for item in entity.labels.items() if item[0] in self._keys)
            return labels, entity.ports

        cluster = self.clusters[view]
        endpoint = end.entity and end.entity.endpoint
        bans = [cluster.ban_on(end, version) for version in self._versions(end)]
        return (
            end.domain,
            end.is_possible and end.name,
            end.is_host and (end.entity and end.entity.key,),
            end.node if end.node in self.policed_nodes[view] else "",
            end.entity and seen(end.entity),
            endpoint and endpoint.profiles,
            end.is_container,
            *(ban and (ban.key, end.node) for ban in bans),
            bool(cluster.bans) and tuple(cluster.failsafes_before_bans(end)),
            bool(self._interfaces) and self._place(cluster, end),
            # Its tunnel decides which endpoints of other hosts its packets meet.
            bool(self.policed_nodes[view]) and cluster.routing.has_tunnel(end) and end.node,
            *(
                tuple((port, at.name) for port, at in cluster.routing.published(end, v))
                for v in self._versions(end)
            ),
            *(
                (v, self._region(end.address(v)), frozenset(map(seen, cluster.identities(end, v))))
                for v in self._versions(end)
            ),
        )

    def _place(self, cluster: Cluster, end: End) -> Hashable:
        """What decides which interfaces its packets cross."""
        endpoint = end.entity and end.entity.endpoint
        own = endpoint.interface_name if endpoint else ""
        return (
            end.node,
            cluster.routing.is_at_tunnel(end),
            *(is_among(own, [name]) for name in self._interfaces),
            *(usual_interface(cluster, end.node, end, v) for v in self._versions(end)),
        )

    def _add_outside_classes(self) -> None:
        taken = {each for ends in self.ends for end in ends.values() for each in end.addresses}
        # No packet that policy sees is to a Service's address.
        taken.update(*(cluster.services_at for cluster in self.clusters))
        taken_in = Counter(self.axis.cell_of(addresses.position(address)) for address in taken)
        regions: dict[tuple[Hashable, ...], list[Range]] = defaultdict(list)
        for cell, region in enumerate(self._regions):
            first, stop = self.axis.edges[cell : cell + 2]
            if taken_in[cell] < stop - first:
                regions[region,].append((first, stop - 1))
        # Not by the axis, whose cost grows with the square of its cuts.
        for banned in (BannedRanges(cluster.bans) for cluster in self.clusters):
            regions = {
                (*key, ban): part
                for key, pieces in regions.items()
                for ban, part in banned.split(pieces).items()
            }
        count = len(self.clusters)
        for key, pieces in regions.items():
            ranges = addresses.merged(pieces)
            address = next((a for a in addresses.examples(ranges) if a not in taken), None)
            if address and address.version in self._scope.versions:
                self._outside[key] = len(self.classes)
                example, versions = End(str(address), (address,)), (address.version,)
                views = ((),) * count, (example,) * count, (versions,) * count
                self.classes.append(EquivalenceClass(*views, ranges, *self._scope.roles(OUTSIDE)))


def _ends(cluster: Cluster) -> Iterator[End]:
    """Each end by name, and again by address for each further address in a family."""
    for end in (*cluster.workloads.values(), *cluster.hosts.values()):
        yield end
        for address in end.addresses:
            if address != end.address(address.version):
                yield cluster.end(str(address))


def _has_untracked(cluster: Cluster) -> bool:
    return any(policy.do_not_track for policy in cluster.policies)


def _net_lists(clusters: Sequence[Cluster]) -> set[tuple[Network, ...]]:
    """Two addresses that are in the same of these lists are the same to every rule."""
    peers = vocabulary.peers_of(vocabulary.rules_of(clusters))
    lists = {nets for peer in peers for nets in (peer.nets, peer.not_nets)}
    for cluster in clusters:
        lists.update(entity.nets for entity in cluster.entities if not entity.endpoint)
        pools_matter = (
            end.is_container or cluster.routing.has_tunnel(end) for end in _ends(cluster)
        )
        if _has_untracked(cluster) or any(pools_matter):
            lists.update((pool.cidr,) for pool in cluster.routing.pools)
        lists.update([cluster.own_networks] if cluster.bans else ())
        lists.update((failsafe.net,) for failsafe in cluster.all_failsafes if failsafe.net)
    return lists
