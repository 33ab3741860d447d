"""Loosens an interface's strict `rp_filter`, in a way that tells what it was.

Another host's address is routed into the tunnel, while its ARP and the tunnel's own packets still
come by the uplink. A strict filter would drop those. The kernel takes any value above 1 for loose,
so the old one is kept in the new, where it outlives the agent and ends with the boot.
"""

from contextlib import suppress

from ripstop.kernel.routes import RIPSTOP
from ripstop.kernel.sysctls import Sysctls


def path(interface: str) -> str:
    return f"ipv4/conf/{interface}/rp_filter"


def loosened(sysctls: Sysctls, interface: str) -> str | None:
    """The value to write, or None if the interface was never strict."""
    try:
        own, shared = (int(sysctls.read(path(name))) for name in (interface, "all"))
    except FileNotFoundError:
        return None
    own -= RIPSTOP * (own >= RIPSTOP)
    return str(RIPSTOP + own) if max(own, shared) == 1 else None


def restore(sysctls: Sysctls, interface: str) -> bool:
    """Whether it had been loosened."""
    with suppress(FileNotFoundError):
        if (value := int(sysctls.read(path(interface)))) >= RIPSTOP:
            sysctls.write(path(interface), str(value - RIPSTOP))
            return True
    return False
