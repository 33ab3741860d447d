"""Workload endpoints, judged by real packets and by what the kernel holds."""

import pytest

from tests.support.host import SILENCE, TIMEOUT, Flow, delivered, dropped, passes, run
from tests.support.updates import (
    change_ip_set,
    ip_set,
    policy,
    remove_workload,
    rule,
    tier,
    workload,
)

FAMILIES = (4, 6)


def test_a_workload_is_closed_then_enforced_then_closed(any_host):
    host = any_host
    a, b = host.plumb("a", 1), host.plumb("b", 2)
    host.start(b.update())
    assert dropped(a, b) and dropped(a, host.itself)

    web = policy("web", [rule(udp=80)])
    host.send(web, a.update(tiers=[tier(ingress=["web"])]))
    for version in FAMILIES:
        assert passes(a, b, version=version) and passes(b, a, 80, version=version)
        assert passes(host.outside, a, 80, version=version)
        assert dropped(b, a, 81, version=version)
    assert host.routes() == {a.v4: "calia", a.v6: "calia", b.v4: "calib", b.v6: "calib"}
    assert host.neighbours() == {a.v4: a.mac, a.v6: a.mac, b.v4: b.mac, b.v6: b.mac}

    host.send(remove_workload("a"))
    assert dropped(a, b) and dropped(b, a) and dropped(a, host.itself, version=6)
    assert host.routes().keys() == host.neighbours().keys() == {b.v4, b.v6}
    assert host.reports == [("b", "up"), ("a", "up"), ("a", None)]


def test_every_tier_is_walked(host):
    a = host.plumb("a", 1)
    first = policy("first", [rule("deny", udp=1), rule("pass", udp=2), rule("pass", udp=3)])
    second = policy("second", [rule(udp=1), rule(udp=2), rule(udp=4)])
    host.start(first, second, a.update(tiers=[tier("one", ["first"]), tier("two", ["second"])]))
    assert passes(host.outside, a, 2)
    assert all(dropped(host.outside, a, port) for port in (1, 3, 4))


def test_a_workload_under_deny_all_cannot_get_a_packet_out_first(host):
    host.start(in_sync=False)
    a = host.plumb("a", 1)
    assert dropped(a, host.itself) and dropped(a, host.outside)
    host.start(host.plumb("b", 2).update())
    assert dropped(a, host.itself) and dropped(a, host.outside)
    host.send(a.update(profile_ids=[]))
    assert dropped(a, host.itself) and dropped(a, host.outside)
    host.send(a.update())
    assert passes(a, host.itself) and passes(a, host.outside)


def test_an_interface_may_come_after_its_endpoint(host):
    host.start(workload("a", "calia", ["10.0.0.1"]))
    assert host.statuses["a"] == ("down", "there is no interface calia")
    a = host.plumb("a", 1)
    host.notice("a", "up")
    assert passes(host.outside, a)


def test_a_recreated_interface_gets_everything_again(host):
    old = host.plumb("a", 1)
    host.start(old.update(mac=""))
    new = host.plumb("a", 1)
    host.send()
    assert host.routes() == {new.v4: "calia", new.v6: "calia"}
    assert host.net.sysctls.read("ipv4/conf/calia/proxy_arp") == "1"
    assert passes(host.outside, new) and passes(host.outside, new, version=6)
    assert host.reports == [("a", "up")]


def test_the_old_links_late_down_event_leaves_the_new_route(host):
    old = host.plumb("a", 1)
    host.start(old.update(mac=""))
    run("ip link set calia down && ip link set calia name caliold up")
    new = host.plumb("a", 1)
    host.send()
    run("ip link set caliold down && ip link delete caliold")
    host.send()
    assert host.routes() == {new.v4: "calia", new.v6: "calia"}
    assert passes(host.outside, new)


def test_a_link_that_flaps_between_two_turns_keeps_its_routes_and_connections(host):
    a = host.plumb("a", 1)
    host.start(a.update(), cut_established=False)
    with Flow(host.outside, a) as flow:
        host.send(a.update(profile_ids=[]))
        run("ip link set calia down && ip link set calia up")
        assert host.routes() == {}
        turn = host.send()
        assert flow.flows()
    assert turn.health.repairs == 0


def test_sysctls_wait_for_the_link_to_come_up(host):
    a = host.plumb("a", 1)
    run("ip link set calia down")
    host.start(a.update())
    assert host.statuses["a"] == ("down", "its interface calia is down")
    assert host.net.sysctls.read("ipv4/conf/calia/route_localnet") == "0"
    run("ip link set calia up")
    host.notice("a", "up")
    wanted = {
        "ipv4/conf/calia/rp_filter": "1",
        "ipv4/conf/calia/route_localnet": "1",
        "ipv4/neigh/calia/proxy_delay": "0",
        "ipv4/conf/calia/proxy_arp": "1",
        "ipv4/conf/calia/forwarding": "1",
        "ipv6/conf/calia/proxy_ndp": "1",
        "ipv6/conf/calia/forwarding": "1",
        "ipv6/conf/calia/accept_ra": "0",
    }
    assert {path: host.net.sysctls.read(path) for path in wanted} == wanted


def test_neighbour_discovery_and_proxy_arp_work_under_deny_all(host):
    a = host.plumb("a", 1)
    run(f"ip route add default via {host.outside.v4}")
    a.run("ip neighbour flush dev eth0 nud permanent")
    only_80 = policy("only-80", [], [rule(udp=80)])
    host.start(only_80, a.update(mac="", profile_ids=[], tiers=[tier(egress=["only-80"])]))
    for version in FAMILIES:
        with Flow(a, host.outside, 80, version):
            assert dropped(a, host.outside, 81, version=version)


def test_a_rename_frees_the_old_interface_for_whoever_waited(host):
    a, b = host.plumb("a", 1), host.plumb("b", 2)
    host.start(workload("first", "calia", [b.v4]), workload("second", "calia", [a.v4]))
    assert host.statuses["second"] == ("error", "its interface calia is in use by test/first/eth0")
    assert host.routes() == {b.v4: "calia"}
    host.send(workload("first", "calib", [b.v4]))
    assert host.routes() == {a.v4: "calia", b.v4: "calib"}
    assert passes(a, b)
    assert host.statuses["first"].status == host.statuses["second"].status == "up"


def test_a_rename_closes_the_old_interface_and_drops_its_pending_sysctls(host):
    a = host.plumb("a", 1)
    run("ip link set calia down")
    host.start(a.update(allowed_source_prefixes=["10.0.0.0/8"]))
    host.send(workload("a", "calinew", [a.v4]))
    run("ip link set calia up")
    host.send()
    assert host.net.sysctls.read("ipv4/conf/calia/route_localnet") == "0"
    assert host.routes() == {} and dropped(a, host.itself)


@pytest.mark.parametrize("order", [("x", "y"), ("y", "x")])
def test_the_lowest_id_gets_a_contested_interface_in_any_order(host, order):
    a = host.plumb("a", 1)
    claims = {
        "x": workload("x", "calia", [a.v4], profile_ids=[]),
        "y": workload("y", "calia", [a.v4]),
    }
    host.start()
    for name in order:
        host.send(claims[name])
    assert dropped(host.outside, a)
    assert [host.statuses[name].status for name in "xy"] == ["up", "error"]
    host.send(remove_workload("x"))
    assert passes(host.outside, a)


def test_admin_down_cuts_even_open_connections(host):
    a = host.plumb("a", 1)
    host.start(a.update())
    with Flow(a, host.outside) as flow:
        host.send(a.update(state="inactive"))
        assert flow.is_cut() and host.routes() == {}
        assert host.statuses["a"] == ("down", "its state is not active")
        host.send(a.update())
        assert flow.flows()


@pytest.mark.parametrize("version", FAMILIES)
def test_the_next_holder_of_an_address_inherits_no_connection(host, version):
    a = host.plumb("a", 1)
    host.start(a.update())
    with Flow(host.outside, a, version=version) as flow:
        b = host.plumb("b", 1)
        host.send(remove_workload("a"), b.update(profile_ids=[]))
        assert host.routes()[b.address(version)] == "calib"
        with b.udp(b.address(version), 7000) as server:
            assert not delivered(flow.client, server.getsockname(), server, SILENCE)


@pytest.mark.parametrize("old_link", ["gone", "still there"])
def test_a_late_removal_leaves_the_next_holder_alone(host, old_link):
    a = host.plumb("a", 1)
    host.start(a.update(), cut_established=False)
    if old_link == "gone":
        run("ip link delete calia")
    b = host.plumb("b", 1)
    host.send(b.update())
    assert host.statuses["a"].status == ("down" if old_link == "gone" else "error")
    with Flow(host.outside, b) as flow:
        host.send(b.update(profile_ids=[]))  # Now only conntrack lets the flow through.
        host.send(remove_workload("a"))
        assert flow.flows()
    assert host.routes() == {b.v4: "calib", b.v6: "calib"}
    assert host.neighbours() == {b.v4: b.mac, b.v6: b.mac}


def test_the_old_holder_can_no_longer_use_an_address_or_its_floating_address(host):
    a, b = host.plumb("a", 1), host.plumb("b", 1)
    c = host.plumb("c", 3)
    floating = {peer.name: [{"external": "203.0.113.7", "internal": peer.v4}] for peer in (a, c)}
    host.start(a.update(ipv4_nat=floating["a"]), b.update(), c.update(ipv4_nat=floating["c"]))
    assert host.statuses["a"] == ("error", "its address 10.0.0.1 is in use by test/b/eth0")
    for version in FAMILIES:
        assert dropped(a, host.outside, version=version) and passes(
            b, host.outside, version=version
        )
    assert passes(host.outside, c, to=("203.0.113.7", 80))
    host.send(remove_workload("b"))
    assert passes(a, host.outside, version=6)


def test_a_removal_deletes_that_workloads_connections_and_no_others(host):
    a, b = host.plumb("a", 1), host.plumb("b", 2)
    host.start(a.update(), b.update())
    with Flow(a, host.outside, 1), Flow(host.outside, a, version=6), Flow(b, host.outside, 2):
        host.send(remove_workload("a"))
    left = run("conntrack -L -p udp; conntrack -L -p udp -f ipv6")
    assert f"={b.v4} " in left and f"={a.v4} " not in left and f"={a.v6} " not in left


@pytest.mark.parametrize("cut", [False, True])
def test_a_new_deny_cuts_open_connections_unless_asked_not_to(any_host, cut):
    a = any_host.plumb("a", 1)
    both = policy("p", [rule(udp=1), rule(udp=2)])
    any_host.start(both, a.update(tiers=[tier(ingress=["p"])]), cut_established=cut)
    with Flow(any_host.outside, a, 1) as kept, Flow(any_host.outside, a, 2) as denied:
        any_host.send(policy("p", [rule(udp=1)]))
        assert kept.flows()
        assert denied.is_cut() if cut else denied.flows()


@pytest.mark.parametrize(("version", "external"), [(4, "203.0.113.7"), (6, "2001:db8:f::7")])
def test_a_steady_sender_reaches_a_floating_address_once_it_exists(host, version, external):
    a, b = host.plumb("a", 1), host.plumb("b", 2)
    run(f"ip route add {external} via {host.outside.address(version)} metric 500")
    mapping = {f"ipv{version}_nat": [{"external": external, "internal": a.address(version)}]}
    host.start(b.update())
    with b.udp(b.address(version)) as client, a.udp(a.address(version), 53) as server:
        assert not delivered(client, (external, 53), server, SILENCE)
        host.send(a.update(**mapping))
        assert delivered(client, (external, 53), server, TIMEOUT)
        assert host.routes()[external] == "calia"
        host.send(a.update())
        assert not delivered(client, (external, 53), server, SILENCE)


def test_a_steady_sender_reaches_a_published_port_once_it_exists(host):
    a = host.plumb("a", 1)
    published = a.update(published_ports=[{"protocol": "udp", "host_port": 5300, "port": 53}])
    target = (host.itself.v4, 5300)
    host.start(a.update())
    with host.outside.udp(host.outside.v4) as client, a.udp(a.v4, 53) as server:
        assert not delivered(client, target, server, SILENCE)
        host.send(published)
        assert delivered(client, target, server, TIMEOUT)
        host.send(a.update())
        assert not delivered(client, target, server, SILENCE)


def test_a_workload_cannot_spoof_except_from_its_allowed_prefixes(any_host):
    host = any_host
    a, b = host.plumb("a", 1), host.plumb("b", 2)
    host.start(a.update(), b.update())
    run("sysctl -w net.ipv4.conf.all.rp_filter=2")
    forged = {4: ("10.9.0.1", "10.8.0.1", b.v4), 6: ("fd09::1", "fd08::1", b.v6)}
    for version, sources in forged.items():
        for target in (host.outside, host.itself):
            assert all(dropped(a, target, version=version, spoof=source) for source in sources)
    run("sysctl -w net.ipv4.conf.all.rp_filter=0")
    host.send(a.update(allowed_source_prefixes=["10.8.0.0/16", "fd08::/64"]))
    host.send(a.update(allowed_source_prefixes=["10.9.0.0/16", "fd09::/64"]))
    for version, (allowed, *others) in forged.items():
        assert passes(a, host.outside, version=version, spoof=allowed)
        assert all(dropped(a, host.outside, version=version, spoof=source) for source in others)


def test_a_workload_cannot_reach_the_hosts_loopback(any_host):
    a = any_host.plumb("a", 1)
    any_host.start(a.update(), workload_to_host="accept")
    a.run("ip address flush dev lo && sysctl -w net.ipv4.conf.eth0.route_localnet=1")
    with any_host.itself.udp("0.0.0.0", 80) as server, a.udp(a.v4) as client:
        assert delivered(client, (any_host.itself.v4, 80), server, TIMEOUT)
        assert not delivered(client, ("127.0.0.1", 80), server, SILENCE)


def test_workload_to_host_traffic_can_be_dropped_whatever_the_policy(host):
    a = host.plumb("a", 1)
    host.start(a.update(), workload_to_host="drop")
    assert dropped(a, host.itself) and passes(host.itself, a)


def test_other_prefixes_make_other_interfaces_workloads(host):
    a, b = host.plumb("a", 1, "tapa"), host.plumb("b", 2, "calib")
    host.start(a.update(), b.update(), interface_prefixes=("tap", "veth"))
    assert passes(host.outside, a)
    assert "must start with tap or veth" in host.statuses["b"].reason


def test_a_network_and_a_member_inside_it_are_independent(host):
    a, b = host.plumb("a", 1), host.plumb("b", 2)
    members = ["10.0.0.0/16", f"{b.v4}/32"]
    friends = policy("friends", [rule(src_ip_set_ids=["s"])])
    host.start(
        ip_set("s", members), friends, a.update(tiers=[tier(ingress=["friends"])]), b.update()
    )
    for member in members:
        host.send(change_ip_set("s", removed=[member]))
        assert passes(b, a)
        host.send(change_ip_set("s", added=[member]))
    host.send(change_ip_set("s", removed=members))
    assert dropped(b, a)


def test_turning_on_ipv6_forwarding_keeps_the_host_listening_to_its_router(host):
    host.start(host.plumb("a", 1).update())
    assert host.net.sysctls.read("ipv6/conf/all/forwarding") == "1"
    assert host.net.sysctls.read("ipv6/conf/eth0/accept_ra") == "2"
