"""Where a host endpoint's rules must go, so that they meet the traffic that it names.

Rules know an interface by the name under which the IP stack sees a packet, which is often not the
one that the endpoint gives: a port's packets show on its bridge, bond or VRF, tagged packets on a
VLAN, and those for an address on `lo` on whichever interface they came by.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from ipaddress import ip_address
from typing import NamedTuple

from ripstop.host.addresses import Cidr, pack
from ripstop.host.host_endpoints import ANY_INTERFACE, HostEndpoint, can_match_interface
from ripstop.kernel.links import Link
from ripstop.kernel.monitor import InterfaceUpdate

_MASTERS = {"bridge", "bond", "team", "vrf"}
"""Others, such as Open vSwitch, hand a port's packets to interfaces that we cannot tell."""
_STACKED = {"vlan", "macvlan", "macvtap", "ipvlan", "ipvtap", "macsec"}


class Place(NamedTuple):
    """Of two endpoints that want a place, the one whose `Place` sorts first has it."""

    is_stacked: bool
    """By way of a VLAN or the like, which may as well have an endpoint of its own."""
    distance: int
    name: str
    """An interface, `*`, or an address with its prefix length."""


@dataclass
class Placement:
    places: list[Place] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)
    """Those that the endpoint names, or that have its addresses."""
    problem: str = ""
    """Why some of its traffic is not policed."""


class Topology:
    def __init__(self, interfaces: Iterable[InterfaceUpdate]) -> None:
        self._by_name: dict[str, Link] = {}
        self._by_index: dict[int, Link] = {}
        self._addresses: dict[int, set[bytes]] = {}
        self._holders: dict[bytes, list[Link]] = defaultdict(list)
        self._stacked_on: dict[int, list[Link]] = defaultdict(list)
        self._ports: dict[int, list[Link]] = defaultdict(list)
        for interface in interfaces:
            if link := interface.link:
                self._by_name |= dict.fromkeys((link.name, *link.altnames), link)
                self._by_index[link.index] = link
                self._addresses[link.index] = set(map(pack, interface.addresses))
                for address in self._addresses[link.index]:
                    self._holders[address].append(link)
                self._ports[link.master].append(link)
                if link.kind in _STACKED:
                    self._stacked_on[link.parent].append(link)

    def place(self, host: HostEndpoint) -> Placement:
        if host.interface == ANY_INTERFACE:
            return Placement([Place(False, 0, ANY_INTERFACE)])
        if host.interface and host.interface not in self._by_name:
            # It is then guarded from its first packet.
            places = [Place(False, 0, host.interface)] * can_match_interface(host.interface)
            return Placement(places, problem=f"there is no interface {host.interface}")
        if host.interface:
            links = {self._by_name[host.interface]}
        else:
            links = {link for address in host.addresses for link in self._holders.get(address, ())}
        placement = Placement(links=sorted(links, key=lambda link: link.name))
        if not links:
            placement.problem = "no interface has any of its expected addresses"
        for link in placement.links:
            if link.name == "lo" or link.kind == "dummy":
                placement.places += self._only_holding_addresses(host, link)
            else:
                self._follow(host, link, placement)
        return placement

    def _only_holding_addresses(self, host: HostEndpoint, link: Link) -> Iterator[Place]:
        held = self._addresses[link.index]
        if not (host.interface and link.kind == "dummy"):
            held = held & host.addresses
        yield from _by_address(held, Place(False, 0, link.name))
        if host.interface or any(_is_local(address) for address in held):
            yield Place(False, 0, link.name)

    def _follow(self, host: HostEndpoint, start: Link, placement: Placement) -> None:
        waiting, seen = deque([(start, False, 0)]), set()
        if start.kind == "vrf":  # What leaves a VRF is judged on its ports.
            waiting += ((port, False, 1) for port in self._ports[start.index])
        while waiting:
            link, is_stacked, distance = waiting.popleft()
            if link.index in seen:
                continue
            seen.add(link.index)
            place = Place(is_stacked, distance, link.name)
            if can_match_interface(link.name):
                placement.places.append(place)
            else:
                placement.places += _by_address(self._addresses[link.index], place)
                placement.problem = (
                    f"no rule can name the interface {link.name!r}, "
                    "so only its addresses are policed: rename it"
                )
            master = self._by_index.get(link.master)
            if master and master.kind in _MASTERS:
                waiting.appendleft((master, is_stacked, distance + 1))
            if link.master and not is_stacked:
                placement.problem = self._bypass(host, link, master) or placement.problem
            waiting += ((upper, True, distance + 1) for upper in self._stacked_on[link.index])

    def _bypass(self, host: HostEndpoint, port: Link, master: Link | None) -> str:
        if master is None or master.kind not in _MASTERS:
            return (
                f"{port.name} is a port of {master.name if master else 'a workload'}, which takes "
                "its packets past the firewall: name the interface that has the host's address"
            )
        is_switch = master.kind == "bridge" and len(self._ports[master.index]) > 1
        if is_switch and any(host.policies.forward.keys()):
            return (
                f"its forward policy misses what {master.name} switches between {port.name} and "
                f"its other ports: name {master.name} to police only what the host routes"
            )
        return ""


def _by_address(addresses: Iterable[bytes], place: Place) -> Iterator[Place]:
    for address in sorted(addresses):
        if not _is_local(address):
            yield place._replace(name=str(Cidr.of(address)))


def _is_local(address: bytes) -> bool:
    """Whether it means something only on its own link. 169.254.0.0/16 is routed in practice."""
    parsed = ip_address(address)
    return parsed.is_loopback or (parsed.version == 6 and parsed.is_link_local)
