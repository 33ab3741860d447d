"""Finds the ports of Kubernetes' control plane. With those closed, kubectl could undo nothing."""

import os
import re
from contextlib import suppress
from pathlib import Path

from ripstop.host.failsafes import CONTROL_PLANE
from ripstop.kernel.listeners import listening
from ripstop.kernel.processes import servers

KUBELET = Path("/var/lib/kubelet/pods")
"""A folder and not the process, which at boot starts after the rules are back."""
NODE_HOME = Path("/opt/ripstop-node")
"""The image's copy of Ripstop. It outlasts `kubeadm reset`, after which the node joins again."""
STATIC_PODS = Path("/etc/kubernetes/manifests")
_API_SERVER = "kube-apiserver"
_SECURE_PORT = re.compile(rb"^[^#\n]*--secure-port=([0-9]{1,5})\b", re.MULTILINE)


def is_node() -> bool:
    return os.path.lexists(KUBELET) or os.path.lexists(NODE_HOME)


class ControlPlanePorts:
    """The usual ones, and that of an API server on this node, such as 443 or 8443.

    At boot that is the one in its pod's manifest: no agent can start until the server answers.
    """

    def __init__(self) -> None:
        self._sockets: dict[int, int] = {}
        self._found = _configured()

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
    return {
        ports[inode] for each in servers(_API_SERVER) for inode in each.sockets() & ports.keys()
    }


def _configured() -> set[int]:
    ports: set[int] = set()
    with suppress(OSError):
        for manifest in STATIC_PODS.glob(f"{_API_SERVER}.*"):
            ports.update(map(int, _SECURE_PORT.findall(manifest.read_bytes())))
    return {port for port in ports if 0 < port < 65536}
