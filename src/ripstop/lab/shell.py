"""Commands in an open lab: `ripstop lab` starts one there, and that one can enter any end."""

import difflib
import json
import os
import subprocess
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

from ripstop.kernel.netns import NetNamespace
from ripstop.lab import LabError
from ripstop.lab.cluster import Lab
from ripstop.lab.daemon import lab_environment
from ripstop.lab.plan import Plan
from ripstop.lab.sandbox import SCRATCH, cover_file
from ripstop.lab.terminal import take_terminal

OUTSIDE = "outside"
OUTSIDE_ADDRESSES = {4: ip_address("198.51.100.7"), 6: ip_address("2001:db8::7")}

_ENDS_FILE = SCRATCH / "ends.json"
_HOSTS_FILE = Path("/etc/hosts")
_CANNOT_RUN, _NOT_FOUND, _SIGNALLED = 126, 127, 128


def run_first_command(lab: Lab, end: str, command: Sequence[str], *, interactive: bool) -> int:
    """Opens the lab to commands, and runs the first. Only inside the sandbox."""
    network = lab.network
    namespaces = {OUTSIDE: network.topology.outside.namespace, **network.topology.workloads}
    namespaces |= {f"host:{name}": namespace for name, namespace in network.hosts.items()}
    for name, addresses in network.plan.addresses.items():
        namespaces.setdefault(name, network.topology.locate(addresses[0]).namespace)
    for version in network.plan.ip_versions:
        network.topology.locate(OUTSIDE_ADDRESSES[version])
    _ENDS_FILE.write_text(json.dumps({name: one.path for name, one in namespaces.items()}))
    if _HOSTS_FILE.exists():
        (SCRATCH / "hosts").write_text(hosts_file(network.plan))
        cover_file(_HOSTS_FILE, SCRATCH / "hosts")
    environment = lab_environment() | {"RIPSTOP_CONTROLLER": lab.address}
    environment["PATH"] += os.pathsep + str(Path(sys.executable).parent)
    prepare = take_terminal if interactive else None
    with _open_end(end) as namespace, namespace.entered():
        try:
            status = subprocess.run(command, env=environment, preexec_fn=prepare).returncode
        except OSError as error:
            return _could_not_run(command, error)
    return status if status >= 0 else _SIGNALLED - status


def is_inside_lab() -> bool:
    return _ENDS_FILE.exists()


def exec_in(end: str, command: Sequence[str]) -> int:
    """From inside a lab: replaces this process with the command. Returns only if that fails."""
    with _open_end(end) as namespace, namespace.entered():
        try:
            os.execvp(command[0], list(command))
        except OSError as error:
            return _could_not_run(command, error)


def hosts_file(plan: Plan) -> str:
    """`shop/web` is web.shop, and also web if no other namespace has one."""
    entries = [(str(OUTSIDE_ADDRESSES[version]), OUTSIDE) for version in plan.ip_versions]
    paths = {one.name: one.name.split("/")[::-1] for one in plan.workloads}
    uses = Counter(parts[0] for parts in paths.values())
    for workload in plan.workloads:
        parts = paths[workload.name]
        names = ".".join(parts) + (f" {parts[0]}" if uses[parts[0]] == 1 else "")
        entries += [(str(address), names) for address in workload.addresses]
    for host in plan.hosts:
        entries += [(str(address), host.name) for address in host.uplinks[0].addresses]
    local = [("127.0.0.1", f"localhost {os.uname().nodename}"), ("::1", "localhost")]
    return "".join(f"{address} {names}\n" for address, names in local + entries)


def _open_end(name: str) -> NetNamespace:
    paths: dict[str, str] = json.loads(_ENDS_FILE.read_text())
    for candidate in (name, f"default/{name}"):
        with suppress(KeyError):
            return NetNamespace(paths[candidate])
    near = [known for known in paths if known.endswith((f"/{name}", f":{name}"))]
    near += difflib.get_close_matches(name, paths, n=1)
    hint = f"did you mean {near[0]!r}?" if near else f"use namespace/name, host:NAME or {OUTSIDE}"
    raise LabError(f"this lab has no {name!r}; {hint}")


def _could_not_run(command: Sequence[str], error: OSError) -> int:
    print(f"{command[0]}: {error.strerror}", file=sys.stderr)
    return _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
