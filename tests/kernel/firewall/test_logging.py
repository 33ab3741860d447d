"""Which rule decided, as an NFLOG listener hears it."""

import random
from contextlib import closing
from dataclasses import replace

import pytest

from ripstop.host.settings import FLOW_LOG_GROUP, DataplaneSettings
from ripstop.kernel.firewall.counters import unlogged_counts
from ripstop.kernel.nflog import LogReader, open_log
from ripstop.rules.decisions import Decision
from ripstop.rules.form import Log
from ripstop.rules.optimiser import tiers
from tests.support.desired import rule, set_members, set_policy, set_workload, tier
from tests.support.random_rules import RandomState
from tests.support.wire import UDP, Packet

LOGGING = DataplaneSettings(flow_log="all")


@pytest.fixture
def heard(netns):
    with closing(open_log(FLOW_LOG_GROUP)) as log:
        reader = LogReader(log)
        yield lambda: [prefix for prefix, _ in reader.read()]


def decided(verdict, owner, number):
    return Decision(verdict, "ingress", owner, number).prefix


def to_port(wire, port):
    return bool(wire.forward("eth0", Packet("10.9.0.1", "10.0.0.1", UDP, port), "cali1"))


def test_every_decision_names_its_rule_and_log_rules_log_once(
    wire, desired, firewall, heard, monkeypatch
):
    # The kernel's own log is silent in a namespace, so Log rules are sent to the listener too.
    to_listener = lambda prefix, group=None: Log(prefix, FLOW_LOG_GROUP)  # noqa: E731
    monkeypatch.setattr("ripstop.rules.compiler.policy_chains.Log", to_listener)
    desired.set_settings(LOGGING)
    set_members(desired, "twice", "10.9.0.1", "10.9.0.0/24")
    rules = [rule(("deny", "allow", "pass")[port % 3], "udp", port) for port in range(1, 61)]
    set_policy(desired, "low", rules[:30])
    set_policy(desired, "high", [rule("log", src_ip_set_ids=["twice"]), *rules[30:]])
    set_workload(desired, 1, tier(["low", "high"]))
    firewall.commit()

    expected = {
        1: [decided("allow", "GNP/low", 1)],
        2: [decided("allow", "Profile/open", 1)],
        33: ["ripstop: ", decided("deny", "GNP/high", 4)],
        99: ["ripstop: ", decided("deny", "Tier/default", 0)],
    }
    for port in [*expected, *expected]:
        to_port(wire, port)
        assert heard() == expected[port]


def test_a_flood_is_limited_and_counted_and_hides_nothing_allowed(wire, desired, firewall, heard):
    desired.set_settings(replace(LOGGING, flow_log_rate=5))
    set_policy(desired, "web", [rule("allow", "udp", 80)])
    set_workload(desired, 1, tier(["web"]))
    firewall.commit()

    assert not any(to_port(wire, 81) for _ in range(500))
    logged = len(heard())
    assert 5 <= logged < 250
    assert sum(unlogged_counts(firewall.backend).values()) == 500 - logged
    assert to_port(wire, 80)
    assert heard() == [decided("allow", "GNP/web", 1)]


def test_audit_mode_lifts_policy_and_nothing_else(wire, desired, firewall, heard):
    desired.set_settings(replace(LOGGING, audit=True, flow_log="denied"))
    set_policy(desired, "web", [rule("allow", "udp", 80), rule("deny", "udp", 81)])
    set_workload(desired, 1, tier(["web"]))
    firewall.commit()

    assert all(to_port(wire, port) for port in (80, 81, 82))
    assert heard() == [
        decided("would-deny", "GNP/web", 2),
        decided("would-deny", "Tier/default", 0),
    ]
    assert not wire.forward("cali1", Packet("10.0.0.9", "10.9.0.1"), "eth0")
    assert not wire.forward("eth0", Packet("10.9.0.1", "10.0.0.2"), "cali2")
    assert [Decision.parse(prefix).owner for prefix in heard()] == ["spoofed", "closed"]


@pytest.mark.parametrize("optimise", [False, True])
def test_the_log_changes_no_verdict_and_audit_mode_tells_each_one(
    wire, start, backend, heard, optimise, monkeypatch
):
    if optimise and backend != "nftables":
        pytest.skip("only nftables has an optimiser")
    monkeypatch.setattr(tiers, "MIN_RULES", 1)
    settings = replace(LOGGING, optimise=optimise, flow_log_rate=20)
    state = RandomState(random.Random(f"log {optimise}"), settings, policies=10)
    firewall = start(state.desired)
    assert firewall.commit() == {}
    probes = [state.packet() for _ in range(200)]
    verdicts = [state.allows(*probe) for probe in probes]
    assert [bool(wire.forward(*probe)) for probe in probes] == verdicts
    assert 20 < sum(verdicts) < 180

    state.desired.set_settings(replace(settings, audit=True, flow_log_rate=10_000))
    firewall.commit()
    heard()
    lifted = 0
    for probe in map(state.again, probes):
        passed, said = wire.forward(*probe), [Decision.parse(prefix) for prefix in heard()]
        assert all(not each.direction for each in said if each.verdict == "deny")
        assert bool(passed) == all(each.verdict != "deny" for each in said)
        assert state.allows(*probe) == all(each.verdict == "allow" for each in said)
        lifted += bool(passed) and not state.allows(*probe)
    assert lifted > 10
