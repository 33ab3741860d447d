"""Finds the ports of Kubernetes' control plane. With those closed, kubectl could undo nothing."""

import os
from contextlib import suppress
from pathlib import Path

from ripstop.host.failsafes import CONTROL_PLANE
from ripstop.kernel.listeners import listening
from ripstop.kernel.processes import processes

KUBELET = Path("/var/lib/kubelet/pods")
"""A folder and not the process, which at boot starts after the rules are back."""
_API_SERVER = "kube-apiserver"


def is_node() -> bool:
    return os.path.lexists(KUBELET)


class ControlPlanePorts:
    """The usual ones, and that of an API server on this node, such as 443 or 8443."""

    def __init__(self) -> None:
        self._sockets: dict[int, int] = {}
        self._found: set[int] = set()

    def served(self) -> list[int]:
        """Empty unless this is a node. A stopped server's port counts until another takes it."""
        if not is_node():
            return []
        with suppress(OSError):
            sockets = {each.inode: each.port for each in listening()}
            if sockets != self._sockets:
                self._found = _of_api_server(sockets) or self._found - set(sockets.values())
                self._sockets = sockets
        return sorted(self._found.union(CONTROL_PLANE))


def _of_api_server(ports: dict[int, int]) -> set[int]:
    # Any user can give a process any name, so only root's are believed.
    servers = (each for each in processes() if each.name == _API_SERVER and each.is_roots)
    return {ports[inode] for each in servers for inode in each.sockets() & ports.keys()}
