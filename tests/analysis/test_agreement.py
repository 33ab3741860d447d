"""The matrix and the diff against the plain evaluator that `explain` prints."""

import os
import random
from ipaddress import ip_address, ip_network

import pytest

from ripstop.analysis import addresses, caveats
from ripstop.analysis.diff import diff
from ripstop.analysis.matrix import is_pair, matrix
from ripstop.analysis.questions import Questions
from ripstop.analysis.samples import samples
from ripstop.analysis.scope import Scope
from ripstop.manifests import load, loads
from ripstop.policy.cluster import Cluster
from ripstop.policy.failsafes import DEFAULT_FAILSAFES, Failsafe
from ripstop.policy.flow import Flow
from ripstop.policy.network import ICMP, ICMPV6, SCTP, TCP, UDP, Icmp
from ripstop.policy.policies import Direction
from ripstop.policy.unaddressed import depends_on_address
from ripstop.policy.verdict import verdict
from tests.support.lab import describe
from tests.support.peers import outside_data
from tests.support.random_cluster import (
    CALICO,
    OUTSIDE_ADDRESSES,
    PORTS,
    random_cluster,
    random_edit,
    to_yaml,
)
from tests.support.random_policies import document
from tests.support.whole_hosts import host_flows, tunnels, whole_hosts

SEEDS = range(int(os.environ.get("RIPSTOP_SEEDS", "4")))
SHAPES = {
    "mixed": {},
    "calico": {"kubernetes": False, "source_ports": True},
    "hosts": {"host_endpoints": True, "workloads": 6, "policies": 20, "source_ports": True},
    "unaddressed": {"addresses": False, "host_endpoints": True, "policies": 8},
    "ipv4": {"ipv6": False, "policies": 6, "workloads": 20},
}
OUTSIDE = [*OUTSIDE_ADDRESSES[4], *OUTSIDE_ADDRESSES[6], "100.96.200.1", "192.0.2.200", "0.0.0.1"]
FAILSAFES = (
    *DEFAULT_FAILSAFES,
    Failsafe(Direction.INGRESS, TCP, 80, ip_network("198.51.100.0/27")),
)


def oddities():
    """Ends that the generator does not make."""
    template = {"metadata": {"labels": {"role": "db"}}, "spec": {"containers": []}}
    nets = ["100.96.9.1/32", "198.51.100.201/32"]
    bodies = [
        ("apps/v1", "StatefulSet", "replicas", {"template": template}),
        ("v1", "Pod", "on-host", {"hostNetwork": True, "nodeName": "host-0"}),
        (CALICO, "WorkloadEndpoint", "twice", {"ipNetworks": nets, "profiles": ["kns.ns0"]}),
    ]
    return [
        {"apiVersion": api, "kind": kind, "metadata": {"name": name, "namespace": "ns0"}}
        | {"spec": spec}
        for api, kind, name, spec in bodies
    ]


def cluster_of(manifests):
    documents = loads(to_yaml(manifests + oddities())).documents
    return Cluster((document.object for document in documents), FAILSAFES)


def questions(cluster, rng, count):
    names = [*cluster.workloads, *cluster.hosts] * 2 + OUTSIDE + ["198.51.100.201"]
    ports = [1, 65535, *PORTS * 3, *(port + step for port in PORTS for step in (-1, 1))]
    for _ in range(count):
        version = rng.choice((4, 4, 6))
        protocol = rng.choice((TCP, TCP, TCP, UDP, UDP, SCTP, 47, 50, 136, ICMP))
        packet = {"protocol": protocol, "ip_version": version}
        if protocol == ICMP:
            packet["protocol"] = ICMP if version == 4 else ICMPV6
            packet["icmp"] = Icmp(rng.choice((0, 3, 8, 128, 135)), rng.choice((0, 1)))
        elif protocol in (TCP, UDP, SCTP):
            packet |= {"port": rng.choice(ports), "source_port": rng.choice([49152, *PORTS])}
        yield rng.choice(names), rng.choice(names), packet


def flow_in(cluster, source, destination, packet):
    """None if the cluster has no such flow, or the matrix leaves it out by design."""
    try:
        ends = cluster.end(source), cluster.end(destination)
    except ValueError:
        return None
    if any(end.addresses and not end.address(packet["ip_version"]) for end in ends):
        return None
    if not any(end.entity or end.is_host for end in ends):
        return None
    if not is_pair(*ends):
        return None
    return Flow(*ends, **packet)


def is_listed(result, flow):
    """Reads the links, as the reports do."""

    def holds(side, end):
        if end.entity or end.is_host:
            return any(each.name == end.name for each in side.ends)
        return any(end.addresses[0] in net for net in addresses.cidrs(side.outside))

    links = [
        edge
        for edge in result.edges
        if holds(edge.destinations, flow.destination) and holds(edge.sources, flow.source)
    ]
    assert len(links) <= 1
    details = flow.icmp or (flow.port, flow.source_port)
    return any(edge.traffic.includes(flow.version, flow.protocol, *details) for edge in links)


def assert_matrix_agrees(cluster, seed):
    result = matrix(cluster)
    asked = [
        (flow_in(cluster, *each), each) for each in questions(cluster, random.Random(seed), 500)
    ]
    possible = [(flow, question) for flow, question in asked if flow]
    assert len(possible) > 100
    for flow, question in possible:
        assert is_listed(result, flow) == verdict(cluster, flow).allowed, question


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("seed", SEEDS)
def test_matrix_agrees_with_the_evaluator(seed, shape):
    assert_matrix_agrees(cluster_of(random_cluster(seed, **SHAPES[shape])), seed)


@pytest.mark.parametrize("seed", range(3 * len(SEEDS)))
def test_matrix_agrees_on_whole_hosts(seed):
    cluster = cluster_of(whole_hosts(seed) + tunnels())
    assert_matrix_agrees(cluster, seed)
    result = matrix(cluster)
    for flow in host_flows(cluster, seed, 300):
        if not flow.via and is_pair(flow.source, flow.destination):
            assert is_listed(result, flow) == verdict(cluster, flow).allowed, describe(flow)


@pytest.mark.parametrize("action", ["Allow", "Deny"])
@pytest.mark.parametrize(("net", "is_cut"), [("192.0.2.0/24", True), ("100.96.0.0/16", False)])
def test_untracked_policy_sees_the_hosts_address_in_a_masqueraded_reply(action, net, is_cut):
    manifests = [each for each in whole_hosts(0) if not each["kind"].endswith("Policy")]
    for each in manifests:
        if each["kind"] == "HostEndpoint":
            each["spec"]["interfaceName"] = "eth0"
    spec = {"selector": "has(host)", "doNotTrack": True, "applyOnForward": True}
    spec["ingress"] = [{"action": action, "destination": {"nets": [net]}}]
    cluster = cluster_of([*manifests, document(CALICO, "GlobalNetworkPolicy", "raw", spec)])
    flow = Flow(cluster.end("ns0/w0"), cluster.end("203.0.113.9"), TCP, 80)
    assert verdict(cluster, flow).allowed != is_cut
    assert is_listed(matrix(cluster), flow) != is_cut


@pytest.mark.parametrize("seed", SEEDS[:2])
def test_a_published_port_is_followed_to_a_workload_that_is_out_of_scope(seed):
    cluster = cluster_of(whole_hosts(seed) + tunnels())
    result = matrix(cluster, Scope(("outside",), ("host:*",)))
    flows = [
        f for f in host_flows(cluster, seed, 600) if f.destination.is_host and not f.source.node
    ]
    assert any(verdict(cluster, flow).delivered.destination.is_container for flow in flows)
    for flow in flows:
        assert is_listed(result, flow) == verdict(cluster, flow).allowed, describe(flow)


@pytest.mark.parametrize("seed", SEEDS[:2])
def test_diff_agrees_on_whole_hosts(seed):
    old, new = (cluster_of(whole_hosts(each) + tunnels()) for each in (seed, seed + 50))
    assert_diff_agrees(old, new, seed)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("seed", SEEDS[::2])
def test_diff_agrees_with_the_evaluator(seed, shape):
    manifests = edited = random_cluster(seed, **SHAPES[shape])
    for step in range(8):
        edited = random_edit(edited, seed * 100 + step, **SHAPES[shape])
    assert_diff_agrees(cluster_of(manifests), cluster_of(edited), seed)


def assert_diff_agrees(old, new, seed):
    result = diff(old, new)
    rng = random.Random(seed)
    for question in (*questions(old, rng, 200), *questions(new, rng, 200)):
        flows = flow_in(old, *question), flow_in(new, *question)
        before, after = (
            bool(flow and verdict(cluster, flow))
            for cluster, flow in zip((old, new), flows, strict=True)
        )
        if flow := flows[0] or flows[1]:
            assert is_listed(result.opened, flow) == (after and not before), question
            assert is_listed(result.closed, flow) == (before and not after), question


@pytest.mark.parametrize("seed", SEEDS)
def test_matrix_agrees_on_the_replies_of_untracked_traffic(seed):
    manifests = random_cluster(seed, host_endpoints=True, workloads=4, policies=6)
    for spec in (each["spec"] for each in manifests if each["kind"] == "HostEndpoint"):
        spec["interfaceName"] = "eth0"
    rng = random.Random(seed)

    def rule():
        match = {rng.choice(("source", "destination")): {"ports": rng.sample(PORTS, 4)}}
        return {"action": rng.choice(("Allow", "Allow", "Deny")), "protocol": "TCP", **match}

    spec = {"selector": "has(host)", "doNotTrack": True, "applyOnForward": True}
    spec |= {direction: [rule(), rule()] for direction in ("ingress", "egress")}
    policy = {"apiVersion": CALICO, "kind": "GlobalNetworkPolicy", "metadata": {"name": "raw"}}
    assert_matrix_agrees(cluster_of([*manifests, policy | {"spec": spec}]), seed)


@pytest.mark.parametrize("interface", [None, "wg0"])
@pytest.mark.parametrize("seed", SEEDS[:3])
def test_matrix_agrees_on_interfaces(seed, interface):
    manifests, rng = whole_hosts(seed) + tunnels(), random.Random(seed)
    for each in manifests:
        if each["apiVersion"] == CALICO and each["kind"] in (
            "NetworkPolicy",
            "GlobalNetworkPolicy",
        ):
            each["apiVersion"] = "ripstop/v1"
            for rule in each["spec"].get("ingress", []) + each["spec"].get("egress", []):
                names = rng.sample(["eth0", "wg*", "cali*", "ripstop.vx", "lo"], 2)
                rule |= rng.choice([{}, {"interfaces": names}, {"notInterfaces": names}])
    cluster = cluster_of(manifests).on_interface(interface)
    assert_matrix_agrees(cluster, seed)
    result = matrix(cluster)
    for flow in host_flows(cluster, seed, 300):
        if not flow.via and is_pair(flow.source, flow.destination):
            assert is_listed(result, flow) == verdict(cluster, flow).allowed, describe(flow)


def test_an_unchanged_cluster_has_no_diff_in_any_order():
    manifests = random_cluster(1, host_endpoints=True)
    assert not diff(cluster_of(manifests), cluster_of(manifests[::-1]))


@pytest.mark.parametrize("seed", SEEDS[:2])
def test_a_scope_only_leaves_things_out(seed):
    cluster = cluster_of(random_cluster(seed, host_endpoints=True))
    result = matrix(cluster, Scope(("ns0/*", "host:*"), ("ns1/*", "ns0/w*"), (4,)))
    for question in questions(cluster, random.Random(seed), 500):
        if (flow := flow_in(cluster, *question)) and flow.version == 4:
            source, destination, _ = question
            wanted = source.startswith(("ns0/", "host:")) and destination.startswith(
                ("ns1/", "ns0/w")
            )
            assert is_listed(result, flow) == (wanted and verdict(cluster, flow).allowed)


@pytest.mark.parametrize("seed", SEEDS[:3])
def test_no_answer_hangs_on_an_address_unannounced(seed):
    manifests = random_cluster(seed, addresses=False, policies=3)
    cluster = cluster_of(manifests)
    flows = (flow_in(cluster, *each) for each in questions(cluster, random.Random(seed), 100))
    hangs = any(flow and depends_on_address(cluster, flow) for flow in flows)
    assert caveats.rules_by_address(cluster) or not hangs


def assert_samples_hold(cluster, most):
    found = list(samples(matrix(cluster)))
    for source, destination, protocol, port, allowed in found[:: len(found) // most + 1]:
        flow = Flow(cluster.end(source), cluster.end(destination), protocol, port)
        assert verdict(cluster, flow).allowed == allowed, flow
    return found


@pytest.mark.parametrize("shape", ["hosts", "unaddressed"])
def test_samples_hold_and_use_addresses_that_a_lab_can_have(shape):
    found = assert_samples_hold(cluster_of(random_cluster(3, **SHAPES[shape])), 800)
    outside = {ip_address(each.source) for each in found if each.source[0].isdigit()}
    assert outside
    assert not any(a.is_loopback or a.is_multicast or a.is_unspecified for a in outside)


@pytest.mark.parametrize("case", outside_data("*/verdicts/*"))
def test_matrix_gives_the_outside_answers(case):
    cluster = load(case / "input").cluster()
    result = matrix(cluster)
    asker = Questions(cluster)
    for line in (case / "expected.tsv").read_text().splitlines()[1:]:
        source, destination, protocol, port, expected = line.split("\t")
        for flow in asker.flows(source, destination, protocol, port):
            traffic = result.traffic(
                *map(result.partition.class_of, (flow.source, flow.destination))
            )
            allowed = bool(traffic and traffic.includes(4, flow.protocol, flow.port, 49152))
            assert allowed == (expected == "allow"), line
