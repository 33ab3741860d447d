"""Finds the containers that policy does not cover, by looking at their real interfaces."""

import os
from collections.abc import Mapping

from ripstop.kernel.diagnosis import Finding, Level
from ripstop.kernel.netns import NetNamespace
from ripstop.kernel.network import Network
from ripstop.kernel.veth import HOST_MAC

CHECK = "containers"


def check_coverage(runtime: str, running: Mapping[str, int]) -> list[Finding]:
    """`running` has the id of each container's first process, by its name."""
    cure = (
        "make it again with --network ripstop and no other; "
        f"`ripstop install {runtime.lower()}` sets that up"
    )
    findings = [
        Finding(CHECK, Level.WARNING, f"{name} is not protected: {gap}", cure)
        for name, pid in running.items()
        if (gap := _gap(pid))
    ]
    everything = f"none of root's {len(running)} running {runtime} containers is unprotected"
    return findings or [Finding(CHECK, Level.OK, everything)]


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
