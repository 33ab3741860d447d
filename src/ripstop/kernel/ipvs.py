"""The virtual services of IPVS, in the calling thread's network namespace."""

import re
from pathlib import Path

from ripstop.host.packets import PORT_PROTOCOLS
from ripstop.host.state import VirtualService

SERVICES = Path("/proc/thread-self/net/ip_vs")

_END = r"\[?([0-9A-Fa-f:]+)\]?:([0-9A-F]{4}) "
_SERVICE = re.compile(rf"^(TCP|UDP|SCTP) +{_END}.*((?:\n  -> .*)*)", re.MULTILINE)
_BACKEND = re.compile(f"-> {_END}")


def virtual_services() -> dict[VirtualService, set[bytes]]:
    """Each with its backends' addresses. Raises OSError; FileNotFoundError if there is no IPVS."""
    return {
        (_packed(address), PORT_PROTOCOLS[protocol.lower()], int(port, 16)): {
            _packed(backend) for backend, _ in _BACKEND.findall(backends)
        }
        for protocol, address, port, backends in _SERVICE.findall(SERVICES.read_text())
    }


def _packed(address: str) -> bytes:
    return bytes.fromhex(address.replace(":", ""))
