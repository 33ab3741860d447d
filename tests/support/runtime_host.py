"""One host for runtimes to attach to: a controller, and an agent process in a new namespace."""

import contextlib
import socket
import subprocess

import pytest

from ripstop import rpc
from ripstop.agent.local.call import AgentError
from ripstop.agent.local.client import AgentClient
from ripstop.integrations.cni.install import install_plugin
from ripstop.kernel.netns import NetNamespace
from ripstop.lab.daemon import RIPSTOP, Daemon
from ripstop.messages.hosts_pb2 import ClaimsRequest
from ripstop.protocols.admin import AdminClient
from ripstop.protocols.hosts import HostsProtocol
from tests.support.cni import call_plugin
from tests.support.controller import ControllerThread, eventually
from tests.support.documents import texts
from tests.support.peers import missing

HOST_ADDRESS, OUTSIDE_ADDRESS = "192.0.2.1", "192.0.2.2"


class RuntimeHost(contextlib.ExitStack):
    """`outside` is a machine on the host's own network."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.socket = folder / "data" / "agent.sock"
        self.client = AgentClient(self.socket)
        self.plugin = install_plugin(folder / "cni")

    def start(self, *options):
        self.namespace, self.outside = self.new_namespace(), self.new_namespace()
        self.shell(
            f"ip link add uplink type veth peer name uplink netns {self.outside.path};"
            f"ip addr add {HOST_ADDRESS}/24 dev uplink; ip link set uplink up; ip link set lo up"
        )
        self.shell(
            f"ip addr add {OUTSIDE_ADDRESS}/24 dev uplink; ip link set uplink up", self.outside
        )
        self.controller = self.enter_context(ControllerThread(self.folder))
        self.admin = self.enter_context(AdminClient([self.controller.address]))
        command = [*RIPSTOP, "agent", "--config=/dev/null", "--name=here", *options]
        command += [f"--controller={self.controller.address}", f"--data={self.socket.parent}"]
        self.agent = Daemon("agent", command, self.namespace, self.folder / "agent.log")
        self.callback(self.agent.stop)
        self.start_agent()

    def start_agent(self):
        self.agent.start()
        eventually(self._answers)

    def _answers(self):
        self.agent.check()
        try:
            self.client.detach("nothing")
        except AgentError:
            return False
        return True

    def new_namespace(self):
        try:
            return self.enter_context(NetNamespace.create())
        except OSError as error:
            missing(f"network namespaces ({error}); run ./dev test, or run as root")

    def shell(self, script, namespace=None):
        with (namespace or self.namespace).entered():
            return subprocess.check_output(["sh", "-ec", script], text=True, timeout=60)

    def socket_in(self, namespace, kind=socket.SOCK_DGRAM):
        with namespace.entered():
            made = socket.socket(type=kind)
        made.settimeout(30)
        return made

    def apply(self, *manifests):
        assert not self.admin.wait(self.admin.apply(texts(*manifests)).revision, 60, ["here"])

    def cni(self, command, container="", namespace=None, variables=None, **config):
        network = {"cniVersion": "1.1.0", "name": "net", "type": "ripstop-cni"}
        network |= {"socket": str(self.socket), **config}
        path = namespace.path if namespace else ""
        return call_plugin(self.plugin, command, network, container, path, **(variables or {}))

    def links(self):
        with self.namespace.entered():
            return [name for _, name in socket.if_nameindex() if name.startswith("cali")]

    def stored(self):
        return [one.key.name for one in self.admin.get("WorkloadEndpoint").objects]

    def claims(self, node="here"):
        with rpc.get_proxy(HostsProtocol, self.controller.address) as hosts:
            return hosts.claims(ClaimsRequest(node=node)).claims

    def until_empty(self):
        eventually(lambda: not self.stored() and not self.links())

    def clear(self):
        for claim in self.claims():
            self.client.detach(claim.id)
        self.until_empty()


@pytest.fixture(scope="module")
def shared_host(tmp_path_factory):
    with RuntimeHost(tmp_path_factory.mktemp("host")) as started:
        started.start()
        yield started


@pytest.fixture
def host(shared_host):
    """Its policies last for the module, its workloads for the test."""
    yield shared_host
    shared_host.clear()
