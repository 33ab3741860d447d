"""The objects that policies speak about, as their documents describe them."""

from dataclasses import dataclass
from typing import NamedTuple

from ripstop.policy.base import Object
from ripstop.policy.labels import NO_LABELS, Labels
from ripstop.policy.network import Address, NamedPort, Network
from ripstop.policy.selector import ALL, Selector

ALL_INTERFACES = "*"
WORKLOAD_KINDS = (
    "Pod",
    "WorkloadEndpoint",
    "Deployment",
    "StatefulSet",
    "DaemonSet",
    "CronJob",
    "Job",
    "ReplicaSet",
    "ReplicationController",
    "DeploymentConfig",
    "Rollout",
    "Prometheus",
    "PrometheusAgent",
    "Alertmanager",
    "ThanosRuler",
    "Cluster",
)
POSSIBLE_POD = "PossiblePod"
"""The kind of a pod that is not in the files."""


class Nat(NamedTuple):
    internal: Address
    external: Address


class PublishedPort(NamedTuple):
    protocol: int
    host_address: Address | None
    """None is every address of the host; `0.0.0.0` and `::` are every one of that family."""
    host_port: int
    port: int

    def is_at(self, address: Address | None, ip_version: int) -> bool:
        own = self.host_address
        return own is None or own == address or (own.is_unspecified and own.version == ip_version)

    def clashes_with(self, other: "PublishedPort") -> bool:
        if (self.protocol, self.host_port) != (other.protocol, other.host_port):
            return False
        mine, theirs = self.host_address, other.host_address
        if mine is None or theirs is None:
            return True
        return self.is_at(theirs, theirs.version) or other.is_at(mine, mine.version)


@dataclass(frozen=True, slots=True)
class Workload(Object):
    """A pod, the pods of a controller taken as one, or a WorkloadEndpoint."""

    labels: Labels = NO_LABELS
    addresses: tuple[Address, ...] = ()
    ports: tuple[NamedPort, ...] = ()
    profiles: tuple[str, ...] = ()
    service_account: str = ""
    orchestrator: str = ""
    node: str = ""
    interface_name: str = ""
    mac: str = ""
    nats: tuple[Nat, ...] = ()
    allowed_source_prefixes: tuple[Network, ...] = ()
    published: tuple[PublishedPort, ...] = ()
    host_network: bool = False
    """It shares its host's addresses, and is no endpoint."""
    finished: bool = False
    """It has ended, and its address may already be another's."""
    names: tuple[str, ...] = ()
    """What it is called in DNS. Only a workload with a name may ask its host's resolver."""
    is_container: bool = False
    """A runtime attached it, and it is no pod. Then its host's policy protects it, and holds it."""
    ordinals: range = range(0)
    """Those of a StatefulSet's pods. Its labels are the first one's."""
    known_as: str = ""
    """The name that an operator gives its pods, where that is not the key's."""


@dataclass(frozen=True, slots=True)
class Attachment(Object):
    """Places the workload of the same namespace and name."""

    node: str
    interface_name: str
    mac: str = ""
    addresses: tuple[Address, ...] = ()
    names: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Tunnel(Object):
    """The addresses from which the host of this name speaks through VXLAN."""

    addresses: tuple[Address, ...] = ()


@dataclass(frozen=True, slots=True)
class HostEndpoint(Object):
    labels: Labels = NO_LABELS
    addresses: tuple[Address, ...] = ()
    ports: tuple[NamedPort, ...] = ()
    profiles: tuple[str, ...] = ()
    node: str = ""
    interface_name: str = ""
    open_loopback: bool = False
    """It is for all interfaces, but leaves the host's traffic to itself alone."""
    generated: bool = False
    """Made by `up` or `join`, so not bound to Calico's verdicts: it also judges Docker's ports."""


@dataclass(frozen=True, slots=True)
class StagedHostEndpoint(Object):
    """A proposal. It polices nothing, and no selector matches it."""

    endpoint: HostEndpoint


@dataclass(frozen=True, slots=True)
class NetworkSet(Object):
    labels: Labels = NO_LABELS
    nets: tuple[Network, ...] = ()
    domains: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Node(Object):
    labels: Labels = NO_LABELS
    addresses: tuple[Address, ...] = ()


@dataclass(frozen=True, slots=True)
class Namespace(Object):
    labels: Labels = NO_LABELS


@dataclass(frozen=True, slots=True)
class ServiceAccount(Object):
    labels: Labels = NO_LABELS


class ServicePort(NamedTuple):
    protocol: int
    target: int | str
    port: int = 0
    name: str = ""


@dataclass(frozen=True, slots=True)
class Service(Object):
    selector: Labels = NO_LABELS
    ports: tuple[ServicePort, ...] = ()
    addresses: tuple[Address, ...] = ()
    """Its ClusterIPs."""
    is_headless: bool = False
    alias: str = ""
    """The name that it only stands for, as one of type ExternalName does."""


@dataclass(frozen=True, slots=True)
class Backends(Object):
    """An EndpointSlice or Endpoints object: addresses behind a Service of its namespace."""

    service: str = ""
    addresses: tuple[Address, ...] = ()
    ports: tuple[tuple[int, int], ...] = ()
    """Pairs of protocol and port."""
    named: tuple[NamedPort, ...] = ()
    """The same, under the names of the Service's ports."""


@dataclass(frozen=True, slots=True)
class IPPool(Object):
    cidr: Network
    block_size: int
    vxlan_mode: str = "Never"
    ipip_mode: str = "Never"
    nat_outgoing: bool = False
    disabled: bool = False
    automatic: bool = True
    node_selector: Selector = ALL
    namespace_selector: Selector = ALL
    allowed_uses: tuple[str, ...] = ("Workload", "Tunnel")

    @property
    def is_inside(self) -> bool:
        """A load balancer's address is outside the cluster, so outgoing NAT applies towards it."""
        return set(self.allowed_uses) != {"LoadBalancer"}

    @property
    def tunnel_mode(self) -> str:
        """There is no IP-in-IP here; VXLAN in the same mode gives the same reach."""
        return self.ipip_mode if self.vxlan_mode == "Never" else self.vxlan_mode
