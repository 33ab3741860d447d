"""The virtual services of IPVS, in the calling thread's network namespace."""

import re
from pathlib import Path

from ripstop.host.packets import PORT_PROTOCOLS

SERVICES = Path("/proc/thread-self/net/ip_vs")

_SERVICE = re.compile(r"^(TCP|UDP|SCTP) +\[?([0-9A-Fa-f:]+)\]?:([0-9A-F]{4}) ", re.MULTILINE)


def virtual_services() -> frozenset[tuple[bytes, int, int]]:
    """Each as its packed address, protocol and port. Raises OSError."""
    return frozenset(
        (bytes.fromhex(address.replace(":", "")), PORT_PROTOCOLS[protocol.lower()], int(port, 16))
        for protocol, address, port in _SERVICE.findall(SERVICES.read_text())
    )
