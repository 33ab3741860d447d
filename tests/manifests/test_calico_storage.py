"""Objects of crd.projectcalico.org/v1, the form in which Calico stores them."""

import json

import pytest

from ripstop.integrations.kubernetes.conversion import convert
from ripstop.integrations.kubernetes.resources import RESOURCES
from ripstop.integrations.kubernetes.trimming import trim
from ripstop.manifests import Document, ManifestError, loads, to_yaml

STORED = "crd.projectcalico.org/v1"


def stored(kind, spec, annotation=None):
    metadata = {"name": "a", "labels": {"own": "1", "both": "own"}}
    if annotation is not None:
        metadata["annotations"] = {"projectcalico.org/metadata": annotation}
    return {"apiVersion": STORED, "kind": kind, "metadata": metadata, "spec": spec}


def trimmed(body):
    return trim(
        next(r for r in RESOURCES if (r.kind, r.api_version) == (body["kind"], STORED)), body
    )


def in_a_file(body):
    return loads(json.dumps(body)).documents[0]


def in_a_snapshot(body):
    return loads(to_yaml([trimmed(body)])).documents[0]


def live(body):
    return convert(body["kind"], trimmed(body)).document


@pytest.mark.parametrize("read", [in_a_file, in_a_snapshot, live])
def test_labels_are_taken_from_the_annotation(read):
    annotation = json.dumps({"uid": "x", "labels": {"list": "blocked", "both": "stored"}})
    document = read(stored("GlobalNetworkSet", {"nets": ["203.0.113.0/24"]}, annotation))
    assert document.object.labels == {"own": "1", "both": "stored", "list": "blocked"}
    assert Document.from_json(document.to_json()).object == document.object


@pytest.mark.parametrize("annotation", ["{", "[1]", '{"labels": {"a": 1}}', '{"labels": "a"}'])
def test_a_damaged_annotation_is_told(annotation):
    body = stored("GlobalNetworkSet", {}, annotation)
    with pytest.raises(ManifestError, match="not an object's metadata"):
        in_a_file(body)
    assert "not an object's metadata" in convert("GlobalNetworkSet", trimmed(body)).problem


@pytest.mark.parametrize("read", [in_a_file, in_a_snapshot, live])
def test_a_policy_with_no_types_governs_both_directions(read):
    spec = {"ingress": [{"action": "Allow"}]}
    assert read(stored("GlobalNetworkPolicy", spec)).object.types == ("ingress", "egress")
    typed = stored("GlobalNetworkPolicy", spec | {"types": ["Ingress"]})
    assert read(typed).object.types == ("ingress",)


def test_so_does_what_stands_in_for_an_invalid_one():
    body = stored("GlobalNetworkPolicy", {"ingress": [{"action": "Maybe"}]})
    assert live(body).object.types == ("ingress", "egress")
