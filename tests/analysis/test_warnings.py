"""Each warning, beside the nearest thing that must not raise it."""

import pytest
import yaml

from ripstop.analysis.diff import diff
from ripstop.analysis.warnings import find_warnings
from ripstop.analysis.warnings.findings import Code
from ripstop.manifests import loads
from tests.support import documents
from tests.support.random_cluster import CALICO, random_cluster, to_yaml


def item(api, kind, name, spec, **metadata):
    body = {"apiVersion": api, "kind": kind, "metadata": {"name": name, **metadata}}
    return body | {"spec": yaml.safe_load(f"{{{spec}}}")}


def pod(name, namespace="shop"):
    spec = "containers: [{name: c, ports: [{name: http, containerPort: 80}]}]"
    return item("v1", "Pod", name, spec, namespace=namespace, labels={"app": name})


def k8s(spec, name="k", namespace="shop"):
    return item("networking.k8s.io/v1", "NetworkPolicy", name, spec, namespace=namespace)


def calico(spec, name="c"):
    return item(CALICO, "NetworkPolicy", name, spec, namespace="shop")


def on_hosts(spec):
    return item(CALICO, "GlobalNetworkPolicy", "g", f"selector: has(host), {spec}")


def ingress(*rules):
    return calico(f"ingress: [{', '.join(rules)}]")


def tcp(action, ports, more=""):
    return f"{{action: {action}, protocol: TCP, destination: {{ports: [{ports}]}}, {more}}}"


def from_peers(peers):
    return k8s(f"podSelector: {{}}, ingress: [{{from: [{peers}]}}]")


SHOP = [
    pod("web"),
    pod("db"),
    pod("prometheus", "watch"),
    item("v1", "Namespace", "watch", "", labels={"team": "ops"}),
]
HOST = item(CALICO, "HostEndpoint", "h", "node: n, interfaceName: eth0", labels={"host": "yes"})
OPS = "namespaceSelector: {matchLabels: {team: ops}}"
TO_DB = "{to: [{podSelector: {matchLabels: {app: db}}}]}"
WEB_EGRESS = "podSelector: {matchLabels: {app: web}}, policyTypes: [Egress], egress: "
NO_EGRESS = k8s("podSelector: {}, policyTypes: [Egress]", "default-deny")
KUBE_DNS = "{to: [{namespaceSelector: {}, podSelector: {matchLabels: {k8s-app: kube-dns}}}]}"
ALLOW, DENY, LOG = "{action: Allow}", "{action: Deny}", "{action: Log}"
ADS = item(CALICO, "GlobalNetworkSet", "ads", "allowedEgressDomains: [a.test]", labels={"ad": "y"})


def beside_ads(action, peer):
    spec = f"egress: [{{action: {action}, destination: {{{peer}}}}}, {ALLOW}]"
    return [ADS, item(CALICO, "GlobalNetworkPolicy", "g", spec)]


def test_an_allow_of_all_is_told_of_the_network_sets_that_it_matches():
    blocked = item(CALICO, "GlobalNetworkSet", "bad", "nets: [192.0.2.0/24]", labels={"bad": "y"})

    def warnings(action, peer):
        spec = f"ingress: [{{action: {action}, source: {{{peer}}}}}]"
        cluster = loads(
            to_yaml([blocked, item(CALICO, "GlobalNetworkPolicy", "g", spec)])
        ).cluster()
        return [each.message for each in find_warnings(cluster) if each.code is Code.ALLOWS_SETS]

    (message,) = warnings("Allow", "selector: all()")
    assert message.endswith("network set bad")
    assert not warnings("Allow", "selector: all(), notSelector: has(bad)")
    assert not warnings("Allow", "selector: has(bad)")
    assert not warnings("Deny", "selector: all()")


WARNED = {
    "denied domains": (Code.DOMAINS_IGNORED, "ads", beside_ads("Deny", "selector: has(ad)")),
    "excepted domains": (Code.DOMAINS_IGNORED, "ads", beside_ads("Allow", "notSelector: has(ad)")),
    "misspelt value": (Code.NO_MATCH, "'web'", [k8s("podSelector: {matchLabels: {app: wbe}}")]),
    "misspelt key": (Code.NO_MATCH, "label 'app'", [calico("selector: App == 'web'")]),
    "wrong namespace": (
        Code.NO_MATCH,
        "namespace watch",
        [from_peers("{podSelector: {matchLabels: {app: prometheus}}}")],
    ),
    "namespace by a label it lacks": (
        Code.NO_MATCH,
        "kubernetes.io/metadata.name",
        [from_peers("{namespaceSelector: {matchLabels: {name: watch}}}")],
    ),
    "contradiction": (Code.NO_MATCH, "||", [calico("selector: app == 'web' && app == 'db'")]),
    "after a catch-all": (Code.UNREACHABLE, "rule 2", [ingress(ALLOW, tcp("Deny", 22))]),
    "covered by two": (
        Code.UNREACHABLE,
        "rules 1, 2",
        [ingress(tcp("Deny", "'1:80'"), tcp("Pass", "'81:90'"), tcp("Allow", "'70:85'"))],
    ),
    "inside a wider net": (
        Code.UNREACHABLE,
        "rule 2",
        [
            ingress(
                "{action: Allow, source: {nets: [10.0.0.0/8]}}",
                "{action: Deny, source: {nets: [10.1.0.0/16]}}",
            )
        ],
    ),
    "behind another policy": (
        Code.UNREACHABLE,
        "shop/first",
        [calico(f"order: 1, ingress: [{DENY}]", "first"), from_peers("{podSelector: {}}")],
    ),
    "no dns": (Code.NO_DNS, "shop/web", [k8s(WEB_EGRESS + f"[{TO_DB}]")]),
    "dns by tcp only": (Code.NO_DNS, "shop/web", [k8s(WEB_EGRESS + "[{ports: [{port: 53}]}]")]),
    "default deny alone": (Code.NO_DNS, "shop/web", [NO_EGRESS]),
    "two peers": (
        Code.SPLIT_PEER,
        "remove the `-`",
        [from_peers(f"{{{OPS}}}, {{podSelector: {{matchLabels: {{app: prometheus}}}}}}")],
    ),
    "egress without its type": (
        Code.UNUSED,
        "add Egress",
        [calico(f"types: [Ingress], egress: [{DENY}]")],
    ),
    "only logs": (Code.CLOSES_ALL, "only logs", [ingress(LOG)]),
    "only denies": (Code.CLOSES_ALL, "only denies", [ingress(tcp("Deny", 22))]),
    "dashed range": (Code.RANGE_AS_NAME, '"80:90"', [ingress(tcp("Allow", "80-90"))]),
    "unknown port": (Code.UNKNOWN_PORT, "'http'", [ingress(tcp("Allow", "htp"))]),
    "denied dhcp": (
        Code.FAILSAFE,
        "udp/68",
        [HOST, on_hosts(f"ingress: [{tcp('Deny', 68).replace('TCP', 'UDP')}, {ALLOW}]")],
    ),
    "denied ssh": (
        Code.LOCK_OUT,
        "nobody can log in",
        [HOST, on_hosts(f"ingress: [{tcp('Deny', 22)}, {ALLOW}]")],
    ),
    "lock-out": (Code.LOCK_OUT, "SSH", [HOST, on_hosts(f"ingress: [{tcp('Allow', 443)}]")]),
    "lock-out before dnat": (
        Code.LOCK_OUT,
        "SSH",
        [HOST, on_hosts(f"preDNAT: true, applyOnForward: true, ingress: [{DENY}]")],
    ),
}
QUIET = {
    "allowed domains": beside_ads("Allow", "selector: has(ad)"),
    "a deny of everything known": beside_ads("Deny", "selector: all()"),
    "a namespace that is kept elsewhere": [
        from_peers("{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: edge}}}")
    ],
    "default deny for an empty namespace": [k8s("podSelector: {}", namespace="later")],
    "narrow before wide": [ingress(tcp("Deny", 22), ALLOW)],
    "log before allow": [ingress(LOG, ALLOW)],
    "log before a deny that is meant": [ingress(LOG, DENY)],
    "a name may be any port": [ingress(tcp("Deny", "'1:1000'"), tcp("Allow", "http"))],
    "a safety net behind an allow": [
        calico(f"order: 1, ingress: [{ALLOW}]", "first"),
        ingress(DENY),
    ],
    "a deny beside an allow": [ingress(tcp("Deny", 22)), from_peers("{podSelector: {}}")],
    "dns to the cluster's server": [k8s(WEB_EGRESS + f"[{TO_DB}, {KUBE_DNS}]")],
    "a workload that sends nothing": [NO_EGRESS, k8s(WEB_EGRESS + f"[{KUBE_DNS}]")],
    "one peer": [from_peers(f"{{{OPS}, podSelector: {{matchLabels: {{app: prometheus}}}}}}")],
    "two peers that both exist": [
        from_peers(f"{{{OPS}}}, {{podSelector: {{matchLabels: {{app: web}}}}}}")
    ],
    "ssh from the office": [
        HOST,
        on_hosts(f"ingress: [{tcp('Allow', 22, 'source: {nets: [10.0.0.0/8]}')}, {DENY}]"),
    ],
    "ssh denied to workloads": [
        HOST,
        on_hosts(f"ingress: [{ALLOW}]"),
        ingress(tcp("Deny", 22), ALLOW),
    ],
}


def warnings(manifests):
    return find_warnings(loads(to_yaml(manifests)).cluster())


@pytest.mark.parametrize("name", WARNED)
def test_warns(name):
    code, words, manifests = WARNED[name]
    (found,) = (each for each in warnings(SHOP + manifests) if each.code is code)
    assert words in f"{found.message} {found.cure}"
    assert found.origin.line


@pytest.mark.parametrize("name", QUIET)
def test_keeps_quiet(name):
    assert warnings(SHOP + QUIET[name]) == []


@pytest.mark.parametrize(
    ("policy", "codes"),
    [
        (k8s("podSelector: {matchLabels: {app: anything}}"), []),
        (calico(f"egress: [{tcp('Allow', 443)}]"), []),
        (calico(f"order: 5, ingress: [{tcp('Deny', 22)}]"), []),
        (ingress(LOG), [Code.CLOSES_ALL]),
        (k8s(WEB_EGRESS + f"[{TO_DB}]"), [Code.NO_DNS]),
        (calico("types: [Egress]"), []),
    ],
)
def test_a_policy_without_its_workloads(policy, codes):
    assert [finding.code for finding in warnings([policy])] == codes


def test_a_workload_with_a_name_needs_no_rule_for_dns():
    spec = {"node": "a", "interfaceName": "cali1", "ipNetworks": ["10.0.0.1/32"]}
    closing = calico("types: [Egress]")
    for names, codes in ("", [Code.NO_DNS]), ("web", []):
        metadata = {"namespace": "shop", "annotations": {"ripstop/names": names}}
        endpoint = documents.manifest("WorkloadEndpoint", "web", spec, **metadata)
        assert [finding.code for finding in warnings([endpoint, closing])] == codes


@pytest.mark.parametrize("seed", range(5))
def test_removing_unreachable_rules_changes_no_verdict(seed):
    manifests = random_cluster(seed, policies=40, kubernetes=False, source_ports=True)
    cluster = loads(to_yaml(manifests)).cluster()
    lines = {f.origin.line for f in find_warnings(cluster) if f.code is Code.UNREACHABLE}
    assert lines
    by_name = {manifest["metadata"]["name"]: manifest["spec"] for manifest in manifests}
    for policy in cluster.policies:
        spec = by_name[policy.key.name]
        spec["types"] = [direction.title() for direction in policy.types]
        for direction in policy.types:
            dead = {rule.number for rule in policy.rules(direction) if rule.origin.line in lines}
            spec[str(direction)] = [r for n, r in enumerate(spec[direction], 1) if n not in dead]
    assert not diff(cluster, loads(to_yaml(manifests)).cluster())
