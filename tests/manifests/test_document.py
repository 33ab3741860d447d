import json
from ipaddress import ip_address, ip_network

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from ripstop.manifests import (
    Document,
    ManifestError,
    find_kinds,
    loads,
    missing_references,
    to_yaml,
)
from tests.policy.fuzz_targets import EVERY_KIND, manifest
from tests.support.manifests import cluster_of, doc, gnp, read

DOCUMENTS = loads(EVERY_KIND, "all.yaml").documents
BY_KIND = {document.key.kind: document for document in DOCUMENTS}


def test_every_kind_survives_the_store_and_yaml():
    manifest(EVERY_KIND)
    assert [Document.from_dict(document.body) for document in DOCUMENTS] == DOCUMENTS


def test_other_yaml_readers_see_the_same_values():
    bodies = [document.body for document in DOCUMENTS]
    assert list(yaml.safe_load_all(to_yaml(bodies))) == bodies
    rule = BY_KIND["NetworkPolicy"].body["spec"]["ingress"][0]
    assert (rule["action"], rule["protocol"]) == ("Allow", "TCP")
    assert rule["destination"]["ports"] == [80, 443, "20:21", "http"]


@given(st.text() | st.from_regex(r"[-+0-9.eEx:~nyul<=]{1,5}", fullmatch=True))
def test_any_text_is_written_so_that_it_reads_back(text):
    body = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": {text: [text]}}
    document = Document.from_dict(body)
    assert loads(to_yaml([document.body])).documents == [document]


def test_the_store_keeps_the_lines_of_rules():
    policy = Document.from_json(BY_KIND["NetworkPolicy"].to_json()).object
    assert policy.origin == ("all.yaml", 1)
    assert [rule.origin.line for rule in policy.ingress + policy.egress] == [11, 19, 21, 22]


def test_an_export_loses_what_the_server_added():
    noise = {"uid": "1", "resourceVersion": "7", "managedFields": [{}], "creationTimestamp": None}
    noise["annotations"] = {"kubectl.kubernetes.io/last-applied-configuration": "{}"}
    clean = BY_KIND["Pod"]
    status = {**clean.body["status"], "conditions": []}
    export = {**clean.body, "metadata": clean.body["metadata"] | noise, "status": status}
    document = Document.from_dict(export)
    assert document == clean
    assert Document.from_json(document.to_json()).resource_version == "7"
    assert document.exported(8)["metadata"]["resourceVersion"] == "8"


@pytest.mark.parametrize(
    "change",
    [{"version": 2}, {"origin": 1}, {"lines": [1]}, {"body": []}, {"body": {"kind": "Secret"}}],
)
def test_a_damaged_stored_document_is_refused(change):
    with pytest.raises(ManifestError):
        Document.from_json(json.dumps(json.loads(DOCUMENTS[0].to_json()) | change))


def test_a_kind_that_is_not_read_is_no_document():
    with pytest.raises(ManifestError, match="does not keep a Secret"):
        Document.from_dict({"apiVersion": "v1", "kind": "Secret"})


def test_a_workload_endpoint_in_full():
    endpoint = BY_KIND["WorkloadEndpoint"].object
    assert endpoint.addresses == (ip_address("10.1.0.1"), ip_address("fd00::1"))
    assert endpoint.nats == ((ip_address("10.1.0.1"), ip_address("192.0.2.1")),)
    assert endpoint.allowed_source_prefixes == (ip_network("10.9.0.0/16"),)
    assert (endpoint.mac, endpoint.service_account) == ("ca:fe:00:00:00:01", "builder")


def test_published_ports():
    spec = """
        ports:
          - {protocol: TCP, port: 80, hostPort: 8080, hostIP: 0.0.0.0}
          - {protocol: UDP, port: 53, hostPort: 53, hostIP: 10.0.0.1, name: dns}
          - {protocol: TCP, port: 22, name: ssh}
    """
    endpoint = read(doc("WorkloadEndpoint", "w", spec))
    assert endpoint.published == (
        (6, ip_address("0.0.0.0"), 8080, 80),
        (17, ip_address("10.0.0.1"), 53, 53),
    )
    assert [port.name for port in endpoint.ports] == ["dns", "ssh"]
    with pytest.raises(ManifestError, match="published twice"):
        read(
            doc("WorkloadEndpoint", "w", spec + "      - {protocol: TCP, port: 1, hostPort: 8080}")
        )


def test_a_workload_endpoint_without_a_name_gets_calicos():
    spec = "{node: h-1, orchestrator: k8s, pod: web-0, endpoint: eth0}"
    assert read(doc("WorkloadEndpoint", "null", spec)).key.name == "h--1-k8s-web--0-eth0"


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("PODS", ["Pod"]),
        ("gnp", ["GlobalNetworkPolicy"]),
        ("endpoints", ["Endpoints"]),
        ("networkpolicies", ["NetworkPolicy", "KubernetesNetworkPolicy"]),
        ("networkpolicy.networking.k8s.io", ["KubernetesNetworkPolicy"]),
    ],
)
def test_kinds_by_any_name(text, names):
    assert [kind.name for kind in find_kinds(text)] == names


def test_a_misspelt_kind():
    with pytest.raises(ValueError, match="did you mean HostEndpoint"):
        find_kinds("hostendpont")


def test_missing_references():
    complete = {document.key: document.object for document in DOCUMENTS}
    assert missing_references(complete.values(), complete.get) == []
    objects = cluster_of(
        gnp("tier: absent"),
        doc("WorkloadEndpoint", "w", "profiles: [kns.any, absent]"),
        doc("Attachment", "absent", "{node: h, interfaceName: e}"),
    ).objects
    found = missing_references(objects.values(), objects.get)
    assert [problem.field for problem in found] == ["spec.tier", "spec.profiles", "metadata.name"]
