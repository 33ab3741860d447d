"""What nftables' base chains let through by themselves, and what they leave to a bank."""

import re

import pytest

from ripstop.kernel.firewall.grace import GracePeriod
from ripstop.messages import dataplane_pb2 as pb
from ripstop.rules import fast_path
from ripstop.rules.compiler.compiler import Compiler
from ripstop.rules.form import Chain, Stage, Statement
from ripstop.rules.render import nftables
from tests.kernel.firewall.test_nesting import with_every_feature
from tests.support import desired as say
from tests.support.wire import UDP, Packet, run

REQUEST = Packet("10.9.0.1", "10.0.0.1", UDP, 80, 4000)
PLAIN = ["filter-forward", "filter-input", "filter-output", "raw-prerouting"]


@pytest.fixture
def backend():
    return "nftables"


@pytest.fixture(autouse=True)
def web(desired):
    say.set_members(desired, "clients", "10.9.0.1")
    say.set_policy(desired, "web", [say.rule(src_ip_set_ids=["clients"])])
    say.set_workload(desired, 1, say.tier(["web"]))
    say.set_workload(desired, 2)


def enforce(firewall):
    assert firewall.commit() == {}
    firewall.settle()


def exchange(wire):
    passed = wire.forward("eth0", REQUEST, "cali1"), wire.forward("cali1", REQUEST.reply(), "eth0")
    return [*map(bool, passed)]


def hooked():
    """In the order in which they were made."""
    return re.findall(r"chain (\S+) {\s+type", run("nft list table ip ripstop"))


def test_an_open_connection_enters_no_bank(wire, firewall):
    enforce(firewall)
    assert exchange(wire) == [True, True]
    for hook in ("raw-prerouting", "filter-forward"):
        run(f"nft insert rule ip ripstop choose-{hook} drop")
    assert exchange(wire) == [True, True]
    assert not wire.forward("eth0", REQUEST._replace(source_port=4001), "cali1")


def test_it_cannot_be_forged_and_does_not_outlast_a_change_or_a_flush(wire, desired, firewall):
    enforce(firewall)
    assert exchange(wire) == [True, True]
    assert not wire.forward("cali2", REQUEST.reply(), "eth0")
    say.set_members(desired, "clients")
    firewall.commit()
    assert exchange(wire) == [False, False]
    say.set_members(desired, "clients", "10.9.0.1")
    firewall.commit()
    assert exchange(wire) == [True, True]
    run("nft flush table ip ripstop")
    assert exchange(wire) == [False, False]


def test_a_workload_loses_its_address_with_the_commit(wire, desired, firewall):
    enforce(firewall)
    from_second = Packet("10.0.0.2", "10.9.0.1")
    assert wire.forward("cali2", from_second, "eth0")
    say.set_workload(desired, 2, ipv4_nets=["10.0.0.22"])
    for step in (firewall.commit, firewall.settle):
        step()
        assert not wire.forward("cali2", from_second, "eth0")


def test_sources_that_the_copy_has_no_room_for_are_checked_in_the_bank(wire, firewall, monkeypatch):
    monkeypatch.setattr(fast_path, "MAX_FAST_SOURCES", 1)
    enforce(firewall)
    assert wire.forward("cali2", Packet("10.0.0.2", "10.9.0.1"), "eth0")
    assert not wire.forward("cali2", Packet("10.0.0.1", "10.9.0.1"), "eth0")


def test_only_hooks_with_work_are_registered(wire, desired, firewall):
    enforce(firewall)
    assert hooked() == PLAIN
    say.put_host_endpoint(desired, "eth0", pb.HostEndpoint(pre_dnat_tiers=[say.tier(["web"])]))
    enforce(firewall)
    assert set(hooked()) >= {*PLAIN, "raw-output", "mangle-prerouting"}
    desired.remove_host_endpoint("eth0")
    enforce(firewall)
    assert hooked() == PLAIN


def test_a_flush_would_unhook_the_witness_first_also_after_a_repair(wire, firewall):
    enforce(firewall)
    run("nft delete chain ip ripstop filter-forward")
    assert firewall.repair()
    assert hooked()[-1] == "raw-prerouting"


def test_chains_that_move_in_an_upgrade_are_covered_meanwhile(wire, desired, start, monkeypatch):
    with monkeypatch.context() as released:
        released.setitem(nftables._PRIORITIES, Stage.FILTER, 0)
        enforce(old := start(desired))
        old.close()
    covered = set()

    def wait(grace):
        covered.update(name.removesuffix(".cover") for name in hooked() if ".cover" in name)
        assert wire.forward("eth0", REQUEST._replace(source_port=0), "cali1")
        assert not wire.forward("eth0", REQUEST._replace(source="10.9.0.2"), "cali1")

    monkeypatch.setattr(GracePeriod, "wait", wait)
    enforce(start(desired))
    assert hooked() == PLAIN and covered == set(PLAIN)


def test_another_programs_mark_opens_nothing(wire, desired, firewall):
    enforce(firewall)
    say.set_members(desired, "clients")
    firewall.commit()  # The idle bank still allows it.
    for mark in (0xF8000000, 0xB8000000, 0x78000000):
        chain = f"chain c {{ type filter hook prerouting priority -400; meta mark set {mark}; }}"
        run(f"nft 'table ip theirs {{ {chain}; }}'")
        assert not wire.forward("eth0", REQUEST, "cali1")


def test_no_rule_ends_a_hook_before_the_witness():
    desired = with_every_feature()
    for family in (4, 6):
        compiler = Compiler(desired, family, is_nftables=True)
        compiler.compile(desired.publish())
        chains = [item for item in compiler.ruleset.items.values() if isinstance(item, Chain)]
        assert Statement.ACCEPT not in {rule.action for chain in chains for rule in chain.rules}
