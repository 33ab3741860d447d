"""Starting, restarting, repairing and cleaning up."""

import random
import subprocess
import sys
from contextlib import closing

import pytest

from ripstop.host.settings import DataplaneSettings
from ripstop.host.state import DesiredState
from ripstop.kernel.firewall import FirewallError, open_firewall, remove_firewall
from ripstop.kernel.firewall.iptables.tables import Iptables
from ripstop.kernel.firewall.nftables.tables import Nftables
from ripstop.kernel.firewall.tables import Tables
from tests.support.desired import change_members, rule, set_members, set_policy, set_workload, tier
from tests.support.kernel import listing
from tests.support.peers import ROOT, missing
from tests.support.random_rules import RandomState
from tests.support.wire import Packet, run


@pytest.fixture(autouse=True)
def shop(desired):
    set_members(desired, "clients", "10.0.0.1")
    set_policy(desired, "web", [rule(src_ip_set_ids=["clients"])])
    for number in (1, 3):
        set_workload(desired, number)
    set_workload(desired, 2, tier(["web"]))


def clients(wire):
    return [
        n for n in (1, 3) if wire.forward(f"cali{n}", Packet(f"10.0.0.{n}", "10.0.0.2"), "cali2")
    ]


def test_the_guard_closes_a_new_host_and_leaves_a_running_one(wire, firewall, start):
    assert clients(wire) == [1, 3]
    firewall.guard()
    assert clients(wire) == []
    firewall.commit()
    assert clients(wire) == [1]

    restarted = start(DesiredState())
    restarted.guard()
    assert (restarted.repair(), restarted.writes, clients(wire)) == ([], 0, [1])
    remove_firewall()
    assert restarted.repair()
    assert clients(wire) == []


DAMAGE = {
    "nftables": [
        "nft flush ruleset",
        "nft flush table ip ripstop",
        "nft flush map ip ripstop witness",
        "nft flush chain ip ripstop witness-mark",
        "nft delete chain ip ripstop filter-forward",
        "nft add element ip ripstop fast-judged '{ 0 }'",
        "nft flush set ip ripstop a-sources; nft flush set ip ripstop b-sources",
        "nft insert rule ip ripstop filter-forward accept",
        "nft add table ip ripstop '{ flags dormant; }'",
        "nft add chain ip ripstop filter-input '{ policy drop; }'",
        "nft add chain ip ripstop theirs '{ type filter hook forward priority 5; policy drop; }'",
        "nft flush map ip ripstop a-to-workload; nft flush map ip ripstop b-to-workload",
    ],
    "iptables": [
        "IPTABLES -F; IPTABLES -X",
        "IPTABLES -I FORWARD -j ACCEPT",
        "IPTABLES -F RS-drop-policy",
        "ipset flush",
    ],
}


def test_damage_is_repaired(wire, firewall, backend):
    firewall.commit()
    assert firewall.repair() == []
    right = listing(firewall)
    for command in DAMAGE[backend.partition("-")[0]]:
        run(command.replace("IPTABLES", backend))
        assert firewall.repair(), command
        assert clients(wire) == [1], command
    writes = firewall.writes
    assert (listing(firewall), firewall.repair(), firewall.writes) == (right, [], writes)


@pytest.mark.parametrize("backend", ["nftables"])
def test_a_busy_neighbour_does_not_make_us_read_everything(desired, firewall, monkeypatch):
    firewall.commit()
    firewall.repair()
    monkeypatch.delattr(Tables, "read")
    run("nft add table ip theirs")
    set_workload(desired, 4)
    firewall.commit()
    run("nft add chain ip theirs c; nft add rule ip theirs c counter")
    assert firewall.repair() == []


def test_a_commit_survives_unnoticed_damage(wire, desired, firewall):
    firewall.commit()
    firewall.settle()
    remove_firewall()
    change_members(desired, "clients", ["10.0.0.3"], ["10.0.0.1"])
    firewall.commit()
    assert clients(wire) == [3]
    assert firewall.needs_repair() and firewall.repair()
    assert not firewall.needs_repair()


@pytest.mark.parametrize("backend", ["nftables", "iptables-legacy"])
def test_a_failed_commit_leaves_one_policy_whole(wire, desired, firewall, monkeypatch):
    # To write, to switch and to settle. On nftables, new members come with the switch.
    is_nftables = firewall.backend == "nftables"
    kind, method, steps = (Nftables, "_run", 2) if is_nftables else (Iptables, "write", 3)
    write, left = getattr(kind, method), 99

    def failing(*arguments):
        nonlocal left
        if (left := left - 1) < 0:
            raise OSError("out of memory")
        write(*arguments)

    monkeypatch.setattr(kind, method, failing)
    firewall.commit()
    for succeeding, (old, new) in enumerate([(1, 3), (3, 1), (1, 3)][:steps]):
        firewall.settle()
        set_members(desired, "clients", f"10.0.0.{new}")
        left = succeeding
        with pytest.raises(FirewallError, match="out of memory"):
            firewall.commit()
            firewall.settle()
        assert clients(wire) == [new if succeeding == steps - 1 else old]
        left = 99
        firewall.commit()
        assert clients(wire) == [new]


def test_cleaning_up_leaves_what_is_not_ours(desired, firewall, backend):
    save = "iptables-legacy" if backend == "iptables-legacy" else "iptables-nft"
    run(f"{save} -A FORWARD -s 10.5.0.1 -j DROP; ipset create theirs hash:ip")
    everything = (
        f"{save}-save | grep -e ^-A -e RS-; ipset list -name; nft list tables | grep -c rip; :"
    )
    before = run(everything)
    desired.set_pools({"10.0.0.0/16": True})
    firewall.commit()
    firewall.close()
    assert remove_firewall()
    assert run(everything) == before
    assert remove_firewall() == []


@pytest.mark.parametrize("backend", ["iptables-legacy"])
def test_a_change_of_backend_leaves_no_gap_and_no_old_rules(wire, desired, firewall):
    firewall.commit()
    with closing(open_firewall("iptables", desired)) as detected:
        assert detected.backend == "iptables-legacy"
    with closing(open_firewall("auto", desired)) as successor:
        successor.guard()
        assert clients(wire) == [1]
        set_members(desired, "clients", "10.0.0.3")
        successor.commit()
        successor.settle()
        assert (successor.backend, clients(wire)) == ("nftables", [3])


@pytest.mark.parametrize("backend", ["nftables"])
def test_nft_can_load_what_it_lists(wire, start):
    state = RandomState(random.Random(3), DataplaneSettings(flow_log="all"), policies=12)
    state.desired.set_ipvs(["192.0.2.1"])
    firewall = start(state.desired)
    firewall.commit()
    firewall.settle()
    listed = run("nft list table ip ripstop; nft list table ip6 ripstop")
    run("nft -f -", "flush ruleset\n" + listed)
    for probe in [state.packet() for _ in range(200)]:
        assert bool(wire.forward(*probe)) == state.allows(*probe)


LARGE = """
import sys
from ripstop.kernel.firewall import open_firewall
from ripstop.kernel.firewall.nftables import session
from ripstop.kernel.firewall.tables import Tables
from ripstop.host.state import DesiredState
from tests.support.desired import *

session._SEND_BUFFER = 212992  # What most machines allow.
desired = DesiredState()
set_members(desired, "many", *(f"10.1.{n >> 8}.{n & 255}" for n in range(20_000)))
set_policy(desired, "long", [rule("allow", "tcp", n, src_ip_set_ids=["many"]) for n in range(600)])
set_workload(desired, 1, tier(["long"]), profile_ids=[])
for attempt in range(2):
    firewall = open_firewall(sys.argv[1], desired)
    assert firewall.commit() == {}
    firewall.settle()
    print(firewall.writes > 0)
"""


def test_a_large_ruleset_loads_in_a_user_namespace(backend):
    unshare = ["unshare", "--user", "--map-root-user", "--net"]
    if subprocess.run([*unshare, "true"]).returncode:
        missing("user namespaces")
    command = [*unshare, sys.executable, "-c", LARGE, backend]
    assert subprocess.check_output(command, cwd=ROOT, text=True).split() == ["True", "False"]
