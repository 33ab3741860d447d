"""The desired state of one host's firewall, edited an update at a time."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from ripstop.host.addresses import Cidr, pack
from ripstop.host.bans import BanEdits, BannedNetworks
from ripstop.host.encryption import Encryption
from ripstop.host.host_endpoints import ANY_INTERFACE, HostPolicies, can_match_interface
from ripstop.host.interfaces import HostInterfaces
from ripstop.host.ip_sets import Edits, IpSet
from ripstop.host.marks import Marks
from ripstop.host.policies import Direction, Policy, PolicyKey
from ripstop.host.settings import DataplaneSettings
from ripstop.host.workloads import Workload
from ripstop.messages.names import INTERNAL_ADDRESSES

Used = TypeVar("Used", bound=Hashable)
User = TypeVar("User", bound=Hashable)


class ReverseIndex(Generic[Used, User]):
    """From each thing to those that depend on it."""

    def __init__(self) -> None:
        self._users: dict[Used, set[User]] = {}

    def of(self, things: Iterable[Used]) -> set[User]:
        return {user for thing in things for user in self._users.get(thing, ())}

    def move(self, user: User, old: Iterable[Used], new: Iterable[Used]) -> None:
        for thing in set(old):
            self._users[thing].discard(user)
            if not self._users[thing]:
                del self._users[thing]
        for thing in new:
            self._users.setdefault(thing, set()).add(user)


VirtualService = tuple[bytes, int, int]
"""One of IPVS: its address, protocol and port."""


@dataclass
class Dirty:
    """What has to be compiled again."""

    interfaces: set[str] = field(default_factory=set)
    policies: set[PolicyKey] = field(default_factory=set)
    members: dict[str, Edits] = field(default_factory=dict)
    bans: BanEdits = field(default_factory=dict)
    host: bool = False
    """Pools, overlay peers, encryption, the host's interfaces, IPVS or DNS."""


class DesiredState:
    """Edits only record. A bad message never raises: it closes the endpoints that depend on it.

    The attributes are for the compiler, which reads them right after `publish`.
    """

    def __init__(self, settings: DataplaneSettings | None = None) -> None:
        self.settings = settings or DataplaneSettings()
        self.ip_sets: dict[str, IpSet] = {}
        self.policies: dict[PolicyKey, Policy] = {}
        self.workloads: dict[str, Workload] = {}
        self.hosts: dict[str, HostPolicies] = {}
        self.pools: dict[Cidr, bool] = {}
        self.bans = BannedNetworks()
        self.host_addresses: frozenset[bytes] = frozenset()
        self.interfaces = HostInterfaces()
        self.vxlan_peers: frozenset[bytes] | None = None
        self.encryption: Encryption | None = None
        self.ipvs_host_addresses: frozenset[bytes] | None = None
        self.ipvs_services: frozenset[VirtualService] = frozenset()
        self.ipvs_local_services: frozenset[VirtualService] | None = None
        self.has_resolver = False
        self.name_servers: frozenset[bytes] = frozenset()
        self.logged_name_servers: frozenset[bytes] = frozenset()
        self.problems: dict[str, str] = {}
        self.endpoint_marks: dict[str, int] = {}

        self._dirty = Dirty()
        self._set_users: ReverseIndex[str, PolicyKey] = ReverseIndex()
        self._policy_users: ReverseIndex[PolicyKey, tuple[type, str]] = ReverseIndex()
        self._policy_problems: dict[PolicyKey, str] = {}
        self.refused: dict[PolicyKey, str] = {}
        """The policies that the kernel would not take, each with its error."""
        self._earlier_shapes: dict[str, object] = {}
        self._removed_sets: set[str] = set()
        self._unmarked: set[str] = set()

    def set_ip_set(self, name: str, members: Iterable[str], has_ports: bool) -> None:
        self._edit_set(name)
        self._removed_sets.discard(name)
        self.ip_sets.setdefault(name, IpSet()).replace(members, has_ports)

    def change_ip_set(self, name: str, added: Iterable[str], removed: Iterable[str]) -> None:
        """A delta to an unknown set is ignored; whatever names that set is closed already."""
        if name in self.ip_sets:
            self._edit_set(name)
            self.ip_sets[name].discard(removed)
            self.ip_sets[name].add(added)

    def remove_ip_set(self, name: str) -> None:
        if name in self.ip_sets:
            self._edit_set(name)
            self._removed_sets.add(name)

    def set_policy(self, key: PolicyKey, policy: Policy | None) -> None:
        """Or a profile. None removes it."""
        old = self.policies.get(key)
        if old == policy:
            return
        before, after = ([name for name, _ in p.sets()] if p else [] for p in (old, policy))
        self._set_users.move(key, before, after)
        self.set_refused(key, "")
        if policy:
            self.policies[key] = policy
        else:
            del self.policies[key]

    def set_refused(self, key: PolicyKey, error: str) -> None:
        """With no error, the policy is to be tried again."""
        self._dirty.policies.add(key)
        self.refused.pop(key, None)
        if error:
            self.refused[key] = error

    def set_workload(self, workload: Workload) -> None:
        self._put_endpoint(self.workloads, workload.interface, workload)

    def remove_workload(self, interface: str) -> None:
        self._put_endpoint(self.workloads, interface, None)

    def set_host_endpoint(self, interface: str, policies: HostPolicies) -> None:
        """`interface` is a name that the endpoint resolved to, "*", or a /32 or /128."""
        self._put_endpoint(self.hosts, interface, policies)

    def remove_host_endpoint(self, interface: str) -> None:
        self._dirty.host |= _is_address(interface)
        self._put_endpoint(self.hosts, interface, None)

    def set_ipvs(
        self,
        host_addresses: Iterable[str] | None,
        services: Iterable[VirtualService] = (),
        local: frozenset[VirtualService] | None = None,
    ) -> None:
        """The host's own addresses, without those of IPVS services; None if IPVS is not in use.

        `local` are the services with a backend at one of them; None if the kernel has no IPVS.
        """
        addresses = None if host_addresses is None else frozenset(map(pack, host_addresses))
        if (addresses is None) != (self.ipvs_host_addresses is None):
            self._dirty.interfaces.update(self.workloads, self.hosts)
        new = addresses, frozenset(services), local
        old = self.ipvs_host_addresses, self.ipvs_services, self.ipvs_local_services
        self._dirty.host |= new != old
        self.ipvs_host_addresses, self.ipvs_services, self.ipvs_local_services = new

    def set_interfaces(self, interfaces: HostInterfaces) -> None:
        self._dirty.host |= interfaces != self.interfaces
        self.interfaces = interfaces

    def set_pools(self, pools: Mapping[str, bool]) -> None:
        """Every pool and host address, and whether its traffic to elsewhere is masqueraded."""
        parsed = {Cidr.parse(net): masquerade for net, masquerade in pools.items()}
        self._dirty.host |= parsed != self.pools
        self.pools = parsed

    def set_host_addresses(self, addresses: Iterable[str]) -> None:
        """Of all the cluster's hosts, which no ban stops."""
        packed = frozenset(Cidr.parse(address).first for address in addresses)
        self._dirty.host |= packed != self.host_addresses
        self.host_addresses = packed

    def set_vxlan_peers(self, addresses: Iterable[str] | None) -> None:
        """The hosts from which VXLAN is accepted; None if there is no overlay."""
        peers = None if addresses is None else frozenset(map(pack, addresses))
        self._dirty.host |= peers != self.vxlan_peers
        self.vxlan_peers = peers

    def set_encryption(self, encryption: Encryption | None) -> None:
        if encryption != self.encryption:
            self._dirty.host = True
            self._dirty.policies.update(
                key
                for key, policy in self.policies.items()
                for direction in Direction
                if any(rule.interfaces or rule.not_interfaces for rule in policy.rules(direction))
            )
            self.encryption = encryption

    def set_name_service(self, has_resolver: bool, servers: Iterable[bytes]) -> None:
        """`servers` are those whose answers go by way of the resolver."""
        service = has_resolver, frozenset(servers)
        self._dirty.host |= service != (self.has_resolver, self.name_servers)
        self.has_resolver, self.name_servers = service

    def set_logged_name_servers(self, servers: Iterable[bytes]) -> None:
        """Those whose answers are copied for the flow log."""
        logged = frozenset(servers)
        self._dirty.host |= logged != self.logged_name_servers
        self.logged_name_servers = logged

    def domains_in(self, name: str) -> frozenset[str]:
        """Of an IP set, with the edits so far."""
        is_there = name in self.ip_sets and name not in self._removed_sets
        return self.ip_sets[name].domains if is_there else frozenset()

    def set_settings(self, settings: DataplaneSettings) -> None:
        if settings != self.settings:
            self.settings = settings
            self._dirty.interfaces.update(self.workloads, self.hosts)

    def publish(self) -> Dirty:
        """Brings sets, problems and marks up to date, and says what changed since the last call."""
        dirty, self._dirty = self._dirty, Dirty()
        banned_lengths = set(self.bans.parts)
        dirty.bans = self.bans.publish()
        dirty.host |= banned_lengths != self.bans.parts.keys()
        dirty.policies |= self._set_users.of(self._publish_sets(dirty))
        for key in dirty.policies:
            self._policy_problems.pop(key, None)
            if key in self.refused:
                self._policy_problems[key] = f"the kernel refuses it: {self.refused[key]}"
            elif key in self.policies and (problem := self._check_policy(self.policies[key])):
                self._policy_problems[key] = problem
        suspects = [key for key in dirty.policies if self.policy_problem(key)]
        dirty.interfaces.update(interface for _, interface in self._policy_users.of(suspects))
        # Whatever was broken may have been mended by any edit.
        for interface in dirty.interfaces | (self.problems.keys() - self._unmarked):
            problem = self._check_endpoint(interface)
            if problem != self.problems.pop(interface, ""):
                dirty.interfaces.add(interface)
            if problem:
                self.problems[interface] = problem
        if dirty.interfaces:
            self._allocate_marks(dirty)
        return dirty

    def policed_hosts(self) -> dict[str, HostPolicies]:
        """The host endpoints whose interface a rule can name."""
        return {name: host for name, host in self.hosts.items() if self._can_police(name)}

    def policed_addresses(self) -> dict[str, HostPolicies]:
        """The host endpoints that go by the host's address, on whichever interface."""
        return {name: host for name, host in sorted(self.hosts.items()) if _is_address(name)}

    def _can_police(self, name: str) -> bool:
        is_workloads = name.startswith(self.settings.interface_prefixes)
        return name == ANY_INTERFACE or (can_match_interface(name) and not is_workloads)

    def _edit_set(self, name: str) -> None:
        self._dirty.host |= name == INTERNAL_ADDRESSES
        if name not in self._earlier_shapes:
            self._earlier_shapes[name] = self.ip_sets[name].shape if name in self.ip_sets else None

    def _publish_sets(self, dirty: Dirty) -> list[str]:
        """Returns the sets that changed in more than their members."""
        for name in self._removed_sets:
            del self.ip_sets[name]
        reshaped = []
        for name, shape in self._earlier_shapes.items():
            ip_set = self.ip_sets.get(name)
            if ip_set and (edits := ip_set.publish()):
                dirty.members[name] = edits
            if ip_set is None or ip_set.shape != shape:
                reshaped.append(name)
        self._earlier_shapes, self._removed_sets = {}, set()
        return reshaped

    def _put_endpoint(
        self, endpoints: "dict[str, _Endpoint]", interface: str, endpoint: "_Endpoint | None"
    ) -> None:
        old = endpoints.get(interface)
        if old == endpoint:
            return
        before, after = (e.keys() if e else () for e in (old, endpoint))
        self._policy_users.move((type(old or endpoint), interface), before, after)
        self._dirty.interfaces.add(interface)
        if endpoint:
            endpoints[interface] = endpoint
        else:
            del endpoints[interface]

    def _check_policy(self, policy: Policy) -> str:
        for name, needs_ports in policy.sets():
            ip_set = self.ip_sets.get(name)
            if ip_set is None:
                return f"the IP set {name!r} is missing"
            if ip_set.bad_members:
                return f"the IP set {name!r} has the bad member {min(ip_set.bad_members)!r}"
            if ip_set.has_ports != needs_ports:
                return f"the IP set {name!r} is of the wrong type"
        return policy.problem

    def policy_problem(self, key: PolicyKey) -> str:
        if key not in self.policies:
            return f"{key} is missing"
        return f"{key}: {self._policy_problems[key]}" if key in self._policy_problems else ""

    def _check_endpoint(self, interface: str) -> str:
        endpoint = self.hosts.get(interface) or self.workloads.get(interface)
        if endpoint is None:
            return ""
        if interface in self.hosts and not (self._can_police(interface) or _is_address(interface)):
            return f"{interface!r} is not an interface name that a host endpoint can have"
        problems = map(self.policy_problem, endpoint.keys())
        return endpoint.problem or next(filter(None, problems), "")

    def _allocate_marks(self, dirty: Dirty) -> None:
        """When marks run out, those who have one keep one."""
        for interface in self._unmarked - dirty.interfaces:
            del self.problems[interface]
        marks = Marks(self.settings.mark_mask)
        claims = []
        if self.ipvs_host_addresses is not None:
            names = (self.workloads.keys() | self.hosts.keys()) - {ANY_INTERFACE}
            names -= self.policed_addresses().keys()
            claims = sorted(
                names - self.problems.keys(), key=lambda n: (n not in self.endpoint_marks, n)
            )
        unmarked = set(claims[marks.capacity :])
        for interface in unmarked:
            self.problems[interface] = (
                f"all {marks.capacity} endpoint marks are taken: widen the mark mask"
            )
        allocated = marks.allocate(claims[: marks.capacity])
        dirty.interfaces.update(name for name, _ in allocated.items() ^ self.endpoint_marks.items())
        dirty.interfaces |= unmarked ^ self._unmarked
        self.endpoint_marks, self._unmarked = allocated, unmarked


def _is_address(name: str) -> bool:
    """No interface's name has a slash."""
    return "/" in name


_Endpoint = TypeVar("_Endpoint", Workload, HostPolicies)
