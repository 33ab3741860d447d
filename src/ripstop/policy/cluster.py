"""A whole set of objects, arranged for asking questions."""

from collections.abc import Iterable, Mapping
from copy import copy
from functools import cached_property
from ipaddress import ip_network
from itertools import groupby

from ripstop.policy.bans import Ban, find_ban
from ripstop.policy.base import Key, Object
from ripstop.policy.directory import Directory, UnknownEnd
from ripstop.policy.entities import Entity, entity_of
from ripstop.policy.facts import HostFacts
from ripstop.policy.failsafes import DEFAULT_FAILSAFES, Failsafe
from ripstop.policy.flow import End, Stage
from ripstop.policy.inventory import NetworkSet, Service, Workload
from ripstop.policy.labels import ROLE, Labels
from ripstop.policy.network import Address, Network, domain_matches, host_network
from ripstop.policy.policies import (
    Action,
    Direction,
    Policy,
    PolicyGroup,
    Profile,
    Rule,
    Tier,
    find_tier,
    policy_sort_key,
    tier_sort_key,
)
from ripstop.policy.profiles import find_profile
from ripstop.policy.routing import Routing
from ripstop.policy.services import expand_services, in_every_namespace

__all__ = ["Cluster", "UnknownEnd"]

# What Cilium's entities go by, as a host need not have a Node in the files.
_ANY_HOST = Entity(Key("Host", "", ""), Labels({ROLE: "host"}))

_LOOPBACK = ip_network("127.0.0.0/8"), ip_network("::1/128")

Tiers = list[tuple[Tier, list[Policy]]]


class Cluster:
    """An immutable set of objects. Each index is built when it is first needed."""

    def __init__(
        self,
        objects: Iterable[Object],
        failsafes: Iterable[Failsafe] = DEFAULT_FAILSAFES,
        facts: Mapping[str, HostFacts] | None = None,
    ) -> None:
        self.objects: dict[Key, Object] = {
            each.key: each
            for item in objects
            for each in (item.policies if isinstance(item, PolicyGroup) else (item,))
        }
        self.failsafes = tuple(failsafes)
        """Those of a host that has told no facts."""
        self.facts = facts or {}
        """By node. Only a live cluster has any."""
        self.routers: frozenset[str] = frozenset()
        """The nodes that route between other machines. By default a host does not."""
        self.interface: str | None = None
        """The one by which packets are taken to enter and leave hosts, if the question says."""
        self._selecting: dict[Key, list[Policy]] = {}
        self._in_force: dict[Key, tuple[Failsafe, ...]] = {}
        self._profiles: dict[str, Profile | None] = {}
        self._at: dict[Address, tuple[Entity, ...]] = {}

    def with_objects(self, more: Iterable[Object]) -> "Cluster":
        other = Cluster((*self.objects.values(), *more), self.failsafes, self.facts)
        other.routers, other.interface = self.routers, self.interface
        return other

    def on_interface(self, name: str | None) -> "Cluster":
        other = copy(self)
        other.interface = name
        # Ends and entities are compared by identity, so the two must share them.
        other.entities, other.directory = self.entities, self.directory
        return other

    @cached_property
    def entities(self) -> list[Entity]:
        found = (entity_of(item, self.objects.get) for item in self.objects.values())
        return [entity for entity in found if entity]

    @cached_property
    def network_sets(self) -> list[Entity]:
        return [e for e in self.entities if isinstance(self.objects[e.key], NetworkSet)]

    @cached_property
    def services_at(self) -> dict[Address, Service]:
        services = (item for item in self.objects.values() if isinstance(item, Service))
        return {address: service for service in services for address in service.addresses}

    @cached_property
    def policies(self) -> list[Policy]:
        """In the order of evaluation, with services expanded. Staged ones are included."""
        objects = self.objects.values()
        written = (
            in_every_namespace(each, objects) for each in objects if isinstance(each, Policy)
        )
        return sorted(
            (expand_services(policy, self.objects.get) for policy in written),
            key=lambda policy: (tier_sort_key(self.tier(policy.tier)), policy_sort_key(policy)),
        )

    @cached_property
    def directory(self) -> Directory:
        return Directory(self.objects, self.entities, self.facts)

    @cached_property
    def routing(self) -> Routing:
        return Routing(self.objects, self.directory)

    def is_inside(self, end: End, ip_version: int) -> bool:
        """Whether it is a workload or a host, or has an address that one has or may be given."""
        address = end.address(ip_version)
        if not self.routing.is_outside(end, ip_version):
            return True
        holders = self.entities_at(address) if address else ()
        return any(each.endpoint or each.key.kind == "Node" for each in holders)

    @cached_property
    def bans(self) -> list[Ban]:
        found = (item for item in self.objects.values() if isinstance(item, Ban))
        return sorted(found, key=lambda ban: ban.key)

    def without_bans(self) -> "Cluster":
        if not self.bans:
            return self
        cluster = copy(self)
        cluster.bans = []
        return cluster

    def ban_on(self, end: End, ip_version: int) -> Ban | None:
        address = end.address(ip_version) if self.bans else None
        ban = find_ban(self.bans, address) if address else None
        return ban if address and ban and not self.is_own(address) else None

    def is_own(self, address: Address) -> bool:
        """Whether it is the cluster's, so that no ban stops it."""
        holders = self.entities_at(address)
        has_holder = any(each.endpoint or each.key.kind == "Node" for each in holders)
        return has_holder or any(address in net for net in self.own_networks)

    @cached_property
    def own_networks(self) -> tuple[Network, ...]:
        """Beside the addresses of endpoints and Nodes."""
        workloads = (e.endpoint for e in self.entities if isinstance(e.endpoint, Workload))
        addresses = [nat.external for workload in workloads for nat in workload.nats]
        addresses += (address for host in self.facts.values() for address in host.addresses)
        pools = (pool.cidr for pool in self.routing.pools)
        # A host that has no such bridge bans the network like any other.
        bridged = [host.container_networks for host in self.facts.values()]
        shared = sorted(frozenset.intersection(*bridged), key=str) if bridged else []
        return (*_LOOPBACK, *pools, *shared, *map(host_network, addresses))

    def failsafes_before_bans(self, end: End) -> list[Failsafe]:
        """Bans act on every host, whether or not it has an endpoint."""
        failsafes = (self.facts.get(end.node) or self).failsafes if end.is_host else ()
        return [f for f in failsafes if f.direction is Direction.INGRESS and not f.is_ssh]

    def is_dropped_by_own_host(self, source: End, destination: End) -> bool:
        is_own = destination.is_host and not source.is_host and source.node == destination.node
        return is_own and source.node in self.facts and self.facts[source.node].drops_workloads

    def routes(self, node: str, ip_version: int) -> bool:
        facts = self.facts.get(node)
        return ip_version in facts.routes if facts else node in self.routers

    @property
    def workloads(self) -> dict[str, End]:
        return self.directory.workloads

    @property
    def hosts(self) -> dict[str, End]:
        return self.directory.hosts

    def end(self, text: str) -> End:
        """Reads `namespace/name`, `host:NAME`, an address or a domain. Raises `UnknownEnd`."""
        return self.directory.find(text)

    def tier(self, name: str) -> Tier:
        return find_tier(name, self.objects.get)

    def profile(self, name: str) -> Profile | None:
        if name not in self._profiles:
            profile = find_profile(name, self.objects.get)
            self._profiles[name] = profile and expand_services(profile, self.objects.get)
        return self._profiles[name]

    def tiers_for(
        self,
        entity: Entity,
        direction: Direction,
        stage: Stage = Stage.NORMAL,
        *,
        with_staged: bool = False,
    ) -> Tiers:
        """The policies that govern an endpoint, in order and by tier."""
        if entity.key not in self._selecting:
            selecting = [p for p in self.policies if p.selector.matches(entity.labels)]
            self._selecting[entity.key] = selecting
        governing = (
            policy
            for policy in self._selecting[entity.key]
            if direction in policy.types
            and (with_staged or not policy.staged)
            and _applies_at(stage, policy)
        )
        by_tier = groupby(governing, key=lambda policy: policy.tier)
        return [(self.tier(name), list(policies)) for name, policies in by_tier]

    @cached_property
    def all_failsafes(self) -> set[Failsafe]:
        return set(self.failsafes).union(*(host.failsafes for host in self.facts.values()))

    def failsafes_of(self, host: Entity) -> tuple[Failsafe, ...]:
        """Of a host endpoint: all but SSH's, if a rule has taken that over. SSH's come last."""
        if host.key not in self._in_force:
            facts = self.facts.get(host.endpoint.node) if host.endpoint else None
            rules = self._ingress_rules(host)
            self._in_force[host.key] = tuple(
                each
                for each in sorted((facts or self).failsafes, key=lambda each: each.is_ssh)
                if not each.is_ssh or not any(each.is_taken_by(rule, host) for rule in rules)
            )
        return self._in_force[host.key]

    def _ingress_rules(self, host: Entity) -> list[Rule]:
        """With its profiles', unless a tier keeps those from ever being asked."""
        untracked, pre_dnat, normal = (
            self.tiers_for(host, Direction.INGRESS, stage)
            for stage in (Stage.UNTRACKED, Stage.PRE_DNAT, Stage.NORMAL)
        )
        tiers = untracked + pre_dnat + normal
        rules = [rule for _, policies in tiers for policy in policies for rule in policy.ingress]
        if host.endpoint and all(tier.default_action is Action.PASS for tier, _ in normal):
            profiles = filter(None, map(self.profile, host.endpoint.profiles))
            rules += (rule for profile in profiles for rule in profile.ingress)
        return rules

    def entities_at(self, address: Address) -> tuple[Entity, ...]:
        if address not in self._at:
            self._at[address] = tuple(
                entity
                for (version, host_bits), by_prefix in self._by_prefix.items()
                if version == address.version
                for entity in by_prefix.get(int(address) >> host_bits, ())
            )
        return self._at[address]

    def identities(self, end: End, ip_version: int) -> tuple[Entity, ...]:
        """Every entity that an end counts as: matching is by address, and those may be shared."""
        if address := end.address(ip_version):
            found = list(self.entities_at(address))
        else:
            whole_family = self._by_prefix.get((ip_version, 32 if ip_version == 4 else 128), {})
            found = list(whole_family.get(0, ()))
        # A workload is itself whichever address it gets, and so is a Node that lists none.
        if end.is_host:
            node = self.objects.get(Key("Node", "", end.node))
            itself = node and entity_of(node, self.objects.get)
            if itself and not itself.nets:
                found.append(itself)
            found.append(_ANY_HOST)
        elif end.entity and end.entity not in found:
            found.append(end.entity)
        return tuple(found)

    def sets_naming(self, end: End) -> tuple[Entity, ...]:
        """The network sets that list the end's domain."""
        return tuple(
            entity
            for entity in (self.network_sets if end.domain else ())
            if any(domain_matches(pattern, end.domain) for pattern in entity.domains)
        )

    @cached_property
    def _by_prefix(self) -> dict[tuple[int, int], dict[int, list[Entity]]]:
        index: dict[tuple[int, int], dict[int, list[Entity]]] = {}
        for entity in self.entities:
            for net in entity.nets:
                host_bits = net.max_prefixlen - net.prefixlen
                by_prefix = index.setdefault((net.version, host_bits), {})
                by_prefix.setdefault(int(net.network_address) >> host_bits, []).append(entity)
        return index


def _applies_at(stage: Stage, policy: Policy) -> bool:
    if policy.do_not_track:
        return stage is Stage.UNTRACKED
    if policy.pre_dnat:
        return stage is Stage.PRE_DNAT
    return stage is Stage.NORMAL or (stage is Stage.FORWARD and policy.apply_on_forward)
