"""What hosts do to a packet besides judging it: published ports, outgoing NAT and VXLAN."""

from collections.abc import Mapping
from dataclasses import replace
from ipaddress import ip_network

from ripstop.policy.base import Key, Object
from ripstop.policy.directory import Directory
from ripstop.policy.flow import End, Flow
from ripstop.policy.inventory import IPPool, PublishedPort, Tunnel, Workload
from ripstop.policy.network import Address, Network

_SUBNET_LENGTHS = {4: 24, 6: 64}
"""Manifests give no host's subnet. This matters only among hosts that all have a tunnel."""


class Routing:
    def __init__(self, objects: Mapping[Key, Object], directory: Directory) -> None:
        self._directory = directory
        self.pools = [o for o in objects.values() if isinstance(o, IPPool) and o.is_inside]
        self._tunnels = {o.key.name: o.addresses for o in objects.values() if isinstance(o, Tunnel)}
        self._host_addresses: dict[str, tuple[Address, ...]] = {}
        for host in directory.hosts.values():
            self._host_addresses.setdefault(host.node, host.addresses)
        self._published: dict[str, list[tuple[PublishedPort, End]]] = {}
        # Of two claims to a port, a host takes the one on the interface that sorts first.
        for end, workload in sorted(_workloads(directory), key=lambda pair: pair[1].interface_name):
            for port in workload.published if end.node else ():
                self._published.setdefault(end.node, []).append((port, end))
        self._floating: dict[Address, End] = {}
        claims = [(nat, end) for end, workload in _workloads(directory) for nat in workload.nats]
        # Of two claims to an external address, a host takes the lowest internal one.
        for nat, end in sorted(claims, key=lambda claim: int(claim[0].internal)):
            if end.node:
                self._floating.setdefault(nat.external, replace(end, addresses=(nat.internal,)))

    def published_on(self, node: str) -> list[tuple[PublishedPort, End]]:
        return self._published.get(node, [])

    def published(self, host: End, ip_version: int) -> list[tuple[PublishedPort, End]]:
        """The ports at this address of a host that lead to workloads."""
        address = host.address(ip_version)
        found: dict[tuple[int, int], tuple[PublishedPort, End]] = {}
        for port, workload in self._published.get(host.node, ()) if host.is_host else ():
            has_family = workload.address(ip_version) or not workload.addresses
            if has_family and port.is_at(address, ip_version):
                found.setdefault((port.protocol, port.host_port), (port, workload))
        return list(found.values())

    def translated(self, flow: Flow) -> Flow | None:
        """The flow after DNAT, if it is to a published port."""
        for port, workload in self.published(flow.destination, flow.version):
            if (port.protocol, port.host_port) == (flow.protocol, flow.port):
                return replace(flow, destination=workload, port=port.port, ip_version=flow.version)
        return None

    def floating(self, flow: Flow) -> tuple[End, End] | None:
        """For an external address of `ipNATs`: the host that takes it, and the workload."""
        address = flow.destination.address(flow.version)
        if address is None or flow.destination.node or address not in self._floating:
            return None
        workload = self._floating[address]
        uplink = self._directory.uplink(workload.node)
        return End(flow.destination.name, (address,), uplink, workload.node, True), workload

    def pool_of(self, address: Address | None) -> IPPool | None:
        return next((pool for pool in self.pools if address and address in pool.cidr), None)

    def masquerader(self, source: End, ip_version: int) -> End | None:
        """The host whose address a workload's packets get on their way out of the cluster.

        That comes after the sender's policy, so only untracked policy sees it, in the replies.
        """
        pool = None if source.is_host else self.pool_of(source.address(ip_version))
        if not (pool and pool.nat_outgoing and (uplink := self._directory.uplink(source.node))):
            return None
        return next((end for end in self._directory.hosts.values() if end.entity is uplink), None)

    def is_outside(self, end: End, ip_version: int) -> bool:
        return not (end.entity or end.is_host or self.pool_of(end.address(ip_version)))

    def is_tunnelled(self, source: End, destination: End, ip_version: int) -> bool:
        """Between two hosts' workloads, or a workload and another host."""
        nodes = source.node, destination.node
        if nodes[0] == nodes[1] or not all(node in self._tunnels for node in nodes):
            return False
        workload = source if destination.is_host else destination
        pool = None if workload.is_host else self.pool_of(workload.address(ip_version))
        if pool and pool.tunnel_mode == "CrossSubnet":
            subnets = [self._subnet(node, ip_version) for node in nodes]
            return None in subnets or subnets[0] != subnets[1]
        return pool is not None and pool.tunnel_mode == "Always"

    def through_tunnel(self, host: End) -> End:
        """A host as it opens a connection through VXLAN: from the device, with its address."""
        addresses = self._tunnels.get(host.node, ())
        return replace(host, addresses=addresses, entity=self._directory.wildcard(host.node))

    def is_at_tunnel(self, host: End) -> bool:
        return any(each in self._tunnels.get(host.node, ()) for each in host.addresses)

    def has_tunnel(self, end: End) -> bool:
        return end.node in self._tunnels

    def _subnet(self, node: str, ip_version: int) -> Network | None:
        own = (a for a in self._host_addresses.get(node, ()) if a.version == ip_version)
        address = next(own, None)
        return ip_network((address, _SUBNET_LENGTHS[ip_version]), strict=False) if address else None


def _workloads(directory: Directory) -> list[tuple[End, Workload]]:
    return [
        (end, end.entity.endpoint)
        for end in directory.workloads.values()
        if end.entity and isinstance(end.entity.endpoint, Workload)
    ]
