"""A real kube-apiserver, with a definition that has no `domains`, as Calico's own has none."""

import json

import pytest

from ripstop.integrations.kubernetes.dropped_domains import drops_domains
from ripstop.integrations.kubernetes.resources import RESOURCES
from ripstop.policy.policies import Action
from tests.support.controller import eventually
from tests.support.kubernetes import definition, manifest, path_of
from tests.support.secure import run_command

pytestmark = pytest.mark.heavy

KIND, VERSION = "GlobalNetworkPolicy", "crd.projectcalico.org/v1"
RESOURCE = next(r for r in RESOURCES if (r.kind, r.api_version) == (KIND, VERSION))
DNS = {"action": "Allow", "protocol": "UDP", "destination": {"ports": [53]}}
WEB = {"action": "Allow", "protocol": "TCP", "destination": {"ports": [443]}}
BY_NAME = WEB | {"destination": {"ports": [443], "domains": ["example.com"]}}


def versions(*destination):
    def fields(**properties):
        return {"type": "object", "properties": properties}

    anything, text = {"x-kubernetes-preserve-unknown-fields": True}, {"type": "string"}
    peer = fields(**dict.fromkeys(destination, anything))
    rules = {"type": "array", "items": fields(action=text, protocol=text, destination=peer)}
    schema = fields(spec=fields(selector=text, egress=rules))
    return [{"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}]


def policy(name, *egress):
    return manifest(KIND, name, "", {"selector": "has(app)", "egress": egress}, VERSION)


def actions(site, name):
    return [rule.action for rule in site.document(KIND, name).object.egress]


@pytest.fixture
def redefine(k8s):
    """Gives a destination these fields, and waits until the server acts on that."""

    def change(*fields):
        changed = k8s.patch(definition(RESOURCE), {"spec": {"versions": versions(*fields)}})
        assert drops_domains(changed, "v1") == ("domains" not in fields)

        def keeps():
            tried = k8s.call("POST", f"{RESOURCE.path}?dryRun=All", policy("try", BY_NAME))
            return "example.com" in json.dumps(tried["spec"])

        eventually(lambda: keeps() == ("domains" in fields))

    k8s.define(RESOURCE)
    yield change
    k8s.delete(definition(RESOURCE))
    eventually(lambda: k8s.request("GET", path_of(definition(RESOURCE)))[0] == 404)


def test_an_applied_rule_that_lost_its_domains_closes_and_others_do_not(
    k8s, redefine, follow, tmp_path, caplog
):
    def apply(*bodies):
        file = tmp_path / "policies.json"
        file.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": bodies}))
        k8s.kubectl("apply", "--validate=false", "-f", file)

    redefine("ports")
    apply(policy("lost", DNS, BY_NAME), policy("plain", DNS, WEB), policy("edited", DNS, BY_NAME))
    k8s.patch(policy("edited"), {"spec": {"egress": [DNS]}})
    site = follow()
    assert actions(site, "lost") == [Action.DENY]
    assert actions(site, "plain") == [Action.ALLOW] * 2
    assert actions(site, "edited") == [Action.ALLOW]
    [problem] = site.status().problems
    assert "lost: the API server has dropped a rule's `domains`" in problem
    eventually(lambda: f"{RESOURCE.name} drops `domains`" in caplog.text)

    run_command(f"snapshot {tmp_path}/live --kubeconfig {k8s.kubeconfig}")
    refusal = run_command(f"matrix -f {tmp_path}/live", status=2)
    assert "egress[1].destination.domains: is empty" in refusal

    redefine("ports", "domains")
    apply(policy("lost", DNS, BY_NAME))
    eventually(lambda: actions(site, "lost") == [Action.ALLOW] * 2)
    assert not site.status().problems
    assert site.document(KIND, "lost").object.egress[1].destination.domains == ("example.com",)


def test_a_rule_that_may_have_lost_them_closes_until_somebody_vouches_for_it(
    k8s, redefine, follow, tmp_path
):
    redefine("ports", "nets")
    by_calico = policy("by-calico", WEB)
    by_calico["metadata"]["annotations"] = {"projectcalico.org/metadata": "{}"}
    narrow = WEB | {"destination": {"nets": ["192.0.2.0/24"]}}
    k8s.create(policy("lost", BY_NAME), policy("plain", WEB), by_calico)
    k8s.create(policy("narrow", narrow), policy("anywhere", {"action": "Allow"}))
    (tmp_path / "policy.json").write_text(json.dumps(policy("server-side", WEB)))
    k8s.kubectl("apply", "--server-side", "-f", tmp_path / "policy.json")
    site = follow()
    assert actions(site, "lost") == actions(site, "plain") == [Action.DENY]
    for name in ("by-calico", "narrow", "anywhere", "server-side"):
        assert actions(site, name) == [Action.ALLOW]
    assert ["ripstop/no-domains=true" in each for each in site.status().problems] == [True] * 2

    site.stop()
    redefine("ports", "nets", "domains")
    k8s.patch(policy("lost"), {"spec": {"selector": "has(other)"}})
    site = follow()
    assert actions(site, "lost") == actions(site, "plain") == [Action.DENY]
    k8s.patch(policy("plain"), {"metadata": {"annotations": {"ripstop/no-domains": "true"}}})
    k8s.patch(policy("lost"), {"spec": {"egress": [BY_NAME]}})
    eventually(lambda: actions(site, "lost") == actions(site, "plain") == [Action.ALLOW])
    eventually(lambda: site.document(KIND, "lost").object.egress[0].destination.domains)


def test_a_definition_that_changes_under_a_running_watch_opens_nothing(k8s, redefine, follow):
    def egress():
        return [c[key].egress[0] for c in site.batches for key in c if key.name == "lost"]

    redefine("ports", "domains")
    site = follow()
    redefine("ports")
    k8s.create(policy("lost", BY_NAME))
    eventually(egress)
    redefine("ports", "domains")
    k8s.patch(policy("lost"), {"spec": {"egress": [BY_NAME]}})
    eventually(lambda: egress()[-1].destination.domains)
    assert all(rule.action == Action.DENY or rule.destination.domains for rule in egress())


def test_a_replaced_definition_opens_no_stored_rule(k8s, redefine, follow):
    redefine("ports", "domains")
    k8s.create(policy("lost", BY_NAME), policy("widened", BY_NAME))
    site = follow()
    k8s.patch(policy("widened"), {"spec": {"egress": [{"action": "Allow"}]}})
    eventually(lambda: not site.document(KIND, "widened").object.egress[0].destination.domains)
    site.stop()
    redefine("ports")
    eventually(lambda: "example.com" not in json.dumps(k8s.call("GET", RESOURCE.path)))
    for edit in ("has(app)", "has(app)", "has(other)"):
        k8s.patch(policy("lost"), {"spec": {"selector": edit}})
        site = follow()
        assert (actions(site, "lost"), actions(site, "widened")) == ([Action.DENY], [Action.ALLOW])
        site.stop()
    redefine("ports", "domains")
    k8s.patch(policy("lost"), {"spec": {"selector": "has(app)"}})
    assert actions(follow(), "lost") == [Action.DENY]


def test_the_shipped_definitions_keep_domains(k8s):
    for resource in RESOURCES:
        if resource.group == "projectcalico.org" and resource.kind.endswith("NetworkPolicy"):
            assert not drops_domains(k8s.call("GET", path_of(definition(resource))), "v3")
