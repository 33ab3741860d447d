"""Joins a workload's namespace to its host the way Calico does: a routed veth pair, no bridge."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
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
    mac: str
    """The MAC address of the workload's end."""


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
    """Give the workload its interface, addresses and default routes, or on failure nothing.

    The host gets no route to the workload here: the agent adds that once the rules are in.
    """
    ips = [ip_interface(address).ip for address in addresses]
    versions = {ip.version for ip in ips}
    host.links.delete_if_present(name)
    outer = host.links.add_veth(
        name, inner_name, peer_namespace=namespace, mtu=mtu, mac=HOST_MAC, peer_mac=mac
    )
    try:
        with Network(namespace) as workload:
            inner = workload.links.get(inner_name)
            _prepare_ipv6(host, name, enable=6 in versions)
            _prepare_ipv6(workload, inner_name, enable=6 in versions)
            workload.links.change(workload.links.get("lo").index, up=True)
            workload.links.change(inner.index, up=True)
            host.links.change(outer.index, up=True)
            if 6 in versions:
                host.addresses.add(outer.index, f"{GATEWAYS[6]}/64")
            for ip in ips:
                workload.addresses.add(inner.index, str(ip))
            for version in versions:
                _add_default_route(workload, inner.index, version)
            # Asking for a link makes the kernel act on its new carrier now, not within a second.
            workload.links.get(inner_name)
            return Veth(host.links.get(name), inner.mac)
    except BaseException:
        with suppress(OSError):
            host.links.delete(outer.index)
        raise


def create_loose_veth(
    host: Network, name: str, peer_name: str, addresses: Iterable[str], *, mtu: int, mac: str
) -> None:
    """For a runtime that moves the peer itself. Until it does, that is down and on the host."""
    has_ipv6 = any(":" in address for address in addresses)
    outer = host.links.add_veth(name, peer_name, mtu=mtu, mac=HOST_MAC, peer_mac=mac)
    try:
        _prepare_ipv6(host, name, enable=has_ipv6)
        host.links.change(outer.index, up=True)
        if has_ipv6:
            host.addresses.add(outer.index, f"{GATEWAYS[6]}/64")
    except BaseException:
        with suppress(OSError):
            host.links.delete(outer.index)
        raise


def add_gateway_neighbours(namespace: NetNamespace, mac: str, addresses: Iterable[str]) -> None:
    """To the workload's interface with that MAC address, as `create_veth` does."""
    gateways = {GATEWAYS[ip_interface(address).version] for address in addresses}
    with Network(namespace) as workload:
        for link in workload.links.all():
            for gateway in gateways if link.mac == mac else ():
                workload.neighbours.replace(Neighbour(link.index, gateway, HOST_MAC))


def _prepare_ipv6(network: Network, name: str, *, enable: bool) -> None:
    try:
        network.sysctls.write(f"ipv6/conf/{name}/accept_ra", "0")
        network.sysctls.write(f"ipv6/conf/{name}/accept_dad", "0")
        if enable:
            network.sysctls.ensure(f"ipv6/conf/{name}/disable_ipv6", "0")
    except FileNotFoundError:
        if enable:
            raise


def _add_default_route(workload: Network, index: int, version: int) -> None:
    gateway = GATEWAYS[version]
    # Proxy ARP answers only if the host has a route that covers the gateway. This needs none.
    workload.neighbours.replace(Neighbour(index, gateway, HOST_MAC))
    if version == 4:
        workload.routes.replace(Route(f"{gateway}/32", index))
    workload.routes.replace(Route(_EVERYWHERE[version], index, gateway))
