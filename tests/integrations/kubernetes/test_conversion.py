"""What stands in for an object that cannot be enforced."""

from copy import deepcopy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ripstop.integrations.kubernetes.conversion import convert
from ripstop.integrations.kubernetes.resources import RESOURCES
from ripstop.integrations.kubernetes.trimming import trim
from ripstop.policy.cluster import Cluster
from ripstop.policy.flow import Flow
from ripstop.policy.network import TCP
from ripstop.policy.verdict import verdict
from tests.support.kubernetes import manifest, pod

HTTP = [{"action": "Allow", "http": {"methods": ["GET"]}}]
DB = {"matchLabels": {"app": "db"}}
DB_PODS = {"pods": {"namespaceSelector": {}, "podSelector": DB}}
BY_NAME = [{"action": "Allow", "to": [{"domainName": ["example.com"]}]}]
INTO_DB, FROM_DB = {"web>db", "far>db"}, {"db>web", "db>far"}
EVERY_FLOW = INTO_DB | FROM_DB | {"web>far", "far>web"}
PODS = {"web": "default", "db": "default", "far": "other"}


def policy(kind, spec):
    namespace = "default" if kind in ("NetworkPolicy", "KubernetesNetworkPolicy") else ""
    return manifest(kind, "default", namespace, spec)


def denied(*documents):
    pods = [convert("Pod", pod(name, space, app=name)).document for name, space in PODS.items()]
    cluster = Cluster(document.object for document in (*pods, *documents))
    ends = {name: cluster.end(f"{space}/{name}") for name, space in PODS.items()}
    flows = {flow: Flow(*map(ends.get, flow.split(">")), TCP, 80) for flow in EVERY_FLOW}
    return {name for name, flow in flows.items() if not verdict(cluster, flow).allowed}


@pytest.mark.parametrize(
    ("kind", "spec", "closed"),
    [
        ("NetworkPolicy", {"selector": "app == 'db'", "ingress": HTTP}, INTO_DB),
        ("NetworkPolicy", {"Selector": "app == 'db'", "Egress": HTTP}, FROM_DB),
        ("NetworkPolicy", {"selector": "app = db"}, INTO_DB | {"db>web", "far>web"}),
        ("NetworkPolicy", {"selector": "app == 'db'", "egres": []}, INTO_DB | FROM_DB),
        ("NetworkPolicy", {"selector": "app == 'db'", "preDNAT": True}, INTO_DB | FROM_DB),
        ("GlobalNetworkPolicy", {"selector": "app == 'db'", "types": [1]}, INTO_DB | FROM_DB),
        (
            "GlobalNetworkPolicy",
            {"selector": "(", "namespaceSelector": "projectcalico.org/name == 'other'"},
            {"web>far", "db>far"},
        ),
        ("GlobalNetworkPolicy", "text", EVERY_FLOW),
        ("KubernetesNetworkPolicy", {"podSelector": DB, "ingress": [{"from": [{}]}]}, INTO_DB),
        ("AdminNetworkPolicy", {"priority": 5, "subject": DB_PODS, "egress": BY_NAME}, FROM_DB),
        ("ClusterNetworkPolicy", {"subject": DB_PODS, "egress": BY_NAME}, FROM_DB),
        ("BaselineAdminNetworkPolicy", {"subject": DB_PODS, "ingress": [{}]}, INTO_DB),
    ],
)
def test_a_policy_closes_what_it_selects_in_its_directions(kind, spec, closed):
    document, problem = convert(kind, policy(kind, spec))
    assert "it closes what it selects" in problem
    assert denied(document) == closed


@pytest.mark.parametrize(
    ("order", "closed"), [({"order": 1}, INTO_DB), ({"order": 9}, set()), ({"order": "x"}, INTO_DB)]
)
def test_it_keeps_its_place_in_the_order(order, closed):
    kind = "GlobalNetworkPolicy"
    others = manifest(kind, "open", spec={"order": 5, "ingress": [{"action": "Allow"}]})
    odd = policy(kind, {"selector": "app == 'db'", "ingress": HTTP, **order})
    assert denied(convert(kind, others).document, convert(kind, odd).document) == closed


def test_a_set_keeps_its_good_addresses():
    nets = ["bad", *(f"10.0.0.{n}/32" for n in range(10)), "10.0.0.300"]
    document, problem = convert("GlobalNetworkSet", policy("GlobalNetworkSet", {"nets": nets}))
    assert list(map(str, document.object.nets)) == nets[1:-1]
    assert problem.startswith("spec.nets[0]: 'bad' is not an address")


def test_a_staged_policy_or_a_pod_is_left_out():
    kind = "StagedGlobalNetworkPolicy"
    odd_pod = {**pod("web"), "status": {"podIPs": [{"ip": "10.0.0.01"}]}}
    for document, problem in (
        convert(kind, policy(kind, {"ingress": HTTP})),
        convert("Pod", odd_pod),
    ):
        assert document is None
        assert problem.endswith("(it is left out)")


_CALICO = "selector namespaceSelector serviceAccountSelector tier order types ingress egress"
_OTHERS = "preDNAT doNotTrack applyOnForward podSelector policyTypes subject priority Types odd.[0]"
_FIELDS = st.sampled_from(f"{_CALICO} {_OTHERS}".split())
_VALUES = st.sampled_from(
    [None, True, "yes", 0, 7, "", "(", "all()", "Admin", [], [""], ["egress"], [[]], HTTP, DB, {}]
)


@given(
    st.sampled_from([r.kind for r in RESOURCES if r.gates_pods and r.kind.endswith("Policy")]),
    st.dictionaries(_FIELDS, _VALUES, max_size=4),
)
def test_no_policy_is_ever_left_out(kind, spec):
    assert convert(kind, policy(kind, deepcopy(spec))).document


def test_the_essentials_of_an_object_say_as_much_as_all_of_it():
    web = pod("web", app="web")
    web["spec"] |= {"serviceAccountName": "shop", "initContainers": [{"name": "i", "ports": []}]}
    web["spec"]["containers"][0]["ports"] = [
        {"containerPort": 80},
        {"name": "dns", "containerPort": 53, "protocol": "UDP"},
    ]
    ports = [{"protocol": "TCP", "port": 80, "targetPort": "http", "nodePort": 30080}]
    bodies = [
        web | {"status": {"phase": "Running", "podIPs": [{"ip": "10.0.0.1"}, {"ip": "fd00::1"}]}},
        web | {"status": {"phase": "Failed"}},
        manifest("Service", "web", "default", {"selector": {"app": "web"}, "ports": ports}),
        manifest("Node", "a", labels={"rack": "1"})
        | {"status": {"addresses": [{"type": "InternalIP", "address": "192.0.2.1"}]}},
        manifest("EndpointSlice", "web-1", "default", labels={"kubernetes.io/service-name": "web"})
        | {"addressType": "IPv4", "endpoints": [{"addresses": ["10.0.0.1"]}], "ports": ports},
        manifest(
            "HostEndpoint",
            "a",
            spec={"node": "a", "interfaceName": "*"},
            annotations={"ripstop/loopback": "open"},
        ),
    ]
    for body in bodies:
        resource = next(r for r in RESOURCES if r.kind == body["kind"])
        whole, cut = (convert(resource.kind, each) for each in (body, trim(resource, body)))
        assert (cut.document.object, cut.problem) == (whole.document.object, "")
