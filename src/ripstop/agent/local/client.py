"""Attach and detach from Python. It needs only the standard library, as plugins do."""

import json
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from ripstop.agent.local.call import DEFAULT_SOCKET, SOCKET_VARIABLE, call


class Lease(NamedTuple):
    namespace: str
    name: str
    """In the cluster. It has a suffix if another workload had the name that was asked for."""
    addresses: list[str]
    interface: str
    """The host's end of the link."""
    mac: str
    mtu: int
    nameservers: list[str]
    search: list[str]


class AgentClient:
    """Every method raises `AgentError`."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = os.fspath(path or os.environ.get(SOCKET_VARIABLE) or DEFAULT_SOCKET)

    def attach(
        self,
        namespace_fd: int,
        workload: Mapping[str, Any],
        *,
        interface: str = "eth0",
        mtu: int = 0,
        until_exit: bool = False,
    ) -> Lease:
        """Returns once the host enforces the policy. `workload` is a WorkloadSpec as JSON.

        `until_exit`: the agent detaches it when this process ends, whatever it has become by exec.
        """
        request = {
            "workload": workload,
            "interface": interface,
            "mtu": mtu,
            "until_exit": until_exit,
        }
        reply = self._call("attach", request, namespace_fd)
        return Lease(*(reply[field] for field in Lease._fields))

    def detach(self, attachment_id: str) -> None:
        self._call("detach", {"id": attachment_id})

    def _call(self, verb: str, request: Mapping[str, Any], fd: int | None = None) -> Any:
        return json.loads(call(self.path, verb, json.dumps(request).encode(), fd))
