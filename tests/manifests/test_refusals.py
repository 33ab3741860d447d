"""Each mistake gets one message, with its place, cause and cure."""

import pytest

from ripstop.manifests import loads
from tests.support.manifests import doc, gnp, pod, problems


def rule(fields):
    return gnp(f"egress: [{{action: Allow, {fields}}}]")


def to(fields):
    return rule(f"protocol: TCP, destination: {{{fields}}}")


def kubernetes(spec):
    return doc("KubernetesNetworkPolicy", "p", spec)


def peer(text):
    return kubernetes(f"ingress: [{{from: [{text}]}}]")


def port(text):
    return kubernetes(f"ingress: [{{ports: [{text}]}}]")


def admin(fields):
    return doc(
        "AdminNetworkPolicy", "p", f"{{priority: 1, subject: {{namespaces: {{}}}}, {fields}}}"
    )


def kind(version, name):
    return f"apiVersion: {version}\nkind: {name}\nmetadata: {{name: p}}"


MISTAKES = [
    (gnp("selecter: all()"), "f.yaml:5: spec.selecter: unknown field; did you mean selector?"),
    (gnp("{order: 1, Order: 2}"), "given twice"),
    (gnp("order: 1\norder: 2"), "f.yaml:6: the key 'order' is already given on line 5"),
    (gnp("order: first"), "not a number"),
    (gnp("selector: !has(a)"), "double quotes"),
    (gnp("selector: ! has(a)"), "double quotes"),
    (gnp("selector: !has(a) && has(b)"), "double quotes"),
    (gnp("selector: global()"), "as a rule's namespaceSelector"),
    (gnp("selector: {app: web}"), "must be text"),
    (gnp("selector: app == '${APP}'"), "envsubst"),
    (gnp("order: {{ .Values.order }}"), "f.yaml:5: this is an unrendered template"),
    (gnp("{{- if .Values.on }}\norder: 1\n{{- end }}"), "unrendered template"),
    (gnp("ingress: {action: Allow}"), "must be a list"),
    (gnp("ingress: [{}]"), "spec.ingress[0].action: is missing"),
    (gnp("ingress: [{action: Accept}]"), "use Allow, Deny, Pass, Log or Reject"),
    (gnp("preDNAT: true"), "add applyOnForward"),
    (gnp("preDNAT: maybe"), "neither true nor false"),
    (gnp("{preDNAT: true, applyOnForward: true, types: [Egress]}"), "only to ingress"),
    (gnp("{preDNAT: true, applyOnForward: true, doNotTrack: true}"), "keep one"),
    (gnp("order: *missing"), "no anchor"),
    (gnp("order: 1") + "\tselector: all()", "not tabs"),
    ("```yaml\n" + gnp("order: 1"), "Markdown fence"),
    (gnp("order: 1") + "# \x07", "control character"),
    (gnp("order: 1") + "---\ningress: []\nkind: GlobalNetworkPolicy", "apiVersion: is missing"),
    (gnp("order: 1") + "---\n" + gnp("order: 2"), "already defined at f.yaml:1"),
    (doc("NetworkPolicy", "p", "doNotTrack: false"), "unknown field"),
    (rule("protocol: HTTP"), "not a protocol"),
    (rule("protocol: 0"), "from 1 to 255"),
    (rule("destination: {ports: [80]}"), "give the rule protocol"),
    (rule("protocol: UDPLite, source: {notPorts: [web]}"), "give the rule protocol"),
    (rule("icmp: {type: 8}"), "needs an ICMP protocol"),
    (rule("protocol: ICMP, icmp: {code: 1}"), "type: is missing"),
    (rule("protocol: ICMP, ipVersion: 6"), "mixes IPv4"),
    (rule("source: {services: {name: a, namespace: b}}"), "not allowed in an egress source"),
    (to("ports: [0]"), "from 1 to 65535"),
    (to("ports: [010]"), "octal"),
    (to("ports: [90:80]"), "go upward"),
    (to("ports: ['80,443']"), "not a port"),
    (to("nets: [10.0.0.0/33]"), "not an address"),
    (to("nets: [10.0.0.0/255.0.0.0]"), "not an address"),
    (to("nets: [null]"), "is empty"),
    (to("nets: [10.0.0.0/8, '::1']"), "one rule for each"),
    (to("notNets: [0.0.0.0/0]"), "leaves no address"),
    (to("services: {name: a}"), "namespace: is missing"),
    (to("services: {name: a, namespace: b}, ports: [1]"), "cannot be joined with ports"),
    (doc("Tier", "default", "order: 1"), "built in"),
    (doc("Profile", "projectcalico-default-allow"), "built in"),
    (doc("HostEndpoint", "h", "node: h"), "names no interface"),
    (doc("WorkloadEndpoint", "w", "interfaceName: 'a\"; drop'"), "not an interface name"),
    (doc("WorkloadEndpoint", "w", "ipNetworks: [10.0.0.0/24]"), "not a single address"),
    (doc("WorkloadEndpoint", "w", "mac: 12"), "not a MAC"),
    (
        doc("WorkloadEndpoint", "w", "ipNATs: [{internalIP: 10.0.0.1, externalIP: 10.0.0.2}]"),
        "add it to ipNetworks",
    ),
    (doc("IPPool", "p", "cidr: 10.0.0.0/28"), "blockSize: 28"),
    (doc("Attachment", "a", "node: h"), "interfaceName: is missing"),
    (kubernetes("podSelector: {app: web}"), "matchLabels"),
    (kubernetes("podSelector: {matchLabels: {app: '*'}}"), "no wildcard"),
    (kubernetes("podSelector: {matchExpressions: [{key: a, operator: In}]}"), "at least one"),
    (peer("{}"), "names no peer"),
    (peer("{ipBlock: {cidr: 10.0.0.0/8}, podSelector: {}}"), "new item"),
    (peer("{ipBlock: {cidr: 10.0.0.0/8, except: [11.0.0.0/9]}}"), "not a smaller part"),
    (port("{port: 80-90}"), "port and endPort"),
    (port("{port: true}"), "from 1 to 65535"),
    (port("{port: http, endPort: 90}"), "needs a port that is a number"),
    (port("{port: 90, endPort: 80}"), "from 90 to 65535"),
    (admin("egress: [{action: Deny, to: []}]"), "at least one"),
    (admin("egress: [{action: Deny, to: [{namespaces: {}}], ports: []}]"), "at least one"),
    (admin("egress: [{action: Deny, to: [{namespaces: {}, nodes: {}}]}]"), "exactly one"),
    (admin("egress: [{action: Deny, to: [{pods: {podSelector: {}}}]}]"), "namespaceSelector"),
    (doc("BaselineAdminNetworkPolicy", "mine", "subject: {namespaces: {}}"), "name it default"),
    (pod("a", "{'ripstop:role': node}"), "not a label key"),
    (pod("'{{ .Release.Name }}'"), "unrendered template"),
    (pod("a.b/c"), "not a namespace"),
    (kind("networking.k8s.io/v1", "NetworkPolcy"), "did you mean NetworkPolicy?"),
    (kind("networking.k8s.io/v1", "netpol"), "whole name"),
    (kind("networking.k8.io/v1", "NetworkPolicy"), "networking.k8s.io/v1"),
    (kind("v1", "policy"), "calicoctl convert"),
    (gnp("egress: [{action: Deny, destination: {domains: [a.example]}}]"), "egress Allow rule"),
    (gnp("egress: [{action: Allow, destination: {domains: []}}]"), "every address"),
    (admin("egress: [{action: Deny, to: [{domainNames: [example.com]}]}]"), "a rule that allows"),
    (doc("GlobalNetworkSet", "s", "allowedEgressDomains: ['a*.example.com']"), "not a domain"),
    ("just words", "not a manifest"),
]
UNSUPPORTED = [
    (rule("http: {methods: [GET]}"), "HTTP match"),
    (doc("WorkloadEndpoint", "w", "qosControls: {ingressBandwidth: 1000}"), "bandwidth"),
    (kind("crd.antrea.io/v1beta1", "ClusterNetworkPolicy"), "crd.antrea.io"),
    (kind("crd.antrea.io/v1beta1", "ClusterNetworkPolicy"), "crd.antrea.io"),
    (kind("security.istio.io/v1", "AuthorizationPolicy"), "AuthorizationPolicy"),
]


@pytest.mark.parametrize(("text", "words"), MISTAKES, ids=[words for _, words in MISTAKES])
def test_mistakes(text, words):
    (problem,) = problems(text)
    assert words in str(problem)
    assert problem.origin.line and problem.cure and not problem.unsupported


@pytest.mark.parametrize(("text", "words"), UNSUPPORTED, ids=[words for _, words in UNSUPPORTED])
def test_what_cannot_be_enforced_is_refused_by_name_or_skipped_whole(text, words):
    (problem,) = problems(text)
    assert words in problem.message
    manifests = loads(text, "f.yaml", skip_unsupported=True)
    assert (manifests.documents, manifests.skipped) == ([], [problem])


def test_all_errors_come_in_one_run_even_past_broken_yaml():
    text = "---\n".join([gnp("ordr: 1\ntypes: [Both]"), "a: [\n", pod("ok"), gnp("order: x")])
    assert [problem.origin.line for problem in problems(text)] == [5, 6, 10, 22]


def test_a_message_is_one_line_of_plain_text():
    (problem,) = problems(gnp('"a\\nb\\e[2J": 1'))
    assert str(problem).isprintable()


BOMB = "a0: &a0 [x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: BOMB, "aliases expand"),
        (lambda: f"a: &a {'x' * 10**6}\nb: [{'*a,' * 100}]", "aliases expand"),
        (lambda: "a: &a [*a]", "no anchor"),
        (lambda: "[" * 100_000, "nest more than 64"),
        (lambda: f"a: &a {'[' * 40}{']' * 40}\nb: {'[' * 40}*a{']' * 40}", "nest more than 64"),
        (lambda: b" " * (64 * 2**20 + 1), "larger than 64 MiB"),
    ],
)
def test_limits(make, words):
    (problem,) = problems(make())
    assert words in problem.message
