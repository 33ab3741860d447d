"""Takes out of the kernel everything that the agent put in."""

import shutil
import subprocess
from contextlib import suppress
from ipaddress import ip_address

from ripstop.host.addresses import Family
from ripstop.host.encryption import WIREGUARD_DEVICE
from ripstop.host.interfaces import Bridge
from ripstop.host.settings import OVERLAY_DEVICE
from ripstop.kernel import reverse_path
from ripstop.kernel.bridges import find_bridges
from ripstop.kernel.firewall import remove_firewall
from ripstop.kernel.forwarding import SYSCTLS, Forwarding
from ripstop.kernel.lock import agent_lock
from ripstop.kernel.network import Network
from ripstop.kernel.routes import RIPSTOP

# Without the firewall, these would let a workload reach the host's loopback services, and have
# the host answer for addresses that it no longer routes.
_UNSAFE_SYSCTLS = (
    "ipv4/conf/{}/route_localnet",
    "ipv4/conf/{}/proxy_arp",
    "ipv6/conf/{}/proxy_ndp",
)


def remove_everything(interface_prefixes: tuple[str, ...]) -> list[str]:
    """Says what it removed. Raises `LockHeld` while an agent would put it all back."""
    with agent_lock(), Network() as network:
        removed = _stop_forwarding(network)
        for rule in network.route_rules.all():
            if rule.protocol == RIPSTOP:
                network.route_rules.delete(rule)
                removed.append(f"the routing rule for {rule.source}")
        routes = [route for route in network.routes.all() if route.protocol == RIPSTOP]
        for route in routes:
            network.routes.delete(route)
            removed.append(f"the route to {route.destination}")
        for neighbour in network.neighbours.all():
            if neighbour.protocol == RIPSTOP:
                network.neighbours.delete(neighbour)
                removed.append(f"the neighbour entry for {neighbour.ip}")
        if network.links.delete_if_present(OVERLAY_DEVICE):
            removed.append(f"the VXLAN device {OVERLAY_DEVICE}")
        if network.links.delete_if_present(WIREGUARD_DEVICE):
            removed.append(f"the WireGuard device {WIREGUARD_DEVICE}")
        routed = {route.index for route in routes if not route.gateway}
        for link in network.links.all():
            ours = link.index in routed or link.name.startswith(interface_prefixes)
            if ours and _reset_sysctls(network, link.name):
                removed.append(f"the sysctls of {link.name}")
            if reverse_path.restore(network.sysctls, link.name):
                removed.append(f"the loose rp_filter of {link.name}")
        return list(dict.fromkeys(removed)) + remove_firewall()


def _stop_forwarding(network: Network) -> list[str]:
    """Without our rules, the host would be an open router."""
    links = network.links.all()
    bridges = {name for name, kind in find_bridges(links).items() if kind is not Bridge.OTHER}
    indexes = {link.index for link in links if link.name in bridges}
    addresses = (ip_address(each.ip) for each in network.addresses.all() if each.index in indexes)
    in_use = {address.version for address in addresses if not address.is_link_local}
    forwarding, removed = Forwarding(network), []
    for family in sorted(forwarding.ours()):
        if family not in in_use:
            network.sysctls.write(SYSCTLS[family], "0")
            removed.append(f"IPv{family} forwarding")
        elif _drop_as_docker_would(family):
            removed.append(
                f"our limit on IPv{family} transit; FORWARD now has Docker's policy, DROP"
            )
    forwarding.forget()
    return removed


def _drop_as_docker_would(family: Family) -> bool:
    """It does that only if it is the one to turn forwarding on."""
    program = shutil.which("iptables" if family == 4 else "ip6tables")
    steps = ("-S", "DOCKER-USER"), ("-P", "FORWARD", "DROP")
    return program is not None and not any(
        subprocess.run([program, "-w", *step], capture_output=True).returncode for step in steps
    )


def _reset_sysctls(network: Network, interface: str) -> bool:
    changed = False
    for path in _UNSAFE_SYSCTLS:
        with suppress(FileNotFoundError):
            changed |= network.sysctls.ensure(path.format(interface), "0")
    return changed
