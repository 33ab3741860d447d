"""Where the ports that Docker publishes lead, from its rules in iptables' nat table."""

from collections.abc import Iterator
from contextlib import suppress
from ipaddress import ip_address
from itertools import pairwise

from ripstop.host.packets import PORT_PROTOCOLS
from ripstop.kernel.listeners import Address
from ripstop.kernel.other_firewalls.listing import run

_FAMILIES = {"iptables": "0.0.0.0", "ip6tables": "::"}

Port = tuple[int, Address, int]
"""A protocol, and the address and port on the host."""


def docker_ports() -> dict[Port, tuple[Address, int]]:
    """Each with its container's address and port."""
    found: dict[Port, tuple[Address, int]] = {}
    for program, anywhere in _FAMILIES.items():
        with suppress(OSError):  # Without the program or the chain, nothing is published.
            found.update(_read(run(program, "-w", "-t", "nat", "-S", "DOCKER"), anywhere))
    return found


def _read(listing: str, anywhere: str) -> Iterator[tuple[Port, tuple[Address, int]]]:
    for line in listing.splitlines():
        options = dict(pairwise(line.split()))
        with suppress(KeyError, ValueError):
            own = ip_address(options.get("-d", anywhere).partition("/")[0])
            address, _, port = options["--to-destination"].rpartition(":")
            published = PORT_PROTOCOLS[options["-p"]], own, int(options["--dport"])
            yield published, (ip_address(address.strip("[]")), int(port))
