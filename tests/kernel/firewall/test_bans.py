import random
import re
from ipaddress import ip_address, ip_network

import pytest

from ripstop.host.addresses import pack
from ripstop.host.interfaces import Bridge, HostInterfaces
from ripstop.kernel.firewall import drop_counts
from ripstop.messages.names import INTERNAL_ADDRESSES
from ripstop.rules.form import Hook
from tests.support import desired as say
from tests.support.wire import UDP, Packet, run

HOST, HOST6 = "192.0.2.1", "2001:db8::1"


def reaches(wire, source, entry="eth0"):
    return wire.to_host(entry, Packet(source, HOST6 if ":" in source else HOST))


def test_random_edits_ban_exactly_their_networks(wire, desired, firewall, start, backend):
    rng = random.Random(0)
    senders = [f"10.9.{rng.randrange(4)}.{rng.randrange(1, 255)}" for _ in range(8)]
    senders += [f"fd09::{rng.randrange(1, 1024):x}" for _ in range(8)]
    nets = [
        str(ip_network((each, ip_address(each).max_prefixlen - bits), strict=False))
        for each in senders
        for bits in (0, 3, 8)
    ]
    lists, denied = {"a": set(), "b": set()}, 0
    for _ in range(6):
        for name in rng.sample(sorted(lists), rng.randint(1, 2)):
            lists[name] = set(rng.sample(nets, rng.choice((0, 4, 9))))
            desired.bans.replace(name, lists[name])
        firewall.commit()
        banned = list(map(ip_network, lists["a"] | lists["b"]))
        expected = [not any(ip_address(each) in net for net in banned) for each in senders]
        assert [reaches(wire, each) for each in senders] == expected
        denied += expected.count(False)
    assert firewall.repair() == []
    assert drop_counts(backend)["banned"] == denied > 0


def test_an_open_connection_is_cut_both_ways(wire, desired, firewall):
    say.set_workload(desired, 1)
    workload = say.addresses(1)[0].partition("/")[0]
    desired.bans.replace("list", ["10.9.7.7"])
    firewall.commit()
    theirs, ours = (
        Packet(*ends, source_port=999) for ends in [("10.9.0.5", workload), (workload, "10.9.0.5")]
    )

    def passing():
        return [
            bool(wire.forward(*way))
            for way in (
                ("eth0", theirs, "cali1"),
                ("cali1", theirs.reply(), "eth0"),
                ("cali1", ours, "eth0"),
                ("eth0", ours.reply(), "cali1"),
            )
        ]

    assert passing() == passing() == [True] * 4
    desired.bans.change("list", ["10.9.0.5"], [])
    firewall.commit()
    assert passing() == [False, False, True, True]
    desired.bans.change("list", [], ["10.9.0.5"])
    firewall.commit()
    assert passing() == [True] * 4


def test_a_ban_comes_before_a_published_port(wire, desired, firewall):
    published = [{"protocol": "udp", "host_port": 8080, "port": 80}]
    say.set_workload(desired, 1, published_ports=published)
    firewall.commit()
    for peer, other, host in (("10.9.0.5", "10.9.0.6", HOST), ("fd09::5", "fd09::6", HOST6)):
        opened = Packet(peer, host, UDP, 8080, source_port=999)
        arrived = wire.forward("eth0", opened, "cali1")
        assert wire.forward("cali1", arrived.reply(), "eth0")
        desired.bans.replace("list", [peer])
        firewall.commit()
        assert not wire.forward("eth0", opened, "cali1")
        assert not wire.forward("cali1", arrived.reply(), "eth0")
        assert not wire.forward("eth0", Packet(peer, host, UDP, 8080), "cali1")
        assert wire.forward("eth0", Packet(other, host, UDP, 8080), "cali1")


def test_the_clusters_own_addresses_are_spared(wire, desired, firewall):
    desired.bans.replace("bogons", ["10.0.0.0/8", "fd00::/8"])
    desired.set_host_addresses(["10.9.0.2", "fd09::2"])
    desired.set_pools({"10.9.1.0/24": False})
    say.set_members(desired, INTERNAL_ADDRESSES, "10.9.0.3")
    desired.set_interfaces(HostInterfaces({pack(HOST): "lo"}, {"eth1": Bridge.DOCKER}))
    firewall.commit()
    assert all(reaches(wire, each) for each in ("10.9.0.2", "fd09::2", "10.9.1.9", "10.9.0.3"))
    assert reaches(wire, "10.8.0.9", "eth1")
    assert not reaches(wire, "10.9.0.4") and not reaches(wire, "fd09::4")


def test_one_more_network_is_one_more_element(netns, desired, start, backend, caplog):
    firewall = start(desired)
    desired.bans.replace("list", [f"10.9.{n}.0/24" for n in range(200)])
    firewall.commit()
    firewall.settle()
    desired.bans.change("list", ["10.9.222.0/24"], [])
    with caplog.at_level("DEBUG"):
        firewall.commit()
        firewall.settle()
    if backend == "nftables":
        written = [line for line in caplog.messages if "banned-" in line]
        assert [line.partition("-banned-")[2] for line in written] == ["24 { 10.9.222.0 }"] * 2
    else:
        assert run("ipset save").count("10.9.222.0/24") == 2


@pytest.mark.parametrize("backend", ["iptables-nft"])
def test_banks_call_no_shared_chain_that_a_rollback_would_delete(netns, desired, firewall):
    desired.bans.replace("list", ["10.9.7.7"])
    firewall.commit()
    saved = run("iptables-nft-save")
    known = {f"drop-{why}" for why in ("policy", "closed", "spoofed", "invalid", "tunnel")}
    assert "drop-banned" in saved
    assert set(re.findall(r"^:RS-(?![ab]-)(\S+)", saved, re.M)) <= {*known, *Hook}
