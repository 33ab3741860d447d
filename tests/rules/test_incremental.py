"""The edited ruleset against one compiled from scratch, and what an edit costs."""

import random

import pytest

from ripstop.host.settings import DataplaneSettings
from ripstop.host.state import DesiredState
from ripstop.messages import dataplane_pb2 as pb
from ripstop.rules.compiler.compiler import Compiler
from ripstop.rules.form import Chain, Key
from ripstop.rules.optimiser import index, tiers
from ripstop.rules.ruleset import Changes
from tests.support import desired as say
from tests.support.random_rules import RandomState


def compiled(desired):
    compiler = Compiler(desired, 4, is_nftables=True)
    return compiler, compiler.compile(desired.publish())


def content(item):
    return item if isinstance(item, Chain) else dict(item.elements)


def replay(copy, ruleset, changes):
    """Does to `copy` what a backend would do to a bank."""
    for name in changes.items:
        copy.pop(name, None)
        if name in ruleset:
            copy[name] = content(ruleset.items[name])
    for name, removed, added in changes.edits(ruleset):
        for key, value in removed.items():
            assert copy[name].pop(key) == value
        assert not added.keys() & copy[name].keys()
        copy[name] |= added


@pytest.mark.parametrize("seed", range(3))
def test_edits_arrive_where_a_fresh_start_does(seed, monkeypatch):
    for module, name, value in (
        (tiers, "MIN_RULES", 9),
        (tiers, "MAX_SMALL_SET", 4),
        (tiers, "MAX_SET_TESTS", 2),
    ):
        monkeypatch.setattr(module, name, value)
    monkeypatch.setattr(index, "MAX_LINEAR", 2)
    settings = DataplaneSettings(cut_established=seed != 1, flow_log="all" if seed == 2 else "off")
    state = RandomState(random.Random(seed), settings, policies=6)
    compiler, first = compiled(state.desired)
    copy, behind = {}, Changes()
    behind.extend(first)
    for _ in range(25):
        for _ in range(state.random.randint(1, 4)):
            state.edit()
        behind.extend(compiler.compile(state.desired.publish()))
        if state.random.random() < 0.3:
            fresh = compiled(state.afresh())[0].ruleset
            assert compiler.ruleset.items == fresh.items
            replay(copy, compiler.ruleset, behind)
            behind = Changes()
            assert copy == {name: content(item) for name, item in fresh.items.items()}


def many_policies(count=100, port=80):
    """Without a port, each policy has one of its own."""
    desired = DesiredState()
    for n in range(count):
        say.set_members(desired, f"app{n}", f"10.9.{n}.1", f"10.9.{n}.2")
        rule = say.rule("allow", "tcp", port or n, src_ip_set_ids=[f"app{n}"])
        say.set_policy(desired, f"p{n}", [rule])
    tier = say.tier([f"p{n}" for n in range(count)])
    say.set_workload(desired, 1, tier, profile_ids=[])
    return desired, tier


def test_small_edits_make_small_changes():
    desired, tier = many_policies()
    compiler, _ = compiled(desired)

    def cost():
        changes = compiler.compile(desired.publish())
        assert not changes.spans_hooks
        return len(changes.items), sum(map(len, changes.elements.values()))

    say.set_workload(desired, 1, tier, profile_ids=[])
    say.set_members(desired, "app1", "10.9.1.2/32", "10.9.1.1")
    say.set_members(desired, "unused", "10.9.1.1")
    assert cost() == (0, 0)

    say.set_workload(desired, 2, tier, profile_ids=[])
    assert cost() == (0, 4)

    say.change_members(desired, "app1", removed=["10.9.1.1"])
    say.change_members(desired, "app2", added=["10.9.1.1"])
    assert cost() == (0, 4)  # The search for replies has its own identities.

    say.set_policy(desired, "p7", [say.rule("deny", "udp", 7, src_ip_set_ids=["app7"])])
    assert cost() == (5, 4)


def test_rules_that_ports_tell_apart_need_no_identities():
    desired, _ = many_policies(port=None)
    keys = {getattr(item, "key", None) for item in compiled(desired)[0].ruleset.items.values()}
    assert Key.PORT_PREFIX in keys
    assert Key.IDENTITY not in keys


def test_rules_that_share_a_negated_match_are_skipped_by_one_test():
    desired, _ = many_policies()
    say.set_members(desired, "staff", "10.9.0.1")
    for n in range(100):
        rule = say.rule("deny", not_src_ip_set_ids=["staff"], not_src_nets=[f"10.8.{n}.0/24"])
        say.set_policy(desired, f"p{n}", [rule])
    items = compiled(desired)[0].ruleset.items
    searches = [item for name, item in items.items() if not name.startswith("policy-")]
    rules = [rule for item in searches if isinstance(item, Chain) for rule in item.rules]
    tests = [m for rule in rules for m in rule.matches if getattr(m, "key", None) is Key.ADDRESS]
    assert len(tests) == 2  # One is for replies.


@pytest.mark.parametrize(("budget", "searches"), [(tiers.MAX_COST, 4), (1500, 1), (1000, 0)])
def test_tiers_beyond_the_budget_are_walked(budget, searches, monkeypatch):
    monkeypatch.setattr(tiers, "MAX_COST", budget)
    desired, _ = many_policies()
    say.set_workload(desired, 2, say.tier([f"p{n}" for n in range(1, 100)]), profile_ids=[])
    items = compiled(desired)[0].ruleset.items.values()
    assert sum(getattr(item, "key", None) is Key.IDENTITY for item in items) == searches


def test_an_endpoint_that_goes_takes_its_chains_and_sets_along():
    desired, tier = many_policies()
    say.put_host_endpoint(desired, "*", pb.HostEndpoint(pre_dnat_tiers=[tier], tiers=[tier]))
    desired.set_ipvs([])
    compiler, _ = compiled(desired)
    desired.remove_workload("cali1")
    desired.remove_host_endpoint("*")
    desired.set_ipvs(None)
    assert compiler.compile(desired.publish()).spans_hooks
    assert compiler.ruleset.items == compiled(DesiredState())[0].ruleset.items
