"""Turns pools, hosts and blocks into routes, the VXLAN device and outgoing NAT."""

from collections.abc import Iterator
from dataclasses import dataclass
from ipaddress import IPv6Address
from typing import NamedTuple

from ripstop.agent.manager import Manager, PeriodicCheck
from ripstop.agent.overlay.plan import Cluster, Plan, make_plan
from ripstop.agent.overlay.uplink import Uplink, find_uplinks
from ripstop.host.encryption import Phase
from ripstop.host.marks import Marks
from ripstop.host.settings import OVERLAY_DEVICE, DataplaneSettings
from ripstop.kernel.links import Link
from ripstop.kernel.monitor import InterfaceUpdate
from ripstop.kernel.neighbours import Neighbour
from ripstop.kernel.owned import exchange
from ripstop.kernel.reconciler import Reconciler
from ripstop.kernel.route_rules import RouteRule
from ripstop.kernel.routes import RIPSTOP, RT_TABLE_MAIN, Route
from ripstop.kernel.tunnel import Tunnel, mac_of
from ripstop.messages import dataplane_pb2 as pb

# After a local workload's own route, should both name one address.
METRIC = 83
_LINK_LOCAL = 0xFE80 << 112
_TABLES = {"Always": 4082, "CrossSubnet": 4083}
"""For workloads' routes to other hosts. In the main table they would catch the tunnel itself."""


@dataclass(frozen=True, slots=True)
class HostNetwork:
    """What the rest of the agent needs to know of the host's place in the network."""

    ipv4_address: str = ""
    ipv6_address: str = ""
    workload_mtu: int = 0
    tunnel_versions: frozenset[int] = frozenset()
    """The IP versions in which the host needs a tunnel address."""
    tunnel_addresses: frozenset[str] = frozenset()
    """Those that it has. Losing one, with its pool, is a reason to ask again."""
    problem: str = ""


class Overlay(NamedTuple):
    """How the others are reached without encryption. Each change makes a new one."""

    uplinks: dict[int, Uplink]
    cluster: Cluster
    plan: Plan


class OverlayManager(Manager):
    def __init__(self, kernel: Reconciler, settings: DataplaneSettings) -> None:
        self.host_network = HostNetwork()
        self.overlay: Overlay | None = None
        self._encrypts = False
        self._kernel = kernel
        self._settings = settings
        self._cluster = Cluster()
        self._uplinks: dict[int, Uplink] = {}
        self._device: Link | None = None
        self._needs_device = False
        self._routes: set[Route] = set()
        self._route_rules: set[RouteRule] = set()
        self._neighbours: set[Neighbour] = set()
        self._uplinks_stale = self._plan_stale = True

    @property
    def awaits_device(self) -> bool:
        """Routes through the tunnel can be declared only once the kernel has named its device."""
        return self._needs_device and not (self._device and self._device.admin_up)

    def on_update(self, update: object) -> None:
        match update:
            case Phase():
                self._encrypts = bool(update.generations)
            case pb.PoolUpdate():
                self._cluster.pools[update.id] = update.pool
            case pb.PoolRemove():
                self._cluster.pools.pop(update.id, None)
            case pb.HostUpdate():
                self._cluster.hosts[update.hostname] = update
            case pb.HostRemove():
                self._cluster.hosts.pop(update.hostname, None)
            case pb.RouteUpdate():
                self._cluster.routes[update.dst] = update
            case pb.RouteRemove():
                self._cluster.routes.pop(update.dst, None)
            case InterfaceUpdate() if update.name == OVERLAY_DEVICE:
                if self._device:
                    self._kernel.sysctls.forget(self._device.index)
                self._device = update.link
                self._kernel.tunnel.check()
            case InterfaceUpdate() if not update.name.startswith(self._settings.interface_prefixes):
                self._uplinks_stale = True
            case PeriodicCheck():
                # At boot, the default route may come after the last word about its interface.
                self._uplinks_stale |= not self._uplinks
                return
            case _:
                return
        self._plan_stale = True

    def complete_deferred_work(self) -> None:
        settings, kernel = self._settings, self._kernel
        if not settings.node:
            return
        if self._uplinks_stale:
            self._uplinks = find_uplinks(
                kernel.network,
                settings.interface_prefixes,
                settings.addresses,
                settings.controllers,
            )
            self._uplinks_stale, self._plan_stale = False, True
        if not self._plan_stale:
            return
        plan = make_plan(settings.node, self._uplinks, self._cluster)
        kernel.rules.set_pools(plan.masquerade)
        kernel.rules.set_vxlan_peers(plan.tunnel_peers or None)
        kernel.tunnel.set_desired(tunnel := self._tunnel(plan))
        self._needs_device = tunnel is not None
        routes, neighbours = set(_plain_routes(plan)), set()
        if self._device and self._device.admin_up:
            index = self._device.index
            tables = {_TABLES[mode]: hosts for mode, hosts in plan.tunnelled_hosts.items()}
            for table, destinations in {RT_TABLE_MAIN: plan.tunnelled, **tables}.items():
                for destination, peer in destinations.items():
                    via = _gateway(destination, peer)
                    onlink = ":" not in via
                    routes.add(Route(destination, index, via, onlink, METRIC, RIPSTOP, table=table))
                    neighbours.add(Neighbour(index, via, mac_of(peer), RIPSTOP))
            # Another host answers through the tunnel from an address that is routed past it.
            kernel.sysctls.set_desired(index, {f"ipv4/conf/{OVERLAY_DEVICE}/rp_filter": "2"})
        self._route_rules = exchange(kernel.route_rules, self._route_rules, self._rules(plan))
        self._routes = exchange(kernel.routes, self._routes, routes)
        self._neighbours = exchange(kernel.neighbours, self._neighbours, neighbours)
        self.host_network = self._host_network(plan)
        self.overlay = Overlay(self._uplinks, self._cluster, plan)
        self._plan_stale = False

    def _rules(self, plan: Plan) -> set[RouteRule]:
        mark = Marks(self._settings.mark_mask).tunnel
        return {
            RouteRule(pool.cidr, mark, _TABLES[pool.vxlan_mode])
            for pool in self._cluster.pools.values()
            if pool.vxlan_mode in plan.tunnelled_hosts
        }

    def _tunnel(self, plan: Plan) -> Tunnel | None:
        if not plan.underlay or not plan.tunnel_peers:
            return None
        return Tunnel(
            local=str(plan.underlay.address.ip),
            port=self._settings.vxlan_port,
            mtu=plan.workload_mtu,
            peers=frozenset(plan.tunnel_peers),
            addresses=frozenset(plan.tunnel_addresses),
        )

    def _host_network(self, plan: Plan) -> HostNetwork:
        addresses = {version: str(uplink.address.ip) for version, uplink in self._uplinks.items()}
        others = self._cluster.hosts.keys() - {self._settings.node}
        problem = ""
        if not addresses and self._settings.addresses:
            problem = f"no interface has the --address {', '.join(self._settings.addresses)}"
        elif not addresses and others and self._cluster.pools:
            problem = "cannot tell where the other hosts reach this one; give --address"
        return HostNetwork(
            addresses.get(4, ""),
            addresses.get(6, ""),
            min(plan.workload_mtu, plan.wireguard_mtu) if self._encrypts else plan.workload_mtu,
            frozenset(plan.tunnel_versions),
            frozenset(plan.tunnel_addresses),
            problem,
        )


def _plain_routes(plan: Plan) -> Iterator[Route]:
    for destination, (gateway, uplink) in plan.direct.items():
        yield Route(destination, uplink.index, gateway, metric=METRIC, protocol=RIPSTOP)
    # Else a packet for an unused address would go back out, and round in a loop.
    for block in plan.own_blocks:
        yield Route(block, metric=METRIC, protocol=RIPSTOP, blackhole=True)


def _gateway(destination: str, peer: str) -> str:
    """It never travels: it only leads to the neighbour entry with the peer's MAC."""
    if ":" in destination:
        return str(IPv6Address(_LINK_LOCAL | int(mac_of(peer).replace(":", ""), 16)))
    return destination.partition("/")[0] if ":" in peer else peer
