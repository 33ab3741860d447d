import copy
import json
import random

import pytest

from ripstop.manifests import Document, ManifestError, loads
from ripstop.manifests.stored import StoredReader, policies, workloads
from tests.support.documents import manifest, workload
from tests.support.random_cluster import random_cluster, to_yaml

ENDPOINT = workload("web", "a", "10.0.0.1", app="web")
POD = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": {}, "status": {}}
ATTACHMENT = manifest("Attachment", "p", {"node": "a", "interfaceName": "cali0"})
ATTACHMENT["apiVersion"] = "ripstop/v1"

METADATA = {
    "name": ["one", "two"],
    "namespace": ["shop", "lab", None],
    "labels": [{"app": "web"}, {"app": "db", "n": "1"}, {}, None],
    "annotations": [
        {"ripstop/id": "1", "ripstop/runtime": "podman", "ripstop/names": "A,b"},
        {"ripstop/id": "2", "ripstop/runtime": "podman", "ripstop/names": "c"},
        {"ripstop/id": "3", "ripstop/runtime": "podman", "ripstop/names": ""},
        None,
    ],
}
PLACE = {"node": ["a", "b"], "interfaceName": ["cali1", "cali2"]}
PLACE["mac"] = ["CA-FE-00-00-00-01", "ca:fe:00:00:00:02", None]
ADDRESSES = [["10.0.0.1/32"], ["10.0.0.2", "fd00::2/128", "10.0.0.2"], []]
PORTS = [[{"name": "http", "protocol": "TCP", "port": 80}], None]
POD_IPS = [[{"ip": "10.0.0.1"}], [{"ip": "10.0.0.2"}, {"ip": "fd00::2"}], None]
VARIANTS = [
    (ENDPOINT, {"spec": PLACE | {"ipNetworks": ADDRESSES, "profiles": [["p"], ["q", "p"], []]}}),
    (ENDPOINT, {"spec": {"ports": PORTS, "pod": ["x", "y"], "orchestrator": ["k8s", None]}}),
    (ATTACHMENT, {"spec": PLACE | {"addresses": ADDRESSES}}),
    (POD, {"spec": {"nodeName": ["a", "b", None], "serviceAccountName": ["s", None]}}),
    (POD, {"status": {"podIPs": POD_IPS, "podIP": ["10.0.0.1", None], "phase": ["Failed", None]}}),
]


def variant(rng, base, choices):
    body = copy.deepcopy(base)
    for section, fields in (choices | {"metadata": METADATA}).items():
        body[section] |= {name: rng.choice(values) for name, values in fields.items()}
    return Document.from_dict(body, rng.choice(["a.yaml", "b.yaml"])).to_json()


def assert_read_alike(texts):
    reader = StoredReader()
    for text in texts:
        # Unlike `==`, the text also shows origins and what else is only a note.
        assert repr(reader.read(text)) == repr(Document.from_json(text).object)


@pytest.mark.parametrize(("base", "choices"), VARIANTS)
def test_variants_of_a_workload_are_read_as_in_full(base, choices):
    rng = random.Random(1)
    assert_read_alike(variant(rng, base, choices) for _ in range(200))


@pytest.mark.parametrize("seed", range(10))
def test_random_clusters_are_read_as_in_full(seed):
    rng, manifests = random.Random(seed), random_cluster(seed, host_endpoints=True)
    originals = [each for each in manifests if each["kind"] == "NetworkPolicy"]
    # Copies in other namespaces, with the same rules in other places and other policies.
    for number, body in enumerate(map(copy.deepcopy, originals * 3)):
        body["metadata"] |= {"name": f"copy-{number}", "namespace": rng.choice(["a", "zz"])}
        other = rng.choice([each for each in originals if each["apiVersion"] == body["apiVersion"]])
        for way in ("ingress", "egress"):
            rules = copy.deepcopy([*body["spec"].get(way, ()), *other["spec"].get(way, ())])
            body["spec"][way] = rng.sample(rules, rng.randint(0, len(rules)))
        manifests.append(body)
    assert_read_alike(document.to_json() for document in loads(to_yaml(manifests)).documents)


def test_a_policy_that_repeats_others_is_not_read_in_full(monkeypatch):
    def text(namespace, *apps):
        scope = "projectcalico.org/namespace == 'one'"
        peers = ({"selector": f"app == '{app}' && {scope}"} for app in apps)
        spec = {"ingress": [{"action": "Allow", "source": peer} for peer in peers]}
        body = manifest("NetworkPolicy", "p", spec, namespace=namespace)
        return Document.from_dict(body).to_json()

    in_full, read = [], policies.object_from_json
    monkeypatch.setattr(policies, "object_from_json", lambda *a: in_full.append(1) or read(*a))
    assert_read_alike([text("one", "a"), text("two", "b"), text("three", "b", "a")])
    assert len(in_full) == 2


def test_replicas_are_read_in_full_once_and_share_their_labels(monkeypatch):
    in_full, read = [], workloads.object_from_json
    monkeypatch.setattr(workloads, "object_from_json", lambda text: in_full.append(1) or read(text))
    replicas = [workload(f"web{n}", f"host{n}", f"10.0.0.{n}", app="web") for n in range(1, 9)]
    reader = StoredReader()
    objects = [reader.read(Document.from_dict(each).to_json()) for each in replicas]
    assert len(in_full) == len({id(each.labels) for each in objects}) == 1


@pytest.mark.parametrize(
    ("section", "name", "value"),
    [
        ("metadata", "name", "a b"),
        ("metadata", "name", None),
        ("metadata", "labels", {"a b": "c"}),
        ("spec", "ipNetworks", ["10.0.0.256"]),
        ("spec", "ipNetworks", ["10.0.0.01"]),
        ("spec", "ipNetworks", "10.0.0.1"),
        ("spec", "node", ["a"]),
        ("spec", "unknown", 1),
    ],
)
def test_a_bad_replica_is_refused_each_time(section, name, value):
    reader, good = StoredReader(), Document.from_dict(ENDPOINT).to_json()
    reader.read(good)
    bad = json.loads(good)
    bad["body"][section][name] = value
    for _ in range(2):
        with pytest.raises(ManifestError, match=name):
            reader.read(json.dumps(bad))


@pytest.mark.parametrize("text", ["", "[]", '{"version":1}', '{"version":1,"body":{"kind":[]}}'])
def test_what_is_no_document_is_refused(text):
    with pytest.raises(ManifestError, match="not a stored Ripstop document"):
        StoredReader().read(text)
