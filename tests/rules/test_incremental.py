"""The edited ruleset against one compiled from scratch, and what an edit costs."""

import os
import random

import pytest

from ripstop.host.settings import DataplaneSettings
from ripstop.host.state import DesiredState
from ripstop.messages import dataplane_pb2 as pb
from ripstop.rules.compiler import walks
from ripstop.rules.compiler.compiler import Compiler
from ripstop.rules.form import Chain, Key, Ports
from ripstop.rules.names import name_for
from ripstop.rules.optimiser import index, ranks, search, tiers
from ripstop.rules.optimiser.records import RECORD
from ripstop.rules.ruleset import Changes
from tests.support import desired as say
from tests.support.random_rules import RandomState, SimilarLists

SEEDS = int(os.environ.get("RIPSTOP_FIREWALL_ROUNDS", "3"))


def compiled(desired, records=None):
    compiler = Compiler(desired, 4, is_nftables=True, records=records)
    return compiler, compiler.compile(desired.publish())


def records(compiler):
    items = compiler.ruleset.items
    return {name: set(items[name].elements) for name in items if name.startswith(RECORD)}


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


@pytest.mark.parametrize("kind", [RandomState, SimilarLists])
@pytest.mark.parametrize("seed", range(SEEDS))
def test_edits_arrive_where_a_restart_does(kind, seed, monkeypatch):
    for module, name, value in (
        (tiers, "MIN_RULES", 9),
        (tiers, "MAX_OWN_SHARE", 1 if kind is SimilarLists else 0),
        (walks, "MAX_UNDIVIDED", 4),
        (walks, "POLICIES_A_PART", 3),
        (search, "MAX_SMALL_SET", 4),
        (search, "MAX_LARGE_SET", 7),
        (search, "MAX_SET_TESTS", 2),
    ):
        monkeypatch.setattr(module, name, value)
    monkeypatch.setattr(index, "MAX_LINEAR", 2)
    settings = DataplaneSettings(cut_established=seed != 1, flow_log="all" if seed == 2 else "off")
    state = kind(random.Random(seed), settings, policies=6 if kind is RandomState else 10)
    compiler, first = compiled(state.desired)
    copy, behind = {}, Changes()
    behind.extend(first)
    for _ in range(25):
        for _ in range(state.random.randint(1, 4)):
            state.edit()
        behind.extend(compiler.compile(state.desired.publish()))
        if state.random.random() < 0.3:
            fresh = compiled(state.afresh(), records(compiler))[0].ruleset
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


def written(compiler, desired):
    """The rules and elements that the edits so far take."""
    changes, items = compiler.compile(desired.publish()), compiler.ruleset.items
    new = [items[name] for name in changes.items if name in items]
    sizes = [len(item.rules if isinstance(item, Chain) else item.elements) for item in new]
    return sum(sizes) + sum(map(len, changes.elements.values()))


def test_a_change_to_a_long_list_writes_little_of_it():
    desired, names = DesiredState(), [f"p{n}" for n in range(600)]
    for n, name in enumerate([*names, "new"]):
        say.set_members(desired, name, f"10.9.{n >> 8}.{n & 255}")
        say.set_policy(desired, name, [say.rule("allow", "tcp", 80, src_ip_set_ids=[name])])
    say.set_workload(desired, 1, say.tier(names), profile_ids=[])
    compiler = Compiler(desired, 4, is_nftables=True)
    whole = written(compiler, desired)
    for workload, changed in (
        (1, ["new", *names]),
        (1, names[1:]),
        (1, [names[-1], *names[:-1]]),
        (1, names),
        (2, [*names[:300], "new", *names[300:]]),
        (3, names[:100] + names[101:]),
    ):
        say.set_workload(desired, workload, say.tier(changed), profile_ids=[])
        assert 0 < written(compiler, desired) < whole / 10
        assert len(records(compiler)) == 2  # One is for replies.


def test_a_broad_set_among_many_large_ones_splits_no_identity(monkeypatch):
    monkeypatch.setattr(search, "MAX_SMALL_SET", 1)
    monkeypatch.setattr(search, "MAX_LARGE_SET", 50)
    desired, _ = many_policies()
    compiler, _ = compiled(desired)
    say.set_members(desired, "broad", *(f"10.9.{n}.1" for n in range(100)))
    say.set_policy(desired, "p0", [say.rule("deny", src_ip_set_ids=["broad"])])
    assert written(compiler, desired) < 100 + 30  # The set itself has 100 members.


def test_lists_in_different_orders_share_no_search():
    desired, _ = many_policies()
    swapped = ["p1", "p0", *(f"p{n}" for n in range(2, 100))]
    say.set_workload(desired, 2, say.tier(swapped), profile_ids=[])
    assert len(records(compiled(desired)[0])) == 4


@pytest.mark.parametrize("wrong", [[], [5], range(100), range(ranks.END - 50, ranks.END + 99)])
def test_a_wrong_record_still_gives_ranks_in_policy_order(wrong):
    desired, _ = many_policies()
    right = records(compiled(desired)[0])
    forged = {name: {max(numbers), *wrong} for name, numbers in right.items()}
    ruleset = compiled(many_policies()[0], forged)[0].ruleset
    for name in right:
        identities = ruleset.elements(name_for("ident", name))
        by_port = ruleset.elements(name_for("ranks", name))
        found = [by_port[identities[bytes([10, 9, n, 1])], 6, 80] for n in range(100)]
        assert found == sorted(set(found), reverse=True)
        assert ranks.IS_RANK <= found[-1] < found[0] < 1 << 32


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


def test_rules_that_exclude_similar_ranges_are_skipped_by_a_test_of_their_overlap():
    desired, _ = many_policies()
    for n in range(100):
        rule = say.rule("deny", "tcp", not_dst_ports=[{"first": 1 + n, "last": 1100 + n}])
        say.set_policy(desired, f"p{n}", [rule])
    items = compiled(desired)[0].ruleset.items
    searches = [item for name, item in items.items() if not name.startswith(("policy-", "not-"))]
    rules = [rule for item in searches if isinstance(item, Chain) for rule in item.rules]
    tests = [m for rule in rules for m in rule.matches if isinstance(m, Ports) and m.negated]
    assert [(each.first, each.last) for each in tests] == [(100, 1100)] * 2  # One is for replies.


@pytest.mark.parametrize(("budget", "searches"), [(tiers.MAX_COST, 4), (1500, 1), (1000, 0)])
def test_tiers_beyond_the_budget_are_walked(budget, searches, monkeypatch):
    monkeypatch.setattr(tiers, "MAX_COST", budget)
    desired, _ = many_policies()
    say.set_workload(desired, 2, say.tier([f"p{n}" for n in reversed(range(100))]), profile_ids=[])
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
