"""Docker's calls, against a real controller, agent and kernel."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import dns.message
import dns.query
import pytest

from ripstop.integrations.docker import api, driver, plugin
from ripstop.integrations.docker.diagnosis import check_docker
from ripstop.kernel.netns import NetNamespace
from ripstop.protocols.admin import AdminClient
from tests.support.controller import ControllerThread, eventually
from tests.support.docker import AgentThread, Docker, StartFailed, binding
from tests.support.documents import allow, manifest, texts

HOST, OFFICE, STRANGER = "192.0.2.1", "192.0.2.2", "192.0.2.3"
WEB, DB = {"app": "web"}, {"app": "db"}
FROM_OFFICE = {"action": "Allow", "source": {"nets": [f"{OFFICE}/32"]}}
POLICIES = (
    allow("db", "web", "db"),
    manifest("GlobalNetworkPolicy", "web", {"selector": "app == 'web'", "ingress": [FROM_OFFICE]}),
)
ALWAYS = {"Name": "always"}


class Site(ExitStack):
    """The host has no default route, so proxy ARP does not answer for the gateway."""

    def build(self, data):
        folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.outside = self.enter_context(NetNamespace.create())
        shell(
            f"ip link add uplink up type veth peer name uplink netns {self.outside.path};"
            f"ip address add {HOST}/24 dev uplink"
        )
        with self.outside.entered():
            shell(f"for a in {OFFICE} {STRANGER}; do ip address add $a/24 dev uplink; done")
            shell("ip link set uplink up")
        self.controller = self.enter_context(ControllerThread(data))
        self.admin = self.enter_context(AdminClient([self.controller.address]))
        self.admin.apply(texts(*POLICIES))
        self.agent = AgentThread(folder, self.controller.address, folder / "ripstop.json")
        self.docker = self.enter_context(Docker(folder, self.agent.socket))
        self.callback(self.agent.stop)
        self.agent.start()
        self.docker.create_network()

    def udp(self, namespace, address="0.0.0.0", port=0):
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        with namespace.entered():
            made = self.enter_context(socket.socket(family, socket.SOCK_DGRAM))
        made.settimeout(30)
        made.bind((address, port))
        return made

    def stored(self, kind="WorkloadEndpoint"):
        found = self.admin.get(kind).objects
        return {f"{o.key.namespace}/{o.key.name}": json.loads(o.document)["body"] for o in found}

    def is_empty(self):
        links = [name for _, name in socket.if_nameindex() if name.startswith("cali")]
        return not (self.stored() or self.stored("Attachment") or links)

    def expect_only(self, allowed, denied, server, target):
        """The denied sender goes first, so its datagram would arrive first."""
        denied.sendto(b"denied", target)
        allowed.sendto(b"allowed", target)
        assert server.recv(99) == b"allowed"
        allowed.sendto(b"again", target)
        assert server.recv(99) == b"again"


def shell(script):
    return subprocess.check_output(["sh", "-ec", script], text=True)


@pytest.fixture
def site(netns, tmp_path, monkeypatch):
    monkeypatch.setattr(plugin, "LOOK_SECONDS", 0.2)
    with Site() as built:
        built.build(tmp_path)
        yield built


def test_policy_names_and_ports_follow_the_containers_own_labels(site):
    docker = site.docker
    db = docker.run("shop-db-1", DB, aliases=["db"])
    liar = docker.run("liar", {"tier": "1"}, image=WEB)
    web = docker.run("web", WEB, ports=[binding(8080, 80)])
    clients = site.udp(web.namespace), site.udp(liar.namespace)
    site.expect_only(*clients, site.udp(db.namespace, port=7), (db.address, 7))
    metadata = site.stored()["default/liar"]["metadata"]
    assert metadata["labels"] == {"tier": "1"}
    assert metadata["annotations"]["ripstop/ignored-labels"] == "app"

    server = site.udp(web.namespace, port=80)
    clients = site.udp(site.outside, OFFICE), site.udp(site.outside, STRANGER)
    site.expect_only(*clients, server, (HOST, 8080))

    lines = (web.folder / "resolv.conf").read_text().splitlines()
    assert lines[1] == "nameserver 169.254.1.1" and lines[-1] == "options ;ndots"
    assert lines[2].startswith("search default.ripstop.internal")
    with web.namespace.entered():
        answer = dns.query.udp(dns.message.make_query("db", "A"), "169.254.1.1", timeout=60)
    assert [record.address for record in answer.answer[0]] == [db.address]

    for container in (db, liar, web):
        docker.stop(container)
    assert site.is_empty()


def test_the_route_is_there_before_the_container_is(site):
    """Docker starts the container without another call, so nothing may be left for later."""
    web = site.docker.create("web", WEB)
    site.docker.create_endpoint(web)
    assert not site.stored() and web.address not in shell("ip route")
    [pending] = site.stored("Attachment").values()
    assert pending["spec"]["addresses"] == [web.address]
    (web.folder / "resolv.conf").touch()
    site.docker.call("Join", **web.endpoint, SandboxKey="/nowhere")
    assert not site.stored("Attachment")
    assert site.stored()["default/web"]["spec"]["ipNetworks"] == [f"{web.address}/32"]
    assert f"{web.address} dev cali" in shell("ip route")


def test_both_families_a_namespace_and_a_fixed_address(site):
    pools = {"four": "10.7.0.0/24", "six": "fd00:7::/64"}
    site.admin.apply(texts(*(manifest("IPPool", n, {"cidr": c}) for n, c in pools.items())))
    site.docker.create_network(namespace="shop", mtu="1300")
    db = site.docker.run("db", DB, options={"ip": "10.7.0.9"})
    other = site.docker.run("other", {"ripstop/namespace": "lab"})
    web = site.docker.run("web", WEB)
    assert db.address == "10.7.0.9"
    assert set(site.stored()) == {"shop/db", "lab/other", "shop/web"}
    clients = site.udp(web.namespace, "::"), site.udp(other.namespace, "::")
    target = db.interface["AddressIPv6"].partition("/")[0], 7
    site.expect_only(*clients, site.udp(db.namespace, "::", 7), target)
    with db.namespace.entered():
        assert "mtu 1300" in shell("ip link show eth0")

    only_shop = {
        "cidr": pools["four"],
        "namespaceSelector": "kubernetes.io/metadata.name == 'shop'",
    }
    site.admin.apply(texts(manifest("IPPool", "four", only_shop)))
    with pytest.raises(StartFailed, match="does not serve the namespace lab"):
        site.docker.run("outsider", {"ripstop/namespace": "lab"})


def test_what_is_refused_leaves_nothing(site):
    docker = site.docker
    for said, options in {
        "--ipam-driver null": {"pool": "172.18.0.0/16"},
        "no option 'pool_s'": {"pool_s": "a"},
        "mtu: '12' is not": {"mtu": "12"},
        "namespace: 'a b' is not": {"namespace": "a b"},
        "egress policy": {"generic": {"com.docker.network.internal": True}},
    }.items():
        with pytest.raises(StartFailed, match=said):
            docker.create_network(**options)
    with pytest.raises(StartFailed, match="no record of the network"):
        docker.run("lost")
    docker.create_network()

    with pytest.raises(StartFailed, match="the image has the label 'ripstop/keep'"):
        docker.run("liar", image={"ripstop/keep": "app", **WEB})
    with socket.create_server(("", 2222)), pytest.raises(StartFailed, match="2222 is in use"):
        docker.run("thief", ports=[binding(2222, 22, protocol=6)])
    fixed = docker.create("fixed")
    fixed.record["NetworkSettings"]["Networks"]["ripstop"]["IPAMConfig"] = {"IPv4Address": HOST}
    fixed.save()
    with pytest.raises(StartFailed, match=f"driver-opt=ip={HOST}"):
        docker.start(fixed)
    orphan = docker.create("orphan", image=WEB)
    next(docker.root.glob(f"image/**/{orphan.record['Image'][7:]}")).unlink()
    with pytest.raises(StartFailed, match="is gone, so its labels cannot be told"):
        docker.start(orphan)
    with pytest.raises(StartFailed, match="names no endpoint"):
        docker.call("DeleteEndpoint", EndpointID="../x")
    with pytest.raises(api.DockerError):
        api.call(site.agent.socket, "POST", "/NetworkDriver.Join", [1])
    assert site.is_empty()

    first = docker.run("first", ports=[binding(8080, 80)])
    with pytest.raises(StartFailed, match="already published by default/first"):
        docker.run("second", ports=[binding(8080, 80)])
    with pytest.raises(StartFailed, match=r"has no address 198\.51\.100\.77"):
        docker.run("third", ports=[binding(5432, 5432) | {"HostIP": "198.51.100.77"}])
    with pytest.raises(StartFailed, match="on a Ripstop network already"):
        docker.start(first)
    assert set(site.stored()) == {"default/first"}


def test_ports_are_chosen_and_go_with_the_default_route(site):
    site.docker.run("first", ports=[binding(8080, 80)])
    web = site.docker.create("web", ports=[binding(8080, 80, last=8089), binding(0, 81)])
    web.record["NetworkSettings"]["Networks"]["bridge"] = {}
    web.save()
    site.docker.start(web)
    ports = site.stored()["default/web"]["spec"]["ports"]
    assert ports[0]["hostPort"] == 8081 and ports[1]["hostPort"] > 60000
    assert (web.folder / "resolv.conf").read_text() == "nameserver 192.0.2.53\n"
    site.docker.call("RevokeExternalConnectivity", **web.endpoint)
    assert site.stored()["default/web"]["spec"]["ports"] == []


def test_the_agent_catches_up_with_what_happened_while_it_was_away(site):
    docker = site.docker
    db = docker.run("db", DB)
    web = docker.run("web", WEB, ports=[binding(8080, 80)], RestartPolicy=ALWAYS)
    once = docker.run("once")
    site.agent.stop()
    for container in (web, once):
        docker.stop(container)
        with pytest.raises(StartFailed):
            docker.start(container)
    site.agent.start()
    eventually(lambda: web.record["State"]["Running"])
    eventually(lambda: set(site.stored()) == {"default/db", "default/web"})
    assert not once.record["State"]["Running"]
    clients = site.udp(site.outside, OFFICE), site.udp(site.outside, STRANGER)
    site.expect_only(*clients, site.udp(web.namespace, port=80), (HOST, 8080))
    docker.stop(db)
    assert set(site.stored()) == {"default/web"}


def test_a_start_goes_on_through_a_restart_of_the_agent(site):
    db, web = site.docker.run("db", DB), site.docker.create("web", WEB)
    site.docker.create_endpoint(web)
    site.agent.stop()
    site.agent.start()
    other = site.docker.run("other")  # Its start sweeps.
    site.docker.join(web)
    clients = site.udp(web.namespace), site.udp(other.namespace)
    site.expect_only(*clients, site.udp(db.namespace, port=7), (db.address, 7))
    with pytest.raises(StartFailed, match="may be temporary"):
        site.docker.call("Join")
    with pytest.raises(StartFailed, match="on a Ripstop network already"):
        site.docker.start(db)


def test_with_no_controller_a_container_restarts_on_its_reserved_address(site, monkeypatch):
    docker = site.docker
    db, other = docker.run("db", DB), docker.run("other")
    web = docker.run("web", WEB, ports=[binding(8080, 80)], RestartPolicy=ALWAYS)
    docker.stop(web)
    docker.start(web)
    before = web.address
    docker.stop(web)
    site.controller.stop()
    eventually(lambda: not site.agent.attacher.is_connected)
    with monkeypatch.context() as patch, pytest.raises(StartFailed, match="no controller answers"):
        patch.setattr(driver, "_OFFLINE_DEADLINE", 0.1)
        docker.create_endpoint(web)
    web.save(Error="remote: ripstop: gave up waiting (this may be temporary)")
    eventually(lambda: web.record["State"]["Running"])
    assert web.address == before
    clients = site.udp(web.namespace), site.udp(other.namespace)
    site.expect_only(*clients, site.udp(db.namespace, port=7), (db.address, 7))
    clients = site.udp(site.outside, OFFICE), site.udp(site.outside, STRANGER)
    site.expect_only(*clients, site.udp(web.namespace, port=80), (HOST, 8080))
    site.controller.start()
    eventually(lambda: "default/web" in site.stored())
    assert site.stored()["default/web"]["spec"]["ipNetworks"] == [f"{before}/32"]


def test_doctor_lists_the_containers_that_policy_does_not_cover(site):
    if os.geteuid():
        pytest.skip("doctor lists containers only for root")
    docker = site.docker
    covered, both, shared = docker.run("covered"), docker.run("both"), docker.create("shared")
    shared.namespace = site.enter_context(NetNamespace())
    with both.namespace.entered():
        shell("ip link add eth1 up type veth peer name other")
    for container in (covered, both, shared):
        with container.namespace.entered():
            process = site.enter_context(subprocess.Popen(["cat"], stdin=subprocess.PIPE))
        container.save(Pid=process.pid)
    expected = {
        "both is not protected: its eth1 is on another network",
        "shared is not protected: it shares the host's network, so only host policy applies",
    }
    eventually(lambda: {each.text for each in check_docker(docker.plugin_file)} == expected)
    docker.socket.with_name("docker.pid").unlink()
    assert "Docker is not running" in check_docker(docker.plugin_file)[0].text
    (dockerd := docker.root / "dockerd").symlink_to(sys.executable)
    site.enter_context(subprocess.Popen([dockerd, "-"], stdin=subprocess.PIPE))
    eventually(lambda: {each.text for each in check_docker(docker.plugin_file)} == expected)
