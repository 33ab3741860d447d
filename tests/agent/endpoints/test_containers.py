"""A container does not get round its host's policy. A pod keeps Calico's verdicts."""

import pytest

from ripstop.kernel.firewall import drop_counts
from ripstop.messages import dataplane_pb2 as pb
from ripstop.messages.names import INTERNAL_ADDRESSES
from tests.support import updates
from tests.support.host import Peer, dropped, passes, run


def published(*host_ports, address=""):
    return [
        {"protocol": "udp", "host_port": port, "port": 80, "host_address": address}
        for port in host_ports
    ]


def host_policy(*rules, interface="*"):
    tiers = [updates.tier(ingress=["host"])]
    endpoint = updates.host_endpoint("me", interface, tiers=tiers, profile_ids=["open"])
    return updates.policy("host", rules), endpoint


def at(host, port, version=4):
    return {"to": (host.itself.address(version), port), "version": version}


def test_the_outside_reaches_only_published_ports(any_host):
    host = any_host
    db, client, pod = host.plumb("db", 1), host.plumb("client", 2), host.plumb("pod", 3)
    ports = published(8080) + published(8081, address="127.0.0.1")
    host.start(
        updates.ip_set(INTERNAL_ADDRESSES, [client.v4, client.v6]),
        db.update(is_container=True, published_ports=ports),
        client.update(is_container=True),
        pod.update(),
    )
    for version in (4, 6):
        assert passes(host.outside, db, **at(host, 8080, version))
        assert dropped(host.outside, db, **at(host, 8081, version))
        assert dropped(host.outside, db, version=version)
        assert passes(client, db, version=version)
        assert passes(host.outside, pod, version=version)
    assert drop_counts()["unpublished"] == 2
    host.send(updates.change_ip_set(INTERNAL_ADDRESSES, [host.outside.v4], [client.v4]))
    assert passes(host.outside, db)
    assert dropped(client, db)


@pytest.mark.parametrize("interface", ["*", "eth0"])
def test_a_published_port_is_the_hosts_until_a_policy_selects_the_container(any_host, interface):
    host, web = any_host, any_host.plumb("web", 1)
    fields = {"is_container": True, "published_ports": published(8080, 8081)}
    rules = updates.rule(udp=8080), updates.rule(udp=80)
    host.start(*host_policy(*rules, interface=interface), web.update(**fields))
    for version in (4, 6):
        assert passes(host.outside, web, **at(host, 8080, version))
        assert dropped(host.outside, web, **at(host, 8081, version))
    own = updates.policy("web", [updates.rule(udp=80)])
    host.send(own, web.update(tiers=[updates.tier(ingress=["web"])], **fields))
    assert passes(host.outside, web, **at(host, 8081))
    host.send(web.update(**fields | {"is_container": False}))
    assert passes(host.outside, web, **at(host, 8081))


def test_rules_for_a_published_port_follow_their_sets_and_the_hosts_addresses(any_host):
    host, web = any_host, any_host.plumb("web", 1)
    named = {"id": "http", "members": [f"{host.itself.v4},udp:8081"], "type": "ADDRESS_AND_PORT"}
    host.start(
        updates.ip_set("front", []),
        pb.ToDataplane(ipset_update=named),
        *host_policy(
            updates.rule(udp=8080, dst_ip_set_ids=["front"]),
            updates.rule(dst_named_port_ip_set_ids=["http"]),
        ),
        web.update(is_container=True, published_ports=published(8080, 8081)),
    )
    assert passes(host.outside, web, **at(host, 8081))
    assert dropped(host.outside, web, **at(host, 8080))
    host.send(updates.change_ip_set("front", ["192.0.2.0/28"]))
    assert passes(host.outside, web, **at(host, 8080))
    run("ip addr add 192.0.2.9/24 dev eth0; ip addr add 192.0.2.99/24 dev eth0")
    host.send()
    assert passes(host.outside, web, to=("192.0.2.9", 8080))
    assert dropped(host.outside, web, to=("192.0.2.99", 8080))
    assert dropped(host.outside, web, to=("192.0.2.9", 8081))


@pytest.mark.parametrize("interface", ["*", "eth0"])
def test_a_containers_calls_to_its_host_are_judged(any_host, interface):
    host, container, pod = any_host, any_host.plumb("c", 1), any_host.plumb("pod", 2)
    run("ip link set lo up; ip addr add 198.18.0.1/32 dev lo")
    host.start(*host_policy(updates.rule(udp=80), interface=interface), pod.update())
    host.send(container.update(is_container=True))
    for version in (4, 6):
        assert passes(container, host.itself, 80, version=version)
        assert dropped(container, host.itself, 81, version=version)
        assert passes(pod, host.itself, 81, version=version)
        assert passes(host.itself, container, 81, version=version)
    loopback = Peer(host.itself.namespace, "198.18.0.1", "")
    assert passes(container, loopback, 80)
    assert dropped(container, loopback, 81)


@pytest.mark.parametrize(("address", "open_in", "closed_in"), [("0.0.0.0", 4, 6), ("::", 6, 4)])
def test_an_unspecified_address_publishes_in_its_own_family(host, address, open_in, closed_in):
    web = host.plumb("web", 1)
    host.start(web.update(is_container=True, published_ports=published(8080, address=address)))
    assert passes(host.outside, web, **at(host, 8080, open_in))
    assert dropped(host.outside, web, **at(host, 8080, closed_in))
