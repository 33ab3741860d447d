"""This host's own addresses. It loads only on Linux."""

import socket
from ipaddress import ip_address

from ripstop.agent.overlay.uplink import find_uplinks
from ripstop.host.settings import DataplaneSettings
from ripstop.kernel.network import Network


def own_addresses(skipping: tuple[str, ...]) -> list[str]:
    """All that other hosts could use, but for interfaces whose names start so."""
    with Network() as network:
        found = network.addresses.all()
    skipped = {index for index, name in socket.if_nameindex() if name.startswith(skipping)}
    addresses = {ip_address(each.ip) for each in found if each.index not in skipped}
    return sorted(str(each) for each in addresses if not (each.is_loopback or each.is_link_local))


def uplink_addresses(toward: str = "") -> list[str]:
    """One for each IP family, IPv4 first: on the way to that host, or else to the world."""
    try:
        resolved = [str(each[4][0]) for each in socket.getaddrinfo(toward, None)] if toward else []
    except (OSError, UnicodeError):
        resolved = []
    with Network() as network:
        uplinks = find_uplinks(network, DataplaneSettings().interface_prefixes, (), resolved)
    return [str(uplink.address.ip) for _, uplink in sorted(uplinks.items())]
