"""The privileged step. Run through sudo, it attaches a container and becomes its command.

The command runs as the account that called, never as root. The caller chooses the container's id
and nothing of its labels.
"""

import argparse
import os
import signal
import socket
import sys
from collections.abc import Sequence
from pathlib import Path

from ripstop import rpc
from ripstop.agent.local.call import AgentError
from ripstop.agent.local.client import AgentClient
from ripstop.hadoop import Configuration, ContainerId
from ripstop.integrations.run.enter import enter_workload, execute
from ripstop.integrations.yarn import YarnSetupError
from ripstop.integrations.yarn.account import Account, configuration_paths
from ripstop.integrations.yarn.labels import connect_as_node_manager, container_labels
from ripstop.kernel.libc import system_call

NAMESPACE = "yarn"
# Not a status that the NodeManager takes for a kill, or for a broken node.
NOT_STARTED = 125
_TERMINATED = 128 + signal.SIGTERM
_CLONE_NEWUTS = 0x04000000
_PR_SET_NO_NEW_PRIVS = 38


def main(conf_dir: str, agent_socket: str, *words: str) -> int:
    """The first two come from the script that root installed, and the rest from its caller."""
    request = _parse(words)
    try:
        account = Account.find(os.environ.get("SUDO_USER", "root"))
        _attach(request, account, Path(conf_dir), AgentClient(agent_socket))
        if not request.setuid:
            # The job shares the NodeManager's account, and must not share its sudo rule.
            system_call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        account.become()
        if request.ticket and not request.ticket.exists():
            return _TERMINATED
        execute(request.command, {})
    except (YarnSetupError, AgentError, rpc.RpcError, OSError, ValueError) as error:
        print(f"ripstop: {request.container} was not started: {error}", file=sys.stderr)
        return NOT_STARTED


def _parse(words: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("launch", allow_abbrev=False)
    parser.add_argument("container", type=ContainerId.parse)
    parser.add_argument("--ticket", type=Path, help="start only if this file still exists")
    parser.add_argument("--setuid", action="store_true", help="the command changes its user")
    parser.add_argument("--localizer", action="store_true")
    if "--" not in words[:-1]:
        parser.error("the command goes after --")
    end = words.index("--")
    return parser.parse_args(words[:end], argparse.Namespace(command=words[end + 1 :]))


def _attach(request: argparse.Namespace, account: Account, conf: Path, agent: AgentClient) -> None:
    account.require_cannot_change(configuration_paths(conf))
    with connect_as_node_manager(Configuration(conf), account.name) as yarn:
        labels = container_labels(yarn, request.container)
    name = str(request.container)
    if request.localizer:
        name += "-localizer"
        labels["yarn/role"] = "localizer"
    workload = {"id": name, "runtime": "yarn", "namespace": NAMESPACE, "name": name}
    lease = enter_workload(agent, {**workload, "labels": labels})
    # Jobs give out their host name as their address. An address resolves everywhere.
    system_call("unshare", _CLONE_NEWUTS)
    socket.sethostname(lease.addresses[0])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
