"""How a host and the controller agree on which workload may have a reserved address."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping

from ripstop.messages.hosts_pb2 import WorkloadSpec
from ripstop.messages.names import NAMES_ANNOTATION

RESERVATION = "Reservation"
"""The kind in its key."""
RESERVED = "reserved"
"""The state of an endpoint that stands for a reservation."""
PENDING = "ripstop/pending"
"""An annotation: the claim holds addresses for a workload that its runtime has yet to name."""

# A pod's labels and a YARN container's come from a cluster, and neither starts twice.
_RUNTIMES = ("cni", "docker", "podman", "run")


def fingerprint(
    runtime: str,
    namespace: str,
    labels: Mapping[str, str],
    named_ports: Iterable[tuple[str, str, int]],
    is_named: bool,
) -> str:
    """Equal for workloads that no policy can tell apart. Empty for the other runtimes."""
    if runtime not in _RUNTIMES:
        return ""
    parts = runtime, namespace, sorted(labels.items()), sorted(set(named_ports)), is_named
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def fingerprint_of(workload: WorkloadSpec) -> str:
    ports = ((port.name, port.protocol.lower(), port.port) for port in workload.ports if port.name)
    runtime = "" if workload.declared else workload.runtime
    is_named = bool(workload.annotations.get(NAMES_ANNOTATION))
    return fingerprint(runtime, workload.namespace, workload.labels, ports, is_named)


def unique_name(name: str, node: str, interface: str) -> str:
    """For a workload whose name another has."""
    return f"{name}-{hashlib.sha256(f'{node}/{interface}'.encode()).hexdigest()[:8]}"


def reservation_name(name: str, address: str) -> str:
    """No workload can have it. A spare's `name` is empty."""
    return f"{name}@{address}"


def is_spare(given: str) -> bool:
    return given.startswith("@")


def is_called(given: str, name: str) -> bool:
    """Whether an endpoint's or a reservation's name was made from that name."""
    return bool(re.fullmatch(f"{re.escape(name)}(-[0-9a-f]{{8}})?(@.*)?", given))
