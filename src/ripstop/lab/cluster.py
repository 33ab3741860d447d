"""A running lab: the real controller, and a real agent on each host."""

import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ripstop.agent.names.sockets import end_leftover_resolver
from ripstop.kernel.netns import NetNamespace
from ripstop.lab import LabError
from ripstop.lab.addressing import NAME_SERVER
from ripstop.lab.daemon import RIPSTOP, Daemon
from ripstop.lab.network import LabNetwork
from ripstop.lab.plan import Plan
from ripstop.lab.probes import Observation
from ripstop.manifests import Document
from ripstop.messages import admin_pb2
from ripstop.policy.base import Key
from ripstop.policy.cluster import Cluster
from ripstop.policy.flow import Flow
from ripstop.protocols.admin import AdminClient, Refused
from ripstop.rpc import RpcError

_TIMEOUT = 120.0
_AS_THE_EVALUATOR_ASSUMES = ("--workload-to-host=accept", "--ssh-port=22")


class Lab(ExitStack):
    """Needs the right to make namespaces: use it as root, or inside `run_sandboxed`.

    The constructor returns when every host enforces the plan's documents.
    """

    def __init__(self, plan: Plan, directory: Path, agent_options: Sequence[str] = ()) -> None:
        super().__init__()
        self.directory = directory
        self._socket_file = directory / "controller.sock"
        self.address = f"unix:{self._socket_file}"
        self.documents: dict[Key, Document] = {}
        self.agents: dict[str, Daemon] = {}
        with ExitStack() as stack:
            # First, so that it loads while the network is being built.
            self.controller = self._start_controller(stack)
            self.network = stack.enter_context(LabNetwork(plan))
            for number, node in enumerate(self.network.hosts):
                self.agents[node] = self._start_agent(stack, number, node, agent_options)
            self.await_controller()
            self.admin = stack.enter_context(AdminClient([self.address]))
            self.apply(plan.documents)
            self._check_endpoints()
            self.push(stack.pop_all())

    @property
    def cluster(self) -> Cluster:
        """The model of what has been applied through this object."""
        return Cluster(document.object for document in self.documents.values())

    def probe(self, flows: Sequence[Flow]) -> list[Observation]:
        return self.network.probe(flows, self.cluster.routing)

    def apply(self, documents: Sequence[Document], delete: Sequence[Key] = ()) -> None:
        """Returns when every host enforces the change."""
        self.await_revision(self.submit(documents, delete))

    def submit(self, documents: Sequence[Document], delete: Sequence[Key] = ()) -> int:
        """Returns the revision as soon as the controller has stored the change."""
        texts = [document.to_json() for document in documents]
        keys = [admin_pb2.Key(**key._asdict()) for key in delete]
        with self._asking():
            revision = self.admin.apply(texts, delete=keys, unprotect=["*"]).revision
        for key in delete:
            del self.documents[key]
        self.documents |= {document.key: document for document in documents}
        return revision

    def await_revision(self, revision: int) -> None:
        deadline = time.monotonic() + _TIMEOUT
        while True:
            with self._asking():
                late = self.admin.wait(revision, 0.5, nodes=list(self.agents))
            if not late:
                return
            for agent in self.agents.values():
                agent.check()
            if time.monotonic() > deadline:
                log = self.agents[late[0]].log_tail()
                raise LabError(f"{late[0]} does not enforce the policy. Its agent says:\n{log}")

    def await_controller(self) -> None:
        deadline = time.monotonic() + _TIMEOUT
        while not _is_listening(self._socket_file):
            self.controller.check()
            if time.monotonic() > deadline:
                raise LabError(f"the controller does not start:\n{self.controller.log_tail()}")
            time.sleep(0.01)

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except Refused as error:
            raise LabError(f"the lab's controller refused the manifests: {error}") from None
        except RpcError as error:
            log = self.controller.log_tail()
            raise LabError(f"the lab's controller failed ({error}). It says:\n{log}") from error

    def _start_controller(self, stack: ExitStack) -> Daemon:
        data = self.directory / "controller"
        command = [*RIPSTOP, "controller", f"--data={data}", f"--listen={self.address}"]
        namespace = stack.enter_context(NetNamespace.create())
        return _started(
            stack, Daemon("the controller", command, namespace, data.with_suffix(".log"))
        )

    def _start_agent(
        self, stack: ExitStack, number: int, node: str, options: Sequence[str]
    ) -> Daemon:
        data = self.directory / f"agent-{number}"
        command = [*RIPSTOP, "agent", f"--data={data}", f"--controller={self.address}"]
        command += [f"--name={node}", f"--dns-upstream={NAME_SERVER}"]
        command += [*_AS_THE_EVALUATOR_ASSUMES, *options]
        namespace, log = self.network.hosts[node], data.with_suffix(".log")
        stack.callback(_end_resolver, namespace)
        return _started(stack, Daemon(f"the agent of {node}", command, namespace, log))

    def _check_endpoints(self) -> None:
        """A broken workload endpoint is closed, which would pass for a policy's deny."""
        for node in self.admin.status().nodes:
            for endpoint in node.endpoints:
                if endpoint.status == "error" and endpoint.kind == "workload":
                    raise LabError(f"{node.name} cannot enforce {endpoint.name}: {endpoint.reason}")


def _end_resolver(namespace: NetNamespace) -> None:
    with namespace.entered():
        end_leftover_resolver()


def _started(stack: ExitStack, daemon: Daemon) -> Daemon:
    daemon.start()
    stack.callback(daemon.kill)
    return daemon


def _is_listening(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as client:
        return client.connect_ex(str(path)) == 0
