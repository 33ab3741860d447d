"""A YARN container, a podman container, a pod and a plain process: two hosts, one policy."""

import itertools
from contextlib import ExitStack
from typing import NamedTuple

import pytest

from ripstop.agent.local.client import AgentClient
from ripstop.kernel.netns import NetNamespace
from ripstop.lab.daemon import RIPSTOP, Daemon
from tests.support.cni import call_plugin
from tests.support.connections import connects
from tests.support.controller import eventually
from tests.support.documents import manifest, texts
from tests.support.kubernetes import Kubernetes, pod
from tests.support.podman import Podman
from tests.support.runtime_host import HOST_ADDRESS, RuntimeHost
from tests.support.yarn import Yarn

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(900)]

SELECTORS = {
    "yarn": "yarn/user == 'alice'",
    "podman": "app == 'cache'",
    "pod": "app == 'api'",
    "process": "app == 'backup'",
}


class Host(NamedTuple):
    namespace: NetNamespace
    agent: AgentClient


class Workload(NamedTuple):
    host: Host
    namespace: NetNamespace
    address: str


class Site(ExitStack):
    def __init__(self, first):
        super().__init__()
        self._first = first
        self._folder = first.folder
        self.here = Host(first.namespace, first.client)
        self.there = Host(first.outside, AgentClient(first.folder / "there/agent.sock"))

    def start(self):
        """Gives the first host's controller a Kubernetes to follow, and adds the second host."""
        controller = self._first.controller
        with self.here.namespace.entered():
            self._kubernetes = self.enter_context(Kubernetes(self._folder))
        controller.stop()
        options = [f"--listen={controller.address}", f"--kubeconfig={self._kubernetes.kubeconfig}"]
        following = self._ripstop(self.here, "controller", f"--data={self._folder}", *options)
        eventually(lambda: following.check() or "in sync with Kubernetes" in following.log(), 120)
        options = [f"--controller={controller.address}", f"--data={self._folder}/there"]
        self._ripstop(self.there, "agent", "--name=there", *options)

    def _ripstop(self, host, command, *arguments):
        line = ["env", "RIPSTOP_CONFIG=/dev/null", *RIPSTOP, command, *arguments]
        daemon = Daemon(command, line, host.namespace, self._folder / f"second-{command}.log")
        self.callback(daemon.stop)
        daemon.start()
        return daemon

    def enforce(self, policy):
        admin = self._first.admin
        admin.apply(texts(policy))
        assert not admin.wait(admin.status().revision, 120, ["here", "there"])

    def _workload(self, host, namespace, name):
        claims = self._first.claims("here" if host is self.here else "there")
        [found] = [one for one in claims if one.key.name == name]
        return Workload(host, namespace, found.addresses[0])

    def _network_of(self, pid):
        return self.enter_context(NetNamespace(f"/proc/{pid}/ns/net"))

    def yarn(self, host):
        with host.namespace.entered():
            yarn = self.enter_context(Yarn(HOST_ADDRESS, host.agent.path))
            yarn.start()
            yarn.start_node_manager()
            container = yarn.submit("alice", f"echo pid $$; exec {yarn.linger}")
            return self._workload(host, yarn.network_of(container), container)

    def podman(self, host):
        podman = self.enter_context(Podman(5, host.namespace, self._folder))
        podman.install(host.agent.path)
        podman.load_image("plain")
        options = ["--detach", "--network=ripstop", "--name=cache", "--label=app=cache"]
        podman("run", *options, "plain", "sleep", "900")
        pid = podman("inspect", "--format={{.State.Pid}}", "cache")
        return self._workload(host, self._network_of(pid), "cache")

    def pod(self, host):
        """The plugin is called as a kubelet's runtime would call it."""
        with self.here.namespace.entered():
            uid = self._kubernetes.create(pod("api", node="here", app="api"))["metadata"]["uid"]
        config = {"cniVersion": "1.0.0", "name": "ripstop", "type": "ripstop-cni"}
        config |= {"socket": host.agent.path, "runtime": "kubernetes"}
        arguments = f"K8S_POD_NAMESPACE=default;K8S_POD_NAME=api;K8S_POD_UID={uid}"
        sandbox = self._first.new_namespace()
        call_plugin(self._first.plugin, "ADD", config, uid, sandbox.path, CNI_ARGS=arguments)
        return self._workload(host, sandbox, "api")

    def process(self, host):
        options = [f"--socket={host.agent.path}", "--name=backup", "--label=app=backup"]
        running = self._ripstop(host, "run", *options, "sh", "-c", "echo ready; exec sleep 900")
        eventually(lambda: running.check() or "ready" in running.log(), 120)
        return self._workload(host, self._network_of(running.process.pid), "backup")


def only(pairs):
    rules = [
        {
            "action": "Allow",
            "source": {"selector": SELECTORS[source]},
            "destination": {"selector": SELECTORS[sink]},
        }
        for source, sink in sorted(pairs)
    ]
    return manifest("GlobalNetworkPolicy", "ring", {"selector": "all()", "ingress": rules})


def connected_pairs(workloads):
    return {
        (a, b)
        for (a, source), (b, sink) in itertools.permutations(workloads.items(), 2)
        if connects(source.namespace, sink.namespace, sink.address, sink.host.namespace)
    }


@pytest.fixture
def site(tmp_path):
    with RuntimeHost(tmp_path) as first:
        first.start()
        with Site(first) as started:
            started.start()
            yield started


def test_every_runtime_obeys_one_policy_across_two_hosts(site):
    # Each step of the ring goes to the other host.
    ring = set(itertools.pairwise(["yarn", "podman", "pod", "process", "yarn"]))
    site.enforce(only(ring))
    workloads = {
        "yarn": site.yarn(site.here),
        "podman": site.podman(site.there),
        "pod": site.pod(site.here),
        "process": site.process(site.there),
    }
    # An attach waits for its own host only, and this waits for both.
    site.enforce(only(ring))
    assert connected_pairs(workloads) == ring

    the_rest = set(itertools.permutations(workloads, 2)) - ring
    site.enforce(only(the_rest))
    assert connected_pairs(workloads) == the_rest
