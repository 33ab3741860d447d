from ripstop.calc.rule_messages import RuleTranslation
from ripstop.host import policies as host
from ripstop.messages import dataplane_pb2 as pb
from ripstop.policy.base import Key
from ripstop.policy.policies import Action, Policy, RateLimit, Rule


def test_the_fields_reach_the_host():
    limited = Rule(Action.ALLOW, interfaces=("wg0", "wg*"), rate_limit=RateLimit(12, "minute", 6))
    rejected = Rule(Action.DENY, not_interfaces=("lo",), rejects=True)
    sent = RuleTranslation(Policy(Key("GlobalNetworkPolicy", "", "p"), (limited, rejected)), None)
    first, second = host.Policy.parse(pb.Policy(inbound_rules=sent.inbound)).ingress
    assert (first.interfaces, first.rate_limit) == (("wg*",), host.RateLimit(12, "minute", 6))
    assert (second.action, second.rejects, second.not_interfaces) == ("deny", True, ("lo",))


def test_an_agent_that_does_not_know_a_field_refuses_the_rule():
    own = ("interfaces", "not_interfaces", "rate_limit")
    assert all(pb.Rule.DESCRIPTOR.fields_by_name[n].number <= host._LAST_CONDITION for n in own)
