"""What Kubernetes' kinds mean once they are lowered."""

import pytest

from ripstop.policy import explain
from ripstop.policy.inventory import WORKLOAD_KINDS
from tests.support.manifests import admitted, cluster_of, doc, pod, read

PORTS = "initContainers: [{ports: [{name: dns, containerPort: 53, protocol: UDP}]}]"
WORLD = (
    pod("x/target", "{app: target}", PORTS),
    pod("x/red", "{colour: red}", ips=["10.1.0.1"]),
    pod("x/plain"),
    pod("y/red", "{colour: red}"),
    doc("Namespace", "y", labels="{team: b}"),
    doc("NetworkSet", "x/set", "nets: [192.0.2.0/24]", "{colour: red}"),
)
EVERYONE = "x/red x/plain y/red 192.0.2.1"
RED = "{matchLabels: {colour: red}}"
TEAM = "{matchLabels: {team: b}}"


def expression(operator, values="[]"):
    test = f"{{key: colour, operator: {operator}, values: {values}}}"
    return f"[{{from: [{{podSelector: {{matchExpressions: [{test}]}}}}]}}]"


def network_policy(spec):
    return doc("KubernetesNetworkPolicy", "x/policy", spec)


@pytest.mark.parametrize(
    ("ingress", "expected"),
    [
        ("[]", ""),
        ("[{}]", EVERYONE),
        ("[{from: [], ports: []}]", EVERYONE),
        ("[{from: [{podSelector: {}}]}]", "x/red x/plain"),
        ("[{from: [{namespaceSelector: {}}]}]", "x/red x/plain y/red"),
        (f"[{{from: [{{podSelector: {RED}, namespaceSelector: {TEAM}}}]}}]", "y/red"),
        (f"[{{from: [{{podSelector: {RED}}}, {{namespaceSelector: {TEAM}}}]}}]", "x/red y/red"),
        (f"[{{from: [{{podSelector: {RED}, namespaceSelector: null}}]}}]", "x/red"),
        (expression("In", "[red, blue]"), "x/red"),
        (expression("NotIn", "[red]"), "x/plain"),
        (expression("Exists"), "x/red"),
        (expression("DoesNotExist"), "x/plain"),
        ("[{from: [{ipBlock: {cidr: 10.0.0.0/8}}]}]", "x/red"),
        ("[{from: [{ipBlock: {cidr: 0.0.0.0/0, except: [10.0.0.0/8]}}]}]", EVERYONE[6:]),
    ],
)
def test_peers(ingress, expected):
    cluster = cluster_of(*WORLD, network_policy(f"ingress: {ingress}"))
    assert admitted(cluster, "x/target", EVERYONE) == expected


def open_ports(*policies):
    cluster = cluster_of(*WORLD, *policies)
    tried = [("tcp", 53), ("tcp", 80), ("tcp", 90), ("udp", 53), ("sctp", 80)]
    return " ".join(f"{p}/{n}" for p, n in tried if explain(cluster, "y/red", "x/target", p, n))


@pytest.mark.parametrize(
    ("ports", "expected"),
    [
        ("{port: 80}, {}", "tcp/53 tcp/80 tcp/90"),
        ("{port: 80, endPort: 90}, {protocol: SCTP}", "tcp/80 tcp/90 sctp/80"),
        ("{port: dns}", ""),
        ("{port: dns, protocol: UDP}", "udp/53"),
    ],
)
def test_ports(ports, expected):
    assert open_ports(network_policy(f"ingress: [{{ports: [{ports}]}}]")) == expected


@pytest.mark.parametrize(
    ("kind", "spec", "types"),
    [
        ("KubernetesNetworkPolicy", "egress: []", ["ingress"]),
        ("KubernetesNetworkPolicy", "egress: [{}]", ["ingress", "egress"]),
        ("NetworkPolicy", "egress: [{action: Allow}]", ["egress"]),
        ("AdminNetworkPolicy", "{priority: 1, subject: {namespaces: {}}}", []),
    ],
)
def test_each_kind_has_its_own_default_directions(kind, spec, types):
    assert list(read(doc(kind, "p", spec)).types) == types


def test_rules_for_a_direction_that_is_not_governed_are_set_aside():
    policy = read(network_policy("{policyTypes: [Ingress], egress: [{}]}"))
    assert (policy.egress, len(policy.unused_rules)) == ((), 1)


def cluster_wide(kind, action, head="", ports="", name="default"):
    rule = f"{{action: {action}, from: [{{namespaces: {{}}}}], {ports}}}"
    return doc(kind, name, f"{{subject: {{namespaces: {{}}}}, ingress: [{rule}], {head}}}")


def test_admin_then_namespace_then_baseline():
    admin_ports = "ports: [{namedPort: dns}, {portRange: {start: 85, end: 95}}]"
    first = cluster_wide("AdminNetworkPolicy", "Allow", "priority: 1", admin_ports, "z")
    protocols = "protocols: [{tcp: {destinationPort: {range: {start: 80, end: 90}}}}]"
    second = cluster_wide("ClusterNetworkPolicy", "Deny", "tier: Admin, priority: 2", protocols)
    sctp = "protocols: [{sctp: {}}]"
    floor = cluster_wide("ClusterNetworkPolicy", "Accept", "tier: Baseline, priority: 0", sctp, "f")
    baseline = cluster_wide("BaselineAdminNetworkPolicy", "Deny")
    own = network_policy("ingress: [{ports: [{}]}]")
    assert open_ports(first, second) == "tcp/53 tcp/90 udp/53 sctp/80"
    assert open_ports(first, second, floor, baseline) == "tcp/90 udp/53 sctp/80"
    assert open_ports(first, second, floor, baseline, own) == "tcp/53 tcp/90 udp/53"


def test_nodes_and_networks():
    def node(name, labels, address):
        status = f"status: {{addresses: [{{type: InternalIP, address: {address}}}]}}"
        return doc("Node", name, labels=labels, rest=status)

    peers = f"[{{nodes: {RED}}}, {{networks: [198.51.100.0/24, '2001:db8::/32']}}]"
    spec = (
        f"{{priority: 1, subject: {{namespaces: {{}}}}, egress: [{{action: Deny, to: {peers}}}]}}"
    )
    cluster = cluster_of(
        *WORLD,
        node("red", "{colour: red}", "10.0.0.1"),
        node("plain", "{}", "10.0.0.2"),
        doc("AdminNetworkPolicy", "p", spec),
    )
    tried = ["host:red", "10.0.0.1", "198.51.100.1", "2001:db8::1", "host:plain", "y/red"]
    assert [to for to in tried if admitted(cluster, to, "x/plain")] == ["host:plain", "y/red"]


OPERATORS = ("Prometheus", "PrometheusAgent", "Alertmanager", "ThanosRuler", "Cluster")


@pytest.mark.parametrize(
    "kind",
    sorted(
        {*[kind for kind in WORKLOAD_KINDS if kind not in OPERATORS]} - {"Pod", "WorkloadEndpoint"}
    ),
)
def test_a_controller_has_the_labels_and_ports_of_its_template(kind):
    spec = f"{{template: {{metadata: {{labels: {{app: inner}}}}, spec: {{{PORTS}}}}}}}"
    spec = f"jobTemplate: {{spec: {spec}}}" if kind == "CronJob" else spec
    workload = read(doc(kind, "w", spec, "{app: outer}"))
    added = {
        "Job": {"job-name": "w", "batch.kubernetes.io/job-name": "w"},
        "DeploymentConfig": {"deploymentconfig": "w"},
    }
    added["StatefulSet"] = {
        "statefulset.kubernetes.io/pod-name": "w-0",
        "apps.kubernetes.io/pod-index": "0",
    }
    assert workload.labels == {"app": "inner", **added.get(kind, {})}
    assert workload.ports == (("dns", 17, 53),)


def test_a_job_gets_no_name_label_if_it_is_unnamed_or_has_its_own_selector():
    assert read(doc("Job", "w", "{manualSelector: true, template: {}}")).labels == {}
    assert read(doc("Job", "w-", "template: {}").replace("{name:", "{generateName:")).labels == {}


def test_a_rollout_that_borrows_a_template_is_no_workload_of_its_own():
    assert cluster_of(doc("Rollout", "r", "workloadRef: {name: d}")).workloads == {}


def test_a_pod_that_has_ended_gives_up_its_address():
    ended = doc("Pod", "ended", rest="status: {phase: Succeeded, podIP: 10.0.0.1}")
    torn_down = pod("gone").replace(
        "labels: {}", "deletionTimestamp: now, annotations: {cni.projectcalico.org/podIP: ''}"
    )
    cluster = cluster_of(ended, torn_down)
    assert (cluster.workloads, cluster.entities) == ({}, [])
