import pickle
from ipaddress import ip_network

import pytest

from ripstop.manifests import loads
from ripstop.policy.base import Key
from ripstop.policy.entities import attachment_key, entity_dependencies, entity_of
from ripstop.policy.labels import Labels
from ripstop.policy.policies import RuleHolder
from ripstop.policy.services import expand_services, service_dependencies
from tests.policy.fuzz_targets import EVERY_KIND
from tests.support.manifests import cluster_of, doc, pod


def test_a_workload_cannot_forge_its_scope():
    forged = (
        "{pcns.team: red, pcsa.admin: y, projectcalico.org/namespace: other, "
        "projectcalico.org/serviceaccount: root, projectcalico.org/orchestrator: x}"
    )
    renamed = doc("Namespace", "x", labels="{kubernetes.io/metadata.name: other}")
    (entity,) = cluster_of(pod("x/a", forged), renamed).entities
    assert entity.labels == {
        "pcns.kubernetes.io/metadata.name": "x",
        "pcns.projectcalico.org/name": "x",
        "pcsa.projectcalico.org/name": "default",
        "projectcalico.org/namespace": "x",
        "projectcalico.org/orchestrator": "k8s",
        "projectcalico.org/serviceaccount": "default",
    }


def test_own_labels_beat_inherited_ones_and_earlier_profiles_later_ones():
    (entity,) = cluster_of(
        doc("HostEndpoint", "h", "{node: h, interfaceName: e, profiles: [p, q]}", "{a: own}"),
        doc("Profile", "p", "labelsToApply: {a: p, b: p}"),
        doc("Profile", "q", "labelsToApply: {a: q, b: q, c: q}"),
    ).entities
    assert entity.labels == {"a": "own", "b": "p", "c": "q"}


@pytest.mark.parametrize(("given", "expected"), [("[10.0.0.2]", "10.0.0.2"), ("[]", "10.0.0.1")])
def test_an_attachment_places_its_workload(given, expected):
    (entity,) = cluster_of(
        pod("a", spec="nodeName: old", ips=["10.0.0.1"]),
        doc("Attachment", "a", f"{{node: new, interfaceName: cali1, addresses: {given}}}"),
    ).entities
    assert (entity.endpoint.node, entity.endpoint.interface_name) == ("new", "cali1")
    assert entity.nets == (ip_network(expected),)


def test_the_stated_dependencies_are_all_that_is_looked_up():
    objects = {document.key: document.object for document in loads(EVERY_KIND).documents}
    asked = set()

    def lookup(key):
        asked.add(key)
        return objects.get(key)

    for item in objects.values():
        asked.clear()
        entity_of(item, lookup)
        assert asked <= {*entity_dependencies(item), attachment_key(item.key)}
        if isinstance(item, RuleHolder):
            asked.clear()
            expand_services(item, lookup)
            assert asked == set(service_dependencies(item))
    assert Key("Namespace", "", "shop") in entity_dependencies(objects["Pod", "shop", "web"])


def test_objects_are_values_whatever_their_lines():
    first, moved = (
        {d.object for d in loads(text).documents} for text in (EVERY_KIND, "\n" + EVERY_KIND)
    )
    assert first == moved == pickle.loads(pickle.dumps(first))
    with pytest.raises(TypeError):
        Labels(a="b")["a"] = "c"
