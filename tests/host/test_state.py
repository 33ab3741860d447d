import ipaddress
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ripstop.host.addresses import Cidr, disjoint
from ripstop.host.failsafes import Failsafe
from ripstop.host.settings import DataplaneSettings
from ripstop.host.state import DesiredState
from ripstop.messages import dataplane_pb2 as pb
from ripstop.rules.decisions import Decision, owner_label
from ripstop.rules.names import sanitise
from tests.support.desired import (
    allow_everything,
    change_members,
    put_host_endpoint,
    put_policy,
    put_workload,
    rule,
    set_members,
    set_policy,
    set_workload,
    tier,
)


@pytest.fixture
def desired():
    desired = DesiredState()
    allow_everything(desired)
    set_workload(desired, 9)
    return desired


def problems(desired):
    desired.publish()
    return desired.problems


def published(**fields):
    return {"published_ports": [{"protocol": "tcp", "host_port": 80, "port": 80} | fields]}


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (rule("bounce"), "rule 2: the action 'bounce'"),
        (rule(ip_version=5), "no IP version 5"),
        (rule(protocol="quic"), "no protocol 'quic'"),
        (rule(protocol=256, number=7), "rule 7: there is no protocol 256"),
        (rule(port=80), "ports need the protocol"),
        (rule("allow", "tcp", 65536), "65536 is not a port"),
        (rule("deny", "tcp", not_src_ports=[{"first": 9, "last": 8}]), "9:8 is not a port"),
        (rule("deny", "tcp", icmp_type=0), "needs the protocol icmp"),
        (rule("deny", "icmp", not_icmp_type=255), "0 to 254"),
        (rule(not_dst_nets=["10.0.0.0/33"]), "prefix length from 0 to 32"),
        (rule(src_nets=["10.0.0.1\0"]), "not an IP address"),
        (rule(http_match=b""), "HTTP"),
        (pb.Rule.FromString(b"\x72\x03set"), "not known (field 14)"),
        (rule(src_ip_set_ids=["ports"]), "wrong type"),
        (rule(dst_ip_port_set_ids=["absent"]), "'absent' is missing"),
    ],
)
def test_a_bad_rule_is_reported_for_the_endpoints_that_it_governs(desired, bad, reason):
    set_members(desired, "ports")
    set_workload(desired, 1, tier(["web"]))
    set_policy(desired, "web", [rule(), bad])
    assert problems(desired).keys() == {"cali1"}
    assert reason in desired.problems["cali1"]
    set_policy(desired, "web", [rule()])
    assert problems(desired) == {}


@pytest.mark.parametrize(
    ("interface", "fields", "reason"),
    [
        ("cali1; drop", {}, "not an interface name"),
        ("cali" + "1" * 12, {}, "not an interface name"),
        ("eth0", {}, "must start with cali"),
        ("cali1", {"ipv4_nets": ["fd00::1"]}, "not an IPv4 address"),
        ("cali1", {"allowed_source_prefixes": ["all"]}, "not an IP address"),
        ("cali1", {"ipv4_nat": [{"external": "1.1.1.1", "internal": "::2"}]}, "two IPv4 ends"),
        ("cali1", {"published_ports": [{"protocol": "tcp", "port": 80}]}, "0 is not a port"),
        ("cali1", {"ipv4_nets": ["10.0.0.0/24"]}, "is a network, not one address"),
        ("cali1", published(protocol="TCP"), "cannot publish 'TCP'"),
        ("cali1", published(host_address="192.0.2.1/32"), "is not an IP address"),
        ("cali1", {"ipv4_nat": [{"external": "1.1.1.1/32", "internal": "10.0.0.1"}]}, "length"),
        ("cali1", {"allowed_source_prefixes": ["10.0.0.0/255.0.0.0"]}, "needs a prefix length"),
        ("cali1", {"profile_ids": ["absent"]}, "Profile absent is missing"),
        ("cali1", {"tiers": [tier(default="Allow")]}, "ends in 'Allow'"),
    ],
)
def test_a_bad_workload_is_reported_until_it_goes(desired, interface, fields, reason):
    put_workload(desired, interface, state="active", **fields)
    assert problems(desired).keys() == {interface}
    assert reason in desired.problems[interface]
    desired.remove_workload(interface)
    assert problems(desired) == {}


def test_a_bad_member_is_a_problem_while_it_is_there(desired):
    set_members(desired, "ports", "10.0.0.1,tcp:80")
    set_policy(desired, "web", [rule(dst_named_port_ip_set_ids=["ports"])])
    put_host_endpoint(desired, "eth0", pb.HostEndpoint(forward_tiers=[tier(["web"])]))
    assert problems(desired) == {}
    for member in ("10.0.0.1", "10.0.0.1,icmp:8", "10.0.0.1,tcp:0", "x,tcp:1"):
        change_members(desired, "ports", added=[member])
        assert repr(member) in problems(desired)["eth0"]
        change_members(desired, "ports", removed=[member])
        assert problems(desired) == {}
    put_policy(desired, "web", None)
    assert problems(desired) == {"eth0": "GlobalNetworkPolicy web is missing"}


def test_staged_policies_do_not_switch_a_tier_on(desired):
    staged = [pb.PolicyID(name="a", kind="StagedNetworkPolicy"), pb.PolicyID(name="x/staged:b")]
    set_workload(desired, 1, pb.TierInfo(ingress_policies=staged))
    assert problems(desired) == {}
    assert desired.workloads["cali1"].policies == desired.workloads["cali9"].policies


def test_endpoint_marks_run_out_and_come_back(desired):
    desired.set_settings(DataplaneSettings(mark_mask=0xF8000105))
    desired.set_ipvs([])
    for number in range(4, 9):
        set_workload(desired, number)
    assert problems(desired) == {}
    assert set(desired.endpoint_marks.values()) == {0x1, 0x4, 0x5, 0x100, 0x101, 0x104}

    set_workload(desired, 1)
    assert problems(desired) == {"cali1": "all 6 endpoint marks are taken: widen the mark mask"}
    assert problems(desired).keys() == {"cali1"}
    desired.remove_workload("cali5")
    assert "cali1" in desired.publish().interfaces
    assert (desired.problems, len(desired.endpoint_marks)) == ({}, 6)

    desired.set_ipvs(None)
    assert (problems(desired), desired.endpoint_marks) == ({}, {})


@pytest.mark.parametrize(
    "make",
    [
        lambda: DataplaneSettings(interface_prefixes=()),
        lambda: DataplaneSettings(interface_prefixes=("cali+",)),
        lambda: DataplaneSettings(mark_mask=0xF),
        lambda: DataplaneSettings(workload_to_host="bounce"),
        lambda: DataplaneSettings(vxlan_port=0),
        lambda: DataplaneSettings(flow_log_rate=0),
        lambda: Failsafe("icmp", 22),
        lambda: Failsafe("tcp", 22, "10.0.0.0/x"),
    ],
)
def test_bad_settings_are_refused(make):
    with pytest.raises(ValueError):
        make()


@given(st.lists(st.tuples(st.integers(0, 255), st.integers(0, 8)), max_size=6))
def test_disjoint_networks_cover_the_same_addresses_once(pairs):
    texts = [f"{first}.0.0.0/{length}" for first, length in pairs]
    given_nets = [ipaddress.ip_network(text, strict=False) for text in texts]
    nets = [ipaddress.ip_network(str(net)) for net in disjoint(map(Cidr.parse, texts))]
    assert all(net.prefixlen for net in nets)
    for first in range(256):
        address = ipaddress.ip_address(first << 24)
        assert sum(address in net for net in nets) == any(address in net for net in given_nets)


@given(st.text(), st.text(), st.integers(0, 2**32 - 1))
def test_any_name_gives_a_plain_and_distinct_decision(name, namespace, number):
    owner = owner_label("NetworkPolicy", name, namespace)
    decision = Decision("deny", "egress", owner, number)
    assert re.fullmatch(r"[\w./:=~| -]{1,63}", decision.prefix, re.ASCII)
    assert Decision.parse(decision.prefix) == decision
    assert sanitise(name + '"') != sanitise(name + "_")
