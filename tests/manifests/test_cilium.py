"""Cilium's policies mean what Cilium's source makes of them."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from ripstop.analysis.matrix import matrix
from ripstop.analysis.scope import Scope
from ripstop.cli.main import cli
from ripstop.cli.reports.matrix import as_tsv
from ripstop.daemons.file_follower import FileFollower
from ripstop.manifests import Document, ManifestError, loads
from ripstop.policy import explain
from tests.support.manifests import admitted, cluster_of, doc, pod, problems

INVENTORY = (
    doc("Namespace", "ops", labels="{team: ops}"),
    pod("shop/db", "{app: db}", ips=["10.0.0.1"]),
    pod("shop/web", "{app: web}", "{serviceAccountName: front}", ips=["10.0.0.2"]),
    pod("ops/web", "{app: web}", ips=["10.0.0.3"]),
    pod("ops/agent", "{app: web}", "{hostNetwork: true}"),
    doc("Service", "shop/web", "{selector: {app: web}, ports: [{port: 8080}]}"),
)
EVERYONE = "shop/web ops/web ops/agent 10.9.9.9 203.0.113.9"
ON_80 = "toPorts: [{ports: [{port: '80', protocol: TCP}]}]"
HTTP = "ingress: [{toPorts: [{ports: [{port: '80', protocol: TCP}], rules: {http: [{path: /a}]}}]}]"


def cnp(rules, name="shop/p"):
    kind = "CiliumNetworkPolicy" if "/" in name else "CiliumClusterwideNetworkPolicy"
    return doc(kind, name, f"{{endpointSelector: {{matchLabels: {{app: db}}}}, {rules}}}")


def labelled(text):
    return f"ingress: [{{fromEndpoints: [{{matchLabels: {{{text}}}}}]}}]"


INGRESS = [
    ("ingress: [{}]", ""),
    (f"ingress: [{{{ON_80}}}]", EVERYONE),
    (f"ingress: [{{fromCIDR: [], {ON_80}}}]", ""),
    ("ingress: [{toPorts: [{ports: [{port: '70', endPort: 90}]}]}]", EVERYONE),
    ("ingress: [{toPorts: [{ports: [{port: '0', protocol: UDP}]}]}]", ""),
    ("egress: [{}]", EVERYONE),
    ("ingress: [{fromEndpoints: [{}]}]", "shop/web"),
    (labelled("'k8s:app': web, 'k8s:io.kubernetes.pod.namespace': ops"), "ops/web"),
    (labelled("io.cilium.k8s.namespace.labels.team: ops"), "ops/web"),
    (labelled("io.cilium.k8s.policy.serviceaccount: front"), "shop/web"),
    (labelled("'reserved:world': ''"), "10.9.9.9 203.0.113.9"),
    ("ingress: [{fromEntities: [all]}]", EVERYONE),
    ("ingress: [{fromEntities: [cluster]}]", "shop/web ops/web ops/agent"),
    ("ingress: [{fromEntities: [host, remote-node]}]", "ops/agent"),
    ("ingress: [{fromCIDR: [10.0.0.0/8]}]", "10.9.9.9"),
    ("ingress: [{fromCIDRSet: [{cidr: 0.0.0.0/0, except: [10.0.0.0/8]}]}]", "203.0.113.9"),
    ("ingressDeny: [{fromEntities: [world]}]", ""),
    ("ingressDeny: [{}], ingress: [{fromEntities: [all]}]", EVERYONE),
    (
        "ingressDeny: [{fromEntities: [world]}], enableDefaultDeny: {ingress: false}",
        "shop/web ops/web ops/agent",
    ),
    ("ingress: [{fromEndpoints: [{}]}], enableDefaultDeny: {ingress: false}", EVERYONE),
    (HTTP, EVERYONE),
]


@pytest.mark.parametrize(("rules", "expected"), INGRESS)
def test_ingress(rules, expected):
    assert admitted(cluster_of(*INVENTORY, cnp(rules)), "shop/db", EVERYONE) == expected


def test_the_matrix_agrees_with_each_verdict(tmp_path):
    for rules, _ in INGRESS:
        cluster = cluster_of(*INVENTORY, cnp(rules))
        (tmp_path / "all.yaml").write_text("---\n".join((*INVENTORY, cnp(rules))))
        table = "".join(as_tsv(matrix(cluster, Scope())))
        result = CliRunner().invoke(cli, ["test", "-f", str(tmp_path), "-"], input=table)
        assert result.exit_code == 0, (rules, result.output)


def test_a_cluster_wide_policy_matches_pods_of_all_namespaces():
    cluster = cluster_of(*INVENTORY, cnp("ingress: [{fromEndpoints: [{}]}]", "p"))
    assert admitted(cluster, "shop/db", EVERYONE) == "shop/web ops/web"


def test_allows_add_up_with_kubernetes_and_a_deny_beats_them_all():
    own = doc("KubernetesNetworkPolicy", "shop/a", "{ingress: [{from: [{podSelector: {}}]}]}")
    adding = cnp("ingress: [{fromEntities: [world]}], enableDefaultDeny: {ingress: false}")
    cluster = cluster_of(*INVENTORY, own, adding)
    assert admitted(cluster, "shop/db", EVERYONE) == "shop/web 10.9.9.9 203.0.113.9"
    deny = cnp("ingressDeny: [{fromEndpoints: [{}]}, {fromCIDR: [10.0.0.0/8]}]", "z")
    assert admitted(cluster_of(*INVENTORY, own, adding, deny), "shop/db", EVERYONE) == "203.0.113.9"


def test_each_of_several_specs_counts():
    first = {"endpointSelector": {}, "ingress": [{"fromEntities": ["world"]}]}
    specs = [first, {"endpointSelector": {}, "ingress": [{"fromEndpoints": [{}]}]}]
    head = {"apiVersion": "cilium.io/v2", "kind": "CiliumNetworkPolicy"}
    text = json.dumps(head | {"metadata": {"name": "p", "namespace": "shop"}, "specs": specs})
    found = admitted(cluster_of(*INVENTORY, text), "shop/db", EVERYONE)
    assert found == "shop/web 10.9.9.9 203.0.113.9"


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("toServices: [{k8sService: {serviceName: web, namespace: shop}}]", ["shop/web"]),
        ("toFQDNs: [{matchName: A.com.}]", ["a.com"]),
        ("toFQDNs: [{matchPattern: '*.a.com'}]", ["b.a.com"]),
        ("toFQDNs: [{matchPattern: '*a.com'}]", ["a.com"]),
        ("toFQDNs: [{matchPattern: '**.a.com'}]", ["b.a.com", "c.b.a.com"]),
        ("toFQDNs: [{matchPattern: '*'}]", ["a.com", "b.a.com", "c.b.a.com"]),
    ],
)
def test_egress(rule, expected):
    cluster = cluster_of(*INVENTORY, cnp(f"egress: [{{{rule}, {ON_80}}}]"))
    ends = ("shop/web", "ops/web", "203.0.113.9", "a.com", "b.a.com", "c.b.a.com")
    assert [end for end in ends if explain(cluster, "shop/db", end, "tcp", 80)] == expected
    assert not any(explain(cluster, "shop/db", end, "tcp", 8080) for end in ends)


def listing(service, *addresses):
    namespace, name = service.split("/")
    labels = {"kubernetes.io/service-name": name}
    head = {"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4"}
    metadata = {"name": name, "namespace": namespace, "labels": labels}
    endpoints = [{"addresses": [address]} for address in addresses]
    body = {"metadata": metadata, "endpoints": endpoints, "ports": [{"port": 80}]}
    return json.dumps(head | body) + "\n"


NODE = doc("Node", "n1", rest="status: {addresses: [{type: InternalIP, address: 10.1.0.1}]}")
SERVICES = (
    NODE,
    doc("Service", "ops/web", "{selector: {app: web}, ports: [{port: 80}]}"),
    doc("Service", "ops/listed", "{ports: [{port: 80}]}"),
    listing("ops/listed", "10.0.0.2", "10.1.0.1", "203.0.113.9"),
)
ENDS = ("shop/web", "ops/web", "10.1.0.1", "203.0.113.9", "203.0.113.10")


@pytest.mark.parametrize(
    ("service", "expected"),
    [
        ("serviceName: listed, namespace: ops", ["203.0.113.9"]),
        ("serviceName: listed", ["203.0.113.9"]),
        ("serviceName: web, namespace: ops", ["ops/web"]),
        ("serviceName: web", ["shop/web", "ops/web"]),
        ("serviceName: absent", []),
    ],
)
def test_services(service, expected, tmp_path):
    rule = f"[{{toServices: [{{k8sService: {{{service}}}}}]}}]"
    denying = f"egressDeny: {rule}, enableDefaultDeny: {{egress: false}}"
    for rules, is_allowed in (f"egress: {rule}", True), (denying, False):
        documents = *INVENTORY, *SERVICES, cnp(rules)
        cluster = cluster_of(*documents)
        verdicts = {end: bool(explain(cluster, "shop/db", end, "tcp", 80)) for end in ENDS}
        assert [end for end in ENDS if verdicts[end] == is_allowed] == expected
        (tmp_path / "all.yaml").write_text("---\n".join(documents))
        table = "".join(as_tsv(matrix(cluster, Scope())))
        result = CliRunner().invoke(cli, ["test", "-f", str(tmp_path), "-"], input=table)
        assert result.exit_code == 0, result.output
        assert CliRunner().invoke(cli, ["check", str(tmp_path)]).exit_code == 0


def test_icmp():
    cluster = cluster_of(*INVENTORY, cnp("ingress: [{icmps: [{fields: [{type: EchoRequest}]}]}]"))
    assert explain(cluster, "shop/web", "shop/db", "icmp", 8)
    assert not explain(cluster, "shop/web", "shop/db", "icmp", 13)
    assert not explain(cluster, "shop/web", "shop/db", "tcp", 80)


@pytest.mark.parametrize(
    ("rules", "message", "is_unsupported"),
    [
        ("ingress: []", "has no rules", False),
        ("ingress: [{fromEndpoint: [{}]}]", "did you mean fromEndpoints", False),
        ("ingress: [{fromEndpoints: [{}], fromCIDR: [10.0.0.0/8]}]", "one rule for each", False),
        ("ingress: [{fromEntities: [internet]}]", "not allowed here", False),
        ("egressDeny: [{toFQDNs: [{matchName: a.com}]}]", "unknown field", False),
        ("ingress: [{fromCIDRSet: [{cidrGroupRef: a}]}]", "CiliumCIDRGroup", True),
        ("egress: [{toGroups: [{aws: {}}]}]", "toGroups", True),
    ],
)
def test_refusals(rules, message, is_unsupported):
    [problem] = problems(cnp(rules))
    assert message in str(problem)
    assert problem.unsupported == is_unsupported


def test_a_condition_is_marked_and_a_change_to_it_is_told(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, rules in (("old.yaml", HTTP), ("new.yaml", HTTP.replace("/a", "/b"))):
        Path(name).write_text("---\n".join((*INVENTORY, cnp(rules))))
    output = CliRunner().invoke(cli, "explain -f old.yaml shop/web shop/db tcp/80").output
    assert "conditional on HTTP" in output
    result = CliRunner().invoke(cli, "diff old.yaml new.yaml")
    assert result.exit_code == 1
    assert "changed, but not judged: the conditions of CiliumNetworkPolicy shop/p" in result.output


@pytest.mark.parametrize(
    "rules",
    [
        HTTP,
        "ingressDeny: [{fromEndpoints: [{}]}]",
        INGRESS[12][0],
        "egress: [{toServices: [{k8sService: {serviceName: web, namespace: shop}}]}]",
    ],
)
def test_what_cannot_be_enforced_whole_is_never_stored(rules):
    [document] = loads(cnp(rules)).documents
    with pytest.raises(ManifestError, match="cannot enforce"):
        Document.from_json(document.to_json())


def test_up_refuses_it_too(tmp_path):
    (tmp_path / "policy.yaml").write_text(cnp(HTTP))
    with pytest.raises(ManifestError, match="cannot enforce"):
        FileFollower._read(SimpleNamespace(_paths=[tmp_path]))


@pytest.mark.heavy
def test_what_can_be_enforced_is(netns, tmp_path):
    (tmp_path / "all.yaml").write_text("---\n".join((*INVENTORY[:4], cnp(labelled("app: web")))))
    rows = "source,destination,protocol,port,verdict\n"
    rows += "shop/web,shop/db,tcp,80,allow\nops/web,shop/db,tcp,80,deny\n"
    result = CliRunner().invoke(cli, ["test", "--packets", "-f", str(tmp_path), "-"], input=rows)
    assert result.exit_code == 0, result.output
