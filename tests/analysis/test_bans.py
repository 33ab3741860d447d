import random
from ipaddress import ip_address, ip_network
from itertools import product

import pytest

from ripstop.analysis.diff import diff
from ripstop.analysis.matrix import is_pair, matrix
from ripstop.policy import explain
from ripstop.policy.cluster import Cluster
from ripstop.policy.facts import HostFacts
from ripstop.policy.flow import Flow
from ripstop.policy.network import TCP, UDP
from ripstop.policy.verdict import verdict
from tests.support.manifests import cluster_of, doc, gnp, pod

BASE = (
    pod("default/web", spec="{nodeName: h}", ips=["10.0.0.5"]),
    pod("default/db", spec="{nodeName: g}", ips=["10.0.0.6"]),
    doc("HostEndpoint", "h", "{node: h, interfaceName: eth0, expectedIPs: [10.0.0.1]}"),
    doc("IPPool", "pool", "{cidr: 10.0.0.128/26}"),
    gnp("selector: all()\ningress: [{action: Allow}]\negress: [{action: Allow}]"),
)
BOGONS = doc("BlockList", "bogons", "{addresses: [10.0.0.0/8]}")


@pytest.mark.parametrize(
    ("source", "destination", "protocol", "port", "allowed"),
    [
        ("10.0.0.9", "web", "tcp", 80, False),
        ("10.0.0.9", "host:h", "tcp", 22, False),
        ("10.0.0.9", "host:h", "udp", 68, True),
        ("11.0.0.9", "host:h", "tcp", 22, True),
        ("web", "10.0.0.9", "tcp", 80, True),
        ("db", "web", "tcp", 80, True),
        ("host:h", "db", "tcp", 80, True),
        ("10.0.0.130", "web", "tcp", 80, True),
    ],
)
def test_what_a_list_stops(source, destination, protocol, port, allowed):
    answer = explain(cluster_of(*BASE, BOGONS), source, destination, protocol, port)
    assert answer.allowed == allowed
    assert allowed or answer.checks[0].reason == "banned by BlockList bogons"


def test_a_bridges_network_is_spared_if_every_host_has_it():
    docker = HostFacts((), container_networks=frozenset([ip_network("10.17.0.0/16")]))
    objects = cluster_of(*BASE, BOGONS).objects.values()
    for facts, allowed in (({"h": docker}, True), ({"g": docker, "h": HostFacts(())}, False)):
        cluster = Cluster(objects, facts=facts)
        assert explain(cluster, "10.17.0.2", "host:h", "tcp", 80).allowed == allowed


def test_no_selector_matches_a_banned_address():
    labelled = doc("BlockList", "l", "{addresses: [203.0.113.9]}", labels="{app: web}")
    assert cluster_of(labelled).entities_at(ip_address("203.0.113.9")) == ()


def has(result, flow):
    traffic = result.traffic(*map(result.partition.class_of, (flow.source, flow.destination)))
    return bool(traffic and traffic.includes(4, flow.protocol, flow.port, flow.source_port))


@pytest.mark.parametrize("seed", range(3))
def test_the_matrix_and_the_diff_agree_with_the_evaluator(seed):
    rng = random.Random(seed)

    def with_bans():
        nets = ((f"10.0.0.{rng.randrange(256)}", rng.choice((26, 28, 30, 32))) for _ in range(6))
        specs = (f"{{address: {ip_network(net, strict=False)}}}" for net in nets)
        return cluster_of(*BASE, *(doc("Ban", f"b{n}", spec) for n, spec in enumerate(specs)))

    old, new = with_bans(), with_bans()
    whole, closed = matrix(new), diff(old, new).closed

    for number in range(256):
        for name, protocol, port in (("web", TCP, 80), ("host:h", TCP, 22), ("host:h", UDP, 68)):
            was, now = (
                Flow(each.end(f"10.0.0.{number}"), each.end(name), protocol, port)
                for each in (old, new)
            )
            if not now.source.node and is_pair(now.source, now.destination):
                before, after = verdict(old, was).allowed, verdict(new, now).allowed
                assert (has(whole, now), has(closed, was)) == (after, before and not after), now


def test_the_matrix_and_the_diff_know_that_a_ban_drops_untracked_replies():
    both_ways = "ingress: [{action: Allow, protocol: TCP, source: {ports: [80]}}]\n"
    both_ways += "egress: [{action: Allow, protocol: TCP, destination: {ports: [80]}}]"
    untracked = gnp(f"doNotTrack: true\napplyOnForward: true\n{both_ways}", name="untracked")
    old, new = cluster_of(*BASE, untracked), cluster_of(*BASE, untracked, BOGONS)
    whole, closed = matrix(new), diff(old, new).closed
    cut = set()
    for case in product(("host:h", "web", "db"), ("10.0.0.9", "11.0.0.9"), (TCP, UDP), (80, 81)):
        was, now = (Flow(*map(each.end, case[:2]), *case[2:]) for each in (old, new))
        before, after = verdict(old, was).allowed, verdict(new, now).allowed
        assert (has(whole, now), has(closed, was)) == (after, before and not after), case
        cut |= {case} if before and not after else set()
    assert ("host:h", "10.0.0.9", TCP, 80) in cut
