import random
import socket
import threading
from contextlib import contextmanager, suppress

import dns.message
import dns.rcode
import dns.rrset
import pytest

from benchmarks.processes import rss_mib
from ripstop.kernel.firewall import expiring
from ripstop.rules.dns import RESOLVER
from tests.support import updates
from tests.support.dnsmasq import ask, client_socket
from tests.support.host import wait_for
from tests.support.name_host import SERVERS, domains, egress, far, limited

pytestmark = pytest.mark.heavy

FAULTY = "198.19.0.53"


def started(host, **settings):
    web = host.plumb("web", 1)
    host.start(domains("*.example"), egress(), limited(web), **settings)
    return web


def test_malformed_questions_harm_nobody(host):
    web = started(host)
    assert host.look_up(web, "api.example")
    pid, query = host.resolver_pid(), dns.message.make_query("api.example", "A").to_wire()
    pointer_loop = query[:12] + b"\xc0\x0c\0\1\0\1"
    with client_socket(web.namespace, RESOLVER[4]) as client:
        client.settimeout(30)
        client.connect((RESOLVER[4], 53))
        for unanswered in (b"", query[:5], query + bytes(9000), query[:2] + b"\x80" + query[3:]):
            client.send(unanswered)
        for malformed in (query[:-1], pointer_loop, query[:5] + b"\2" + query[6:]):
            client.send(malformed)
            assert dns.message.from_wire(client.recv(512)).rcode() == dns.rcode.FORMERR
    for sent in (b"\xff\xff", b"\0\0", b"\0\x20abc"):
        with client_socket(web.namespace, RESOLVER[4], socket.SOCK_STREAM) as client:
            client.settimeout(30)
            client.connect((RESOLVER[4], 53))
            client.sendall(sent)
            client.shutdown(socket.SHUT_WR)
            assert client.recv(512) == b""
    assert host.look_up(web, "other.example", tcp=True)
    assert host.resolver_pid() == pid


def reply(query, *records):
    answer = dns.message.make_response(query)
    for owner, kind, value in map(str.split, records):
        answer.answer.append(dns.rrset.from_text(owner, 60, "IN", kind, value))
    return answer.to_wire()


def test_only_a_whole_answer_to_the_question_opens_anything(host):
    web, bad, good = started(host, dns_upstreams=(FAULTY,)), far(66, 4), far(67, 4)

    def respond(wire):
        query = dns.message.from_wire(wire)
        name = query.question[0].name.to_text()
        opening = reply(query, f"{name} A {bad}")
        another = dns.message.make_query("b.example", "A", id=query.id)
        wrong_id = bytes([opening[0] ^ 1]) + opening[1:]
        yield from (b"junk", wrong_id, reply(another, f"b.example. A {bad}"))
        yield {
            "loop.example.": reply(query, f"{name} CNAME a.test.", f"a.test. CNAME {name}"),
            "cut.example.": opening[:7] + b"\2" + opening[8:],
            "alias.example.": reply(query, f"{name} CNAME cdn.test."),
            "cdn.test.": reply(query, f"cdn.test. A {good}", f"c.example. A {bad}"),
        }[name]

    with host.faulty_server(FAULTY, respond):
        assert host.look_up(web, "loop.example") == []
        with pytest.raises(dns.exception.FormError):
            host.look_up(web, "cut.example")
        assert host.look_up(web, "cdn.test")
        assert host.is_closed(web, good)
        # A client that follows a CNAME by asking again.
        assert host.look_up(web, "alias.example") == []
        assert host.look_up(web, "cdn.test")
    assert host.is_open(web, good)
    assert host.is_closed(web, bad)


def test_a_dead_upstream_gives_way_to_the_next_or_to_a_failure(host):
    web = started(host, dns_upstreams=(FAULTY, SERVERS[4]))
    heard = []
    with host.faulty_server(FAULTY, lambda query: heard.append(query) or ()):
        for _ in range(3):
            assert host.look_up(web, "api.example") == [far(1, 4)]
    assert len(heard) == 1
    host.server.daemon.kill()
    for tcp in (False, True):
        assert ask(web.namespace, RESOLVER[4], "api.example", tcp=tcp).rcode() == dns.rcode.SERVFAIL


@contextmanager
def flooding(peer, sent):
    """Questions for names that are all allowed, each with an address of its own."""
    chance, done = random.Random(1), threading.Event()

    def flood(client):
        while not done.wait(0.001) and len(sent) < 200_000:
            for _ in range(50):
                label = f"198-18-{chance.randrange(128, 256)}-{chance.randrange(256)}".encode()
                name = bytes([len(label)]) + label + b"\3any\7example\0"
                with suppress(OSError):
                    client.send(b"id\1\0\0\1" + bytes(6) + name + b"\0\1\0\1")
                sent.append(label)

    with client_socket(peer.namespace, RESOLVER[4]) as client:
        client.connect((RESOLVER[4], 53))
        thread = threading.Thread(target=flood, args=[client])
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()


def patiently(host, peer, name):
    with suppress(dns.exception.Timeout):
        return host.look_up(peer, name, seconds=0.2)
    return None


@pytest.mark.parametrize("upstream", [SERVERS[4], FAULTY], ids=["answering", "silent"])
def test_a_flood_costs_bounded_memory_and_holds_up_no_policy(host, upstream, monkeypatch):
    monkeypatch.setattr(expiring, "MAX_MEMBERS", 100)
    web, calm, sent = started(host, dns_upstreams=(upstream,)), host.plumb("calm", 2), []
    host.send(limited(calm), updates.ip_set("names:workloads", ["db.shop=10.7.0.1"]))
    assert host.look_up(calm, "db")
    pid = host.resolver_pid()
    before = rss_mib(pid)
    with host.faulty_server(FAULTY, lambda _: ()), flooding(web, sent):
        for port in range(100, 105):
            wait_for(lambda: len(sent) > (port - 99) * 5000)  # noqa: B023
            host.send(egress(updates.rule(udp=port)))
            assert host.is_open(calm, SERVERS[4], port)
            assert host.is_closed(calm, SERVERS[4], port - 1)
        wait_for(lambda: patiently(host, calm, "db"))
    assert rss_mib(pid, "VmHWM") < before + 10
    learned = host.itself.run("nft list ruleset").count("198.18.")
    # A domain has a second set, of the addresses that open connections may keep.
    assert learned == 0 if upstream == FAULTY else 0 < learned <= 2 * 101
