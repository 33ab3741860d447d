"""Host endpoints, judged by real packets."""

import socket

from ripstop.host.failsafes import Failsafe
from tests.support.host import TIMEOUT, Flow, Peer, delivered, dropped, passes, run
from tests.support.ipvs import stand_in, stand_in_for_the_match
from tests.support.updates import (
    host_endpoint,
    policy,
    remove_host_endpoint,
    remove_workload,
    rule,
    tier,
    workload,
)

WEB = policy("web", [rule(udp=80)], [rule(udp=80)])
WEB_TIERS = [tier(ingress=["web"], egress=["web"])]


def second_uplink(host):
    near = Peer(host.itself.namespace, "198.51.100.1", "2001:db8:1::1")
    return near, host.add_uplink("eth1", near, "198.51.100.2", "2001:db8:1::2")


def connects(source, destination, port):
    with destination.namespace.entered():
        server = socket.create_server((destination.v4, port))
    with server, source.namespace.entered(), socket.socket() as client:
        client.settimeout(TIMEOUT)
        return client.connect_ex((destination.v4, port)) == 0


def test_a_named_interface_is_policed_and_the_others_are_not(any_host):
    host = any_host
    near, far = second_uplink(host)
    host.start(WEB, host_endpoint("h", "eth0", tiers=WEB_TIERS))
    for version in 4, 6:
        for ends in (host.outside, host.itself), (host.itself, host.outside):
            assert passes(*ends, 80, version=version) and dropped(*ends, 81, version=version)
    assert passes(far, near, 81)
    host.send(remove_host_endpoint("h"))
    assert passes(host.outside, host.itself, 81)
    assert host.reports == [("h", "up"), ("h", None)]


def test_an_interface_named_before_it_exists_is_policed_from_its_first_packet(host):
    host.start(WEB, host_endpoint("h", "eth1", tiers=WEB_TIERS))
    assert host.statuses["h"] == ("error", "there is no interface eth1")
    near, far = second_uplink(host)
    assert dropped(far, near, 81) and passes(far, near, 80)
    host.notice("h", "up")
    run("ip link set eth1 down")
    host.notice("h", "down")


def test_an_endpoint_follows_its_expected_address(host):
    near, far = second_uplink(host)
    host.start(host_endpoint("h", expected_ipv6_addrs=["2001:DB8:9:0::9"]))
    assert host.statuses["h"] == ("error", "no interface has any of its expected addresses")
    run("ip address add 2001:db8:9::9/128 dev eth0 nodad")
    host.notice("h", "up")
    assert dropped(host.outside, host.itself) and passes(far, near)
    run(
        "ip address add 2001:db8:9::9/128 dev eth1 nodad; ip address del 2001:db8:9::9/128 dev eth0"
    )
    host.send()
    assert passes(host.outside, host.itself) and dropped(far, near)


def test_an_address_on_a_workloads_interface_binds_nothing(host):
    a = host.plumb("a", 1)
    host.start(a.update(), host_endpoint("h", expected_ipv4_addrs=["203.0.113.9"]))
    run("ip address add 203.0.113.9/32 dev calia")
    host.send()
    assert host.statuses["h"].status == "error"
    run("ip address del 203.0.113.9/32 dev calia")  # The kernel drops the link's routes with it.
    host.send()
    assert passes(host.outside, a)


def test_the_lowest_name_wins_and_the_wildcard_takes_the_rest(host):
    near, far = second_uplink(host)
    host.start(
        WEB,
        host_endpoint("b", "eth0"),
        host_endpoint("a", expected_ipv4_addrs=[host.itself.v4], profile_ids=["open"]),
        host_endpoint("0", "*", tiers=WEB_TIERS),
    )
    assert host.statuses["b"] == ("error", "the interface eth0 is governed by a")
    assert passes(host.outside, host.itself, 81)
    assert passes(far, near, 80) and dropped(far, near, 81)
    host.send(remove_host_endpoint("a"))
    assert host.statuses["b"].status == "up" and dropped(host.outside, host.itself, 80)


def test_forwarded_traffic_meets_only_forward_policy(any_host):
    host = any_host
    a = host.plumb("a", 1)
    host.start(WEB, a.update(), host_endpoint("h", "eth0"))
    assert passes(host.outside, a, 81)
    host.send(host_endpoint("h", "eth0", forward_tiers=WEB_TIERS))
    for ends in (host.outside, a), (a, host.outside):
        assert passes(*ends, 80) and dropped(*ends, 81)


def test_pre_dnat_policy_sees_the_original_port(any_host):
    host = any_host
    a = host.plumb("a", 1)
    ports = [{"protocol": "udp", "host_port": port, "port": 80} for port in (8080, 8081)]
    host.start(
        policy("early", [rule("deny", udp=8081)], pre_dnat=True),
        a.update(published_ports=ports),
        host_endpoint("h", "eth0", pre_dnat_tiers=[tier(ingress=["early"])]),
    )
    assert passes(host.outside, a, 80, to=(host.itself.v4, 8080))
    assert dropped(host.outside, a, 80, to=(host.itself.v4, 8081))


def test_untracked_policy_admits_without_a_conntrack_entry(any_host):
    host = any_host
    raw = policy("raw", [rule(udp=11211)], untracked=True)
    host.start(raw, host_endpoint("h", "eth0", untracked_tiers=[tier(ingress=["raw"])]))
    assert passes(host.outside, host.itself, 11211) and dropped(host.outside, host.itself, 80)
    assert "11211" not in run("conntrack -L")


def test_failsafes_outrank_a_deny_and_can_be_limited_to_a_network(any_host):
    host = any_host
    deny = policy("deny", [rule("deny")], [rule("deny")])
    host.start(
        deny,
        host_endpoint("h", "*", tiers=[tier(ingress=["deny"], egress=["deny"])]),
        failsafe_inbound=(Failsafe.parse("udp:192.0.2.0/24:1"), Failsafe.parse("udp:10.0.0.0/8:2")),
    )
    assert passes(host.outside, host.itself, 1) and dropped(host.outside, host.itself, 2)
    assert passes(host.itself, host.outside, 53) and dropped(host.outside, host.itself, 53)
    run("ip -6 neighbour flush dev eth0 nud permanent")
    assert passes(host.itself, host.outside, 53, version=6)


def test_ssh_and_the_controller_link_stay_up_across_a_restart(host):
    picture = [WEB, host_endpoint("h", "eth0", tiers=WEB_TIERS)]
    settings = {"failsafe_preset": "calico", "failsafe_outbound": (Failsafe("tcp", 7443),)}
    host.start(*picture, **settings)
    with Flow(host.outside, host.itself, 80) as session:
        for step in (
            host.stop,
            lambda: host.start(in_sync=False),
            lambda: host.start(*picture, **settings),
        ):
            step()
            assert session.flows() and dropped(host.outside, host.itself, 81)
            assert connects(host.outside, host.itself, 22)
            assert connects(host.itself, host.outside, 7443)


def test_a_bad_host_endpoint_closes_its_interface_but_for_failsafes(host):
    bad = host_endpoint("h", "eth0", profile_ids=["open"], expected_ipv4_addrs=["nonsense"])
    host.start(bad, host_endpoint("w", "calia"), host_endpoint("q", 'eth0" accept'))
    assert host.statuses["h"] == ("error", "'nonsense' is not an IPv4 address")
    assert "is a workload's interface" in host.statuses["w"].reason
    assert "is not an interface name" in host.statuses["q"].reason
    assert dropped(host.outside, host.itself) and passes(host.itself, host.outside, 53)


def test_with_ipvs_a_service_address_is_not_the_host(any_host, monkeypatch):
    """IPVS itself is not needed: a socket on the service address takes the same way in."""
    services = {(socket.inet_aton("10.96.0.1"), socket.IPPROTO_UDP, 80): set()}
    stand_in_for_the_match(monkeypatch)
    monkeypatch.setattr("ripstop.agent.endpoints.ipvs.virtual_services", lambda: services)
    host = any_host
    a = host.plumb("a", 1)
    stand_in()
    host.start(a.update(), workload_to_host="drop")
    with host.itself.udp("0.0.0.0", 80) as server, a.udp(a.v4) as client:
        run("ip link add kube-ipvs0 type bridge && ip address add 10.96.0.1/32 dev kube-ipvs0")
        host.send()
        assert delivered(client, ("10.96.0.1", 80), server, TIMEOUT)
    assert dropped(a, host.itself)
    run("ip link delete kube-ipvs0 && ip address add 10.96.0.1/32 dev lo")
    host.send()
    assert dropped(a, Peer(host.itself.namespace, "10.96.0.1", ""))


def test_an_endpoint_without_a_mark_is_closed_until_one_is_released(host):
    run("ip link add kube-ipvs0 type bridge")
    names = [f"w{number}" for number in range(12)]
    host.start(*(workload(name, f"cali{name}") for name in names), mark_mask=0xFF000000)
    starved = [name for name in names if host.statuses[name].status == "error"]
    assert starved and "mark" in host.statuses[starved[0]].reason
    host.send(*(remove_workload(name) for name in names if name != starved[0]))
    assert host.statuses[starved[0]].status == "down"
