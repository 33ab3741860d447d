"""ripstop.yaml on two real kubelets, with CoreDNS and each mode of kube-proxy.

The tests of one release share a cluster, which takes minutes to start. Each can also run alone.
"""

import functools
import json
import os
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from ripstop.integrations.kubernetes.resources import RESOURCES
from ripstop.manifests import load
from tests.support.etcd import own_network
from tests.support.guests import images
from tests.support.guests.capture import Capture
from tests.support.guests.guest import OFFICE, STRANGER, Machines
from tests.support.guests.kubernetes import CLUSTER_DNS, NODES, Cluster, busybox_pod
from tests.support.guests.probes import ANSWERED, DROPPED, REFUSED
from tests.support.image import NEXT_VERSION
from tests.support.kubernetes import allow_from, manifest, path_of
from tests.support.peers import SHARED, missing, program

ONE, TWO = NODES
DB, WEB, STRAY, NEAR = (f"default/{name}" for name in ("db", "web", "stranger", "neighbour"))
DB_SERVICE, EMPTY_SERVICE, HOST_SERVICE = "10.96.0.20", "10.96.0.21", "10.96.0.22"
NODE_PORT, HOST_NODE_PORT, OWN_PORT, BACKEND_PORT = 30080, 30081, 31000, 8081
CONTROLLER_PORT = 7643
MODES = ("iptables", "nftables", "ipvs")
CASES = ("k8s-namespace-and-pod", "anp-blog-demo", "calico-global-ports")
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


@pytest.fixture(scope="module", params=MODES)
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
    cluster.on_each(lambda guest: guest.listen(OWN_PORT, BACKEND_PORT))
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


def ripstop(cluster, arguments, **options):
    command = "-nripstop-system", "exec", "deploy/ripstop-controller", "--", "ripstop"
    return cluster.k8s.kubectl(*command, *arguments.split(), **options)


def status_is_healthy(cluster):
    def is_healthy():
        status = json.loads(ripstop(cluster, "status --json", check=False) or "{}")
        hosts = [(h["name"], h["state"], h["protected"]) for h in status.get("hosts", ())]
        print(hosts, *(host["note"] for host in status.get("hosts", ())))
        return hosts == [(n, "healthy", True) for n in NODES] and status["kubernetes"]["in_sync"]

    cluster.until(is_healthy, "healthy status")


def nodes_are_policed(cluster):
    cluster.on_each(lambda guest: only_the_office_reaches(guest, OWN_PORT))


def names_resolve(cluster):
    for node, pod in ((ONE, NEAR), (TWO, WEB)):
        name = "db.default.svc.cluster.local"
        assert cluster.in_pods(node, "look_up", pod, CLUSTER_DNS, name) == DB_SERVICE


@contextmanager
def closed_to_strangers(cluster, interval=0.5):
    """Throughout the block, neither node's own port nor the database's node port lets one in."""
    options = {"source": STRANGER, "interval": interval}
    with ExitStack() as stack:
        own = [stack.enter_context(g.watch(OWN_PORT, **options)) for g in cluster.guests.values()]
        database = stack.enter_context(cluster.guests[ONE].watch(NODE_PORT, **options))
        yield
    print("strangers' probes:", *(dict(watch.counts) for watch in (*own, database)))
    assert [watch.passed for watch in own] == [[], []]
    assert not database.counts[ANSWERED]  # kube-proxy refuses while the database is away.


@contextmanager
def counted_datagrams(cluster):
    """Throughout the block, the database gets all of the web server's, and none of a stranger's."""

    def start(node, *call):
        running = threads.submit(cluster.in_pods, node, *call, ready, ended, timeout=1500)
        stack.callback(running.exception)
        stack.callback(cluster.guests[node].write, ended, "")
        cluster.guests[node].run(f"until [ -e {ready} ]; do sleep 1; done")
        return running

    ready, ended = "/run/ready", "/run/ended"
    cluster.on_each(lambda guest: guest.run(f"rm -f {ready} {ended}"))
    with ThreadPoolExecutor() as threads, ExitStack() as stack:
        received = start(ONE, "receive", DB, 5000)
        sent = start(TWO, "send", [WEB, STRAY], DB_SERVICE, 5000)
        yield
    print(f"sent {sent.result()}, received {received.result()}")
    assert received.result() == {WEB: sent.result()}


@contextmanager
def encrypted(cluster):
    try:
        assert "encryption is on\n" in ripstop(cluster, "encryption on --timeout 150s")
        yield
    finally:
        assert ripstop(cluster, "encryption off --timeout 150s") == "encryption is off\n"


def clear_text_between_nodes(cluster, wire):
    """But for the controller's TLS. Pods' packets would show here too, bare or in VXLAN."""
    pods = [pod["status"]["podIP"] for pod in cluster.pods()]
    return [
        f for f in wire.between(*pods) if CONTROLLER_PORT.to_bytes(2) not in (f[34:36], f[36:38])
    ]


def containers(cluster):
    """The running ones. A pod that is not running yet has None."""
    return {
        status.get("containerID") if "running" in status.get("state", ()) else None
        for pod in cluster.pods()
        for status in pod["status"].get("containerStatuses", [{}])
    }


def test_one_apply_gives_a_healthy_cluster(cluster):
    nodes_are_policed(cluster)
    status_is_healthy(cluster)
    assert address_of(cluster, DB).startswith("10.244.")


def test_kubectl_exec_works_under_a_host_endpoint(cluster):
    """The kubelet reaches the runtime's stream on a port of the node's loopback."""
    nodes_are_policed(cluster)
    for pod in (NEAR, WEB):
        command = "exec", pod.removeprefix("default/"), "--", "/bin/busybox", "env"
        assert f"POD={pod}" in cluster.k8s.kubectl(*command).split()


def test_an_update_to_another_image_drops_no_packet(cluster):
    k8s, manifests = cluster.k8s, cluster.import_next_image()
    cluster.use_mode("iptables")
    nodes_are_policed(cluster)
    only_the_web_server_reaches_the_database(cluster)
    before = {pod["metadata"]["uid"] for pod in cluster.pods("ripstop-system")}
    unavailable = set()

    def is_replaced():
        unavailable.add(cluster.agents()["status"].get("numberUnavailable", 0))
        return before.isdisjoint(pod["metadata"]["uid"] for pod in cluster.pods())

    with counted_datagrams(cluster), closed_to_strangers(cluster):
        k8s.kubectl("apply", "-f", manifests)
        cluster.until(is_replaced, "update", 900)
        cluster.until_ready()
    status_is_healthy(cluster)
    versions = "/opt/ripstop-node/ripstop --version; curl -s 127.0.0.1:9643/metrics | grep _build"
    for done in cluster.on_each(lambda guest: guest.run(versions)):
        assert done.stdout.count(NEXT_VERSION) == 2, done.stdout
    assert max(unavailable) == 1, "the agents were not replaced one at a time"


def test_a_reboot_of_both_nodes_opens_nothing_and_pods_come_back(cluster):
    cluster.use_mode("iptables")
    nodes_are_policed(cluster)
    only_the_web_server_reaches_the_database(cluster)
    reboot_and_check(cluster)


def test_an_encrypted_cluster_comes_back_from_a_reboot_with_no_clear_text(cluster):
    cluster.use_mode("iptables")
    only_the_web_server_reaches_the_database(cluster)
    with encrypted(cluster), Capture("lan11") as wire:
        reboot_and_check(cluster)
        assert "encryption is on\n" in ripstop(cluster, "encryption rotate --timeout 150s")
        only_the_web_server_reaches_the_database(cluster)
    assert wire.encrypted and not clear_text_between_nodes(cluster, wire)


def reboot_and_check(cluster):
    gone = containers(cluster) | {None}
    with closed_to_strangers(cluster):
        # Only until the agents run: they log each drop, which an emulated processor feels.
        with closed_to_strangers(cluster, interval=0.05):
            states = cluster.on_each(lambda guest: guest.reboot())
        cluster.until(lambda: gone.isdisjoint(containers(cluster)), "new containers", 900)
        cluster.until_ready()
    only_the_web_server_reaches_the_database(cluster)
    only_the_office_reaches(cluster.guests[ONE], NODE_PORT)
    names_resolve(cluster)
    status_is_healthy(cluster)
    assert states == ["running"] * 2


def test_pods_services_and_names(cluster, mode):
    only_the_web_server_reaches_the_database(cluster)
    only_the_office_reaches(cluster.guests[ONE], NODE_PORT)
    cluster.expect({(pod, EMPTY_SERVICE, 80): REFUSED for pod in (WEB, NEAR)})
    names_resolve(cluster)


def test_encryption_changes_no_verdict_and_loses_no_datagram(cluster, mode):
    def listen_for(seconds):
        with Capture("lan11") as wire:
            time.sleep(seconds)
        return wire

    only_the_web_server_reaches_the_database(cluster)
    with counted_datagrams(cluster), closed_to_strangers(cluster):
        assert listen_for(3).showing(WEB.encode())
        with encrypted(cluster), Capture("lan11") as wire:
            test_pods_services_and_names(cluster, mode)
            cluster.expect({(WEB, HOST_SERVICE, 80): DROPPED, (NEAR, HOST_SERVICE, 80): ANSWERED})
            status_is_healthy(cluster)
        assert listen_for(3).showing(WEB.encode())
    assert wire.encrypted and not wire.showing(WEB.encode())
    assert not clear_text_between_nodes(cluster, wire)


def test_nodes_that_lose_their_keys_get_new_ones_through_the_controllers_service(cluster, mode):
    """A node that joins an encrypted cluster is in the same position."""

    def keys():
        shown = cluster.on_each(lambda g: g.run("wg show ripstop.wg public-key").stdout)
        return set(shown)

    with encrypted(cluster):
        lost = keys()
        restart = "rm /var/lib/ripstop/agent.keys; pkill -f 'ripstop.* agent --join-fro[m]'"
        cluster.on_each(lambda guest: guest.run(restart))
        cluster.until(lambda: lost.isdisjoint(keys()), "new keys")
        only_the_web_server_reaches_the_database(cluster)
        cluster.until_ready()
        status_is_healthy(cluster)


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


@pytest.mark.parametrize("name", CASES)
def test_a_sample_of_the_corpus(cluster, mode, name):
    """Each row is tried at the pod's address and through a Service."""
    case = SHARED / "corpus/verdicts" / name
    if not case.exists():
        pytest.skip("no ../shared/corpus")
    pods, rows = sample_of(case)
    services = start_pods(cluster, case)
    addresses = {pod: address_of(cluster, pod) for pod in pods}
    ends = {(destination, port) for _, destination, port, _ in rows}
    with cluster.listening(ends), policies_applied(cluster.k8s, case):
        cluster.expect(
            {
                (source, way[destination], port): ANSWERED if is_allowed else DROPPED
                for source, destination, port, is_allowed in rows
                for way in (addresses, services)
            }
        )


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


def documents_of(case):
    return load(case / "input", skip_unsupported=True).documents


@functools.cache
def start_pods(cluster, case):
    """Returns the address of each one's Service. They stay for the other modes."""
    k8s, (pods, rows), documents = cluster.k8s, sample_of(case), documents_of(case)
    labels = {
        d.key.name: d.body["metadata"].get("labels") for d in documents if d.key.kind == "Namespace"
    }
    for name in {*labels, *(d.key.namespace for d in documents)} - {""}:
        k8s.request("POST", "/api/v1/namespaces", manifest("Namespace", name))
        k8s.patch(manifest("Namespace", name), {"metadata": {"labels": labels.get(name) or {}}})
    services = {}
    for document in documents:
        key, body = document.key, document.body
        pod = f"{key.namespace}/{key.name}"
        if pod not in pods or key.kind.endswith(("Policy", "Service")):
            continue
        template = body["spec"].get("template", body)
        ports = [p for each in template["spec"]["containers"] for p in each.get("ports") or ()]
        own = template["metadata"].get("labels", {}) | {"probed": key.name}
        account = f"/api/v1/namespaces/{key.namespace}/serviceaccounts/default"
        cluster.until(lambda path=account: k8s.request("GET", path)[0] == 200, "account")
        node = NODES[pods.index(pod) % len(NODES)]
        k8s.create(busybox_pod(key.name, node, key.namespace, own, ports=ports))
        if ports := [{"name": f"p{n}", "port": n} for n in {r[2] for r in rows if r[1] == pod}]:
            spec = {"selector": {"probed": key.name}, "ports": ports}
            made = k8s.create(manifest("Service", f"to-{key.name}", key.namespace, spec))
            services[pod] = made["spec"]["clusterIP"]
    cluster.until_ready()
    return services


@contextmanager
def policies_applied(k8s, case):
    with ExitStack() as stack:
        for document in documents_of(case):
            key = document.key
            if key.kind.endswith("Policy"):
                resource = next(each for each in RESOURCES if each.kind == key.kind)
                if k8s.request("GET", resource.path)[0] == 404:
                    k8s.define(resource)
                body = manifest(key.kind, key.name.lower(), key.namespace, document.body["spec"])
                stack.callback(k8s.delete, k8s.create(body))
        yield
