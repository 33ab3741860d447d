"""The traffic that Ripstop needs other firewalls to let through, as found in the kernel."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network
from typing import Literal

from ripstop.host.encryption import WIREGUARD_DEVICE, WIREGUARD_PORT
from ripstop.host.interfaces import Bridge
from ripstop.host.settings import OVERLAY_DEVICE, DataplaneSettings
from ripstop.kernel.bridges import find_bridges
from ripstop.kernel.controller_ports import ControllerPorts
from ripstop.kernel.listeners import listening
from ripstop.kernel.network import Network
from ripstop.kernel.other_firewalls.tables import Address, Packet
from ripstop.kernel.routes import RIPSTOP
from ripstop.rules.dns import LISTENER, LISTENER_PORT

MAX_PEERS = 16
"""Of the tunnel's peers, so many are tried."""

_ANY_PORT = 49153
"""Stands for the ports that no rule names."""
_ANY_INTERFACE = "uplink"

Ways = tuple[Packet, ...]
"""One packet, by each interface that it may take. It is enough that one passes."""


@dataclass(frozen=True)
class Traffic:
    name: str
    kind: Literal["workloads", "dns", "in", "out"]
    protocol: str = ""
    port: int = 0
    is_in_use: bool = True
    packets: tuple[Ways, ...] = field(default=(), compare=False)


def needed_traffic(settings: DataplaneSettings) -> list[Traffic]:
    """Raises OSError."""
    with Network() as network:
        host = _Host(network, settings)
        return [*host.workloads(), *host.vxlan(), *host.wireguard(), *host.controllers()]


class _Host:
    def __init__(self, network: Network, settings: DataplaneSettings) -> None:
        self._network = network
        self._settings = settings
        links = network.links.all()
        self._names = {link.index: link.name for link in links}
        bridges = (name for name, kind in find_bridges(links).items() if kind is not Bridge.OTHER)
        inner = {"lo", OVERLAY_DEVICE, *bridges}
        own = ((ip_address(a.ip), self._names.get(a.index, "lo")) for a in network.addresses.all())
        self._uplinks = {
            address: name
            for address, name in own
            if name not in inner and not address.is_link_local
            if not name.startswith(settings.interface_prefixes)
        }

    def _interfaces(self, family: int, address: Address | None = None) -> list[str]:
        """The one that has the address, or else all that lead to other machines."""
        if address and address in self._uplinks:
            return [self._uplinks[address]]
        found = {name for each, name in self._uplinks.items() if each.version == family}
        return sorted(found) or [_ANY_INTERFACE]

    def _ways(self, packet: Packet, own: Address | None = None) -> Ways:
        names = self._interfaces(packet.family, own)
        if packet.hook == "input" or (packet.hook == "forward" and packet.out_interface):
            return tuple(packet._replace(in_interface=name) for name in names)
        return tuple(packet._replace(out_interface=name) for name in names)

    def _samples(self) -> dict[tuple[int, str], tuple[str, Address]]:
        """A workload of each family and prefix: its interface and its address."""
        routes = (r for r in self._network.routes.all() if r.protocol == RIPSTOP and not r.gateway)
        found: dict[tuple[int, str], tuple[str, Address]] = {}
        for route in routes:
            name, address = self._names.get(route.index, ""), route.destination.partition("/")[0]
            for prefix in filter(name.startswith, self._settings.interface_prefixes):
                found[ip_address(address).version, prefix] = name, ip_address(address)
        return found

    def workloads(self) -> Iterator[Traffic]:
        samples = self._samples()
        stand_ins = [(f"{p}0", ip_address("192.0.2.0")) for p in self._settings.interface_prefixes]
        forwarded: list[Ways] = []
        questions: list[Ways] = []
        for name, address in samples.values() or stand_ins:
            packet = Packet(address.version, "forward", "tcp", _ANY_PORT, is_workloads=True)
            sent = packet._replace(in_interface=name, source=address)
            forwarded += (
                self._ways(sent),
                self._ways(packet._replace(out_interface=name, destination=address)),
                (sent._replace(out_interface=name, destination=address),),
            )
            listener = ip_address(LISTENER[4 if address.version == 4 else 6])
            question = sent._replace(
                hook="input", port=LISTENER_PORT, destination=listener, is_translated=True
            )
            questions += ((question._replace(protocol=each),) for each in ("udp", "tcp"))
        in_use = bool(samples)
        yield Traffic("workloads' traffic", "workloads", "", 0, in_use, tuple(forwarded))
        yield Traffic("workloads' DNS", "dns", "", LISTENER_PORT, in_use, tuple(questions))

    def vxlan(self) -> Iterator[Traffic]:
        """Only while the device exists do our rules keep strangers from its port."""
        link = self._network.links.find(OVERLAY_DEVICE)
        if not (link and link.vxlan):
            return
        own, port = ip_address(link.vxlan.local), link.vxlan.port
        peers = [*map(ip_address, sorted(self._network.fdb.all(link.index).values())[:MAX_PEERS])]
        comes = Packet(own.version, "input", "udp", port, destination=own)
        goes = Packet(own.version, "output", "udp", port, source=own)
        inwards = tuple(self._ways(comes._replace(source=peer), own) for peer in peers)
        outwards = tuple(self._ways(goes._replace(destination=peer), own) for peer in peers)
        yield Traffic(f"VXLAN (udp/{port})", "in", "udp", port, packets=inwards)
        yield Traffic(f"outgoing VXLAN (udp/{port})", "out", "udp", port, packets=outwards)

    def wireguard(self) -> Iterator[Traffic]:
        """From anywhere, since a host behind NAT may come from any address."""
        if self._network.links.find(WIREGUARD_DEVICE):
            family, port = min((each.version for each in self._uplinks), default=4), WIREGUARD_PORT
            inwards, outwards = (
                (self._ways(Packet(family, hook, "udp", port)),) for hook in ("input", "output")
            )
            yield Traffic(f"WireGuard (udp/{port})", "in", "udp", port, packets=inwards)
            yield Traffic(f"outgoing WireGuard (udp/{port})", "out", "udp", port, packets=outwards)

    def controllers(self) -> Iterator[Traffic]:
        for port in served_ports():
            packets = tuple(self._ways(*each) for each in self._to_port(port))
            yield Traffic(f"the controller's port (tcp/{port})", "in", "tcp", port, packets=packets)
        for address in map(ip_address, self._settings.controllers):
            if address.is_loopback or address in self._uplinks:
                continue
            for way in self._settings.failsafe_outbound:
                if (way.protocol, way.net) == ("tcp", str(ip_network(address))):
                    packet = Packet(address.version, "output", "tcp", way.port, destination=address)
                    name = f"connections to the controller (tcp/{way.port})"
                    yield Traffic(name, "out", "tcp", way.port, packets=(self._ways(packet),))

    def _to_port(self, port: int) -> Iterator[tuple[Packet, Address | None]]:
        has_ipv4 = any(address.version == 4 for address in self._uplinks)
        for each in listening():
            if each.port == port and not each.address.is_loopback:
                own = None if each.address.is_unspecified else each.address
                family = 4 if each.is_dual_stack and has_ipv4 else each.address.version
                yield Packet(family, "input", "tcp", port, destination=own), own


def served_ports() -> list[int]:
    """Those of a controller that runs on this host."""
    return sorted(port for direction, port in ControllerPorts().current() if direction == "in")
