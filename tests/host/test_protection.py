import pytest

from ripstop.host.protection import closes_anything, hold, loses_protection, policed_directions
from ripstop.manifests.one_line import OneLineRule
from ripstop.manifests.one_line_words import ports
from ripstop.messages import dataplane_pb2 as pb

ALLOW = OneLineRule("allow", ports("80"))
CLOSING = [
    *(OneLineRule(action, ports("25")) for action in ("deny", "reject", "limit")),
    OneLineRule("deny", ports("5432"), is_default=True),
]


def share(*rules):
    update = pb.HostEndpointUpdate()
    update.endpoint.profile_ids.append("projectcalico-default-allow")
    for rule in rules:
        update.endpoint.tiers.add(name=rule.tier).ingress_policies.add(name=rule.key.name)
    return [pb.ToDataplane(host_endpoint_update=update)]


@pytest.mark.parametrize("rule", CLOSING, ids=lambda rule: rule.text)
def test_a_one_line_rule_that_closes_something_is_held_for_another_controller(rule):
    assert closes_anything(share(rule)) and not policed_directions(share(rule))
    held = hold(share(rule))
    assert loses_protection(held, []) and loses_protection(held, share(ALLOW))
    assert not loses_protection(held, share(rule))
    assert loses_protection(hold(share(OneLineRule("deny", is_default=True))), share(rule))


def test_rules_that_only_allow_are_not_held():
    assert not closes_anything(share(ALLOW))
