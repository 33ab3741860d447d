"""What each of Calico's rule fields matches."""

from dataclasses import replace

import pytest

from ripstop.policy import Cluster, explain
from ripstop.policy.base import Key
from ripstop.policy.flow import Flow
from ripstop.policy.inventory import NetworkSet
from ripstop.policy.labels import Labels
from ripstop.policy.network import ICMP, TCP, Icmp
from ripstop.policy.policies import Action, Direction, Peer, Policy, Rule
from ripstop.policy.selector import Has
from ripstop.policy.verdict import verdict
from tests.support.manifests import admitted, cluster_of, doc, gnp, pod

PORTS = "containers: [{ports: [{name: web, containerPort: 80}]}]"
WORLD = (
    pod("x/target", "{target: y}", PORTS, ["10.1.0.1", "fd00::1"]),
    pod("x/red", "{colour: red}", "serviceAccountName: ci", ["10.1.0.2"]),
    pod("x/blue", "{colour: blue}", ips=["10.1.0.3"]),
    pod("y/red", "{colour: red}", "serviceAccountName: ci", ["10.2.0.1"]),
    doc("Namespace", "y", labels="{team: b}"),
    doc("ServiceAccount", "y/ci", labels="{trusted: y}"),
    doc("NetworkSet", "x/set", "nets: [192.0.2.0/24]", "{colour: red}"),
    doc("GlobalNetworkSet", "set", "nets: [198.51.100.0/24]", "{colour: red}"),
    doc("Node", "n", labels="{colour: red}", rest="status: {addresses: [{type: InternalIP, "
        "address: 203.0.113.1}]}"),
)  # fmt: skip
NAMES = {"local-set": "192.0.2.1", "global-set": "198.51.100.1", "node": "203.0.113.1"}
EVERYONE = "x/red x/blue y/red local-set global-set node"


def allowing(rule, kind="GlobalNetworkPolicy"):
    spec = f"selector: has(target)\ningress: [{{action: Allow, {rule}}}]"
    return cluster_of(*WORLD, doc(kind, "x/policy", spec))


@pytest.mark.parametrize(
    ("source", "namespaced", "cluster_wide"),
    [
        ("", EVERYONE, EVERYONE),
        ("selector: all()", "x/red x/blue local-set", "x/red x/blue y/red local-set global-set"),
        ("selector: colour == 'red'", "x/red local-set", "x/red y/red local-set global-set"),
        ("selector: colour != 'red'", "x/blue", "x/blue"),
        ("notSelector: colour == 'red'", "x/blue", "x/blue node"),
        ("notSelector: all()", "", "node"),
        ("selector: has(colour), notSelector: colour == 'red'", "x/blue", "x/blue"),
        ("namespaceSelector: all()", "x/red x/blue y/red local-set", None),
        ("namespaceSelector: global()", "global-set", None),
        ("namespaceSelector: team == 'b'", "y/red", None),
        ("namespaceSelector: team != 'b'", "x/red x/blue local-set global-set", None),
        ("namespaceSelector: all() && team != 'b'", "x/red x/blue local-set", None),
        ("namespaceSelector: projectcalico.org/name == 'y'", "y/red", None),
        ("serviceAccounts: {names: [ci]}", "x/red", "x/red y/red"),
        ("serviceAccounts: {selector: has(trusted)}", "", "y/red"),
        ("nets: [10.0.0.0/8], notNets: [10.1.0.3]", "x/red y/red", None),
        ("nets: [10.0.0.0/8], selector: colour == 'red'", "x/red", "x/red y/red"),
        ("notNets: ['fd00::/8']", "", None),
    ],
)
def test_sources(source, namespaced, cluster_wide):
    cluster_wide = namespaced if cluster_wide is None else cluster_wide
    for kind, expected in (("NetworkPolicy", namespaced), ("GlobalNetworkPolicy", cluster_wide)):
        cluster = allowing(f"source: {{{source}}}", kind)
        found = [n for n in EVERYONE.split() if admitted(cluster, "x/target", NAMES.get(n, n))]
        assert " ".join(found) == expected, kind


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("protocol: udp", "udp/80"),
        ("protocol: 47", "47"),
        ("notProtocol: TCP", "udp/80 icmp/8 icmp/3 47"),
        ("protocol: TCP, destination: {ports: [81:90]}", "tcp/81"),
        ("protocol: TCP, destination: {notPorts: [81]}", "tcp/80"),
        ("protocol: TCP, destination: {ports: [web, 81]}", "tcp/80 tcp/81"),
        ("protocol: TCP, destination: {notPorts: [web]}", "tcp/81"),
        ("protocol: UDP, destination: {ports: [web]}", ""),
        ("destination: {ports: [web]}", "tcp/80"),
        ("protocol: TCP, destination: {ports: [80-90]}", ""),
        ("protocol: TCP, source: {ports: [1:1023]}", ""),
        ("protocol: ICMP, icmp: {type: 8}", "icmp/8"),
        ("protocol: ICMP, notICMP: {type: 8}", "icmp/3"),
        ("notICMP: {type: 8}", "icmp/3"),
        ("ipVersion: 6", ""),
    ],
)
def test_protocols_and_ports(rule, expected):
    cluster = allowing(rule)
    found = []
    for traffic in ("tcp/80", "tcp/81", "udp/80", "icmp/8", "icmp/3", "47"):
        protocol, *port = traffic.split("/")
        if explain(cluster, "x/red", "x/target", protocol, *map(int, port)):
            found.append(traffic)
    assert " ".join(found) == expected


def test_a_negated_type_and_code_are_negated_as_a_pair():
    cluster = allowing("protocol: ICMP, notICMP: {type: 3, code: 1}")
    flow = Flow(cluster.end("x/red"), cluster.end("x/target"), ICMP)
    messages = Icmp(3, 1), Icmp(3, 2), Icmp(4, 1)
    assert [verdict(cluster, replace(flow, icmp=m)).allowed for m in messages] == [
        False,
        True,
        True,
    ]


def test_ipv6():
    cluster = allowing("source: {nets: ['2001:db8::/32']}")
    assert admitted(cluster, "x/target", "2001:db8::1 2001:db9::1 10.1.0.2") == "2001:db8::1"


def test_an_address_in_a_set_has_both_identities():
    covering = doc("GlobalNetworkSet", "all", "nets: [10.1.0.0/24]", "{inside: y}")
    rule = gnp("ingress: [{action: Allow, source: {selector: has(inside)}}]")
    assert admitted(cluster_of(*WORLD, covering, rule), "x/target", "x/red y/red") == "x/red"


@pytest.mark.parametrize(
    ("subject", "expected"),
    [
        ("selector: all()", "x/red y/red host:h"),
        ("namespaceSelector: all()", "x/red y/red"),
        ("namespaceSelector: team != 'b'", "x/red host:h"),
        ("{namespaceSelector: team != 'b', selector: all()}", "x/red"),
        ("serviceAccountSelector: has(trusted)", "y/red"),
    ],
)
def test_whom_a_global_policy_selects(subject, expected):
    host = doc("HostEndpoint", "h", "{node: h, interfaceName: eth0, profiles: [kns.open]}")
    cluster = cluster_of(*WORLD, host, gnp(subject))
    closed = [n for n in ("x/red", "y/red", "host:h") if not admitted(cluster, n, "192.0.2.1")]
    assert " ".join(closed) == expected


def test_services_stand_for_their_pods_and_listed_addresses():
    cluster = cluster_of(
        *WORLD,
        doc("Service", "x/shop", "{selector: {target: y}, ports: [{port: 1, targetPort: web}]}"),
        doc("Service", "x/reds", "selector: {colour: red}"),
        doc(
            "EndpointSlice",
            "x/shop-1",
            labels="{kubernetes.io/service-name: shop}",
            rest="endpoints: [{addresses: [192.0.2.9]}]\nports: [{port: 6443}]",
        ),
        doc(
            "NetworkPolicy",
            "x/policy",
            """
            ingress: [{action: Allow, source: {services: {name: reds}}}]
            egress: [{action: Allow, destination: {services: {name: shop}}}]
            """,
        ),
    )
    assert admitted(cluster, "x/target", "x/red x/blue y/red") == "x/red"
    assert explain(cluster, "x/red", "192.0.2.9", "tcp", 6443)
    for destination, port in (("x/target", 1), ("192.0.2.9", 80), ("192.0.2.8", 6443)):
        assert not explain(cluster, "x/red", destination, "tcp", port)


@pytest.mark.parametrize(
    "peer", [Peer(domains=("example.org", "*.example.com")), Peer(selector=Has("vendor"))]
)
def test_domains(peer):
    domains = "example.org", "*.example.com"
    cluster = Cluster(
        [
            *cluster_of(pod("a")).objects.values(),
            NetworkSet(Key("GlobalNetworkSet", "", "s"), Labels(vendor=""), domains=domains),
            Policy(
                Key("GlobalNetworkPolicy", "", "p"),
                egress=(Rule(Action.ALLOW, TCP, destination=peer),),
                types=(Direction.EGRESS,),
            ),
        ]
    )
    names = "Example.org. a.b.example.com example.com badexample.com a.example.org 192.0.2.1"
    found = [name for name in names.split() if explain(cluster, "a", name, "tcp", 443)]
    assert found == ["Example.org.", "a.b.example.com"]
