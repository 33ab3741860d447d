"""The text that we print, loaded by the real nft, against what we write by netlink."""

import logging
import random
import re
from contextlib import closing
from typing import get_args

import pytest

from ripstop.host.settings import DataplaneSettings
from ripstop.kernel.firewall import open_firewall
from ripstop.kernel.firewall.nftables import encoding, session
from ripstop.kernel.firewall.nftables.tables import Nftables
from ripstop.kernel.netns import NetNamespace
from ripstop.rules import form
from ripstop.rules.names import digest
from ripstop.rules.optimiser import index, search, tiers
from ripstop.rules.render import nft_syntax
from ripstop.rules.ruleset import Ruleset
from tests.support.every_form import every_form
from tests.support.peers import program
from tests.support.random_rules import RandomState
from tests.support.wire import run


@pytest.fixture
def logged(netns, caplog):
    """The commands in the debug log so far."""
    program("nft")
    caplog.set_level(logging.DEBUG, session.__name__)
    return lambda: [line[4:] for line in caplog.messages if line.startswith("nft ")]


def listing():
    """nft's reading of what the kernel holds, with the chains and sets in one order."""
    text = re.sub(r" expires \w+|\tflags owner\n", "", run("nft list ruleset"))
    return sorted(re.findall(r"^\t\w.*?^\t}", text, re.MULTILINE | re.DOTALL))


def listing_after(*scripts):
    with NetNamespace.create() as other, other.entered():
        for script in scripts:
            run("nft -f -", script)
        return listing()


def write(ruleset):
    with closing(Nftables(ruleset.family)) as tables:
        tables.prepare()
        tables.expiring.ensure(ruleset.expiring)
        tables.write("", ruleset, ruleset.take_changes())


def test_the_sample_has_every_form():
    ruleset = every_form(4)
    used = {type(p) for rule in ruleset.items["forms"].rules for p in (*rule.matches, rule.action)}
    only_on_iptables = {form.FromIpvs}
    assert used == {*get_args(form.Match), *get_args(form.Action)} - only_on_iptables
    keys = {item.key for item in ruleset.items.values() if not isinstance(item, form.Chain)}
    assert keys | {form.Key.EXPIRING, form.Key.METER} == set(form.Key)


@pytest.mark.parametrize("family", [4, 6])
def test_every_form_means_the_same_as_text(logged, family):
    ruleset = every_form(family)
    write(ruleset)
    assert listing_after("\n".join(logged())) == listing()
    undigested = [re.sub(r' comment "rs:.{8}"|rs:.{8} ', "", each) for each in listing()]
    undigested = [each for each in undigested if "chain witness" not in each]
    assert listing_after(nft_syntax.script(ruleset)) == undigested


@pytest.mark.parametrize("seed", range(3))
def test_the_debug_log_of_random_edits_can_be_replayed(logged, seed, monkeypatch):
    for name, value in {"MAX_SET_TESTS": 2, "MAX_SMALL_SET": 4, "MAX_UNCACHED": 2}.items():
        monkeypatch.setattr(search, name, value)
    monkeypatch.setattr(tiers, "MIN_RULES", 4)
    monkeypatch.setattr(index, "MAX_LINEAR", 2)
    settings = DataplaneSettings(optimise=seed > 0, flow_log="all" if seed == 2 else "off")
    state = RandomState(random.Random(seed), settings, policies=6)
    state.desired.set_ipvs(["192.0.2.1"] if seed == 0 else None)
    scripts, seen = [], 0
    with closing(open_firewall("nftables", state.desired)) as firewall:
        for _ in range(4):
            for step in (firewall.commit, firewall.settle):
                step()
                scripts.append("\n".join(logged()[seen:]))
                seen = len(logged())
            for _ in range(4):
                state.edit()
        assert len(listing()) > 50
        assert listing_after(*scripts) == listing()


def test_expiring_members_are_printed(logged):
    with closing(Nftables(4)) as tables:
        tables.prepare()
        tables.expiring.ensure(["timed-x"])
        for seconds in (600, 900.5):
            tables.expiring.hold("timed-x", [bytes([192, 0, 2, 1])], seconds)
    assert "192.0.2.1 timeout 15m" in "".join(listing())
    assert listing_after(*logged()) == listing()


def test_a_refusal_quotes_the_command(netns):
    ruleset = Ruleset(6)
    rules = (form.rule(form.Statement.COUNT), form.rule(form.Protocol(6), form.Jump("nowhere")))
    ruleset.put("broken", form.Chain(form.Stage.FILTER, rules))
    with pytest.raises(OSError, match="add rule ip6 ripstop broken meta l4proto 6 jump nowhere"):
        write(ruleset)


@pytest.mark.parametrize(
    ("family", "count", "released"), [(4, 105, "-P5gBmYKIxO6JOTy"), (6, 103, "u-LAloWyzabhPipI")]
)
def test_rules_keep_their_digests(family, count, released):
    """Otherwise an upgraded agent would take its own rules for damage, and rewrite them."""
    comments = [
        comment
        for name, item in sorted(every_form(family).items.items())
        if not isinstance(item, form.Set)
        for _, comment in encoding.rules(name, item, family, "b-")
    ]
    assert digest("".join(comments[:count])) == released
