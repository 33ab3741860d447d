"""Pods and hosts, which ask a trusted server themselves."""

import os
import signal
from itertools import product

import dns.message
import dns.rrset
import pytest

from ripstop.host.addresses import pack
from tests.support import updates
from tests.support.controller import eventually
from tests.support.host import run
from tests.support.name_host import MANY, SERVERS, domains, egress, far, limited, pool

pytestmark = pytest.mark.heavy

SERVICE = {4: "198.19.255.10", 6: "2001:db8:99::ff:10"}
TO_DNS = [
    updates.rule(protocol={"name": protocol}, dst_ports=[{"first": port, "last": port}])
    for protocol, port in product(("udp", "tcp"), (53, 1053))
]
PICTURE = domains("api.example", "*.wild.example", "many.example"), egress(*TO_DNS)


def assert_learns(host, client, servers):
    for version, server in servers.items():
        for name, number, tcp in ("api.example", 1, False), ("a.b.wild.example", 2, True):
            assert host.is_closed(client, far(number, version))
            assert host.look_up(client, name, version, server, tcp=tcp) == [far(number, version)]
            assert host.is_open(client, far(number, version))
        (other,) = host.look_up(client, "other.example", version, server)
        assert host.is_closed(client, other)
        for tcp in (version == 4, version == 6):
            # Longer than a packet.
            found = host.look_up(client, "many.example", version, server, tcp=tcp, payload=4096)
            assert len(found) == len(MANY)
            assert host.is_open(client, found[-1])


def as_kube_proxy(backend):
    for family, version in ("ip", 4), ("ip6", 6):
        target = backend.v4 if version == 4 else f"[{backend.v6}]"
        run(f"nft add table {family} proxy")
        for hook in ("prerouting", "output"):
            run(f"nft add chain {family} proxy {hook} '{{type nat hook {hook} priority -100;}}'")
            to = f"meta l4proto '{{udp, tcp}}' th dport 53 dnat to '{target}:53'"
            run(f"nft add rule {family} proxy {hook} {family} daddr {SERVICE[version]} {to}")


def test_a_pod_learns_from_the_clusters_dns_behind_a_service_address(any_host):
    host = any_host
    pod, server = host.plumb("pod", 1), host.plumb("dns", 53)
    host.dnsmasq(server, [server.v4, server.v6])
    as_kube_proxy(server)
    host.start(*PICTURE, limited(pod, ""), server.update(), cluster_dns=(*SERVICE.values(),))
    assert_learns(host, pod, SERVICE)


def test_a_pod_learns_from_a_server_beyond_outgoing_nat(any_host):
    pod = any_host.plumb("pod", 1)
    any_host.start(*PICTURE, limited(pod, ""), pool("10.0.0.0/24"), pool("fd00::/64"))
    assert_learns(any_host, pod, SERVERS)


@pytest.mark.parametrize("interface", ["eth0", "*"])
def test_a_hosts_own_lookups_count_for_its_own_policy(any_host, interface):
    endpoint = updates.host_endpoint("me", interface, tiers=[updates.tier(egress=["out"])])
    any_host.start(*PICTURE, endpoint)
    assert_learns(any_host, any_host.itself, SERVERS)


def test_the_resolvers_own_questions_are_answered_under_the_hosts_domain_rules(any_host):
    host = any_host
    web = host.plumb("web", 1)
    endpoint = updates.host_endpoint("me", "*", tiers=[updates.tier(egress=["out"])])
    host.start(*PICTURE, endpoint, limited(web))
    for name, number, tcp in ("api.example", 1, False), ("a.b.wild.example", 2, True):
        assert host.look_up(web, name, tcp=tcp) == [far(number, 4)]
        assert host.is_open(web, far(number, 4))


def forged(query, address):
    answer = dns.message.make_response(query)
    answer.answer.append(dns.rrset.from_text(query.question[0].name, 60, "IN", "A", address))
    return answer.to_wire()


def test_nothing_is_learned_from_another_server_or_an_answer_to_no_question(any_host):
    host = any_host
    pod, accomplice = host.plumb("pod", 1), host.plumb("mate", 2)
    trusted, own_server, wanted = "198.19.0.53", "198.19.0.54", far(66, 4)
    host.start(*PICTURE, limited(pod, ""), accomplice.update(), cluster_dns=(trusted,))

    with host.faulty_server(own_server, lambda q: [forged(dns.message.from_wire(q), wanted)]):
        assert host.look_up(pod, "api.example", server=own_server) == [wanted]
    assert host.is_closed(pod, wanted)

    asked = dns.message.make_query("other.example", "A", id=7)
    unasked = forged(dns.message.make_query("api.example", "A", id=7), wanted)
    with host.faulty_server(trusted, lambda _: [unasked]), pod.udp(pod.v4) as client:
        client.settimeout(30)
        client.sendto(asked.to_wire(), (trusted, 53))
        assert client.recv(512) == unasked
        assert host.is_closed(pod, wanted)

    # A real question, which the server leaves open while others answer in its name.
    real = dns.message.make_query("api.example", "A")
    with host.faulty_server(trusted, lambda _: []), pod.udp(pod.v4) as client:
        client.sendto(real.to_wire(), (trusted, 53))
        for source, address in (accomplice, trusted), (accomplice, accomplice.v4), (pod, pod.v4):
            with source.udp(address, 53) as forger:
                for target in client.getsockname(), (trusted, 53):
                    forger.sendto(forged(real, wanted), target)
        assert host.look_up(pod, "api.example", server=SERVERS[4])
    assert host.is_closed(pod, wanted)


def test_dns_goes_on_when_the_agent_has_gone(any_host):
    host = any_host
    pod = host.plumb("pod", 1)
    host.start(*PICTURE, limited(pod, ""))
    host.stop()
    assert host.look_up(pod, "api.example", server=SERVERS[4]) == [far(1, 4)]
    assert host.is_closed(pod, far(1, 4))


def test_answers_are_taken_only_on_a_short_lease(host):
    pod = host.plumb("pod", 1)
    host.start(*PICTURE, limited(pod, ""))
    assert f"{pod.v4} timeout 5s" in run("nft list set ip ripstop timed-watched")


@pytest.mark.parametrize("namespace", ["", "shop"])
def test_the_flow_log_is_told_the_names_of_addresses_but_only_rules_open_them(host, namespace):
    peer = host.plumb("pod", 1)
    host.start(*PICTURE, limited(peer, namespace), flow_log="all")
    for name in ("api.example", "other.example"):
        (address,) = host.look_up(peer, name, 4, None if namespace else SERVERS[4])
        assert logged_names(host, address) == (name,)
        assert (host.is_open if name == "api.example" else host.is_closed)(peer, address)


def logged_names(host, address):
    return eventually(lambda: host.dataplane.answers.names_of(pack(address), 0))


def test_the_flow_log_gets_copies_of_answers_with_no_domain_rule_in_force(any_host):
    host = any_host
    pod, server = host.plumb("pod", 1), host.plumb("dns", 53)
    host.dnsmasq(server, [server.v4, server.v6])
    as_kube_proxy(server)
    host.start(pod.update(), server.update(), cluster_dns=(*SERVICE.values(),), flow_log="all")
    for version in (4, 6):
        for client, servers, name, tcp in (
            (pod, SERVICE, "api.example", False),
            (pod, SERVICE, "many.example", True),
            (host.itself, SERVERS, "other.example", False),
            (host.itself, SERVERS, "www.example", True),
        ):
            found = host.look_up(client, name, version, servers[version], tcp=tcp)
            assert logged_names(host, found[-1]) == (name,)

    os.kill(stopped := host.resolver_pid(), signal.SIGSTOP)
    try:
        assert host.look_up(pod, "wild.example", server=SERVICE[4]) == [far(3, 4)]
    finally:
        os.kill(stopped, signal.SIGCONT)


def test_a_copied_answer_opens_nothing_and_a_strangers_is_not_logged(host):
    ruled, free, stranger = host.plumb("ruled", 1), host.plumb("free", 2), "198.19.0.54"
    pools = pool("10.0.0.0/24"), pool("fd00::/64")
    host.start(*PICTURE, limited(ruled, ""), free.update(), *pools, flow_log="all")
    with host.faulty_server(stranger, lambda q: [forged(dns.message.from_wire(q), far(66, 4))]):
        assert host.look_up(free, "api.example", server=stranger) == [far(66, 4)]
    (address,) = host.look_up(free, "api.example", server=SERVERS[4])
    assert logged_names(host, address) == ("api.example",)
    assert host.is_closed(ruled, address)
    assert not host.dataplane.answers.names_of(pack(far(66, 4)), 0)
