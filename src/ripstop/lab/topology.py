"""The lab's namespaces and the links between them. No firewall, and no way to the real network.

    workload ─┐                 ┌─ workload
    workload ─ host ─ outside ─ host ─ workload

`outside` routes between the hosts, and stands in for every other address. Neighbours are all
permanent, so that a first packet is as quick as any other.
"""

import subprocess
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import NamedTuple

from ripstop.kernel.neighbours import Neighbour
from ripstop.kernel.netns import NetNamespace
from ripstop.kernel.network import Network
from ripstop.kernel.routes import Route
from ripstop.kernel.veth import create_veth
from ripstop.lab import LabError
from ripstop.lab.probes import NetnsAddress
from ripstop.policy.network import Address, host_network

_HOST_MAC, _OUTSIDE_MAC = "02:00:00:00:00:02", "02:00:00:00:00:01"
_GATEWAYS = {4: "169.254.0.1", 6: "fe80::1"}
_EVERYWHERE = {4: "0.0.0.0/0", 6: "::/0"}
_FORWARDING = {4: "ipv4/ip_forward", 6: "ipv6/conf/all/forwarding"}
_LOOPBACK_INDEX = 1
_FIRST_TABLE = 1000


class Uplink(NamedTuple):
    """One of a host's interfaces."""

    name: str
    addresses: tuple[Address, ...]


@dataclass(frozen=True, slots=True)
class HostPlan:
    name: str
    uplinks: tuple[Uplink, ...]
    """The first carries the workloads' traffic; any other only that of its own addresses."""


@dataclass(frozen=True, slots=True)
class WorkloadPlan:
    name: str
    host: str
    interface: str
    mac: str
    addresses: tuple[Address, ...]


@dataclass(slots=True)
class Machine:
    namespace: NetNamespace
    network: Network
    ports: list[int] = field(default_factory=list)
    """For each uplink, the index of its other end."""


class Topology(ExitStack):
    """A host has no route to its own workloads: adding those is its agent's job."""

    def __init__(self, ip_versions: Sequence[int] = (4,)) -> None:
        super().__init__()
        self._ip_versions = ip_versions
        self._owners: dict[Address, NetNamespace] = {}
        self._port_count = 0
        self.hosts: dict[str, Machine] = {}
        self.workloads: dict[str, NetNamespace] = {}
        self.outside = self._new_machine()
        for version in ip_versions:
            self.outside.network.sysctls.write(_FORWARDING[version], "1")

    def add_host(self, plan: HostPlan) -> None:
        host = self.hosts[plan.name] = self._new_machine()
        for position, uplink in enumerate(plan.uplinks):
            self._add_uplink(host, uplink, position)

    def add_workload(self, plan: WorkloadPlan) -> None:
        host = self.hosts[plan.host]
        namespace = self.workloads[plan.name] = self.enter_context(NetNamespace.create())
        addresses = map(str, plan.addresses)
        create_veth(host.network, namespace, plan.interface, addresses, mac=plan.mac)
        for address in plan.addresses:
            self._route_to(address, host.ports[0], namespace)

    def locate(self, address: Address) -> NetnsAddress:
        """Where an address is. One that is nobody's becomes an address of `outside`."""
        if address not in self._owners:
            self.outside.network.addresses.add(_LOOPBACK_INDEX, str(address))
            self._owners[address] = self.outside.namespace
        return NetnsAddress(self._owners[address], address)

    def _new_machine(self) -> Machine:
        namespace = self.enter_context(NetNamespace.create())
        network = self.enter_context(Network(namespace))
        network.links.change(_LOOPBACK_INDEX, up=True)
        if 6 in self._ip_versions:
            network.sysctls.write("ipv6/conf/default/accept_dad", "0")
        return Machine(namespace, network)

    def _add_uplink(self, host: Machine, uplink: Uplink, position: int) -> None:
        outside = self.outside.network
        self._port_count += 1
        port = outside.links.add_veth(
            f"port{self._port_count}",
            uplink.name,
            peer_namespace=host.namespace,
            mac=_OUTSIDE_MAC,
            peer_mac=_HOST_MAC,
        )
        host.ports.append(port.index)
        index = host.network.links.get(uplink.name).index
        outside.links.change(port.index, up=True)
        host.network.links.change(index, up=True)
        # Asking for a link makes the kernel act on its new carrier now, not within a second.
        outside.links.get(port.name)
        host.network.links.get(uplink.name)
        for version in self._ip_versions:
            gateway = _GATEWAYS[version]
            host.network.neighbours.replace(Neighbour(index, gateway, _OUTSIDE_MAC))
            default = Route(_EVERYWHERE[version], index, gateway, onlink=True, metric=position + 1)
            host.network.routes.replace(default)
        for address in uplink.addresses:
            host.network.addresses.add(index, str(address))
            self._route_to(address, port.index, host.namespace)
            if position:
                _send_by(host.namespace, address, uplink.name, _FIRST_TABLE + position)

    def _route_to(self, address: Address, port: int, owner: NetNamespace) -> None:
        self.outside.network.neighbours.replace(Neighbour(port, str(address), _HOST_MAC))
        self.outside.network.routes.replace(Route(str(host_network(address)), port))
        self._owners[address] = owner


def _send_by(host: NetNamespace, source: Address, uplink: str, table: int) -> None:
    """What comes from this address leaves by its own interface, unless it is for a workload."""
    gateway, selector = _GATEWAYS[source.version], ["from", str(source)]
    commands = (
        ["route", "replace", "default", "via", gateway, "dev", uplink, "onlink", "table", table],
        ["rule", "add", *selector, "priority", 2, "lookup", table],
        ["rule", "add", *selector, "priority", 1, "lookup", "main", "suppress_prefixlength", 0],
    )
    with host.entered():
        for command in commands:
            arguments = ["ip", f"-{source.version}", *map(str, command)]
            done = subprocess.run(arguments, capture_output=True, text=True)
            if done.returncode:
                raise LabError(f"cannot give a host a second interface: {done.stderr.strip()}")
