"""Random policies and edits: the kernel's verdicts against a plain evaluator's."""

import os
import random

import pytest

from ripstop.host.settings import DataplaneSettings
from ripstop.kernel.firewall import drop_counts
from ripstop.rules.compiler import walks
from ripstop.rules.compiler.compiler import Compiler
from ripstop.rules.form import Key
from ripstop.rules.optimiser import index, search, tiers
from tests.support import desired as say
from tests.support.random_rules import PORTS, SETS, RandomState, SimilarLists

ROUNDS = int(os.environ.get("RIPSTOP_FIREWALL_ROUNDS", "4"))
PROBES = 240


def check_rounds(wire, start, backend, state):
    firewall = start(state.desired)
    denied = 0
    # The same flows come again, so that a verdict remembered for too long would show.
    regulars = [state.packet() for _ in range(PROBES // 4)]
    for number in range(ROUNDS):
        assert firewall.commit() == {}
        for probe in [*map(state.again, regulars * 2), *(state.packet() for _ in regulars * 2)]:
            allowed = state.allows(*probe)
            assert bool(wire.forward(*probe)) == allowed, (number, probe)
            denied += not allowed
        if number % 3 == 1:
            assert firewall.repair() == []
        for _ in range(state.random.choice([1, 3, 10])):
            state.edit()
    assert 0.1 < denied / (ROUNDS * PROBES) < 0.9
    assert state.extended or sum(drop_counts(backend).values()) >= denied

    firewall.commit()
    firewall.settle()
    restarted = start(state.afresh())
    restarted.commit()
    restarted.settle()
    assert restarted.writes == 0, "the edits left something other than a fresh start would"


def compiled(state):
    desired = state.afresh()
    compiler = Compiler(desired, 4, is_nftables=True)
    compiler.compile(desired.publish())
    return compiler.ruleset.items


def test_ordered_chains(wire, start, backend):
    state = RandomState(random.Random(backend), DataplaneSettings(optimise=False), policies=8)
    check_rounds(wire, start, backend, state)


def test_interfaces_rates_and_rejects(wire, start, backend, monkeypatch):
    monkeypatch.setattr(search, "MAX_UNCACHED", 0)
    monkeypatch.setattr(tiers, "MIN_RULES", 1)
    state = RandomState(random.Random(backend), policies=10, extended=True)
    check_rounds(wire, start, backend, state)


@pytest.mark.parametrize("backend", ["nftables"])
@pytest.mark.parametrize(("few", "long_walk"), [(1, 0), (1, 48), (4, 4)])
def test_optimised(wire, start, backend, few, long_walk, monkeypatch):
    monkeypatch.setattr(search, "MAX_UNCACHED", long_walk)
    monkeypatch.setattr(tiers, "MIN_RULES", few)
    monkeypatch.setattr(search, "MAX_SMALL_SET", 4)
    monkeypatch.setattr(search, "MAX_LARGE_SET", 7)
    monkeypatch.setattr(search, "MAX_SET_TESTS", few)
    monkeypatch.setattr(index, "MAX_LINEAR", few)
    check_rounds(wire, start, backend, RandomState(random.Random(few + long_walk), policies=20))


@pytest.mark.parametrize("backend", ["nftables"])
def test_every_kind_of_lookup_on_rules_that_are_mostly_negated(wire, start, backend, monkeypatch):
    monkeypatch.setattr(search, "MAX_UNCACHED", 2)
    monkeypatch.setattr(tiers, "MIN_RULES", 1)
    monkeypatch.setattr(search, "MAX_SET_TESTS", 2)
    monkeypatch.setattr(index, "MAX_LINEAR", 2)
    state = RandomState(random.Random(1), policies=20, negation=1.3)
    items = compiled(state)
    assert {"not", "block", "range", "rest", "class", "flows"} <= {n.split("-")[0] for n in items}
    assert {Key.PREFIX, Key.PORT_PREFIX} <= {getattr(item, "key", None) for item in items.values()}
    check_rounds(wire, start, backend, state)


@pytest.mark.parametrize("backend", ["nftables"])
@pytest.mark.parametrize("extended", [False, True])
def test_tiers_that_share_a_search_as_their_lists_change(
    wire, start, backend, extended, monkeypatch
):
    monkeypatch.setattr(tiers, "MIN_RULES", 1)
    monkeypatch.setattr(tiers, "MAX_OWN_SHARE", 2)
    monkeypatch.setattr(search, "MAX_SET_TESTS", 2)
    monkeypatch.setattr(search, "MAX_UNCACHED", 2)
    monkeypatch.setattr(index, "MAX_LINEAR", 2)
    state = SimilarLists(random.Random(extended), extended=extended)
    kinds = [name.split("-")[0] for name in compiled(state)]
    assert 0 < kinds.count("record") < kinds.count("walk")
    check_rounds(wire, start, backend, state)


@pytest.mark.parametrize("backend", ["nftables"])
def test_walks_in_parts(wire, start, backend, monkeypatch):
    monkeypatch.setattr(tiers, "MIN_RULES", 10_000)
    monkeypatch.setattr(walks, "MAX_UNDIVIDED", 2)
    monkeypatch.setattr(walks, "POLICIES_A_PART", 3)
    state = SimilarLists(random.Random(3), extended=True)
    assert any(name.startswith("part-") for name in compiled(state))
    check_rounds(wire, start, backend, state)


class ExcludedRanges(RandomState):
    """Most rules leave out a range of ports that is much like the others'."""

    def _rule(self):
        if self.random.random() < 0.1:
            return super()._rule()
        pick = self.random.choice
        excluded = [{"first": pick(PORTS[:8]), "last": pick(PORTS[-8:])}]
        action = pick(["allow", "allow", "deny", "pass"])
        return say.rule(action, pick(["tcp", "udp"]), not_dst_ports=excluded)


@pytest.mark.parametrize("backend", ["nftables"])
def test_rules_that_exclude_similar_ranges(wire, start, backend, monkeypatch):
    monkeypatch.setattr(tiers, "MIN_RULES", 1)
    monkeypatch.setattr(index, "MAX_LINEAR", 1)
    state = ExcludedRanges(random.Random(4), policies=20)
    assert any(name.startswith("not-") for name in compiled(state))
    check_rounds(wire, start, backend, state)


class Allowlists(RandomState):
    """Most rules name one set and one port, and compete for few ports."""

    def _rule(self):
        if self.random.random() < 0.3:
            return super()._rule()
        pick = self.random.choice
        peer = {pick(["src_ip_set_ids", "dst_ip_set_ids"]): [pick(SETS)]}
        action = pick(["allow", "allow", "deny", "pass"])
        return say.rule(action, pick(["tcp", "udp"]), pick(PORTS), **peer)


@pytest.mark.parametrize("backend", ["nftables"])
def test_rules_of_one_set_and_one_port(wire, start, backend, monkeypatch):
    monkeypatch.setattr(tiers, "MIN_RULES", 1)
    monkeypatch.setattr(search, "MAX_SET_TESTS", 1)
    monkeypatch.setattr(search, "are_separable", lambda *_: False)
    state = Allowlists(random.Random(2), policies=40)
    items = compiled(state).values()
    assert any(getattr(item, "key", None) is Key.SCRATCH_AND_PORT for item in items)
    check_rounds(wire, start, backend, state)
