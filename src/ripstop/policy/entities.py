"""Entities: the labelled things with addresses that selectors match.

Workloads, host endpoints, network sets, nodes and service backends all become one, so that
whoever evaluates a selector has a single case.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from ripstop.policy import labels
from ripstop.policy.base import Key, Lookup, Object
from ripstop.policy.inventory import (
    WORKLOAD_KINDS,
    Attachment,
    Backends,
    HostEndpoint,
    NetworkSet,
    Node,
    Tunnel,
    Workload,
)
from ripstop.policy.labels import Labels, shared_labels
from ripstop.policy.network import Address, NamedPort, Network, host_network
from ripstop.policy.profiles import find_profile, namespace_profile, profile_dependencies

BACKEND_PORT = "ripstop:backend"
"""The name under which service backends declare all their ports."""

_INHERITED_ONLY = (labels.NAMESPACE_PREFIX, labels.SERVICE_ACCOUNT_PREFIX)


@dataclass(frozen=True, slots=True)
class Entity:
    key: Key
    labels: Labels
    """The effective labels: its own, those of its scope, and the inherited ones."""
    addresses: tuple[Address, ...] = ()
    ports: tuple[NamedPort, ...] = ()
    domains: tuple[str, ...] = ()
    endpoint: Workload | HostEndpoint | None = None
    """Set if policies can govern it. A workload here has had its Attachment applied."""
    networks: tuple[Network, ...] = ()
    """A network set has these in place of addresses."""
    _cidrs: tuple[str, ...] | None = field(default=None, init=False, repr=False, compare=False)

    @property
    def nets(self) -> tuple[Network, ...]:
        return self.networks or tuple(map(host_network, self.addresses))

    @property
    def cidrs(self) -> tuple[str, ...]:
        """`nets` as text. It is kept, so that all the sets that hold an address share a string."""
        cidrs = self._cidrs
        if cidrs is None:
            hosts = (f"{each}/{each.max_prefixlen}" for each in self.addresses)
            cidrs = (*map(str, self.networks), *hosts)
            object.__setattr__(self, "_cidrs", cidrs)
        return cidrs


def attachment_key(workload: Key) -> Key:
    return Key("Attachment", workload.namespace, workload.name)


def tunnel_key(node: str) -> Key:
    return Key("Tunnel", "", node)


def attached(workload: Workload, lookup: Lookup) -> Workload:
    """The workload where its Attachment, if it has one, puts it."""
    attachment = lookup(attachment_key(workload.key))
    if not isinstance(attachment, Attachment):
        return workload
    return replace(
        workload,
        node=attachment.node,
        interface_name=attachment.interface_name,
        mac=attachment.mac or workload.mac,
        addresses=attachment.addresses or workload.addresses,
        names=attachment.names or workload.names,
    )


def attached_by(attachment: Key, objects: Mapping[Key, Object], *more_kinds: str) -> list[Key]:
    """The workloads that an Attachment with this key places."""
    _, namespace, name = attachment
    # A plain tuple equals its key, and is far quicker to make.
    keys: list[Any] = [(kind, namespace, name) for kind in WORKLOAD_KINDS + more_kinds]
    return [objects[key].key for key in keys if key in objects]


def entity_dependencies(item: Object) -> tuple[Key, ...]:
    """The keys that `entity_of` looks up, but for that of a workload's own Attachment."""
    keys = _dependencies_of(_profile_names(item))
    return (*keys, tunnel_key(item.node)) if isinstance(item, HostEndpoint) else keys


@lru_cache(maxsize=1024)
def _dependencies_of(profiles: tuple[str, ...]) -> tuple[Key, ...]:
    return tuple(key for name in profiles for key in profile_dependencies(name))


def entity_of(item: Object, lookup: Lookup) -> Entity | None:
    """None for what no selector can match: other kinds, and host-network or finished pods."""
    return EntityMaker(lookup).make(item)


def effective_labels(item: Workload | HostEndpoint | NetworkSet, lookup: Lookup) -> Labels:
    return EntityMaker(lookup).labels_of(item)


class EntityMaker:
    """`entity_of` for many objects, while none changes. Replicas inherit their labels once."""

    def __init__(self, lookup: Lookup) -> None:
        self._lookup = lookup
        self._labels: dict[tuple[object, ...], Labels] = {}
        self._inherited: dict[tuple[str, ...], dict[str, str]] = {}

    def make(self, item: Object) -> Entity | None:
        if isinstance(item, Workload):
            return self._of_workload(item)
        key = item.key
        if isinstance(item, NetworkSet):
            return Entity(key, self.labels_of(item), domains=item.domains, networks=item.nets)
        if isinstance(item, HostEndpoint):
            # A host must not slip out of the rules about it by speaking through its tunnel.
            tunnel = self._lookup(tunnel_key(item.node))
            addresses = item.addresses + (tunnel.addresses if isinstance(tunnel, Tunnel) else ())
            return Entity(key, self.labels_of(item), addresses, item.ports, endpoint=item)
        if isinstance(item, Node):
            own = labels.prefixed(labels.NODE_PREFIX, item.labels)
            return Entity(key, Labels({**own, labels.ROLE: "node"}), item.addresses)
        if isinstance(item, Backends):
            service = f"{key.namespace}/{item.service}"
            own = Labels({labels.ROLE: "backend", labels.BACKEND_OF: service})
            ports = tuple(NamedPort(BACKEND_PORT, *pair) for pair in item.ports)
            return Entity(key, own, item.addresses, ports)
        return None

    def _of_workload(self, item: Workload) -> Entity | None:
        if item.host_network or item.finished:
            return None
        item = attached(item, self._lookup)
        scope = item.key.namespace, item.profiles, item.orchestrator, item.service_account
        inputs = *scope, *item.labels.items()
        effective = self._labels.get(inputs)
        if effective is None:
            effective = self._labels[inputs] = self.labels_of(item)
        return Entity(item.key, effective, item.addresses, item.ports, (), item)

    def labels_of(self, item: Workload | HostEndpoint | NetworkSet) -> Labels:
        """An own label beats an inherited one, and an earlier profile a later one."""
        result = dict(self._inherited_from(_profile_names(item)))
        if not item.key.namespace:
            return Labels(result | item.labels)
        # Whoever may write in one namespace must not be able to pose as another, or as an account.
        for key, value in item.labels.items():
            if not key.startswith(_INHERITED_ONLY) and key != labels.ORCHESTRATOR:
                result[key] = value
        result[labels.NAMESPACE] = item.key.namespace
        if isinstance(item, Workload):
            if item.orchestrator:
                result[labels.ORCHESTRATOR] = item.orchestrator
            if item.service_account:
                result[labels.SERVICE_ACCOUNT] = item.service_account
        return shared_labels(result)

    def _inherited_from(self, profiles: tuple[str, ...]) -> dict[str, str]:
        if profiles not in self._inherited:
            inherited = self._inherited[profiles] = {}
            for name in reversed(profiles):
                if profile := find_profile(name, self._lookup):
                    inherited.update(profile.labels)
        return self._inherited[profiles]


def _profile_names(item: Object) -> tuple[str, ...]:
    if isinstance(item, Workload | HostEndpoint):
        return item.profiles
    if isinstance(item, NetworkSet) and item.key.namespace:
        return (namespace_profile(item.key.namespace),)
    return ()
