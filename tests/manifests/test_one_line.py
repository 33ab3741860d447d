import random

import pytest

from ripstop.manifests import Document, loads, to_yaml
from ripstop.manifests.hosts import wildcard_host_endpoint
from ripstop.manifests.one_line import OneLineRule, documents, protection
from ripstop.manifests.one_line_words import end, ports, ports_as_text
from ripstop.policy import Cluster, explain

HOST = wildcard_host_endpoint("h", {}, ["192.0.2.2", "2001:db8::2"], "test")
PORTS = ["80/tcp", "53", "6000:6007/udp", "ping", "icmp", "esp", "tcp", "9/sctp", "protocol/1"]
ENDS = ["any", "hosts", "host:h", "app=db,env=prod", "10.0.0.1/8,::1", "a in {'b', 'c'}"]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("443,80/TCP", "80,443/tcp"),
        ("80, 443/tcp", "80,443/tcp"),
        ("tcp/80 http", "80/tcp"),
        ("80/tcp,53/udp", "80/tcp 53/udp"),
        ("8000-8100/udp", "8000:8100/udp"),
        ("53/tcp 53/udp", "53"),
        ("OpenSSH", "22/tcp"),
        ("dns/udp", "53/udp"),
        ("tcp 80/tcp", "tcp"),
    ],
)
def test_spellings_of_ports(written, meant):
    assert ports_as_text(ports(written)) == meant


def test_a_rule_reads_back_from_its_yaml():
    rng = random.Random(1)
    for _ in range(100):
        rule = OneLineRule(
            rng.choice(["allow", "deny"]),
            ports(" ".join(rng.sample(PORTS, rng.randrange(4)))),
            end(rng.choice(ENDS)),
            end(rng.choice(ENDS)),
            out=rng.random() < 0.5,
            comment=rng.choice(["", "it's: #1"]),
            is_default=rng.random() < 0.2,
        )
        (read,) = loads(to_yaml([rule.document(2.5).body])).documents
        assert OneLineRule.of(read) == rule


def test_an_edited_rule_is_not_taken_for_what_it_was():
    body = OneLineRule("allow", ports("80/tcp")).document(1).body
    body["spec"]["ingress"][0]["destination"]["ports"] = [81]
    assert OneLineRule.of(Document.from_dict(body)) is None


@pytest.mark.parametrize(("outside", "ping"), [("203.0.113.7", 8), ("2001:db8:1::7", 128)])
def test_a_rule_decides_only_what_it_names(outside, ping):
    def allowed(rules, *question):
        return explain(Cluster(d.object for d in [HOST, *documents(rules)]), *question).allowed

    rules = [OneLineRule("deny", ports("25/tcp"), out=True), OneLineRule("allow", ports("80/tcp"))]
    assert not allowed(rules, "host:h", outside, "tcp", 25)
    assert allowed(rules, outside, "host:h", "tcp", 8080)
    rules += protection()
    assert allowed(rules, "host:h", outside, "tcp", 443)
    inward = {port: allowed(rules, outside, "host:h", "tcp", port) for port in (22, 80, 8080)}
    assert inward == {22: True, 80: True, 8080: False}
    assert allowed(rules, outside, "host:h", "icmp" if ping == 8 else "icmpv6", ping)
