import pytest

from ripstop.host.addresses import pack
from ripstop.host.failsafes import Failsafe
from ripstop.host.settings import DataplaneSettings
from ripstop.kernel.firewall import drop_counts
from ripstop.messages import dataplane_pb2 as pb
from tests.support.desired import put_host_endpoint, rule, set_policy, set_workload, tier
from tests.support.wire import UDP, Packet, run

HOST, PEER, FAR = "192.0.2.1", "10.9.0.1", "10.8.0.1"


@pytest.fixture(autouse=True)
def policies(desired):
    """The policy "80" allows that port in both directions, and denies port 66."""
    for port in (80, 81):
        rules = [rule("allow", "udp", port), rule("deny", "udp", 66)]
        set_policy(desired, str(port), rules, rules)


def only(port):
    return [tier([str(port)], [str(port)])]


def open_ports(test, ports=(66, 80, 81, 82)):
    return [port for port in ports if test(port)]


def inbound(wire, interface="eth0", peer=PEER, host=HOST, **more):
    return open_ports(lambda port: wire.to_host(interface, Packet(peer, host, UDP, port)), **more)


def outbound(wire, interface="eth0", peer=PEER, host=HOST, mark=0):
    return open_ports(lambda port: wire.from_host(Packet(host, peer, UDP, port), interface, mark))


def forwarded(wire, entry="eth0", source=PEER, destination=FAR, way_out="eth1"):
    return open_ports(
        lambda port: wire.forward(entry, Packet(source, destination, UDP, port), way_out)
    )


def test_normal_policy_and_failsafes(wire, desired, firewall, backend):
    ours, theirs = (Failsafe("udp", 66, "10.9.0.0/24"),), (Failsafe("udp", 82),)
    desired.set_settings(DataplaneSettings(failsafe_inbound=ours, failsafe_outbound=theirs))
    put_host_endpoint(desired, "eth0", pb.HostEndpoint(tiers=only(80)))
    firewall.commit()
    assert inbound(wire) == [66, 80]
    assert inbound(wire, peer="10.9.1.1") == inbound(wire, "eth0", "fd09::1", "2001:db8::1") == [80]
    assert outbound(wire) == outbound(wire, "eth0", "fd09::1", "2001:db8::1") == [80, 82]
    assert inbound(wire, "eth1", FAR) == forwarded(wire) == [66, 80, 81, 82]

    question = Packet(HOST, PEER).with_source_port()
    assert wire.from_host(question, "eth0")
    assert wire.to_host("eth0", question.reply())
    before = drop_counts(backend)
    wire.send("eth0", Packet("fe80::9", "2001:db8::1", 58, 135))
    assert drop_counts(backend) == before

    put_host_endpoint(desired, "eth0", pb.HostEndpoint(tiers=only(80) + only(404)))
    assert firewall.commit() == {"eth0": "GlobalNetworkPolicy 404 is missing"}
    assert (inbound(wire), outbound(wire)) == ([66], [82])
    assert forwarded(wire) == [66, 80, 81, 82]

    desired.remove_host_endpoint("eth0")
    assert firewall.commit() == {}
    assert inbound(wire) == [66, 80, 81, 82]


def test_the_wildcard_covers_interfaces_without_an_endpoint(wire, desired, firewall):
    set_workload(desired, 1)
    put_host_endpoint(desired, "*", pb.HostEndpoint(tiers=only(80), forward_tiers=only(81)))
    put_host_endpoint(desired, "eth1", pb.HostEndpoint(tiers=only(81)))
    firewall.commit()
    assert inbound(wire) == outbound(wire) == [80]
    assert inbound(wire, "eth1", FAR) == [81]
    assert inbound(wire, "cali1", "10.0.0.1") == [66, 80, 81, 82]
    assert forwarded(wire) == forwarded(wire, "cali1", "10.0.0.1") == [81]
    assert forwarded(wire, "eth1", FAR, "10.8.0.2") == [66, 80, 81, 82]


def test_pre_dnat_policy_skips_host_policy_but_not_the_workloads(wire, desired, firewall):
    set_workload(desired, 1, *only(81))
    endpoint = pb.HostEndpoint(pre_dnat_tiers=only(80), tiers=only(81), forward_tiers=only(81))
    put_host_endpoint(desired, "eth0", endpoint)
    firewall.commit()
    assert inbound(wire) == forwarded(wire) == [80, 81]
    assert forwarded(wire, destination="10.0.0.1", way_out="cali1") == [81]

    put_host_endpoint(
        desired, "eth0", pb.HostEndpoint(pre_dnat_tiers=only(80), profile_ids=["open"])
    )
    firewall.commit()
    assert inbound(wire) == forwarded(wire) == [80, 81, 82]


def test_untracked_policy_leaves_no_connection(wire, desired, firewall):
    put_host_endpoint(desired, "eth0", pb.HostEndpoint(untracked_tiers=only(80), tiers=only(81)))
    firewall.commit()
    assert inbound(wire) == outbound(wire) == [80, 81]
    for port, is_answered in ((80, False), (81, True)):
        question = Packet(PEER, HOST, UDP, port).with_source_port()
        assert wire.to_host("eth0", question)
        assert bool(wire.from_host(question.reply(), "eth0")) == is_answered


def test_egress_policy_follows_dnat_to_another_interface(wire, desired, firewall):
    run(
        "nft -f -",
        f"table ip t {{ chain c {{ type nat hook output priority 0; dnat to {FAR}; }}; }}",
    )
    put_host_endpoint(desired, "eth0", pb.HostEndpoint(tiers=only(80)))
    put_host_endpoint(desired, "eth1", pb.HostEndpoint(tiers=only(81)))
    firewall.commit()
    assert outbound(wire, "eth1") == [81]


def test_vxlan_comes_only_from_listed_hosts(wire, desired, firewall):
    set_workload(desired, 1)
    put_host_endpoint(desired, "eth0", pb.HostEndpoint())
    desired.set_vxlan_peers([PEER])
    firewall.commit()
    assert inbound(wire, ports=[80, 4789]) == [4789]
    assert wire.from_host(Packet(HOST, PEER, UDP, 4789), "eth0")
    assert inbound(wire, "eth1", FAR, ports=[80, 4789]) == [80]
    assert not wire.forward("cali1", Packet("10.0.0.1", PEER, UDP, 4789), "eth0")

    desired.set_vxlan_peers([FAR])
    firewall.commit()
    assert inbound(wire, ports=[4789]) == []
    assert inbound(wire, "eth1", FAR, ports=[4789]) == [4789]


def test_the_overlay_brings_the_host_only_answers(wire, desired, firewall):
    wire.add({"ripstop.vx": ["10.7.0.0/16"]})
    set_workload(desired, 1)
    desired.set_vxlan_peers([PEER])
    firewall.commit()
    assert inbound(wire, "ripstop.vx", "10.7.0.1") == []
    assert wire.forward("ripstop.vx", Packet("10.7.0.1", "10.0.0.1"), "cali1")
    question = Packet(HOST, "10.7.0.1").with_source_port()
    assert wire.from_host(question, "ripstop.vx")
    assert wire.to_host("ripstop.vx", question.reply())


def test_ipvs_traffic_is_marked_on_input_and_judged_on_output(wire, desired, firewall):
    """Without IPVS, a marked packet from a socket stands in for its second half."""
    run("ip address add 10.96.0.10/32 dev lo")
    set_workload(desired, 1, tier(egress=["80"]))
    set_workload(desired, 2, tier(ingress=["81"]))
    put_host_endpoint(desired, "eth0", pb.HostEndpoint(forward_tiers=[tier(["81"])]))
    services = [(pack("10.96.0.10"), UDP, port) for port in (66, 80, 81, 82)]
    desired.set_ipvs([HOST], [*services, (pack(HOST), UDP, 30000)])
    firewall.commit()
    firewall.settle()
    marks = desired.endpoint_marks
    run(
        "nft -f -",
        f"""table ip ipvs {{ chain steal {{ type filter hook input priority 99;
            iifname cali1 meta mark {marks["cali1"]} udp dport != {{ 82, 30000 }} drop;
            meta mark set 0;
        }}; }}""",
    )
    assert inbound(wire, "cali1", "10.0.0.1", "10.96.0.10") == [82]
    assert inbound(wire, "cali1", "10.0.0.1", ports=[80, 82, 30000, 30001]) == [80, 30000]
    assert inbound(wire, "cali3", "10.0.0.3", "10.96.0.10") == []

    assert outbound(wire, "eth1", FAR, mark=marks["cali1"]) == [80]
    assert outbound(wire, "eth1", FAR, mark=marks["eth0"]) == [81]
    assert outbound(wire, "cali2", "10.0.0.2", mark=marks["cali1"]) == []
    assert outbound(wire, "cali2", "10.0.0.2", mark=0x07FF0000) == [81]

    released = marks["cali1"]
    desired.remove_workload("cali1")
    firewall.commit()
    firewall.settle()
    assert outbound(wire, "eth1", FAR, mark=released) == []
