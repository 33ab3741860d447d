"""Finds the containers that policy does not cover, by looking at their real interfaces."""

import os
import shutil

from ripstop.integrations.podman.program import podman_json
from ripstop.integrations.podman.storage import PodmanError
from ripstop.kernel.diagnosis import Finding, Level
from ripstop.kernel.netns import NetNamespace
from ripstop.kernel.network import Network
from ripstop.kernel.veth import HOST_MAC

_CHECK = "containers"
_CURE = "make it again with --network ripstop and no other; `ripstop install podman` sets that up"


def check_containers() -> list[Finding]:
    if not shutil.which("podman") or os.geteuid() != 0:
        return []
    try:
        running = [one for one in podman_json("ps") if one.get("Pid")]
    except PodmanError as error:
        return [Finding(_CHECK, Level.WARNING, f"cannot list them: {error}")]
    findings = [
        Finding(_CHECK, Level.WARNING, f"{one['Names'][0]} is not protected: {gap}", _CURE)
        for one in running
        if (gap := _gap(one["Pid"]))
    ]
    everything = f"none of root's {len(running)} running podman containers is unprotected"
    return findings or [Finding(_CHECK, Level.OK, everything)]


def _gap(pid: int) -> str:
    try:
        with NetNamespace(f"/proc/{pid}/ns/net") as namespace, NetNamespace() as host:
            if os.path.sameopenfile(namespace.fd, host.fd):
                return "it shares the host's network, so only host policy applies"
            with Network(namespace) as network:
                ours = {one.index for one in network.neighbours.all() if one.mac == HOST_MAC}
                links = [one for one in network.links.all() if one.admin_up and one.name != "lo"]
    except FileNotFoundError:
        return ""  # it has just ended
    except OSError as error:
        return f"its network cannot be inspected ({error.strerror})"
    others = [link.name for link in links if link.index not in ours]
    return f"its {', '.join(others)} is on another network" if others else ""
