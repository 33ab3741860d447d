"""What the hosts' facts add to the model, and `exposed` against the plain evaluator."""

import random
from dataclasses import replace
from ipaddress import ip_address

import pytest

from ripstop.analysis.exposure import exposed
from ripstop.analysis.matrix import matrix
from ripstop.manifests import loads
from ripstop.policy import Cluster, explain
from ripstop.policy.facts import HostFacts, Listener
from ripstop.policy.failsafes import DEFAULT_FAILSAFES, Failsafe
from ripstop.policy.flow import Flow
from ripstop.policy.network import TCP, UDP
from ripstop.policy.policies import Action, Direction
from ripstop.policy.verdict import verdict
from tests.analysis.test_agreement import is_listed
from tests.support.manifests import cluster_of, doc, gnp, pod
from tests.support.random_cluster import PORTS, to_yaml
from tests.support.whole_hosts import host_flows, tunnels, whole_hosts

OWN, PRIVATE, ANY = ip_address("192.0.2.1"), ip_address("10.9.0.1"), ip_address("0.0.0.0")
ETH0 = doc(
    "HostEndpoint", "h", "{node: h, interfaceName: eth0, expectedIPs: [192.0.2.1]}", "{h: y}"
)
CLOSED = gnp("selector: has(h)\ntypes: [Ingress]")
DATABASE = Listener(TCP, ANY, 5432)


def live(*documents, listener=DATABASE, interfaces=None, **facts):
    interfaces = interfaces or {OWN: "eth0"}
    host = HostFacts(
        DEFAULT_FAILSAFES, addresses=(OWN,), interfaces=interfaces, listeners=(listener,), **facts
    )
    return Cluster(cluster_of(*documents).objects.values(), facts={"h": host})


def test_a_host_with_no_endpoint_is_open_to_everyone():
    [found] = exposed(live(CLOSED))
    assert found.reach == "everyone"
    assert explain(live(CLOSED), "203.0.113.9", "host:h", "tcp", 5432)


def test_an_interface_that_no_endpoint_covers_has_its_own_answer():
    cluster = live(ETH0, CLOSED, interfaces={OWN: "eth0", PRIVATE: "eth1"})
    answers = {each.interfaces: each.reach for each in exposed(cluster)}
    assert answers == {("eth0",): "nobody", ("eth1",): "everyone"}
    assert explain(cluster, "203.0.113.9", str(PRIVATE), "tcp", 5432).flow.destination.is_host


def test_labels_are_named_with_what_they_match():
    policy = gnp("selector: has(h)\ningress: [{action: Allow, source: {selector: app == 'api'}}]")
    pods = pod("api", "{app: api}", ips=["10.1.0.1"]), pod("web", "{app: web}", ips=["10.1.0.2"])
    [found] = exposed(live(ETH0, policy, *pods))
    [allowed] = (each for each in found.decisions if each.allowed)
    assert (found.reach, found.networks) == ("some", ())
    assert (allowed.selector, allowed.ends) == ("app == 'api'", ("default/api",))


def test_audit_closes_nothing():
    assert [each.reach for each in exposed(live(ETH0, CLOSED, audits=True))] == ["everyone"]


def test_dockers_port_goes_round_the_ordinary_policy_of_a_declared_endpoint():
    proxy = DATABASE._replace(forwards_to=(ip_address("172.17.0.2"), 80))
    assert exposed(live(ETH0, CLOSED, listener=proxy))[0].reach == "everyone"
    forward = gnp("selector: has(h)\napplyOnForward: true\ntypes: [Ingress]")
    assert exposed(live(ETH0, forward, listener=proxy))[0].reach == "nobody"


def test_a_floating_address_leads_to_its_workload():
    nats = "ipNATs: [{internalIP: 10.1.0.1, externalIP: 198.51.100.7}]"
    workload = doc(
        "WorkloadEndpoint", "w", f"{{node: h, ipNetworks: [10.1.0.1], {nats}}}", "{w: y}"
    )
    rule = "{action: Allow, protocol: TCP, destination: {nets: [10.1.0.1/32], ports: [80]}}"
    cluster = cluster_of(workload, gnp(f"selector: has(w)\ningress: [{rule}]"))
    assert explain(cluster, "203.0.113.9", "198.51.100.7", "tcp", 80)
    assert not explain(cluster, "203.0.113.9", "198.51.100.7", "tcp", 81)


def random_live(seed):
    chance = random.Random(seed)
    cluster = loads(to_yaml(whole_hosts(seed) + tunnels())).cluster()
    everywhere = ip_address("::")
    listeners = tuple(Listener(p, everywhere, port, True) for p in (TCP, UDP) for port in PORTS)
    facts = {
        host.node: HostFacts(
            (
                Failsafe(Direction.INGRESS, TCP, chance.choice(PORTS), is_ssh=True),
                Failsafe(Direction.INGRESS, UDP, chance.choice(PORTS)),
            ),
            drops_workloads=chance.random() < 0.3,
            addresses=host.addresses,
            listeners=listeners,
        )
        for host in cluster.hosts.values()
    }
    return Cluster(cluster.objects.values(), facts=facts)


@pytest.mark.parametrize("seed", range(3))
def test_the_matrix_knows_each_hosts_own_facts(seed):
    cluster = random_live(seed)
    result = matrix(cluster)
    for flow in host_flows(cluster, seed, 300):
        if not flow.via and (flow.source.node or flow.destination.node):
            assert is_listed(result, flow) == verdict(cluster, flow).allowed, flow


@pytest.mark.parametrize("seed", range(3))
def test_the_workloads_that_it_lists_are_those_that_the_host_lets_in(seed):
    cluster, compared = random_live(seed), 0
    for found in (each for each in exposed(cluster) if each.reach != "this host"):
        said = {name for each in found.decisions if each.allowed for name in each.ends}
        for name, sender in cluster.workloads.items():
            let_in = False
            for address in cluster.facts[found.host].addresses:
                host = cluster.directory.host_at(found.host, address)
                flow = Flow(sender, host, found.listener.protocol, found.listener.port)
                flow = replace(flow, ip_version=address.version)
                is_its = (cluster.routing.translated(flow) is not None) == found.is_published
                if is_its and found.listener.is_at(address, address.version):
                    let_in |= not any(
                        check.action is Action.DENY
                        for check in verdict(cluster, flow).checks
                        if not check.entity.endpoint or check.entity.endpoint.node == found.host
                    )
            assert (name in said) == let_in, (found.host, found.listener, name)
            compared += let_in
    assert compared
