"""A packet meets the old policy or the new one, never a mixture.

Probes stream from one CPU while the agents commit on another. RIPSTOP_CHANGES sets how many
changes the long run makes on each backend.
"""

import functools
import itertools
import os
import random
import subprocess
import time
from dataclasses import fields

import pytest

from ripstop.lab.network import LabNetwork
from ripstop.lab.plan import plan_lab
from ripstop.policy.flow import Flow
from ripstop.policy.network import UDP
from ripstop.policy.verdict import verdict
from tests.support import seesaw as see
from tests.support.lab import BACKENDS, difference, is_optimised, model, size
from tests.support.routes import route_workloads
from tests.support.seesaw import ALWAYS_ALLOWED, ALWAYS_DENIED, BLINKING, Switches
from tests.support.steady import steady_probes

PADDING = 50
CPUS = sorted(os.sched_getaffinity(0))
seesaw = functools.cache(see.seesaw)


def flow_of(cluster, row, version):
    outside = {"outsider": see.OUTSIDER[version], "stranger": see.STRANGER[version]}
    source, destination = (cluster.end(outside.get(name, name)) for name in row[:2])
    return Flow(source, destination, UDP, row[2], ip_version=version)


def probes_for(site, rows):
    cluster = model(seesaw(Switches()))
    flows = {(row, version): flow_of(cluster, row, version) for row in rows for version in (4, 6)}
    return {
        key: (site.locate(flow.source, key[1]), site.locate(flow.destination, key[1]), flow.port)
        for key, flow in flows.items()
    }


def wrong_verdicts(stream):
    tallies, wrong = stream.tallies(), {}
    for (row, version), tally in tallies.items():
        for why in (why for why, one in ALWAYS_ALLOWED.items() if one == row):
            wrong[f"dropped, IPv{version}: {why}"] = tally.sent - tally.arrived
        for why in (why for why, one in ALWAYS_DENIED.items() if one == row):
            wrong[f"leaked, IPv{version}: {why}"] = tally.arrived
    return {what: count for what, count in wrong.items() if count}


def await_rounds(stream):
    """Until a whole round of probes has been sent since the call."""
    for _ in range(2):
        before = stream.rounds.value
        while stream.rounds.value == before:
            time.sleep(0.001)


def all_probes(lab):
    for agent in lab.agents.values():
        for thread in os.listdir(f"/proc/{agent.process.pid}/task"):  # noqa: PTH208
            os.sched_setaffinity(int(thread), CPUS[:1])
    rows = [*ALWAYS_ALLOWED.values(), *ALWAYS_DENIED.values(), BLINKING]
    return steady_probes(probes_for(lab.network, rows), CPUS[-1])


def run_changes(open_lab, backend, count):
    """On nftables, the tier is at times long enough for the optimiser, and at times not."""
    chance, switches = random.Random(count), Switches()
    padding = PADDING if backend == "nftables" else 0
    current = seesaw(switches, padding)
    with open_lab(current, f"--backend={backend}") as lab, all_probes(lab) as stream:
        assert is_optimised(lab.network.hosts["near"]) == bool(padding)
        await_rounds(stream)
        for _ in range(count):
            before, switches = switches, switches.thrown(chance)
            previous, current = current, seesaw(switches, padding if chance.random() < 0.9 else 0)
            lab.apply(*difference(previous, current))
            if switches.blink > before.blink:
                await_rounds(stream)
    tallies = stream.tallies()
    print(f"{count} changes, {sum(tally.sent for tally in tallies.values())} probes")
    assert wrong_verdicts(stream) == {}
    for version in (4, 6):
        assert 0 < tallies[BLINKING, version].arrived < tallies[BLINKING, version].sent


def test_the_flows_have_one_verdict_however_the_switches_stand():
    for positions in itertools.product((0, 1), repeat=len(fields(Switches)) - 1):
        cluster = model(seesaw(Switches(*positions)))
        for rows, allowed in ((ALWAYS_ALLOWED, True), (ALWAYS_DENIED, False)):
            for row, version in itertools.product(rows.values(), (4, 6)):
                assert verdict(cluster, flow_of(cluster, row, version)).allowed == allowed


def test_a_few_changes(open_lab):
    run_changes(open_lab, "nftables", 30)


@pytest.mark.heavy
@pytest.mark.timeout(0)
@pytest.mark.parametrize("backend", BACKENDS)
def test_many_changes(open_lab, backend):
    run_changes(open_lab, backend, size("RIPSTOP_CHANGES", 200))


@pytest.mark.heavy
def test_a_change_made_in_two_halves_is_caught(open_lab):
    changed, _ = difference(seesaw(Switches()), seesaw(Switches(team=1)))
    with open_lab(seesaw(Switches())) as lab, all_probes(lab) as stream:
        lab.apply([one for one in changed if one.key.kind == "WorkloadEndpoint"])
        await_rounds(stream)
        lab.apply(changed)
    assert set(wrong_verdicts(stream)) == {
        f"{fault}, IPv{version}: label and rule change together"
        for fault in ("dropped", "leaked")
        for version in (4, 6)
    }


@pytest.mark.heavy
@pytest.mark.skipif(len(CPUS) < 2, reason="a packet can straddle a commit only on another CPU")
def test_a_packet_that_straddles_one_nft_transaction_is_caught(netns):
    """The fault lasts microseconds: an address moves between two sets that both deny it."""
    table = """table ip naive {
        set early { type ipv4_addr; elements = { 100.96.0.3 }; }
        set late { type ipv4_addr; }
        chain forward {
            type filter hook forward priority 0
            ip saddr @early drop
            OTHER_RULES
            ip saddr @late drop
        }
    }
    """.replace("OTHER_RULES", "".join(f"udp dport {100 + n} drop;" for n in range(500)))
    move = "delete element ip naive {} {{ 100.96.0.3 }}; add element ip naive {} {{ 100.96.0.3 }}"
    # Each line is a transaction. A busy machine seldom runs both sides at once, so it takes many.
    moves = f"{move.format('early', 'late')}\n{move.format('late', 'early')}\n" * 100
    on_another_cpu = ["taskset", "--cpu-list", str(CPUS[0]), "nft", "--interactive"]
    row = ALWAYS_DENIED["a label moves between two denied sets"]
    with LabNetwork(plan_lab(seesaw(Switches()))) as site, site.hosts["near"].entered():
        route_workloads(site.topology, site.plan.workloads)
        subprocess.run(["nft", "-f", "-"], input=table, text=True, check=True)
        probes = {(row, 4): probes_for(site, [row])[row, 4]}
        with steady_probes(probes, CPUS[-1]) as stream:
            while not wrong_verdicts(stream):
                subprocess.run(on_another_cpu, input=moves, text=True, check=True)
    tally = stream.tallies()[row, 4]
    print(f"{tally.arrived} of {tally.sent} probes leaked")
    assert 0 < tally.arrived < tally.sent / 10
