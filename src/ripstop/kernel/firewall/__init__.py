"""Writes a host's firewall to nftables or iptables, and keeps it there."""

from ripstop.host.state import DesiredState
from ripstop.kernel.firewall.backends import BACKENDS, drop_counts, remove_firewall, resolve
from ripstop.kernel.firewall.firewall import Firewall
from ripstop.kernel.firewall.tables import FirewallError

__all__ = [
    "BACKENDS",
    "Firewall",
    "FirewallError",
    "drop_counts",
    "open_firewall",
    "remove_firewall",
]


def open_firewall(backend: str, desired: DesiredState) -> Firewall:
    """In the calling thread's network namespace. Nothing is written yet."""
    return Firewall(resolve(backend), desired)
