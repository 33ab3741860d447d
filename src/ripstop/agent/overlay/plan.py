"""How this host reaches each block of each pool. Pure."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from ipaddress import ip_address, ip_network

from ripstop.agent.overlay.uplink import Uplink
from ripstop.messages import dataplane_pb2 as pb

_VXLAN_OVERHEAD = {4: 50, 6: 70}
_WIREGUARD_OVERHEAD = {4: 60, 6: 80}
_DEFAULT_MTU, _MIN_IPV6_MTU = 1500, 1280

_network = lru_cache(maxsize=1 << 14)(ip_network)
_address = lru_cache(maxsize=1 << 13)(ip_address)


@dataclass
class Cluster:
    """What the controller has said, each by its name."""

    pools: dict[str, pb.Pool] = field(default_factory=dict)
    hosts: dict[str, pb.HostUpdate] = field(default_factory=dict)
    routes: dict[str, pb.RouteUpdate] = field(default_factory=dict)


@dataclass
class Plan:
    underlay: Uplink | None
    """What carries the tunnel."""
    workload_mtu: int
    direct: dict[str, tuple[str, Uplink]] = field(default_factory=dict)
    """By destination: the other host's address, on a subnet of ours."""
    tunnelled: dict[str, str] = field(default_factory=dict)
    tunnelled_hosts: dict[str, dict[str, str]] = field(default_factory=dict)
    """By VXLAN mode: the hosts' own addresses that its workloads reach by the tunnel, and where."""
    own_blocks: list[str] = field(default_factory=list)
    tunnel_peers: set[str] = field(default_factory=set)
    tunnel_versions: set[int] = field(default_factory=set)
    tunnel_addresses: set[str] = field(default_factory=set)
    masquerade: dict[str, bool] = field(default_factory=dict)
    """Traffic from a True network to somewhere in none of these gets the host's address."""

    @property
    def wireguard_mtu(self) -> int:
        if not self.underlay:
            return _DEFAULT_MTU - _WIREGUARD_OVERHEAD[6]
        overhead = _WIREGUARD_OVERHEAD[self.underlay.address.version]
        return max(self.underlay.mtu - overhead, _MIN_IPV6_MTU)


def make_plan(node: str, uplinks: Mapping[int, Uplink], cluster: Cluster) -> Plan:
    underlay = uplinks.get(4) or uplinks.get(6)
    plan = Plan(underlay, _workload_mtu(underlay, cluster))
    plan.masquerade = {pool.cidr: pool.masquerade for pool in cluster.pools.values()}
    for name, host in cluster.hosts.items():
        if name != node:
            _add_peer(plan, uplinks, host, cluster)
    if cluster.pools:
        _add_host_addresses(plan, node, uplinks, cluster)
    for route in cluster.routes.values():
        if route.dst_node_name != node:
            _add_remote_route(plan, uplinks, route, cluster)
        elif route.is_tunnel_address:
            plan.tunnel_addresses.add(route.dst.partition("/")[0])
        elif _network(route.dst).num_addresses > 1:
            plan.own_blocks.append(route.dst)
    return plan


def _workload_mtu(underlay: Uplink | None, cluster: Cluster) -> int:
    """Leaves room for VXLAN unless it is ruled out, since a running workload keeps its MTU."""
    mtu, version = (underlay.mtu, underlay.address.version) if underlay else (_DEFAULT_MTU, 4)
    if cluster.pools and all(pool.vxlan_mode in ("", "Never") for pool in cluster.pools.values()):
        return mtu
    return mtu - _VXLAN_OVERHEAD[version]


def _address_of(host: pb.HostUpdate, version: int) -> str:
    return host.ipv4_addr if version == 4 else host.ipv6_addr


def _is_same_subnet(uplinks: Mapping[int, Uplink], host: pb.HostUpdate, version: int) -> bool:
    address = _address_of(host, version)
    return bool(
        address and version in uplinks and _address(address) in uplinks[version].address.network
    )


def _needs_tunnel(uplinks: Mapping[int, Uplink], host: pb.HostUpdate, pool: pb.Pool) -> bool:
    if pool.vxlan_mode == "CrossSubnet":
        return not _is_same_subnet(uplinks, host, _network(pool.cidr).version)
    return pool.vxlan_mode == "Always"


def _vtep_of(plan: Plan, host: pb.HostUpdate) -> str:
    return _address_of(host, plan.underlay.address.version) if plan.underlay else ""


def _add_peer(
    plan: Plan, uplinks: Mapping[int, Uplink], host: pb.HostUpdate, cluster: Cluster
) -> None:
    tunnelled = (pool for pool in cluster.pools.values() if _needs_tunnel(uplinks, host, pool))
    versions = {_network(pool.cidr).version for pool in tunnelled}
    if versions and (vtep := _vtep_of(plan, host)):
        plan.tunnel_peers.add(vtep)
        plan.tunnel_versions |= versions


def _add_host_addresses(
    plan: Plan, node: str, uplinks: Mapping[int, Uplink], cluster: Cluster
) -> None:
    """A workload reaches a host the way it reaches that host's workloads: with its own address."""
    owners: dict[str, list[pb.HostUpdate]] = {}
    for host in cluster.hosts.values():
        addresses = filter(None, (host.ipv4_addr, host.ipv6_addr, *host.declared_addrs))
        for address in {str(_network(each)) for each in addresses}:
            owners.setdefault(address, []).append(host)
    for address, [host, *others] in owners.items():
        plan.masquerade.setdefault(address, False)
        # Only the network knows where an address is that floats between hosts.
        if others or host.hostname == node or not (vtep := _vtep_of(plan, host)):
            continue
        for pool in cluster.pools.values():
            is_same_family = _network(pool.cidr).version == _network(address).version
            if is_same_family and _needs_tunnel(uplinks, host, pool):
                plan.tunnelled_hosts.setdefault(pool.vxlan_mode, {})[address] = vtep


def _add_remote_route(
    plan: Plan, uplinks: Mapping[int, Uplink], route: pb.RouteUpdate, cluster: Cluster
) -> None:
    first, host = _network(route.dst).network_address, cluster.hosts.get(route.dst_node_name)
    pool = next((pool for pool in cluster.pools.values() if first in _network(pool.cidr)), None)
    if host is None or pool is None:
        return
    if _needs_tunnel(uplinks, host, pool):
        if vtep := _vtep_of(plan, host):
            plan.tunnelled[route.dst] = vtep
    elif _is_same_subnet(uplinks, host, first.version):
        plan.direct[route.dst] = _address_of(host, first.version), uplinks[first.version]
