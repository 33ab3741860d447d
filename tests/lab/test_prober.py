"""The prober against hand-written firewalls, with no agent."""

import itertools
import subprocess
from ipaddress import ip_address

import pytest

from ripstop.kernel.routes import Route
from ripstop.lab.packets import crc32c
from ripstop.lab.prober import Prober
from ripstop.lab.probes import Outcome, Probe
from ripstop.lab.topology import HostPlan, Topology, Uplink, WorkloadPlan
from ripstop.policy.network import ICMP, ICMPV6, SCTP, TCP, UDP, UDPLITE, Icmp
from tests.support.routes import route_workloads

GRE = 47
ADDRESSES = {
    "a": ("100.96.0.1", "fd00:96::1"),
    "b": ("100.96.0.2", "fd00:96::2"),
    "c": ("100.96.0.3", "fd00:96::3"),
    "left": ("192.0.2.1", "fd00:192::1"),
    "right": ("192.0.2.2", "fd00:192::2"),
    "right-second": ("192.0.2.3", "fd00:192::3"),
    "outside": ("198.51.100.0", "2001:db8::1"),
}
STATEFUL = "ct state established accept; ct state invalid drop"


def addresses(name):
    return tuple(map(ip_address, ADDRESSES[name]))


class Bench:
    """Workloads a and b on the host `left`, and c on `right`."""

    def __init__(self, topology):
        self.topology = topology
        topology.add_host(HostPlan("left", (Uplink("eth0", addresses("left")),)))
        uplinks = Uplink("eth0", addresses("right")), Uplink("eth1", addresses("right-second"))
        topology.add_host(HostPlan("right", uplinks))
        for name, host in (("a", "left"), ("b", "left"), ("c", "right")):
            plan = WorkloadPlan(name, host, f"cali{name}", "02:00:00:00:01:01", addresses(name))
            topology.add_workload(plan)
            route_workloads(topology, [plan])
        self.prober = Prober({name: host.namespace for name, host in topology.hosts.items()}, 0.5)

    def nft(self, host, text):
        with self.topology.hosts[host].namespace.entered():
            subprocess.run(["nft", "-f", "-"], input=text, text=True, check=True)

    def filter(self, host, rules, hook="forward"):
        chain = f"chain {hook} {{ type filter hook {hook} priority 0; {rules}; }}"
        self.nft(host, f"table inet test {{\n{chain}\n}}\n")

    def make(self, source, destination, protocol, port=80, version=4, **more):
        ends = (self.topology.locate(addresses(end)[version == 6]) for end in (source, destination))
        return Probe(*ends, protocol, port, **more)

    def one(self, *arguments, **more):
        return self.prober.probe([self.make(*arguments, **more)])[0]

    def every_kind(self, pairs):
        return [
            self.make(*pair, protocol, version=version)
            for pair in pairs
            for version, icmp in ((4, ICMP), (6, ICMPV6))
            for protocol in (TCP, UDP, SCTP, UDPLITE, GRE, icmp)
        ]


@pytest.fixture
def bench(netns):
    with Topology((4, 6)) as topology:
        made = Bench(topology)
        with made.prober:
            yield made


def test_every_kind_of_probe_is_a_valid_new_flow_between_any_two_ends(bench):
    for host in ("left", "right"):
        bench.filter(host, "ct state invalid drop", "prerouting")
    probes = bench.every_kind(itertools.product(ADDRESSES, repeat=2))
    seen = dict(zip(probes, bench.prober.probe(probes), strict=True))
    assert {probe: one for probe, one in seen.items() if not one.allowed} == {}


def test_probes_have_no_queueing_priority(bench):
    for hook in ("forward", "input", "output"):
        bench.filter("left", "meta priority != 0 drop", hook)
    probes = bench.every_kind([("a", "c"), ("left", "c"), ("c", "left")])
    assert {one.allowed for one in bench.prober.probe(probes)} == {True}


def test_a_drop_is_reported_with_its_place(bench):
    bench.filter("right", "drop")
    bench.filter("left", "drop", "output")
    forwarded = bench.prober.probe(bench.every_kind([("a", "c")]))
    local = bench.prober.probe(bench.every_kind([("left", "outside")]))
    assert {one.allowed for one in forwarded + local} == {False}
    assert {one.detail for one in forwarded} == {"dropped on right, at the forward hook"}
    assert {one.detail for one in local} == {"dropped on left, at the output hook"}


def test_each_of_many_probes_gets_its_own_verdict(bench):
    bench.filter("left", f"{STATEFUL}; th dport & 1 == 1 drop")
    probes = [bench.make("a", "c", kind, port) for port in range(1, 400) for kind in (TCP, UDP)]
    seen = [one.allowed for one in bench.prober.probe(probes)]
    assert seen == [probe.port % 2 == 0 for probe in probes]


def test_a_missing_route_is_no_deny(bench):
    network = bench.topology.hosts["right"].network
    network.routes.delete(Route("100.96.0.3/32", network.links.get("calic").index))
    seen = bench.prober.probe([bench.make("a", "c", protocol) for protocol in (TCP, UDP, SCTP)])
    assert [(one.outcome, one.allowed) for one in seen] == [(Outcome.LOST, None)] * 3
    assert "no firewall dropped it" in seen[0].detail


@pytest.mark.parametrize(("protocol", "allowed"), [(TCP, False), (UDP, True)])
def test_a_dropped_answer_is_noticed(bench, protocol, allowed):
    bench.filter("right", "th sport 80 drop")
    seen = bench.one("a", "c", protocol)
    assert (seen.allowed, seen.answer_dropped) == (allowed, True)


@pytest.mark.parametrize("protocol", [TCP, UDP, SCTP, GRE, ICMP])
def test_an_earlier_probe_does_not_open_the_way_for_a_later_one(bench, protocol):
    bench.filter("left", f"{STATEFUL}; iifname calib drop")
    there, back = bench.make("a", "b", protocol, 49152), bench.make("b", "a", protocol, 49152)
    assert [one.allowed for one in bench.prober.probe([there, back])] == [True, False]
    bench.filter("left", "drop")
    assert bench.prober.probe([there])[0].allowed is False


def test_the_source_port_and_the_icmp_type_are_those_asked_for(bench):
    bench.filter("left", f"{STATEFUL}; tcp sport 53 drop; icmp type timestamp-request drop")
    assert [bench.one("a", "b", TCP, source_port=port).allowed for port in (53, 54)] == [
        False,
        True,
    ]
    assert [bench.one("a", "b", ICMP, icmp=Icmp(kind)).allowed for kind in (13, 8)] == [False, True]


def test_a_second_interface_carries_its_own_addresses(bench):
    bench.filter("right", "iifname eth1 drop", "input")
    bench.filter("right", "oifname eth1 drop", "output")
    pairs = [("a", "right"), ("right", "a"), ("right-second", "c")]
    assert {one.allowed for one in bench.prober.probe(bench.every_kind(pairs))} == {True}
    pairs = [("a", "right-second"), ("right-second", "a")]
    assert {one.allowed for one in bench.prober.probe(bench.every_kind(pairs))} == {False}


def test_a_flushed_ruleset_does_not_blind_it(bench):
    bench.nft("right", "flush ruleset")
    bench.filter("right", "drop")
    assert bench.one("a", "c", UDP).allowed is False


def test_what_cannot_be_sent_says_why(bench):
    seen = [bench.one("a", "b", ICMP, icmp=Icmp(3)), bench.one("a", "b", ICMPV6)]
    seen.append(bench.one("left", "left", TCP, 80, source_port=80))
    assert {one.outcome for one in seen} == {Outcome.IMPOSSIBLE}
    assert "cannot start a flow" in seen[0].detail


def test_crc32c_gives_the_standard_check_value():
    assert crc32c(b"123456789") == 0xE3069283
