"""Docker's port bindings, as ports to publish."""

import errno
import socket
from collections.abc import Collection, Iterable

from ripstop.integrations.docker.api import DockerError
from ripstop.integrations.docker.storage import Json
from ripstop.messages.hosts_pb2 import Port

_PROTOCOLS = {6: "tcp", 17: "udp", 132: "sctp"}
_KINDS = {"tcp": socket.SOCK_STREAM, "udp": socket.SOCK_DGRAM}
_EPHEMERAL = range(60999, 32767, -1)
"""From the top, since Docker counts from the bottom for its bridges, and cannot see ours."""


def ports_for(bindings: Iterable[Json], published: Collection[Port]) -> list[Port]:
    """`published` are the other workloads'. Raises DockerError if a program here has a port."""
    bindings = sorted(bindings, key=lambda each: len(_choices(each)))
    taken = {(port.protocol, port.host_port) for port in published}
    ports = []
    for binding in bindings:
        protocol, address = _PROTOCOLS[binding["Proto"]], binding.get("HostIP") or ""
        choices = _choices(binding)
        # The controller judges a single one, since it may be another's on another address.
        unused = (n for n in choices if len(choices) == 1 or (protocol, n) not in taken)
        number = next((n for n in unused if not _is_bound(protocol, address, n)), None)
        if number is None:
            wanted = f"port {choices[0]}" if len(choices) == 1 else "every port of the range"
            raise DockerError(f"{protocol} {wanted} is in use on this host; publish another")
        taken.add((protocol, number))
        ports.append(
            Port(protocol=protocol, port=binding["Port"], host_port=number, host_address=address)
        )
    return ports


def _choices(binding: Json) -> range:
    first = binding.get("HostPort")
    return range(first, max(first, binding.get("HostPortEnd") or 0) + 1) if first else _EPHEMERAL


def _is_bound(protocol: str, address: str, port: int) -> bool:
    """A published port would take the traffic of a program that listens there, such as sshd."""
    if protocol not in _KINDS:
        return False
    for each in [address] if address else ["0.0.0.0", "::"]:
        family = socket.AF_INET6 if ":" in each else socket.AF_INET
        try:
            with socket.socket(family, _KINDS[protocol]) as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, protocol == "tcp")
                if family == socket.AF_INET6:
                    probe.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, True)
                probe.bind((each, port))
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                return True
            if error.errno == errno.EADDRNOTAVAIL and address:
                raise DockerError(
                    f"this host has no address {address}; publish on one that it has"
                ) from None
    return False
