"""Joins a workload's namespace to its host the way Calico does: a routed veth pair, no bridge."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from ipaddress import ip_interface

from ripstop.kernel.links import Link
from ripstop.kernel.neighbours import Neighbour
from ripstop.kernel.netns import NetNamespace
from ripstop.kernel.network import Network
from ripstop.kernel.routes import Route

HOST_MAC = "ee:ee:ee:ee:ee:ee"
GATEWAYS = {4: "169.254.1.1", 6: "fe80::ecee:eeff:feee:eeee"}
_EVERYWHERE = {4: "0.0.0.0/0", 6: "::/0"}
_MAX_NAME = 15


@dataclass(frozen=True, slots=True)
class Veth:
    link: Link
    """The host's end."""
    peer: Link
    """The workload's end."""


def interface_name(namespace: str, workload: str, prefix: str = "cali") -> str:
    """The name of the host's end, which is the same whenever the workload is made again."""
    digest = hashlib.sha1(f"{namespace}.{workload}".encode(), usedforsecurity=False).hexdigest()
    return (prefix + digest[:11])[:_MAX_NAME]


def create_veth(
    host: Network,
    namespace: NetNamespace,
    name: str,
    addresses: Iterable[str],
    *,
    mtu: int = 1500,
    inner_name: str = "eth0",
    mac: str | None = None,
) -> Veth:
    """Give the workload its interface, addresses and default routes, or on failure nothing."""
    veth = add_pair(host, namespace, name, mtu=mtu, inner_name=inner_name, mac=mac)
    with _deleted_on_failure(host, veth.link):
        return bring_up(host, namespace, veth, addresses)


def add_pair(
    host: Network, namespace: NetNamespace, name: str, *, mtu: int, inner_name: str, mac: str | None
) -> Veth:
    """The half that needs no addresses. The host's end is down, so nothing passes yet."""
    host.links.delete_if_present(name)
    outer = host.links.add_veth(
        name, inner_name, peer_namespace=namespace, mtu=mtu, mac=HOST_MAC, peer_mac=mac
    )
    with _deleted_on_failure(host, outer), Network(namespace) as workload:
        inner = workload.links.get(inner_name)
        _disable_ra_and_dad(host, name)
        _disable_ra_and_dad(workload, inner_name)
        workload.links.change(workload.links.get("lo").index, up=True)
        workload.links.change(inner.index, up=True)
    return Veth(outer, inner)


def bring_up(host: Network, namespace: NetNamespace, veth: Veth, addresses: Iterable[str]) -> Veth:
    """The host gets no route to the workload here: the agent adds that once the rules are in."""
    ips = [ip_interface(address).ip for address in addresses]
    versions = {ip.version for ip in ips}
    with Network(namespace) as workload:
        if 6 in versions:
            _enable_ipv6(workload, veth.peer.name)
        _bring_up_host_end(host, veth.link, has_ipv6=6 in versions)
        for ip in ips:
            workload.addresses.add(veth.peer.index, str(ip))
        for version in versions:
            _add_default_route(workload, veth.peer.index, version)
        # Asking for a link makes the kernel act on its new carrier now, not within a second.
        peer = workload.links.get(veth.peer.name)
    return Veth(host.links.get(veth.link.name), peer)


def create_loose_veth(
    host: Network, name: str, peer_name: str, addresses: Iterable[str], *, mtu: int, mac: str
) -> None:
    """For a runtime that moves the peer itself. Until it does, that is down and on the host."""
    has_ipv6 = any(":" in address for address in addresses)
    outer = host.links.add_veth(name, peer_name, mtu=mtu, mac=HOST_MAC, peer_mac=mac)
    with _deleted_on_failure(host, outer):
        _disable_ra_and_dad(host, name)
        _bring_up_host_end(host, outer, has_ipv6=has_ipv6)


def add_gateway_neighbours(namespace: NetNamespace, mac: str, addresses: Iterable[str]) -> None:
    """To the workload's interface with that MAC address, as `bring_up` does."""
    gateways = {GATEWAYS[ip_interface(address).version] for address in addresses}
    with Network(namespace) as workload:
        for link in workload.links.all():
            for gateway in gateways if link.mac == mac else ():
                workload.neighbours.replace(Neighbour(link.index, gateway, HOST_MAC))


@contextmanager
def _deleted_on_failure(host: Network, link: Link) -> Iterator[None]:
    try:
        yield
    except BaseException:
        with suppress(OSError):
            host.links.delete(link.index)
        raise


def _bring_up_host_end(host: Network, link: Link, *, has_ipv6: bool) -> None:
    if has_ipv6:
        _enable_ipv6(host, link.name)
    host.links.change(link.index, up=True)
    if has_ipv6:
        host.addresses.add(link.index, f"{GATEWAYS[6]}/64")


def _disable_ra_and_dad(network: Network, name: str) -> None:
    with suppress(FileNotFoundError):  # the kernel, or a link with a small MTU, may have no IPv6
        network.sysctls.write(f"ipv6/conf/{name}/accept_ra", "0")
        network.sysctls.write(f"ipv6/conf/{name}/accept_dad", "0")


def _enable_ipv6(network: Network, name: str) -> None:
    network.sysctls.ensure(f"ipv6/conf/{name}/disable_ipv6", "0")


def _add_default_route(workload: Network, index: int, version: int) -> None:
    gateway = GATEWAYS[version]
    # Proxy ARP answers only if the host has a route that covers the gateway. This needs none.
    workload.neighbours.replace(Neighbour(index, gateway, HOST_MAC))
    if version == 4:
        workload.routes.replace(Route(f"{gateway}/32", index))
    workload.routes.replace(Route(_EVERYWHERE[version], index, gateway))
