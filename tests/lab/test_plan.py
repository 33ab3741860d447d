from ipaddress import ip_address

import pytest

from ripstop.lab import LabError
from ripstop.lab.plan import plan_lab
from ripstop.policy.flow import Flow
from ripstop.policy.network import TCP
from ripstop.policy.verdict import verdict
from tests.support.lab import documents_of, model, random_flows
from tests.support.random_cluster import random_cluster


def pod(name, address=None, **spec):
    manifest = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
    return manifest | ({"status": {"podIP": address}} if address else {})


def deployment(name):
    spec = {"template": {"metadata": {"labels": {"app": name}}}}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def host_endpoint(name, node, interface, *addresses):
    spec = {"node": node, "interfaceName": interface, "expectedIPs": addresses}
    kind = {"apiVersion": "projectcalico.org/v3", "kind": "HostEndpoint"}
    return kind | {"metadata": {"name": name}, "spec": spec}


def plan_of(*manifests, hosts=2, pairs=None):
    documents = documents_of(manifests)
    end = model(documents).end
    flows = pairs and [Flow(end(source), end(target), TCP, 80) for source, target in pairs]
    return plan_lab(documents, hosts, flows)


def addresses(plan):
    return {one.name: " ".join(map(str, one.addresses)) for one in plan.workloads}


def hosts_of(plan):
    return {one.name.removeprefix("default/"): one.host for one in plan.workloads}


def test_workloads_keep_their_addresses_and_the_rest_get_unused_ones():
    plan = plan_of(pod("a"), pod("b", "100.96.0.1"), pairs=[("a", "b"), ("a", "100.96.0.2")])
    assert addresses(plan) == {"default/a": "100.96.0.3", "default/b": "100.96.0.1"}
    assert model(plan.documents).end("a").addresses == (ip_address("100.96.0.3"),)


def test_ipv6_comes_when_a_flow_needs_it():
    plan = plan_of(pod("a"), pairs=[("a", "2001:db8::1")])
    assert addresses(plan) == {"default/a": "100.96.0.1 fd00:100:96::1"}


def test_only_what_the_flows_need_is_built():
    plan = plan_of(pod("a"), pod("b", "10.0.0.2"), pod("c", "10.0.0.3"), pairs=[("a", "10.0.0.2")])
    assert set(hosts_of(plan)) == {"a", "b"}
    assert model(plan.documents).end("c").addresses == (ip_address("10.0.0.3"),)


def test_nodes_are_kept_if_there_are_few_enough():
    pods = [pod(name, nodeName=f"node-{name}") for name in "abc"]
    assert hosts_of(plan_of(*pods, hosts=3)) == {"a": "node-a", "b": "node-b", "c": "node-c"}
    assert hosts_of(plan_of(*pods, hosts=2)) == {"a": "host-1", "b": "host-2", "c": "host-1"}


def test_a_policed_host_has_its_own_workloads_and_no_others():
    manifests = pod("a", nodeName="n"), pod("b"), host_endpoint("n", "n", "eth0", "192.0.2.1")
    assert hosts_of(plan_of(*manifests, hosts=1)) == {"a": "n", "b": "host-1"}


def test_each_host_endpoint_gets_an_interface():
    plan = plan_of(
        host_endpoint("all", "n", "*", "192.0.2.1"),
        host_endpoint("back", "n", "eth0", "192.0.2.2"),
        host_endpoint("front", "n", "bond0"),
        hosts=1,
    )
    uplinks = [(name, str(address)) for name, [address] in plan.hosts[0].uplinks]
    assert uplinks == [("eth0", "192.0.2.2"), ("eth1", "192.0.2.1"), ("bond0", "100.97.0.1")]


def test_an_address_that_is_taken_or_unroutable_leaves_the_workload_out():
    plan = plan_of(pod("a", "10.0.0.1"), pod("b", "10.0.0.1"), pod("c", "127.0.0.1"))
    assert set(hosts_of(plan)) == {"a"}
    assert "default/a has its address, 10.0.0.1, too" in plan.left_out["default/b"]
    assert "loopback" in plan.left_out["default/c"]


def test_two_kinds_with_one_name_get_an_interface_each():
    placed = model(plan_of(pod("web"), deployment("web")).documents).workloads.values()
    assert len({end.entity.endpoint.interface_name for end in placed}) == 2
    assert len({end.addresses for end in placed}) == 2


def test_a_deployment_reaches_itself_through_a_second_pod():
    plan = plan_of(pod("a"), deployment("web"), pairs=[("a", "a"), ("web", "web")])
    assert set(hosts_of(plan)) == {"a", "web", "web.replica"}


def test_too_many_hosts_are_refused():
    with pytest.raises(LabError, match="1000000 hosts, and the most is 32"):
        plan_of(pod("a"), hosts=1_000_000)


@pytest.mark.parametrize("seed", range(6))
def test_the_layout_changes_no_verdict(seed):
    documents = documents_of(random_cluster(seed, hosts=4, host_endpoints=seed % 2))
    before, after = model(documents), model(plan_lab(documents, hosts=2).documents)
    for one, same in zip(*(random_flows(c, seed, 100) for c in (before, after)), strict=True):
        assert verdict(before, one).allowed == verdict(after, same).allowed
