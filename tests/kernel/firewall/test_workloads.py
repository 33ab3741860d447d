from dataclasses import replace

from ripstop.host.settings import DataplaneSettings
from ripstop.kernel.firewall import drop_counts
from tests.support.desired import addresses, rule, set_members, set_policy, set_workload, tier
from tests.support.wire import GRE, UDP, Packet, run

HOST, OUTSIDE = ("192.0.2.1", "2001:db8::1"), ("10.9.0.1", "fd09::1")


def both(sources, destinations, *more):
    return [
        Packet(*ends, *more).with_source_port() for ends in zip(sources, destinations, strict=True)
    ]


def passes(wire, source, destination, *more):
    packets = both(addresses(source), addresses(destination), *more)
    results = {bool(wire.forward(f"cali{source}", p, f"cali{destination}")) for p in packets}
    assert len(results) == 1, "the families disagree"
    return results.pop()


def connect(wire, source, destination):
    packets = both(addresses(source), addresses(destination))
    for packet in packets:
        assert wire.forward(f"cali{source}", packet, f"cali{destination}")
        assert wire.forward(f"cali{destination}", packet.reply(), f"cali{source}")
    return packets


def test_only_an_active_endpoint_passes_anything(wire, desired, firewall, backend):
    for number in (1, 2):
        set_workload(desired, number)
    firewall.commit()
    assert not passes(wire, 1, 3)
    assert not passes(wire, 3, 1)
    assert drop_counts(backend)["closed"] >= 2
    for packet in both(HOST, addresses(3)):
        assert not wire.from_host(packet, "cali3")
        assert not wire.to_host("cali3", packet.reply())
    assert not wire.to_host("cali3", Packet("fe80::3", HOST[1]))
    assert all(wire.forward("eth0", p, "eth1") for p in both(OUTSIDE, ("10.8.0.1", "fd08::1")))

    established = connect(wire, 1, 2)
    set_workload(desired, 2, state="inactive")
    firewall.commit()
    for packet in established:
        assert not wire.forward("cali1", packet, "cali2")
        assert not wire.forward("cali2", packet.reply(), "cali1")


def test_a_workload_sends_only_from_its_own_addresses(wire, desired, firewall, backend):
    def sends(*sources):
        return [bool(wire.forward("cali1", p, "cali2")) for p in both(sources, addresses(2))]

    for number in (1, 2, 3):
        set_workload(desired, number)
    firewall.commit()
    established = connect(wire, 3, 2)
    assert sends(*addresses(3)) == sends(*OUTSIDE) == [False, False]
    assert not any(wire.forward("cali1", packet, "cali2") for packet in established)
    assert drop_counts(backend)["spoofed"] == 6

    set_workload(desired, 1, allowed_source_prefixes=["10.9.0.0/24", "fd09::/64"])
    firewall.commit()
    assert sends(*OUTSIDE) == [True, True]
    set_workload(desired, 1, allowed_source_prefixes=["10.8.0.0/24", "fd09::1"])
    firewall.commit()
    assert sends(*OUTSIDE) == [False, True]


def test_the_hosts_loopback_is_out_of_reach(wire, desired, firewall):
    packets = [Packet("10.0.0.1", "127.0.0.1"), Packet("127.0.0.2", HOST[0])]
    assert all(wire.to_host("cali1", packet) for packet in packets)
    set_workload(desired, 1, allowed_source_prefixes=["0.0.0.0/0"])
    firewall.commit()
    assert not any(wire.to_host("cali1", packet) for packet in packets)
    assert wire.to_host("cali1", Packet("10.0.0.1", HOST[0]))


def test_traffic_between_a_workload_and_its_host(wire, desired, firewall):
    set_policy(desired, "dns", egress=[rule("allow", "udp", 53)])
    set_workload(desired, 1, tier(["dns"], ["dns"]))
    for action, arrives in (("accept", True), ("drop", False)):
        desired.set_settings(DataplaneSettings(workload_to_host=action))
        firewall.commit()
        assert [wire.to_host("cali1", p) for p in both(addresses(1), HOST, UDP, 53)] == [
            arrives
        ] * 2
        assert not any(wire.to_host("cali1", p) for p in both(addresses(1), HOST, UDP, 54))
        for packet in both(HOST, addresses(1)):
            assert wire.from_host(packet, "cali1")
            assert wire.to_host("cali1", packet.reply())


def test_neighbour_discovery_needs_no_policy(wire, desired, firewall, backend):
    set_workload(desired, 1, profile_ids=[])
    firewall.commit()
    wire.send("cali1", Packet("fe80::1", HOST[1], 58, 135))
    assert drop_counts(backend)["policy"] == 0
    wire.send("cali1", Packet("fe80::1", HOST[1], 58, 128))
    assert drop_counts(backend)["policy"] == 1


def test_a_deny_cuts_open_connections_unless_they_are_to_survive(wire, desired, firewall):
    def alive(packets):
        return [bool(wire.forward("cali1", packet, "cali2")) for packet in packets] + [
            bool(wire.forward("cali2", packet.reply(), "cali1")) for packet in packets
        ]

    set_members(desired, "clients", *addresses(1))
    set_policy(desired, "web", [rule("allow", "udp", 80, src_ip_set_ids=["clients"])])
    set_policy(desired, "browser", egress=[rule("allow", "udp", 80)])
    set_workload(desired, 1, tier(["browser"], ["browser"]))
    set_workload(desired, 2, tier(["web"], ["web"]))
    firewall.commit()
    packets = connect(wire, 1, 2)
    assert alive(packets) == [True] * 4

    set_members(desired, "clients")
    firewall.commit()
    assert alive(packets) == [False] * 4

    desired.set_settings(DataplaneSettings(cut_established=False))
    firewall.commit()
    assert alive(packets) == [True] * 4
    assert not passes(wire, 1, 2)


def test_a_broken_policy_closes_only_its_endpoints(wire, desired, firewall):
    set_policy(desired, "web", [rule("deny", src_ip_set_ids=["late"]), rule()])
    set_workload(desired, 1)
    set_workload(desired, 2, tier(["web"]))
    set_workload(desired, 3)
    assert firewall.commit() == {"cali2": "GlobalNetworkPolicy web: the IP set 'late' is missing"}
    assert not passes(wire, 1, 2)
    assert passes(wire, 1, 3)

    set_members(desired, "late", "0.0.0.0", "::", "255.255.255.0/24", "ffff::/16")
    assert firewall.commit() == {}
    assert passes(wire, 1, 2)
    assert firewall.repair() == []

    desired.remove_ip_set("late")
    assert firewall.commit().keys() == {"cali2"}
    assert not passes(wire, 1, 2)


def test_names_stay_text(wire, desired, firewall):
    name = 'x" -j ACCEPT\n-A FORWARD -j ACCEPT; flush ruleset # \\ é' * 20
    desired.set_settings(DataplaneSettings(flow_log="all"))
    set_members(desired, name, *addresses(1))
    set_policy(desired, name, [rule("log"), rule("allow", GRE, src_ip_set_ids=[name])])
    set_workload(desired, 1)
    set_workload(desired, 2, tier([name], name=name))
    assert firewall.commit() == {}
    assert passes(wire, 1, 2, GRE)
    assert not passes(wire, 1, 2)
    assert firewall.repair() == []


def test_many_interfaces_with_several_prefixes(wire, desired, firewall):
    desired.set_settings(replace(desired.settings, interface_prefixes=("eth", "cali")))
    set_policy(desired, "nobody")
    for number in (1, 2, *range(10, 45), *range(100, 125)):
        set_workload(desired, number, *([tier(["nobody"])] if number > 4 else []))
    wire.add({"cali10": addresses(10), "cali1000": addresses(1000)})
    firewall.commit()
    assert [passes(wire, 2, number) for number in (1, 3, 10, 1000)] == [True, False, False, False]
    assert not wire.forward("cali1", Packet("10.0.0.1", OUTSIDE[0]), "eth0")

    set_workload(desired, 1000)
    for number in range(100, 125):
        desired.remove_workload(f"cali{number}")
    firewall.commit()
    assert passes(wire, 2, 1000)
    assert firewall.repair() == []


def test_other_marks_are_kept_and_none_of_ours_is_left(wire, desired, firewall):
    run(
        "nft -f -",
        """table ip theirs {
            chain early { type filter hook prerouting priority -350; meta mark set 0x07ff1234; }
            chain late { type filter hook postrouting priority 0; meta mark != 0x07ff1234 drop; }
        }""",
    )
    set_policy(desired, "onwards", [rule("pass")], [rule()])
    for number in (1, 2):
        set_workload(desired, number, tier(["onwards"], ["onwards"]))
    firewall.commit()
    firewall.settle()
    assert passes(wire, 1, 2)
