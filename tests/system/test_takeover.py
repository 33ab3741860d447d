"""A protected host meets another controller: by joining from `up`, or as its own is replaced."""

import json
import shlex
import subprocess
import sys
from ipaddress import ip_address

import pytest

from ripstop import rpc
from ripstop.kernel.netns import NetNamespace
from ripstop.lab.probes import NetnsAddress
from ripstop.manifests import to_yaml
from ripstop.messages.hosts_pb2 import ClaimRequest, WorkloadSpec
from ripstop.protocols.hosts import HostsProtocol
from tests.support.controller import eventually
from tests.support.documents import host_endpoint
from tests.support.host import Peer, dropped, passes
from tests.support.rebooting import Rebooting, allowing, stop
from tests.support.steady import steady_probes

pytestmark = pytest.mark.heavy

HOLDS = "keeps the policy that it had"
WEB = allowing(8080, selector="app == 'web'", name="web")


@pytest.fixture
def box(netns):
    with Rebooting() as box:
        box.policies.write_text(f"{allowing(80)}---\n{WEB}")
        yield box


def run_workload(box):
    script = shlex.join([sys.executable, "-c", "print(flush=True); input()"])
    line = f"run --socket {box.data}/agent.sock -l app=web --name web -p 7000:8080/udp -- {script}"
    process = box.spawn(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.stdout.readline()
    eventually((box.of_unit / "agent.claims").exists)
    return Peer(box.enter_context(NetNamespace(f"/proc/{process.pid}/ns/net")), "10.146.0.1", "")


def joining(box, cluster):
    token = json.loads(box.admin("invite --json", cluster))["token"]
    line = f"join {box.outside.v4}:7643 --label role=web"
    return lambda status=0: box.run(line, status, RIPSTOP_TOKEN=token)


def test_joining_from_up_opens_nothing_and_keeps_the_workloads(box):
    up = box.start("up")
    web = run_workload(box)
    _, cluster = box.start_controller("cluster", "--listen 0.0.0.0:7643")
    box.admin("apply -f -", cluster, stdin=f"{allowing(81)}---\n{WEB}")
    outside, itself, workload = (
        NetnsAddress(peer.namespace, ip_address(peer.v4)) for peer in (box.outside, box.itself, web)
    )
    probes = {"closed": (outside, itself, 5000), "workload": (outside, workload, 8080)}
    with steady_probes(probes) as stream:
        assert "stop `ripstop up`" in joining(box, cluster)()
        stop(up)
        agent = box.start("agent")
        eventually(lambda: HOLDS in box.status(cluster)["note"])
        box.admin("apply -f - --wait", cluster, stdin=WEB)
        box.expect(80)

        # An undone trial leaves the host as it was before, not open.
        box.admin("enforce box --wait --confirm-within 5s", cluster)
        box.expect(81)
        eventually(lambda: not dropped(box.outside, box.itself, 80))
        stop(agent)
        box.start("agent")
        box.admin("enforce box --wait", cluster)
        box.expect(81)
        eventually(lambda: HOLDS not in box.status(cluster)["note"])
    tallies = stream.tallies()
    assert tallies["closed"].arrived == 0 < tallies["closed"].sent
    assert tallies["workload"].arrived == tallies["workload"].sent > 0
    assert passes(box.outside, web, 8080, to=(box.itself.v4, 7000))
    assert dropped(box.outside, web, 8081)


def test_join_changes_nothing_while_a_workloads_address_is_taken(box):
    box.start("up")
    web = run_workload(box)
    _, cluster = box.start_controller("cluster", "--listen 0.0.0.0:7643")
    other = WorkloadSpec(id="x", runtime="run", namespace="default", name="other")
    with rpc.get_proxy(HostsProtocol, cluster) as hosts:
        hosts.claim(ClaimRequest(node="far", interface="calix", workload=other))
    assert "default/web: 10.146.0.1 is held by" in joining(box, cluster)(2)
    assert passes(box.outside, web, 8080)


def test_join_waits_until_the_cluster_polices_the_workloads_too(box):
    box.start("up")
    run_workload(box)
    _, cluster = box.start_controller("cluster", "--listen 0.0.0.0:7643")
    join = joining(box, cluster)
    assert "default/web: no policy of the cluster's selects its ingress" in join(2)
    box.admin("apply -f -", cluster, stdin=WEB)
    assert "run: ripstop agent" in join()


def test_a_new_name_opens_nothing(box):
    def note_of(name):
        hosts = json.loads(box.admin("status --json", cluster))["hosts"]
        return "".join(each["note"] for each in hosts if each["name"] == name)

    _, cluster = box.start_controller("cluster")
    agent = box.start(f"agent --controller {cluster} --name old")
    closed = to_yaml([host_endpoint("old", interfaceName="eth0", profiles=[])])
    box.admin("apply -f - --wait", cluster, stdin=closed)
    box.expect()
    stop(agent)
    box.start(f"agent --controller {cluster} --name new")
    eventually(lambda: HOLDS in note_of("new"))
    box.expect()


def test_an_empty_controller_opens_nothing_until_it_is_meant(box):
    up = box.start("up")
    web = run_workload(box)
    stop(up)
    _, empty = box.start_controller("empty")
    box.start(f"agent --controller {empty}")
    eventually(lambda: HOLDS in box.status(empty)["note"])
    said = box.admin("apply -f - --wait", empty, stdin=WEB)
    assert "box: it enforces its earlier host policy" in said and "every host" not in said
    assert "earlier host policy" in box.run(f"exposed --controller {empty}", 1)
    box.expect(80)
    assert passes(box.outside, web, 8080) and dropped(box.outside, web, 8081)

    box.reboot()
    box.start_controller("empty")
    box.start(f"agent --controller {empty}")
    box.admin("apply -f - --wait", empty, stdin=WEB)
    box.expect(80)
    closed = {
        "apiVersion": "projectcalico.org/v3",
        "kind": "HostEndpoint",
        "metadata": {"name": "box"},
        "spec": {"node": "box", "interfaceName": "eth0"},
    }
    box.admin("apply -f - --wait", empty, stdin=json.dumps(closed))
    box.expect()
    box.admin("delete hostendpoint box --unprotect box --wait", empty)
    box.expect(80, 81, 82)
    eventually(lambda: box.status(empty)["protected"] is False)
