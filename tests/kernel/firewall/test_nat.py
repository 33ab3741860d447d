import pytest

from tests.support.desired import addresses, rule, set_policy, set_workload, tier
from tests.support.wire import UDP, Packet

HOST, PEER = ("192.0.2.1", "2001:db8::1"), ("10.9.0.1", "fd09::1")
FLOATING = ("198.51.100.7", "2001:db8:f::7")


@pytest.fixture(autouse=True)
def web(desired):
    set_policy(desired, "web", [rule("allow", "udp", 80)])


def test_a_floating_address_leads_to_its_workload(wire, desired, firewall):
    four, six = (
        {"external": e, "internal": i} for e, i in zip(FLOATING, addresses(1), strict=True)
    )
    set_workload(desired, 1, tier(["web"]), ipv4_nat=[four], ipv6_nat=[six])
    firewall.commit()
    for peer, floating, own in zip(PEER, FLOATING, addresses(1), strict=True):
        arrived = wire.forward("eth0", Packet(peer, floating), "cali1")
        assert arrived[:2] == (peer, own)
        assert wire.forward("cali1", arrived.reply(), "eth0").source == floating
        assert not wire.forward("eth0", Packet(peer, floating, UDP, 81), "cali1")
        assert wire.forward("cali1", Packet(own, floating), "cali1")[:2] == (floating, own)


def test_a_published_port_obeys_policy(wire, desired, firewall):
    published = [
        {"protocol": "udp", "host_port": 8080, "port": 80},
        {"protocol": "udp", "host_port": 8081, "port": 81},
        {"protocol": "udp", "host_port": 8082, "port": 80, "host_address": "127.0.0.1"},
    ]
    set_workload(desired, 1, tier(["web"]), published_ports=published)
    firewall.commit()
    for peer, host, own in zip(PEER, HOST, addresses(1), strict=True):
        arrived = wire.forward("eth0", Packet(peer, host, UDP, 8080), "cali1")
        assert arrived[:4] == (peer, own, UDP, 80)
        assert not wire.forward("eth0", Packet(peer, host, UDP, 8081), "cali1")
        assert not wire.forward("eth0", Packet(peer, host, UDP, 8082), "cali1")
        assert wire.forward("cali1", Packet(own, host, UDP, 8080), "cali1").source != own
    assert wire.forward("eth0", Packet(PEER[0], "10.8.0.1", UDP, 8080), "eth1")
    assert not wire.forward("eth0", Packet(PEER[0], "127.0.0.1", UDP, 8082), "cali1")

    question = Packet("127.0.0.1", "127.0.0.1", UDP, 8082).with_source_port()
    assert wire.from_host(question, "cali1")[:4] == (HOST[0], "10.0.0.1", UDP, 80)

    desired.remove_workload("cali1")
    firewall.commit()
    assert wire.to_host("eth0", Packet(PEER[0], HOST[0], UDP, 8080))


def test_outgoing_nat_spares_what_stays_in_the_pools(wire, desired, firewall):
    set_workload(desired, 1)
    desired.set_pools({"10.0.0.0/16": True, "10.8.0.0/16": False})
    firewall.commit()
    assert wire.forward("cali1", Packet("10.0.0.1", "10.9.0.1"), "eth0").source == HOST[0]
    assert wire.forward("cali1", Packet("10.0.0.1", "10.8.0.1"), "eth1").source == "10.0.0.1"
    assert wire.forward("eth1", Packet("10.8.0.1", "10.9.0.1"), "eth0").source == "10.8.0.1"

    desired.set_pools({"10.0.0.0/16": False})
    firewall.commit()
    assert wire.forward("cali1", Packet("10.0.0.1", "10.9.0.1"), "eth0").source == "10.0.0.1"
