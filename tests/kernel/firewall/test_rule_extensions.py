"""Rate limits, Reject and interfaces, with real packets."""

import socket
from contextlib import suppress

import pytest

from ripstop.host.settings import DataplaneSettings
from ripstop.kernel.firewall.iptables import expiring
from ripstop.messages import dataplane_pb2 as pb
from ripstop.rules import form
from ripstop.rules.optimiser import tiers
from tests.support.desired import put_host_endpoint, rule, set_policy, set_workload, tier
from tests.support.wire import TCP, UDP, Packet

HOST, PEER = "192.0.2.1", "10.9.0.1"
THREE = {"count": 1, "unit": "hour", "burst": 3}
ENDS = [(PEER, HOST), ("fd09::1", "2001:db8::1")]


def protect(desired, *ingress, egress=()):
    set_policy(desired, "host", ingress, egress)
    put_host_endpoint(desired, "*", pb.HostEndpoint(tiers=[tier(["host"], ["host"])]))


def admitted(wire, source=PEER, host=HOST, tries=5):
    return sum(wire.to_host("eth0", Packet(source, host)) for _ in range(tries))


def answer(wire, packet):
    """What the host sends back."""
    wire.receive("eth0", b"nothing")
    wire.send("eth0", packet)
    with suppress(BlockingIOError):
        while True:
            frame = wire.socket("eth0").recv(2048)
            back = Packet.parse(frame)
            if back.destination == packet.source and back.protocol == TCP:
                return "reset" if frame[(34 if packet.family == 4 else 54) + 13] & 4 else "accepted"
            if back.destination == packet.source:
                is_unreachable = (back.port, back.source_port) in ((3, 3), (1, 4))
                return "unreachable" if is_unreachable else back
    return None


@pytest.mark.parametrize("min_rules", [1, 48])
def test_each_source_has_a_rate_that_outlives_changes(wire, desired, start, monkeypatch, min_rules):
    monkeypatch.setattr(tiers, "MIN_RULES", min_rules)
    limited, firewall = rule("allow", "udp", 80, rate_limit=THREE), start(desired)
    protect(desired, limited, rule())
    assert firewall.commit() == {}
    assert [admitted(wire, *ends) for ends in ENDS] == [3, 3]
    assert admitted(wire, "10.9.0.2", tries=2) == 2
    assert firewall.repair() == []

    protect(desired, rule("allow", "udp", 80, src_nets=["10.9.7.0/24"]), limited, rule())
    for each in (firewall, start(desired)):
        each.commit()
        each.settle()
        assert [admitted(wire, *ends) for ends in ENDS] == [0, 0]
    assert admitted(wire, "10.9.7.1") == 5
    assert admitted(wire, "10.9.0.2") == 1


def test_a_connection_that_is_judged_again_is_neither_counted_nor_cut(wire, desired, firewall):
    limited = rule("allow", "udp", 80, rate_limit=THREE)
    protect(desired, limited)
    firewall.commit()
    answered, unanswered = (Packet(PEER, HOST, UDP, 80, port) for port in (40_000, 40_001))
    assert wire.to_host("eth0", answered)
    assert wire.from_host(answered.reply(), "eth0")
    for port, new in ((81, 1), (82, 0), (83, 0)):
        protect(desired, rule("allow", "udp", port), limited)
        firewall.commit()
        assert wire.from_host(answered.reply(), "eth0")
        assert all(wire.to_host("eth0", each) for each in (answered, unanswered) * 3)
        assert admitted(wire) == new


def test_a_full_table_limits_those_in_it_and_locks_nobody_out(wire, desired, start, monkeypatch):
    for module in (form, expiring):
        monkeypatch.setattr(module, "MAX_METERED_SOURCES", 4)
    protect(desired, rule("allow", "udp", 80, rate_limit=THREE))
    start(desired).commit()
    counts = [admitted(wire, f"10.9.1.{number}") for number in range(1, 25)]
    assert counts == [3] * 4 + [5] * 20
    assert admitted(wire, "10.9.1.1") == 0


def test_a_limit_takes_ssh_over_only_if_it_names_the_port(wire, desired, firewall):
    desired.set_settings(DataplaneSettings(ssh_ports=(22,)))
    aimed = rule("deny", src_nets=["10.9.9.9/32"])
    with socket.create_server(("", 22)):
        for port, expected in ((None, 5), (22, 3)):
            protect(desired, aimed, rule("allow", "tcp", port, rate_limit=THREE))
            firewall.commit()
            answers = [answer(wire, Packet(PEER, HOST, TCP, 22)) for _ in range(5)]
            assert answers == ["accepted"] * expected + [None] * (5 - expected)


@pytest.mark.parametrize("flow_log", ["off", "all"])
def test_a_reject_answers_though_the_host_may_send_nothing(wire, desired, firewall, flow_log):
    desired.set_settings(DataplaneSettings(flow_log=flow_log))
    rules = rule("deny", "tcp", 81), rule("reject")
    protect(desired, *rules)
    set_workload(desired, 1, tier(["host"]))
    assert firewall.commit() == {}
    with socket.create_server(("::", 80), family=socket.AF_INET6, dualstack_ipv6=True):
        for ends in (*ENDS, ("10.9.0.2", "10.0.0.1"), ("fd09::2", "fd00::1")):
            assert answer(wire, Packet(*ends, TCP, 80)) == "reset"
            assert answer(wire, Packet(*ends, UDP, 80)) == "unreachable"
            assert answer(wire, Packet(*ends, TCP, 81)) is None
    assert not admitted(wire)


def test_an_interface_is_the_way_in_or_out_and_holds_for_replies(wire, desired, firewall):
    ingress = rule(interfaces=["eth*"], not_interfaces=["eth1", "eth2"])
    protect(desired, ingress, egress=[rule(interfaces=["eth1"])])
    firewall.commit()
    request = Packet(PEER, HOST, UDP, 80, 40_000)
    assert wire.to_host("eth0", request)
    assert not wire.to_host("eth1", Packet("10.8.0.1", HOST))
    assert wire.from_host(Packet(HOST, "10.8.0.1"), "eth1")
    assert not wire.from_host(Packet(HOST, PEER), "eth0")
    for rules, is_open in (([rule("deny", "udp", 9), ingress], True), ([], False)):
        protect(desired, *rules, rule(interfaces=["eth1"]))
        firewall.commit()
        assert bool(wire.from_host(request.reply(), "eth0")) == is_open
