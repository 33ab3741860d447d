"""ripstop.yaml on a real API server, with the image's containers run in namespaces.

The tests share one cluster and go in order, since each start of a daemon takes seconds.
"""

import asyncio
import json
import os
import signal
import socket
import threading
from contextlib import ExitStack, contextmanager

import pytest

from ripstop.protocols.errors import Refused
from ripstop.protocols.trust.node_joining import JoinFolder, join_node
from tests.support import image
from tests.support.controller import eventually
from tests.support.etcd import own_network
from tests.support.kubernetes import Kubernetes, allow_from, manifest, pod
from tests.support.peers import missing
from tests.support.pods import CORE, NAMESPACE, Image, Node, Pod, Workload, connects, shell

pytestmark = pytest.mark.heavy

AGENT, CONTROLLER = "daemonset/ripstop-agent", "deployment/ripstop-controller"
REVIEWER = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/ripstop-token-reviewer"
ROUTER = "192.0.2.1"


class Cluster(ExitStack):
    """The controller runs beside the API server, and has its Service's address for its own."""

    def __init__(self, folder, network):
        super().__init__()
        self.folder, self.network, self.nodes, self.agents = folder, network, {}, {}

    def start(self):
        built = image.built()
        self.k8s = self.enter_context(Kubernetes(self.folder, manifests=built / "ripstop.yaml"))
        (self.folder / "image").mkdir()
        self.image = Image(built / "ripstop-image.tar", self.folder / "image")
        service = self.k8s.call("GET", f"{CORE}/services/ripstop-controller")["spec"]["clusterIP"]
        shell(
            self.network,
            f"ip link add lan up type bridge; ip address add {ROUTER}/24 dev lan;"
            f"ip address add {service}/32 dev lo",
        )
        self.master = self._node("master", service)
        self.master.namespace = self.network
        self.start_controller()

    def _node(self, name, address):
        return self.enter_context(Node(self.k8s, self.image, self.folder / name, name, address))

    def start_controller(self):
        self.controller = self.enter_context(Pod(self.master, CONTROLLER)).start().until()

    def add_node(self, name):
        node = self.nodes[name] = self._node(name, f"192.0.2.{11 + len(self.nodes)}")
        self.plug_in(node)
        node.register()
        self.agents[name] = self.enter_context(Pod(node, AGENT))
        return node

    def plug_in(self, node):
        link = f"v{os.urandom(4).hex()}"
        shell(
            self.network,
            f"ip link add {link} up master lan type veth peer eth0 netns {node.namespace.path}",
        )
        shell(
            node.namespace,
            f"ip link set lo up; ip link set eth0 up; ip address add {node.address}/24 dev eth0;"
            f"ip route add default via {ROUTER}",
        )

    def start_agent(self, name):
        done = self.agents[name].init()
        assert not done.returncode, done.stderr
        return self.agents[name].start()

    def hosts(self):
        status = json.loads(self.controller.ripstop("status", "--json"))
        return [host["name"] for host in status["hosts"]]

    def join(self, token, name):
        folder = self.folder / "join"
        folder.mkdir(exist_ok=True)
        files = self.k8s.call("GET", f"{CORE}/configmaps/ripstop-cluster")["data"]
        for file, text in (files | {"token": token}).items():
            (folder / file).write_text(text)
        asyncio.run(join_node(JoinFolder(folder), name, folder / "node.pem"))


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    if os.geteuid():
        missing("root, to run the image's containers")
    with own_network() as network, Cluster(tmp_path_factory.mktemp("image"), network) as cluster:
        with network.entered():
            cluster.start()
            one, two = map(cluster.add_node, ("one", "two"))
            for agent in [*map(cluster.start_agent, cluster.nodes)]:
                agent.until()
            cluster.k8s.create(allow_from("web", "db"))
            cluster.db = Workload(one, pod("db", node="one", app="db"))
            cluster.web = Workload(two, pod("web", node="two", app="web"))
            cluster.stranger = Workload(two, pod("stranger", node="two"))
        yield cluster


@pytest.fixture
def cluster(started):
    with started.network.entered():
        yield started


@contextmanager
def no_stranger_let_in(cluster, *, may_lose=False):
    """Each datagram is a new flow, and the next is sent when it has arrived."""
    has_ended, counts = threading.Event(), {"web": 0, "stranger": 0, "lost": 0}

    def send():
        with cluster.db.namespace.entered(), socket.socket(type=socket.SOCK_DGRAM) as server:
            server.bind(("", 5000))
            server.settimeout(0.2 if may_lose else 30)
            while not has_ended.wait(0.005):
                for name in ("stranger", "web"):
                    with getattr(cluster, name).namespace.entered():
                        client = socket.socket(type=socket.SOCK_DGRAM)
                    with client:
                        client.sendto(name.encode(), (cluster.db.address, 5000))
                try:
                    counts[server.recv(100).decode()] += 1
                except TimeoutError:
                    counts["lost"] += 1

    sender = threading.Thread(target=send)
    sender.start()
    try:
        yield
    finally:
        has_ended.set()
        sender.join()
    assert counts["web"] and not counts["stranger"] and (may_lose or not counts["lost"]), counts


def test_nodes_without_python_join_and_enforce(cluster):
    assert cluster.hosts() == ["one", "two"]
    assert connects(cluster.web.namespace, cluster.db.address)
    assert not connects(cluster.stranger.namespace, cluster.db.address, patience=0.3)


def test_the_default_pool_changes_to_vxlan_while_pods_run(cluster):
    pool = cluster.controller.ripstop("get", "ippools", "-oyaml").replace("CrossSubnet", "Always")
    cluster.controller.ripstop("apply", "-f", "-", "--wait", stdin=pool)
    for node, far in (("two", cluster.db), ("one", cluster.web)):
        route = f"ip route get {far.address}"
        eventually(lambda n=node, r=route: "ripstop.vx" in shell(cluster.nodes[n].namespace, r))
    assert connects(cluster.web.namespace, cluster.db.address)


def test_a_token_admits_only_the_node_of_its_pod(cluster):
    agent, k8s = cluster.agents["one"], cluster.k8s
    unbound = {"spec": {"audiences": ["ripstop"]}}
    path = f"{CORE}/serviceaccounts/ripstop-agent/token"
    with Pod(cluster.nodes["two"], AGENT) as deleted:
        stale = deleted.token(audiences=["ripstop"])
        k8s.delete(deleted.body)
    for token, reason in [
        (agent.token(audiences=["ripstop"]), "of the node one, not 'two'"),
        (agent.token(), "for the audience ripstop"),
        (stale, "of a pod that exists"),
        (cluster.controller.token(audiences=["ripstop"]), "is not of .*ripstop-agent"),
        (k8s.call("POST", path, unbound)["status"]["token"], "names no node"),
        ("nonsense", "does not accept"),
        ("x" * 20_000, "no service account's token"),
    ]:
        with pytest.raises(Refused, match=reason):
            cluster.join(token, "two")
    assert k8s.request("GET", "/api", token=agent.token(audiences=["ripstop"]))[0] == 401


def test_a_node_that_cannot_join_is_left_as_it_was(cluster):
    node, k8s = cluster.add_node("three"), cluster.k8s
    agent, calico = cluster.agents["three"], node.root / "etc/cni/net.d/10-calico.conflist"
    calico.parent.mkdir(parents=True)
    calico.write_text("{}")
    before = node.files()
    assert "move 10-calico.conflist away" in agent.init().stderr
    assert node.files() == before
    calico.unlink()

    before, binding = node.files(), k8s.call("GET", REVIEWER)
    k8s.call("DELETE", REVIEWER)
    del binding["metadata"]["resourceVersion"]
    token = agent.token(audiences=["ripstop"])
    eventually(lambda: not _may_review(cluster))
    try:
        done = agent.init()
    finally:
        k8s.call("POST", REVIEWER.rpartition("/")[0], binding)
    assert done.returncode == 2
    assert "forbids using tokenreviews" in done.stderr
    assert token not in done.stderr
    assert node.files() == before
    assert shell(node.namespace, "nft list ruleset") == ""
    eventually(lambda: _may_review(cluster))


def _may_review(cluster):
    path, review = "/apis/authentication.k8s.io/v1/tokenreviews", {"spec": {"token": "none"}}
    return cluster.k8s.request("POST", path, review, cluster.controller.token())[0] != 403


def test_a_revoked_node_stays_out_and_a_deleted_one_is_forgotten(cluster):
    node, k8s = cluster.nodes["three"], cluster.k8s
    token = cluster.agents["three"].token(audiences=["ripstop"])
    cluster.join(token, "three")
    cluster.controller.ripstop("credentials", "revoke", "node", "three")
    k8s.delete(manifest("Node", "three"))
    node.register()
    with pytest.raises(Refused, match=r"has been revoked.*invite --name three"):
        cluster.join(token, "three")
    cluster.controller.ripstop("invite", "--name=three")
    cluster.join(token, "three")

    k8s.delete(manifest("Node", "three"))
    eventually(lambda: "removed the host three" in cluster.controller.log())
    with pytest.raises(Refused, match="has no Node three"):
        cluster.join(token, "three")
    assert cluster.hosts() == ["one", "two"]


def test_an_update_loses_no_packet_and_no_state(cluster):
    authority = cluster.k8s.call("GET", f"{CORE}/configmaps/ripstop-cluster")["data"]
    credentials = cluster.nodes["one"].root / "var/lib/ripstop/node.pem"
    held = credentials.read_text()
    listed = cluster.image.root / "usr/share/ripstop/node.json"
    listed.write_text(json.dumps(json.loads(listed.read_text()) | {"id": "newer"}))
    with no_stranger_let_in(cluster):
        cluster.controller.stop()
        cluster.agents["one"].stop()
        cluster.start_agent("one").until("has not answered yet")
        cluster.start_controller()
        cluster.agents["one"].until()
    assert cluster.k8s.call("GET", f"{CORE}/configmaps/ripstop-cluster")["data"] == authority
    assert credentials.read_text() == held
    assert "was replaced" not in cluster.agents["one"].log()
    assert "/newer/" in (cluster.nodes["one"].root / "opt/cni/bin/ripstop-cni").read_text()


def test_the_controller_may_delete_pods_only_in_its_own_namespace(cluster):
    asking = "auth", "can-i", f"--as=system:serviceaccount:{NAMESPACE}:ripstop-controller"
    answers = (
        cluster.k8s.kubectl(*asking, "delete", "pods", f"-n{each}", check=False).strip()
        for each in (NAMESPACE, "default")
    )
    assert list(answers) == ["yes", "no"]
    assert "lost controllers' pods" not in cluster.controller.log()


def test_a_backup_is_restored_in_the_controllers_pod(cluster):
    ripstop = cluster.controller.ripstop
    ripstop("backup", "/tmp/saved")
    ripstop("credentials", "issue", "alice", "--role=reader", "-o/tmp/alice.pem")
    assert f"to the namespace {NAMESPACE}" in ripstop("restore", "/tmp/saved", "--replace")
    assert "alice" not in ripstop("credentials", "list")


def test_nodes_join_again_when_the_store_is_lost(cluster):
    with no_stranger_let_in(cluster, may_lose=True):
        cluster.k8s.call("DELETE", f"{CORE}/secrets/store")
        eventually(cluster.controller.has_ended)
        assert "the Secret store was deleted" in cluster.controller.log()
        cluster.start_controller()
        for name in ("one", "two"):
            cluster.agents[name].sync_volumes()
        for name in ("one", "two"):
            log = cluster.agents[name].log
            eventually(lambda log=log: "was replaced" in log().partition("joined again")[2])
            cluster.agents[name].until()
        late = Workload(cluster.nodes["two"], pod("late", node="two", app="web"))
        eventually(lambda: connects(late.namespace, cluster.db.address, patience=1))


def test_host_policy_is_back_at_boot_and_cleanup_removes_all(cluster):
    node, k8s = cluster.nodes["one"], cluster.k8s
    endpoint = {"node": "one", "interfaceName": "*", "expectedIPs": [node.address]}
    k8s.create(manifest("HostEndpoint", "one", spec=endpoint, labels={"host": "one"}))
    eventually(lambda: (node.root / "etc/ripstop/protected").exists())
    cluster.agents["one"].until()
    cluster.agents["one"].stop(signal.SIGKILL)

    shell(node.namespace, "nft flush ruleset")
    unit = (node.root / "etc/systemd/system/ripstop-node-rules.service").read_text()
    [command] = [line.split("=")[1] for line in unit.splitlines() if line.startswith("ExecStart=")]
    with (
        node.namespace.entered(),
        socket.create_server(("", 8080)),
        socket.create_server(("", 6443)),
    ):
        assert connects(cluster.network, node.address)
        assert "in force again" in node.run(*command.split()).stdout
        assert not connects(cluster.network, node.address, patience=0.3)
        assert connects(cluster.network, node.address, 6443)
        assert "table ip ripstop" in node.run("/opt/ripstop-node/nft", "list", "tables").stdout
        rule = "*raw\n-A OUTPUT -p udp --dport 9 -m comment --comment works\nCOMMIT\n"
        assert not node.run("/opt/ripstop-node/iptables-nft-restore", stdin=rule).stderr
        assert list(node.root.glob("opt/ripstop-node/newer/usr/local/lib/*/*/cryptography"))
        done = node.run("/opt/ripstop-node/ripstop", "cleanup")
        assert not done.returncode, done.stderr
        assert connects(cluster.network, node.address)
    assert not [name for name in node.files() if name.startswith(("opt/", "etc/"))]
    assert not os.listdir(node.root / "etc/systemd/system/multi-user.target.wants")  # noqa: PTH208
