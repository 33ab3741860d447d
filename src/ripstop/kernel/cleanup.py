"""Takes out of the kernel everything that the agent put in."""

from contextlib import suppress

from ripstop.host.settings import OVERLAY_DEVICE
from ripstop.kernel.firewall import remove_firewall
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
        removed = []
        routes = [route for route in network.routes.all() if route.protocol == RIPSTOP]
        for route in routes:
            network.routes.delete(route)
            removed.append(f"the route to {route.destination}")
        for neighbour in network.neighbours.all():
            if neighbour.protocol == RIPSTOP:
                network.neighbours.delete(neighbour)
                removed.append(f"the neighbour entry for {neighbour.ip}")
        if tunnel := network.links.find(OVERLAY_DEVICE):
            network.links.delete(tunnel.index)
            removed.append(f"the VXLAN device {OVERLAY_DEVICE}")
        routed = {route.index for route in routes if not route.gateway}
        for link in network.links.all():
            ours = link.index in routed or link.name.startswith(interface_prefixes)
            if ours and _reset_sysctls(network, link.name):
                removed.append(f"the sysctls of {link.name}")
        return removed + remove_firewall()


def _reset_sysctls(network: Network, interface: str) -> bool:
    changed = False
    for path in _UNSAFE_SYSCTLS:
        with suppress(FileNotFoundError):
            changed |= network.sysctls.ensure(path.format(interface), "0")
    return changed
