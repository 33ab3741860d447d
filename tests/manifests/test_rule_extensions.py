import pytest

from ripstop.manifests import ManifestError, loads
from ripstop.manifests.calico_rules import api_version
from ripstop.manifests.document import Document
from ripstop.policy.policies import Action, RateLimit


def policy(rule, version="ripstop/v1", option=""):
    more = f"{option}: true, applyOnForward: true, " if option else ""
    head = f"apiVersion: {version}\nkind: GlobalNetworkPolicy\nmetadata: {{name: p}}\n"
    [document] = loads(f"{head}spec: {{{more}ingress: [{{{rule}}}]}}").documents
    return document


def test_the_fields_reach_the_model_and_the_store():
    fields = "interfaces: [wg0, tun*], notInterfaces: [tun9], rateLimit: {rate: 12 / Minute}"
    document = policy(f"action: Allow, {fields}")
    [rule] = Document.from_json(document.to_json()).object.ingress
    assert (rule.interfaces, rule.not_interfaces) == (("wg0", "tun*"), ("tun9",))
    assert rule.rate_limit == RateLimit(12, "minute", 12)
    [rule] = policy("action: reject").object.ingress
    assert (rule.action, rule.rejects, rule.has_conditions) == (Action.DENY, True, False)


@pytest.mark.parametrize("version", ["projectcalico.org/v3", "crd.projectcalico.org/v1"])
@pytest.mark.parametrize(
    "rule",
    [
        "action: Reject",
        "action: Allow, interfaces: [wg0]",
        "action: Allow, NotInterfaces: [wg0]",
        "action: Allow, rateLimit: {rate: 1/second}",
    ],
)
def test_a_file_that_calico_would_take_cannot_use_them(rule, version):
    with pytest.raises(ManifestError, match="change the apiVersion to ripstop/v1"):
        policy(rule, version)


def test_a_writer_leaves_calico_only_when_it_must():
    assert api_version([{"action": "Deny"}]) == "projectcalico.org/v3"
    assert api_version([{"action": "Reject"}]) == "ripstop/v1"
    assert api_version([{"action": "Allow", "interfaces": ["wg0"]}]) == "ripstop/v1"


@pytest.mark.parametrize(
    ("rule", "option", "message"),
    [
        ("action: Allow, interfaces: []", "", "is empty"),
        ("action: Allow, interfaces: null", "", "is empty"),
        ("action: Allow, interfaces: wg0", "", "must be a list"),
        ("action: Allow, interfaces: ['*']", "", "not an interface name"),
        ("action: Allow, interfaces: [wg+]", "", "a final \\* for a prefix"),
        ("action: Allow, interfaces: [sixteen-letters-]", "", "at most 15"),
        ("action: Allow, interfaces: [a, b, c, d, e, f, g, h, i]", "", "more than 8"),
        ("action: Allow, rateLimit: 6/minute", "", "needs a rate"),
        ("action: Allow, rateLimit: null", "", "needs a rate"),
        ("action: Allow, rateLimit: {burst: 6}", "", "is missing"),
        ("action: Allow, rateLimit: {rate: 0/second}", "", "not a rate"),
        ("action: Allow, rateLimit: {rate: 6/30s}", "", "as in 12/minute"),
        ("action: Allow, rateLimit: {rate: 1/day, burst: 0}", "", "from 1 to 10000"),
        ("action: Allow, rateLimit: {rate: 1/hour, burst: 25}", "", "at most 24"),
        ("action: Deny, rateLimit: {rate: 1/day}", "", "needs action: Allow"),
        ("action: Allow, rateLimit: {rate: 1/day}", "doNotTrack", "need tracking"),
        ("action: Reject", "doNotTrack", "use Deny"),
        ("action: Reject", "preDNAT", "use Deny"),
    ],
)
def test_what_cannot_be_enforced_is_refused(rule, option, message):
    with pytest.raises(ManifestError, match=message):
        policy(rule, option=option)
