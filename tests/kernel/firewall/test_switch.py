"""Under continuous probes from another CPU, a packet meets the old policy or the new one.

In every state here port 1 is allowed and port 2 denied, each time for another reason, so that any
mixture of two states drops the first or passes the second.
"""

import multiprocessing
import os
from collections import Counter
from contextlib import contextmanager, suppress
from itertools import pairwise

import pytest

from ripstop.messages import dataplane_pb2 as pb
from tests.support.desired import (
    addresses,
    change_members,
    put_host_endpoint,
    rule,
    set_members,
    set_policy,
    set_workload,
    tier,
)
from tests.support.wire import UDP, Packet

CHANGES = int(os.environ.get("RIPSTOP_FIREWALL_CHANGES", "0"))
ALLOWED, DENIED = b"allowed!", b"denied!!"


def _probe(wire, entry, way_out, ends, denied_from, has_begun, stop, results):
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    frames = [
        Packet(source, destination, UDP, port, 999).frame(tag)
        for client, destination in ends
        for source, port, tag in ((client, 1, ALLOWED), (denied_from or client, 2, DENIED))
    ]
    send, receive = wire.socket(entry).send, wire.socket(way_out).recv
    counts = Counter()
    while not stop.is_set():
        for frame in frames * 20:
            send(frame)
        counts["sent"] += 20 * len(ends)
        with suppress(BlockingIOError):
            while True:
                counts[receive(200)[-8:]] += 1
        has_begun.set()
    results.put((counts["sent"], counts[ALLOWED], counts[DENIED]))


@contextmanager
def no_wrong_verdicts(wire, entry, way_out, ends, denied_from=None):
    context = multiprocessing.get_context("fork")
    has_begun, stop, results = context.Event(), context.Event(), context.Queue()
    prober = context.Process(
        target=_probe, args=(wire, entry, way_out, ends, denied_from, has_begun, stop, results)
    )
    prober.start()
    try:
        assert has_begun.wait(60)
        yield
    finally:
        stop.set()
        sent, allowed, denied = results.get(timeout=60)
        prober.join()
    print(f"{2 * sent} probes")
    assert sent > 0
    assert (sent - allowed, denied) == (0, 0)


def changes(firewall):
    """Every other one finds the last still unsettled."""
    for number in range(1, 1 + (CHANGES or (40 if firewall.backend == "nftables" else 6))):
        yield number
        assert firewall.commit() == {}
        if number % 2:
            firewall.settle()


def from_sets(first, second):
    return [rule("allow", "udp", port, src_ip_set_ids=[s]) for port, s in ((1, first), (2, second))]


@pytest.mark.parametrize(
    ("backend", "other_rules"),
    [("nftables", 0), ("nftables", 60), ("iptables-nft", 0), ("iptables-legacy", 0)],
)
def test_a_workload_changes_its_label_and_with_it_its_policies(
    wire, desired, firewall, other_rules
):
    for number in range(other_rules):
        set_members(desired, f"other{number}", f"10.9.0.{number}")
    others = [rule("deny", src_ip_set_ids=[f"other{n}"]) for n in range(other_rules)]

    def label(mine, other):
        change_members(desired, mine, added=addresses(1))
        change_members(desired, other, removed=addresses(1))
        set_workload(desired, 1, tier(egress=[mine]))
        set_policy(desired, "server", ingress=others + from_sets(mine, other))

    for mine, other in (("red", "blue"), ("blue", "red")):
        set_members(desired, mine)
        set_policy(desired, mine, egress=others + from_sets(mine, other))
    set_workload(desired, 2, tier(ingress=["server"]))
    label("red", "blue")
    firewall.commit()

    ends = list(zip(addresses(1), addresses(2), strict=True))
    with no_wrong_verdicts(wire, "cali1", "cali2", ends):
        for number in changes(firewall):
            label(*(("blue", "red") if number % 2 else ("red", "blue")))


@pytest.mark.parametrize("backend", ["nftables"])
@pytest.mark.parametrize("other_rules", [40, 60])
def test_a_peer_changes_its_label_in_one_transaction(wire, desired, firewall, other_rules):
    for number in range(other_rules):
        set_members(desired, f"other{number}", f"10.9.0.{number}")
    others = [rule("deny", src_ip_set_ids=[f"other{n}"]) for n in range(other_rules)]
    red, blue = (
        [rule(action, "udp", n, src_ip_set_ids=[name]) for n, action in ((1, "allow"), (2, "deny"))]
        for name in ("red", "blue")
    )
    # One address of each class stays, so that no chain comes or goes.
    set_members(desired, "red", "10.8.0.1", "10.8.0.3")
    set_members(desired, "blue", "10.8.0.2")
    set_policy(desired, "server", ingress=[*red, *others, *blue, rule("allow", "udp", 2)])
    set_workload(desired, 2, tier(ingress=["server"]))
    firewall.commit()
    firewall.settle()

    with no_wrong_verdicts(wire, "eth0", "cali2", [("10.8.0.3", addresses(2)[0])]):
        writes = []
        for number in changes(firewall):
            writes.append(firewall.writes)
            mine, other = ("blue", "red") if number % 2 else ("red", "blue")
            change_members(desired, mine, added=["10.8.0.3"])
            change_members(desired, other, removed=["10.8.0.3"])
    # Every other change is settled, which is one more.
    assert [after - before for before, after in pairwise(writes[:5])] == [2, 1, 2, 1]


def test_a_verdict_moves_between_hooks(wire, desired, firewall):
    set_policy(desired, "right", [rule("allow", "udp", 1), rule("deny", "udp", 2)])
    set_policy(desired, "wrong", [rule("deny", "udp", 1), rule("allow", "udp", 2)])
    right, wrong = [tier(["right"])], [tier(["wrong"])]
    states = [
        pb.HostEndpoint(forward_tiers=right),
        pb.HostEndpoint(pre_dnat_tiers=right, forward_tiers=wrong),
        pb.HostEndpoint(untracked_tiers=right, pre_dnat_tiers=wrong, forward_tiers=wrong),
    ]
    put_host_endpoint(desired, "eth0", states[0])
    firewall.commit()

    with no_wrong_verdicts(
        wire, "eth0", "eth1", [("10.9.0.1", "10.8.0.1"), ("fd09::1", "fd08::1")]
    ):
        for number in changes(firewall):
            put_host_endpoint(desired, "eth0", states[(0, 1, 0, 2, 1, 2)[number % 6]])


@pytest.mark.parametrize("backend", ["nftables"])
def test_an_address_comes_with_its_deny_and_goes_with_it(wire, desired, firewall):
    def give(is_given):
        set_policy(desired, "p", egress=[rule("deny", src_nets=["10.0.0.9"])] * is_given + [rule()])
        set_workload(
            desired, 1, tier(egress=["p"]), ipv4_nets=["10.0.0.1", "10.0.0.9"][: 1 + is_given]
        )

    give(True)
    firewall.commit()
    with no_wrong_verdicts(
        wire, "cali1", "eth0", [("10.0.0.1", "10.9.0.1")], denied_from="10.0.0.9"
    ):
        for number in changes(firewall):
            give(number % 2 == 0)
