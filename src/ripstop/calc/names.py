"""The IP sets for hosts' resolvers: workloads' names, and the cluster's internal addresses."""

from collections.abc import Mapping
from dataclasses import dataclass

from ripstop.calc.ip_sets import IpSet, IpSets
from ripstop.calc.shares import EVERY_HOST, Shares
from ripstop.messages.names import INTERNAL_ADDRESSES, STOPPED, WORKLOAD_NAMES
from ripstop.messages.reservations import RESERVATION, is_spare
from ripstop.policy.bans import Ban
from ripstop.policy.base import Key, Object
from ripstop.policy.entities import Entity
from ripstop.policy.inventory import IPPool, NetworkSet, Workload
from ripstop.policy.network import Network
from ripstop.policy.policies import Policy, Profile
from ripstop.policy.selector import ALL, Selector


@dataclass(frozen=True)
class WorkloadNames:
    """A host gets it while one of its own workloads has a name."""

    selector: Selector = ALL
    id: str = WORKLOAD_NAMES
    has_ports: bool = False

    def members_of(self, entity: Entity | None) -> list[str]:
        workload = entity and entity.endpoint
        if not isinstance(workload, Workload) or is_spare(workload.key.name):
            return []
        namespace = workload.key.namespace.lower()
        mark = STOPPED if workload.key.kind == RESERVATION else ""
        return [f"{mark}{n}.{namespace}={ip}" for n in workload.names for ip in workload.addresses]


@dataclass(frozen=True)
class _InternalSpec:
    """Hosts know the pools already, so in most clusters this is little more than the hosts."""

    pools: frozenset[Network]
    selector: Selector = ALL
    id: str = INTERNAL_ADDRESSES
    has_ports: bool = False

    def members_of(self, entity: Entity | None) -> list[str]:
        if entity is None or not (entity.endpoint or entity.key.kind == "Node"):
            return []
        addresses = list(entity.addresses)
        if isinstance(entity.endpoint, Workload):
            addresses += (nat.external for nat in entity.endpoint.nats)
        return [str(ip) for ip in addresses if not any(ip in pool for pool in self.pools)]


def _needs_internal_addresses(item: Object | None) -> bool:
    if isinstance(item, Workload):
        return item.is_container
    if isinstance(item, Policy | Profile):
        return any(rule.destination.domains for rule in item.egress)
    return isinstance(item, Ban) or (isinstance(item, NetworkSet) and bool(item.domains))


class InternalAddresses:
    """Every host gets them, but only while the cluster has a container, a ban or a domain."""

    def __init__(self, sets: IpSets, shares: Shares) -> None:
        self._sets = sets
        self._shares = shares
        self._pools: dict[Key, Network] = {}
        self._users: set[Key] = set()
        self._set: IpSet | None = None

    def on_changes(self, changes: Mapping[Key, Object | None]) -> None:
        for key, item in changes.items():
            self._pools.pop(key, None)
            self._users.discard(key)
            if isinstance(item, IPPool):
                self._pools[key] = item.cidr
            elif _needs_internal_addresses(item):
                self._users.add(key)
        spec = _InternalSpec(frozenset(self._pools.values())) if self._users else None
        if self._set and self._set.spec != spec:
            self._shares.remove(EVERY_HOST, self._set)
            self._sets.release([self._set])
            self._set = None
        if spec and not self._set:
            self._set = self._sets.acquire(spec)
            self._shares.add(EVERY_HOST, self._set)
