import dns.message
import dns.name
import dns.rcode
import dns.rrset
import pytest
from dns.rdataclass import IN
from hypothesis import given
from hypothesis import strategies as st

from ripstop.agent.names.domains import Domains
from ripstop.agent.names.resolver.messages import (
    Question,
    authoritative_answer,
    failure,
    resolution_in,
)
from ripstop.agent.names.resolver.records import Malformed, read_name
from ripstop.agent.names.resolver.snooper import Stream
from ripstop.agent.names.resolver.zone import WorkloadZone
from ripstop.agent.names.servers import read_resolv_conf
from ripstop.kernel.reinject import Packet
from ripstop.policy.network import domain_matches


def answer(*records, name="www.example."):
    message = dns.message.make_response(dns.message.make_query(name, "A"))
    for owner, ttl, kind, value in map(str.split, records):
        message.answer.append(dns.rrset.from_text(owner, int(ttl), "IN", kind, value))
    return message.to_wire()


CHAIN = answer("www.example. 60 CNAME cdn.example.", "cdn.example. 5 A 192.0.2.1")
QUERY = dns.message.make_query("www.example.", "A", use_edns=0).to_wire()


def test_a_chain_is_followed_and_other_names_count_for_nothing():
    assert resolution_in(CHAIN) == (("192.0.2.1",), 60, "cdn.example", 60)
    stray = answer("www.example. 5 A 192.0.2.1", "bank.example. 999 A 192.0.2.66")
    assert resolution_in(stray) == (("192.0.2.1",), 5, "", 0)


@pytest.mark.parametrize(
    "wire",
    [
        answer("www.example. 5 CNAME a.example.", "a.example. 5 CNAME www.example."),
        answer("other.example. 5 A 192.0.2.1"),
        answer(*(f"www.example. 5 A 10.0.{n >> 8}.{n & 255}" for n in range(1100))),
        CHAIN[:-1],
        CHAIN[:3] + bytes([dns.rcode.NXDOMAIN]) + CHAIN[4:],
    ],
    ids=["loop", "another name", "oversized", "cut short", "failure"],
)
def test_a_bad_answer_gives_nothing(wire):
    assert not resolution_in(wire).addresses


@pytest.mark.parametrize("labels", [(b"api.example",), (b"*", b"example"), (b"\xff", b"example")])
def test_a_label_cannot_pass_for_a_name(labels):
    query = dns.message.make_query(dns.name.Name([*labels, b""]), "A")
    assert Question.of(query.to_wire()).name == ""


def test_a_query_cannot_bring_its_own_answer():
    assert Question.of(CHAIN[:2] + QUERY[2:4] + CHAIN[4:]) is None


def test_a_repeated_change_of_names_does_no_harm():
    zone = WorkloadZone()
    for _ in range(2):
        zone.change(["db.shop=10.0.0.1", "db.shop=10.0.0.2"], [])
    for _ in range(2):
        zone.change([], ["db.shop=10.0.0.1", "web.shop=10.0.0.3"])
    assert list(zone.find("db", "shop")) == ["10.0.0.2"]
    assert zone.find("web", "shop") is None


@st.composite
def damaged(draw):
    wire = bytearray(draw(st.sampled_from([CHAIN, QUERY])))
    for _ in range(draw(st.integers(0, 4))):
        wire[draw(st.integers(0, len(wire) - 1))] = draw(st.integers(0, 255))
    return bytes(wire[: draw(st.none() | st.integers(0, len(wire)))]) + draw(st.binary(max_size=4))


@given(damaged() | st.binary(max_size=80))
def test_no_message_raises(wire):
    question = Question.of(wire)
    if reply := failure(wire, question, dns.rcode.FORMERR):
        assert dns.message.from_wire(reply).id == int.from_bytes(wire[:2])
    if question and (reply := authoritative_answer(wire, ["10.0.0.1"], is_stream=False)):
        assert Question.of(reply, is_answer=True) == question
    if Question.of(wire, is_answer=True):
        assert len(resolution_in(wire).addresses) <= 1
    if packet := Packet.parse(wire):
        assert len(packet.checksummed()) == len(packet.segment)


@given(damaged())
def test_an_answer_is_read_as_dnspython_reads_it(wire):
    try:
        message = dns.message.from_wire(wire, ignore_trailing=True)
        chain = message.resolve_chaining()
    except (dns.exception.DNSException, AttributeError):
        return
    if Question.of(wire, is_answer=True) and not message.rcode():
        assert list(resolution_in(wire).addresses) == [
            record.address for record in chain.answer or () if record.rdclass == IN
        ]


@given(damaged() | st.binary(min_size=13, max_size=300), st.integers(12, 50))
def test_a_name_is_read_as_dnspython_reads_it(wire, offset):
    try:
        name, _ = dns.name.from_wire(wire, offset)
    except dns.exception.DNSException:
        with pytest.raises(Malformed):
            read_name(wire, offset)
    else:
        assert read_name(wire, offset)[0] == name.canonicalize().labels[:-1]


NAMES = st.lists(st.sampled_from(["a", "b", "ab"]), min_size=1, max_size=4)


@given(NAMES, NAMES, st.integers(0, 4))
def test_domains_match_as_in_the_evaluator(name, labels, star):
    pattern = ".".join("*" if place == star else each for place, each in enumerate(labels))
    name = ".".join(name)
    assert bool(Domains([pattern]).matching(name)) == domain_matches(pattern, name)


@given(st.lists(st.binary(max_size=9), max_size=4), st.data())
def test_a_stream_gives_its_messages_however_it_is_cut_and_repeated(messages, data):
    sent = b"".join(len(each).to_bytes(2) + each for each in messages)
    start, found = (1 << 32) - 5, []
    stream = Stream(start)
    spans = st.tuples(st.integers(0, len(sent)), st.integers(0, 8))
    for offset, length in [*data.draw(st.lists(spans)), (0, len(sent))]:
        stream.take((start + offset) % (1 << 32), sent[offset : offset + length])
        while first := stream.first():
            found.append(first[2:])
            stream.forget(first)
    assert found == messages


@given(st.lists(st.sampled_from([b"nameserver ", b"search ", b"::1", b"a", b"\n", b"\xff", b"#"])))
def test_any_resolv_conf_gives_only_addresses(tmp_path_factory, pieces):
    file = tmp_path_factory.getbasetemp() / "resolv.conf"
    file.write_bytes(b"".join(pieces))
    assert all(each.startswith(("::1", "a")) for each in read_resolv_conf(file).nameservers)
