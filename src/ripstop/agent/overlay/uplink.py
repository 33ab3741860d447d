"""Finding the interface and the addresses by which the other hosts reach this one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Interface, IPv6Interface, ip_address, ip_interface, ip_network

from ripstop.host.settings import OVERLAY_DEVICE
from ripstop.kernel.links import Link
from ripstop.kernel.network import Network
from ripstop.kernel.routes import RIPSTOP, Route

Interface = IPv4Interface | IPv6Interface


@dataclass(frozen=True, slots=True)
class Uplink:
    """This host's address in one family, with its subnet."""

    address: Interface
    index: int
    mtu: int


def find_uplinks(
    network: Network, prefixes: tuple[str, ...], chosen: Sequence[str], controllers: Sequence[str]
) -> dict[int, Uplink]:
    """By IP version. The operator's choice, or else the way to the controller or to the world."""
    links = {link.index: link for link in network.links.all() if _may_be_uplink(link, prefixes)}
    candidates = []
    for found in network.addresses.all():
        address = ip_interface(f"{found.ip}/{found.prefix_length}")
        if found.index in links and not address.is_link_local and not address.is_loopback:
            candidates.append(Uplink(address, found.index, links[found.index].mtu))
    if chosen:
        wanted = set(map(ip_address, chosen))
        return {c.address.version: c for c in candidates if c.address.ip in wanted}
    index = _choose_link(candidates, network.routes.all(), controllers)
    on_link = [candidate for candidate in candidates if candidate.index == index]
    # A lone address, such as one that floats between hosts, is the last choice.
    on_link.sort(key=lambda candidate: candidate.address.network.num_addresses == 1)
    return {candidate.address.version: candidate for candidate in reversed(on_link)}


def _may_be_uplink(link: Link, prefixes: tuple[str, ...]) -> bool:
    return link.name not in (OVERLAY_DEVICE, "lo") and not link.name.startswith(prefixes)


def _choose_link(
    candidates: list[Uplink], routes: Iterable[Route], controllers: Sequence[str]
) -> int:
    indexes = {candidate.index for candidate in candidates}
    usable = [route for route in routes if route.index in indexes and route.protocol != RIPSTOP]
    by_preference = sorted(
        ((ip_network(route.destination), route) for route in usable),
        key=lambda pair: (-pair[0].prefixlen, pair[0].version, pair[1].metric),
    )
    for controller in map(ip_address, controllers):
        for destination, route in by_preference:
            if controller in destination and not controller.is_loopback:
                return route.index
    for destination, route in by_preference:
        if destination.prefixlen == 0:
            return route.index
    return indexes.pop() if len(indexes) == 1 else 0
