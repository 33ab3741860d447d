"""ripstop.yaml on two real kubelets, with CoreDNS and each mode of kube-proxy.

The tests of one release share a cluster, which takes minutes to start.
"""

import json
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from ripstop.integrations.kubernetes.resources import RESOURCES
from ripstop.manifests import load
from tests.support.etcd import own_network
from tests.support.guests import images
from tests.support.guests.guest import OFFICE, STRANGER, Machines
from tests.support.guests.kubernetes import CLUSTER_DNS, NODES, Cluster, busybox_pod
from tests.support.guests.probes import ANSWERED, DROPPED, REFUSED
from tests.support.kubernetes import allow_from, manifest, path_of
from tests.support.peers import SHARED, missing, program

ONE, TWO = NODES
DB, WEB, STRAY, NEAR = (f"default/{name}" for name in ("db", "web", "stranger", "neighbour"))
DB_SERVICE, EMPTY_SERVICE, HOST_SERVICE = "10.96.0.20", "10.96.0.21", "10.96.0.22"
NODE_PORT, HOST_NODE_PORT, OWN_PORT, BACKEND_PORT = 30080, 30081, 31000, 8081
CASES = {
    "iptables": "k8s-namespace-and-pod",
    "nftables": "anp-blog-demo",
    "ipvs": "calico-global-ports",
}
MAX_PODS, MAX_ROWS = 4, 60


@pytest.fixture(scope="module", params=images.DEBIANS, ids="debian{}".format)
def debian(request):
    return request.param


@pytest.fixture(scope="module")
def machines(debian, tmp_path_factory):
    if os.geteuid():
        missing("root, to build and join the guests")
    program("qemu-system-x86_64")
    with (
        images.locked("running"),
        own_network() as network,
        network.entered(),
        Machines(debian, tmp_path_factory.mktemp("guests")) as machines,
    ):
        yield machines


@pytest.fixture(scope="module")
def cluster(machines, tmp_path_factory):
    with Cluster(machines, tmp_path_factory.mktemp("kubernetes")) as cluster:
        cluster.start()
        cluster.until_ready()
        populate(cluster)
        yield cluster


@pytest.fixture(scope="module", params=CASES)
def mode(request, cluster):
    cluster.use_mode(request.param)
    return request.param


def service(name, address, ports, **spec):
    return manifest("Service", name, "default", {"clusterIP": address, "ports": ports, **spec})


def populate(cluster):
    """The database takes the web server, and the office's calls to its node port."""
    k8s, policy = cluster.k8s, allow_from("web", "db")
    policy["spec"]["ingress"].append({"from": [{"ipBlock": {"cidr": f"{OFFICE}/32"}}]})
    k8s.create(policy)
    cluster.start_dns(TWO)
    serve = ["/bin/busybox", "httpd", "-f", "-p", "8080"]
    k8s.create(busybox_pod("db", ONE, labels={"app": "db"}, command=serve))
    k8s.create(busybox_pod("neighbour", ONE))
    k8s.create(busybox_pod("web", TWO, labels={"app": "web"}), busybox_pod("stranger", TWO))
    ports = [
        {"name": "web", "port": 80, "targetPort": 8080, "nodePort": NODE_PORT},
        {"name": "count", "port": 5000, "protocol": "UDP"},
    ]
    outside = {"type": "NodePort", "externalTrafficPolicy": "Local"}
    k8s.create(service("db", DB_SERVICE, ports, selector={"app": "db"}, **outside))
    k8s.create(service("empty", EMPTY_SERVICE, [{"port": 80}], selector={"app": "none"}))

    # A backend on the first node's own network.
    cluster.guests[ONE].listen(OWN_PORT, BACKEND_PORT)
    k8s.create(service("host", HOST_SERVICE, [{"port": 80, "nodePort": HOST_NODE_PORT}], **outside))
    labels = {"kubernetes.io/service-name": "host"}
    backend = {
        "addressType": "IPv4",
        "endpoints": [{"addresses": [cluster.guests[ONE].address], "nodeName": ONE}],
        "ports": [{"name": "", "port": BACKEND_PORT}],
    }
    k8s.create(manifest("EndpointSlice", "host", "default", labels=labels) | backend)

    # The nodes themselves take the office, and calls to their kubelets.
    rules = [
        {"action": "Allow", "source": {"nets": [f"{OFFICE}/32"]}},
        {"action": "Allow", "protocol": "TCP", "destination": {"ports": [10250]}},
    ]
    spec = {"selector": "role == 'node'", "ingress": rules, "egress": [{"action": "Allow"}]}
    k8s.create(manifest("GlobalNetworkPolicy", "nodes", spec=spec))
    for name, guest in cluster.guests.items():
        spec = {"node": name, "interfaceName": "*", "expectedIPs": [guest.address]}
        marks = {"labels": {"role": "node"}, "annotations": {"ripstop/loopback": "open"}}
        k8s.create(manifest("HostEndpoint", name, spec=spec, **marks))
    cluster.until_ready()


def address_of(cluster, pod):
    namespace, name = pod.split("/")
    return cluster.k8s.call("GET", path_of(manifest("Pod", name, namespace)))["status"]["podIP"]


def only_the_web_server_reaches_the_database(cluster):
    ends = (address_of(cluster, DB), 8080), (DB_SERVICE, 80)
    outcomes = {WEB: ANSWERED, STRAY: DROPPED, NEAR: DROPPED, ONE: ANSWERED}
    cluster.expect({(pod, *end): outcome for pod, outcome in outcomes.items() for end in ends})


def only_the_office_reaches(guest, port):
    guest.wait_for(port, ANSWERED, source=OFFICE)
    guest.wait_for(port, DROPPED, source=STRANGER)


def test_one_apply_gives_a_healthy_cluster(cluster):
    command = ("-nripstop-system", "exec", "deploy/ripstop-controller", "--", "ripstop")
    status = json.loads(cluster.k8s.kubectl(*command, "status", "--json"))
    assert [(h["name"], h["healthy"], h["protected"]) for h in status["hosts"]] == [
        (name, True, True) for name in NODES
    ]
    assert address_of(cluster, DB).startswith("10.244.")


def test_pods_services_and_names(cluster, mode):
    only_the_web_server_reaches_the_database(cluster)
    only_the_office_reaches(cluster.guests[ONE], NODE_PORT)
    cluster.expect({(pod, EMPTY_SERVICE, 80): REFUSED for pod in (WEB, NEAR)})
    for node, pod in ((ONE, NEAR), (TWO, WEB)):
        name = "db.default.svc.cluster.local"
        assert cluster.in_pods(node, "look_up", pod, CLUSTER_DNS, name) == DB_SERVICE


def test_the_nodes_own_programs_obey_policy(cluster, mode):
    guest, k8s = cluster.guests[ONE], cluster.k8s
    only_the_office_reaches(guest, OWN_PORT)
    only_the_office_reaches(guest, HOST_NODE_PORT)
    ends = (guest.address, BACKEND_PORT), (HOST_SERVICE, 80)
    cluster.expect(
        {(NEAR, *end): ANSWERED for end in ends} | {(WEB, *end): DROPPED for end in ends}
    )

    def allow_only(port):
        rule = {"to": [{"ipBlock": {"cidr": f"{guest.address}/32"}}], "ports": [{"port": port}]}
        spec = {"podSelector": {}, "policyTypes": ["Egress"], "egress": [rule]}
        return k8s.create(manifest("KubernetesNetworkPolicy", "egress", "default", spec))

    for port, outcome in ((80, DROPPED), (BACKEND_PORT, ANSWERED)):
        policy = allow_only(port)
        try:
            closed = {(NEAR, guest.address, OWN_PORT): DROPPED}
            cluster.expect({(NEAR, *end): outcome for end in ends} | closed, 60)
        finally:
            k8s.delete(policy)


def test_a_sample_of_the_corpus(cluster, mode):
    """Each row is tried at the pod's address and through a Service."""
    case = SHARED / "corpus/verdicts" / CASES[mode]
    if not case.exists():
        pytest.skip("no ../shared/corpus")
    k8s, (pods, rows) = cluster.k8s, sample_of(case)
    made = apply_case(cluster, case, pods)
    try:
        services = {}
        for pod in pods:
            ports = [{"name": f"p{n}", "port": n} for n in {r[2] for r in rows if r[1] == pod}]
            if ports:
                namespace, name = pod.split("/")
                spec = {"selector": {"probed": name}, "ports": ports}
                made.append(k8s.create(manifest("Service", f"to-{name}", namespace, spec)))
                services[pod] = made[-1]["spec"]["clusterIP"]
        cluster.until_ready()
        addresses = {pod: address_of(cluster, pod) for pod in pods}
        with cluster.listening({(destination, port) for _, destination, port, _ in rows}):
            cluster.expect(
                {
                    (source, way[destination], port): ANSWERED if is_allowed else DROPPED
                    for source, destination, port, is_allowed in rows
                    for way in (addresses, services)
                }
            )
    finally:
        k8s.delete(*made)


def sample_of(case):
    """The few pods between which most is denied, and TCP rows of both verdicts among them."""
    rows = [
        (source, destination, int(port), verdict == "allow")
        for source, destination, protocol, port, verdict in map(
            str.split, (case / "expected.tsv").read_text().splitlines()[1:]
        )
        if protocol == "tcp" and "/" in source and "/" in destination and source != destination
    ]
    pods = set()
    for pair, _ in Counter(row[:2] for row in rows if not row[3]).most_common():
        if len(pods.union(pair)) <= MAX_PODS:
            pods.update(pair)
    kinds = [[r for r in rows if pods.issuperset(r[:2]) and r[3] == v] for v in (True, False)]
    assert all(kinds)
    return sorted(pods), [row for kind in kinds for row in kind[: MAX_ROWS // 2]]


def apply_case(cluster, case, pods):
    k8s, made = cluster.k8s, []
    documents = load(case / "input", skip_unsupported=True).documents
    labels = {
        d.key.name: d.body["metadata"].get("labels") for d in documents if d.key.kind == "Namespace"
    }
    for name in {*labels, *(d.key.namespace for d in documents)} - {""}:
        k8s.request("POST", "/api/v1/namespaces", manifest("Namespace", name))
        k8s.patch(manifest("Namespace", name), {"metadata": {"labels": labels.get(name) or {}}})
    for document in documents:
        key, body = document.key, document.body
        if key.kind.endswith("Policy"):
            resource = next(each for each in RESOURCES if each.kind == key.kind)
            if k8s.request("GET", resource.path)[0] == 404:
                k8s.define(resource)
            made.append(
                k8s.create(manifest(key.kind, key.name.lower(), key.namespace, body["spec"]))
            )
        elif (name := f"{key.namespace}/{key.name}") in pods and key.kind != "Service":
            template = body["spec"].get("template", body)
            ports = [p for each in template["spec"]["containers"] for p in each.get("ports") or ()]
            own = template["metadata"].get("labels", {}) | {"probed": key.name}
            account = f"/api/v1/namespaces/{key.namespace}/serviceaccounts/default"
            cluster.until(lambda path=account: k8s.request("GET", path)[0] == 200, "account")
            node = NODES[pods.index(name) % len(NODES)]
            made.append(k8s.create(busybox_pod(key.name, node, key.namespace, own, ports=ports)))
    return made


def test_a_rolling_update_drops_no_packet(cluster):
    k8s, receiver = cluster.k8s, cluster.guests[ONE]
    only_the_web_server_reaches_the_database(cluster)
    before = {pod["metadata"]["uid"] for pod in cluster.pods("ripstop-system")}
    with (
        ThreadPoolExecutor() as threads,
        receiver.watch(OWN_PORT, source=STRANGER, interval=0.2) as closed,
    ):
        arguments = DB, 5000, "/run/ready", "/run/ended"
        received = threads.submit(cluster.in_pods, ONE, "receive", *arguments, timeout=1500)
        try:
            receiver.run("until [ -e /run/ready ]; do sleep 1; done")
            arguments = [WEB, STRAY], DB_SERVICE, 5000, "/run/ended"
            sent = threads.submit(cluster.in_pods, TWO, "send", *arguments, timeout=1500)
            k8s.kubectl("-nripstop-system", "rollout", "restart", "deployment,daemonset")
            cluster.until(
                lambda: before.isdisjoint(p["metadata"]["uid"] for p in cluster.pods()),
                "update",
                900,
            )
            cluster.until_ready()
        finally:
            for node in (TWO, ONE):
                cluster.guests[node].run("touch /run/ended; sleep 2")
    print(f"sent {sent.result()}, received {received.result()}")
    assert received.result() == {WEB: sent.result()}
    assert not closed.passed


def test_a_reboot_opens_nothing_and_pods_come_back(cluster):
    guest = cluster.guests[ONE]
    guest.run("sync")
    with guest.watch(OWN_PORT, source=STRANGER, interval=0.05) as closed:
        guest.reboot()
        guest.wait_for(OWN_PORT, ANSWERED, source=OFFICE)
        guest.wait_for(NODE_PORT, ANSWERED, source=OFFICE, timeout=900)
        cluster.until_ready()
    assert not closed.passed
    only_the_web_server_reaches_the_database(cluster)
