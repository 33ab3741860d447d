"""Endpoints as dataplane messages. They are the roots of each host's share."""

from collections.abc import Iterable

from ripstop.calc.ip_sets import IpSet, IpSets
from ripstop.calc.names import WorkloadNames
from ripstop.calc.policies import Policies
from ripstop.calc.policy_sorter import OrderedPolicies, PolicySorter
from ripstop.calc.profiles import Profiles
from ripstop.calc.shares import Item, Shares
from ripstop.messages import dataplane_pb2 as pb
from ripstop.messages.items import key_of
from ripstop.messages.reservations import RESERVATION, RESERVED, fingerprint
from ripstop.policy.base import Key
from ripstop.policy.entities import Entity
from ripstop.policy.inventory import HostEndpoint, PublishedPort, Workload
from ripstop.policy.network import TCP, Address, protocol_name
from ripstop.policy.profiles import DEFAULT_ALLOW, namespace_profile

ORCHESTRATOR_ID = "ripstop"


class _EndpointItem(Item):
    """Only one host gets it, so it is encoded when it is sent, and not kept."""

    __slots__ = ("endpoint", "tiers")

    def __init__(
        self, endpoint: Workload | HostEndpoint, tiers: bytes, needs: tuple[Item, ...]
    ) -> None:
        super().__init__(_naming_message(endpoint), needs)
        self._key = self._encoded = b""
        self.endpoint = endpoint
        self.tiers = tiers

    @property
    def key(self) -> bytes:
        return key_of(_naming_message(self.endpoint))

    def encode_full(self) -> bytes:
        endpoint = self.endpoint
        if isinstance(endpoint, HostEndpoint):
            return _host_message(endpoint).SerializeToString() + self.tiers
        return _workload_message(endpoint).SerializeToString() + self.tiers


class Endpoints:
    def __init__(
        self, policies: Policies, profiles: Profiles, sets: IpSets, shares: Shares
    ) -> None:
        self._sets = sets
        self._sorter = PolicySorter(policies)
        self._profiles = profiles
        self._shares = shares
        self._on_node: dict[str, set[Key]] = {}
        self._active: dict[Key, _EndpointItem] = {}

    def move(self, key: Key, old: Entity | None, new: Entity | None) -> None:
        """Notes which host an entity is on."""
        if node := _node_of(old):
            self._on_node[node].remove(key)
            if not self._on_node[node]:
                del self._on_node[node]
        if node := _node_of(new):
            self._on_node.setdefault(node, set()).add(key)

    def on(self, node: str) -> Iterable[Key]:
        return self._on_node.get(node, ())

    def update(self, key: Key, entity: Entity | None) -> None:
        """An endpoint is active only on a host whose share is worked out."""
        node = _node_of(entity)
        if entity and node and node in self._shares:
            endpoint, ordered = entity.endpoint, self._sorter.of(entity)
        elif key in self._active:
            endpoint, ordered = None, None
        else:
            return
        self._activate(key, endpoint, ordered)
        if key.kind == "HostEndpoint":
            # An endpoint of its own takes loopback away from the one for all interfaces.
            key = key._replace(name=f"{key.name}/lo")
            self._activate(key, _open_loopback(key, endpoint), None)

    def _activate(
        self, key: Key, endpoint: Workload | HostEndpoint | None, ordered: OrderedPolicies | None
    ) -> None:
        old = self._active.pop(key, None)
        if old:
            self._profiles.release(old.endpoint.profiles)
            self._sets.release(need for need in old.needs if isinstance(need, IpSet))
        if endpoint is None:
            if old:
                self._shares.remove(old.endpoint.node, old)
            return
        needs = self._acquire_needs(endpoint)
        needs, tiers = ((ordered, *needs), ordered.encoded) if ordered else (needs, b"")
        if old and old.endpoint.node == endpoint.node:
            self._active[key] = old
            self._rewrite(old, endpoint, tiers)
            self._shares.set_needs(old, needs)
            return
        self._active[key] = _EndpointItem(endpoint, tiers, needs)
        self._shares.add(endpoint.node, self._active[key])
        if old:
            self._shares.remove(old.endpoint.node, old)

    def _rewrite(
        self, item: _EndpointItem, endpoint: Workload | HostEndpoint, tiers: bytes
    ) -> None:
        is_changed = tiers != item.tiers
        before = None if is_changed or endpoint is item.endpoint else item.encode_full()
        item.endpoint, item.tiers = endpoint, tiers
        if is_changed or (before and before != item.encode_full()):
            self._shares.note_change(item)

    def _acquire_needs(self, endpoint: Workload | HostEndpoint) -> tuple[Item, ...]:
        profiles = map(self._profiles.acquire, endpoint.profiles)
        is_named = isinstance(endpoint, Workload) and endpoint.names
        names = [self._sets.acquire(WorkloadNames())] if is_named else []
        return *profiles, *names


def _node_of(entity: Entity | None) -> str:
    """Empty unless it is an endpoint that is plugged in."""
    endpoint = entity.endpoint if entity else None
    is_plugged_in = endpoint and (endpoint.interface_name or isinstance(endpoint, HostEndpoint))
    return endpoint.node if endpoint and is_plugged_in else ""


def _open_loopback(key: Key, host: Workload | HostEndpoint | None) -> HostEndpoint | None:
    if isinstance(host, HostEndpoint) and host.open_loopback:
        return HostEndpoint(key, profiles=(DEFAULT_ALLOW,), node=host.node, interface_name="lo")
    return None


def _texts(addresses: Iterable[Address], version: int, suffix: str = "") -> list[str]:
    return [f"{address}{suffix}" for address in addresses if address.version == version]


def _floating(workload: Workload, version: int) -> list[pb.FloatingAddress]:
    return [
        pb.FloatingAddress(internal=str(internal), external=str(external))
        for internal, external in workload.nats
        if internal.version == version
    ]


def _published(port: PublishedPort) -> pb.PublishedPort:
    return pb.PublishedPort(
        protocol=protocol_name(port.protocol),
        host_address=str(port.host_address or ""),
        host_port=port.host_port,
        port=port.port,
    )


def workload_fingerprint(workload: Workload) -> str:
    namespace = workload.key.namespace
    if not workload.is_container or workload.profiles != (namespace_profile(namespace),):
        return ""
    ports = ((name, protocol_name(each).lower(), port) for name, each, port in workload.ports)
    labels, is_named = workload.labels, bool(workload.names)
    return fingerprint(workload.orchestrator, namespace, labels, ports, is_named)


def _naming_message(endpoint: Workload | HostEndpoint) -> pb.ToDataplane:
    """It has only the id."""
    key, message = endpoint.key, pb.ToDataplane()
    if isinstance(endpoint, HostEndpoint):
        message.host_endpoint_update.id.endpoint_id = key.name
    else:
        name = message.workload_endpoint_update.id
        name.orchestrator_id, name.workload_id = ORCHESTRATOR_ID, key.path
        name.endpoint_id = key.kind
    return message


def _workload_message(workload: Workload) -> pb.ToDataplane:
    endpoint = pb.WorkloadEndpoint(
        state=RESERVED if workload.key.kind == RESERVATION else "active",
        name=workload.interface_name,
        mac=workload.mac,
        profile_ids=workload.profiles,
        ipv4_nets=_texts(workload.addresses, 4, "/32"),
        ipv6_nets=_texts(workload.addresses, 6, "/128"),
        ipv4_nat=_floating(workload, 4),
        ipv6_nat=_floating(workload, 6),
        allowed_source_prefixes=map(str, workload.allowed_source_prefixes),
        published_ports=map(_published, workload.published),
        is_container=workload.is_container,
        fingerprint=workload_fingerprint(workload),
        names_namespace=workload.key.namespace.lower() if workload.names else "",
    )
    message = _naming_message(workload)
    message.workload_endpoint_update.endpoint.CopyFrom(endpoint)
    return message


def _host_message(host: HostEndpoint) -> pb.ToDataplane:
    endpoint = pb.HostEndpoint(
        name=host.interface_name,
        profile_ids=host.profiles,
        expected_ipv4_addrs=_texts(host.addresses, 4),
        expected_ipv6_addrs=_texts(host.addresses, 6),
        generated=host.generated,
        tcp_ports=[
            pb.NamedPort(name=name, port=port)
            for name, protocol, port in host.ports
            if protocol == TCP
        ],
    )
    message = _naming_message(host)
    message.host_endpoint_update.endpoint.CopyFrom(endpoint)
    return message
