"""A host endpoint polices what it names, however the host's interfaces are put together.

The kernels that run these may lack bonds, VLANs and VRFs, so tests/machines/ has those.
"""

import os

import pytest

from tests.support.host import Peer, dropped, passes, run
from tests.support.updates import host_endpoint, policy, remove_host_endpoint, rule, tier

WEB = policy("web", [rule(udp=80)], [rule(udp=80)])
WEB_TIERS = [tier(ingress=["web"], egress=["web"])]
VIP = "203.0.113.9", "2001:db8:9::9"


def is_policed(outside, inside, versions=(4, 6)):
    return all(
        passes(*ends, 80, version=version) and dropped(*ends, 81, version=version)
        for version in versions
        for ends in ((outside, inside), (inside, outside))
    )


def move_address_up(host, add):
    """From eth0 to the interface `upper`, which `add` makes."""
    run(f"ip address flush dev eth0; {add}; ip link set upper up")
    run("ip address add 192.0.2.1/24 dev upper; sysctl -qw net.ipv4.conf.eth0.arp_ignore=1")
    host.outside.run("ip neighbour flush dev eth0 nud permanent")
    host.send()


def bridge(host):
    move_address_up(host, "ip link add upper type bridge; ip link set eth0 master upper")


def test_a_bridges_port_is_policed_on_the_bridge(any_host):
    host = any_host
    host.start(WEB, host_endpoint("h", "eth0", tiers=WEB_TIERS))
    bridge(host)
    assert is_policed(host.outside, host.itself, [4]) and host.statuses["h"].status == "up"

    host.send(host_endpoint("z", "upper", profile_ids=["open"]))
    assert host.statuses["h"] == ("error", "the interface upper is governed by z")
    host.send(host_endpoint("z", "upper", tiers=WEB_TIERS))
    assert host.statuses["h"].status == host.statuses["z"].status == "up"


def test_forward_policy_on_one_of_several_ports_is_an_error(host):
    host.start(WEB, host_endpoint("h", "eth0", forward_tiers=WEB_TIERS))
    bridge(host)
    assert host.statuses["h"].status == "up"
    run("ip link add vm0 master upper type veth")
    host.notice("h", "error")
    assert "misses what upper switches" in host.statuses["h"].reason


def test_a_stacked_interface_is_policed_unless_it_has_an_endpoint(host):
    host.start(WEB, host_endpoint("h", "eth0", tiers=WEB_TIERS))
    move_address_up(host, "ip link add link eth0 name upper type macvlan")
    assert is_policed(host.outside, host.itself, [4])
    for interface in ("upper", "*"):
        host.send(host_endpoint("z", interface, profile_ids=["open"]))
        assert passes(host.outside, host.itself, 81) and host.statuses["h"].status == "up"
    host.send(host_endpoint("z", "*", profile_ids=["open"], generated=True))
    assert dropped(host.outside, host.itself, 81)


@pytest.mark.parametrize("interface", ["", "lo"])
def test_an_address_on_loopback_is_policed_on_every_interface(any_host, interface):
    host = any_host
    vip = Peer(host.itself.namespace, *VIP)
    run(f"ip address add {vip.v4}/32 dev lo; ip address add {vip.v6}/128 dev lo nodad")
    expected = {"expected_ipv4_addrs": [vip.v4], "expected_ipv6_addrs": [vip.v6]}
    host.start(WEB, host_endpoint("h", interface, tiers=WEB_TIERS, **expected))
    assert is_policed(host.outside, vip) and host.statuses["h"].status == "up"
    assert passes(host.outside, host.itself, 81)
    assert dropped(vip, vip, 81) if interface else passes(vip, vip, 81)
    if host.backend == "nftables":
        run("nft flush ruleset")
        assert dropped(host.outside, vip, 81) and passes(host.outside, host.itself, 81)
    host.send(remove_host_endpoint("h"))
    assert passes(host.outside, vip, 81)


def test_an_address_on_loopback_must_pass_the_uplinks_endpoint_too(host):
    vip = Peer(host.itself.namespace, *VIP)
    run(f"ip address add {vip.v4}/32 dev lo")
    uplink = policy("uplink", [rule(udp=80), rule(udp=81)])
    own = policy("own", [rule(udp=80), rule(udp=82)])
    early = policy("early", [rule("deny", udp=80)], pre_dnat=True)
    fields = {"expected_ipv4_addrs": [vip.v4], "tiers": [tier(ingress=["own"])]}
    host.start(
        *(uplink, own, early),
        host_endpoint("a", "eth0", tiers=[tier(ingress=["uplink"])]),
        host_endpoint("h", **fields),
    )
    assert passes(host.outside, vip, 80)
    assert dropped(host.outside, vip, 81) and dropped(host.outside, vip, 82)
    host.send(host_endpoint("h", pre_dnat_tiers=[tier(ingress=["early"])], **fields))
    assert dropped(host.outside, vip, 80) and passes(host.outside, host.itself, 80)


def test_an_altname_names_its_interface(host):
    long = "enp59s0f1np1v12-uplink"
    host.start(WEB, host_endpoint("h", long, tiers=WEB_TIERS))
    assert host.statuses["h"] == ("error", f"there is no interface {long}")
    run(f"ip link property add dev eth0 altname {long} altname enp1s0")
    host.notice("h", "up")
    assert is_policed(host.outside, host.itself)
    host.send(host_endpoint("h", "enp1s0", tiers=WEB_TIERS))
    assert is_policed(host.outside, host.itself) and host.statuses["h"].status == "up"


MATCHED = ["lan+1", "-x", "#a;b$(c)", "lân", "a*b"]
UNMATCHED = ["lan+", 'a"b', "*", "!", os.fsdecode(b"l\xffn")]


def test_an_interface_of_any_name_is_policed(any_host):
    host = any_host
    host.start(WEB, host_endpoint("h", expected_ipv4_addrs=[host.itself.v4], tiers=WEB_TIERS))
    index = host.net.links.get("eth0").index
    neighbours = [each for each in host.net.neighbours.all() if each.ip == host.outside.v4]
    for name in MATCHED + UNMATCHED:
        host.net.links.change(index, up=False)
        host.net.links.change(index, name=name)
        host.net.links.change(index, up=True)
        host.net.neighbours.replace(*neighbours)
        host.net.links.get(name)  # The kernel then acts on the carrier at once.
        host.outside.run("ip link show eth0; ip neighbour flush dev eth0 nud permanent")
        host.notice("h", "up" if name in MATCHED else "error")
        host.send()
        assert is_policed(host.outside, host.itself, [4]), name
        assert name in MATCHED or f"can name the interface {name!r}" in host.statuses["h"].reason
