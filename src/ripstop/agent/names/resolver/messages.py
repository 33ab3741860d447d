"""Reading and making DNS messages. No I/O.

What is forwarded is passed on byte for byte, and only its header and question are read. So
signatures and unknown record types survive, and most messages need no full parse.
"""

import random
import re
import socket
import struct
from collections.abc import Collection
from typing import NamedTuple, Self

import dns.exception
import dns.flags
import dns.message
import dns.rcode
import dns.rrset
from dns.rdatatype import RdataType

from ripstop.agent.names.resolver.records import (
    HEADER_SIZE,
    Malformed,
    Name,
    Record,
    answer_count,
    answer_records,
    read_name,
)

_MAX_REPLICAS = 256
"""In one answer."""

_HEADER = struct.Struct("!2sHH6x")
_RESPONSE, _OPCODE, _RECURSION_DESIRED, _RECURSION = 0x8000, 0x7800, 0x100, 0x80
_PLAIN_LABEL = re.compile(rb"[a-z0-9_-]+")
_INTERNET = b"\0\1"
_CNAME = RdataType.CNAME.to_bytes(2) + _INTERNET
_ADDRESSES = {
    RdataType.A.to_bytes(2) + _INTERNET: (socket.AF_INET, 4),
    RdataType.AAAA.to_bytes(2) + _INTERNET: (socket.AF_INET6, 16),
}
_MAX_CNAMES = 16
_TTL = 1
_MIN_DATAGRAM, _MAX_DATAGRAM, _MAX_MESSAGE = 512, 1232, 65535
_MAX_PARSED = 16_384
"""Beyond this, a hostile message could take long to parse."""


class Question(NamedTuple):
    """Equal for a query and its answer."""

    id: bytes
    name: str
    """In lower case with no final dot. Empty if it is no host name, so that nothing matches it."""
    section: bytes

    @classmethod
    def of(cls, wire: bytes, *, is_answer: bool = False) -> Self | None:
        """None unless it is an ordinary query, or answer, with one question."""
        if len(wire) < HEADER_SIZE:
            return None
        number, flags, count = _HEADER.unpack_from(wire)
        if bool(flags & _RESPONSE) != is_answer or flags & _OPCODE or count != 1:
            return None
        # A careless server might send a query's own records back as its answer.
        if not is_answer and answer_count(wire):
            return None
        try:
            name, end = read_name(wire, HEADER_SIZE, max_pointers=0)
        except Malformed:
            return None
        if len(kind := wire[end : end + 4]) < 4:
            return None
        section = wire[HEADER_SIZE:end].lower() + kind
        return cls(number, _host_name(name) if kind[2:] == _INTERNET else "", section)


class Resolution(NamedTuple):
    """What a question's name leads to."""

    addresses: tuple[str, ...] = ()
    ttl: int = 0
    """The longest on the way: clients differ in whether a CNAME's shortens the addresses'."""
    target: str = ""
    """The end of the CNAMEs, if there are any."""
    alias_ttl: int = 0


def _host_name(name: Name) -> str:
    """A label may hold a dot or a star, and must not pass for what it looks like."""
    return b".".join(name).decode() if all(map(_PLAIN_LABEL.fullmatch, name)) else ""


def rcode_of(answer: bytes) -> int:
    return answer[3] & 15


def failure(query: bytes, question: Question | None, rcode: dns.rcode.Rcode) -> bytes | None:
    """None if the message deserves no answer at all."""
    if len(query) < HEADER_SIZE or (flags := _HEADER.unpack_from(query)[1]) & _RESPONSE:
        return None
    flags = flags & (_OPCODE | _RECURSION_DESIRED) | _RESPONSE | _RECURSION | rcode
    echoed = query[HEADER_SIZE:][: len(question.section) if question else 0]
    return _HEADER.pack(query[:2], flags, bool(question)) + echoed


def resolution_in(answer: bytes) -> Resolution:
    """Records about other names count for nothing, and neither does a loop of CNAMEs."""
    if len(answer) > _MAX_PARSED or rcode_of(answer):
        return Resolution()
    try:
        return _follow(answer)
    except Malformed:
        return Resolution()


def _follow(answer: bytes) -> Resolution:
    name, end = read_name(answer, HEADER_SIZE)
    kind = answer[end : end + 4]
    records: dict[tuple[Name, bytes], list[Record]] = {}
    for record in answer_records(answer, end + 4):
        records.setdefault((record.owner, record.kind), []).append(record)
    ttls: list[int] = []
    while (name, kind) not in records and (aliases := records.get((name, _CNAME))):
        name, end = read_name(answer, aliases[0].start)
        ttls.append(aliases[0].ttl)
        if end != aliases[0].end or len(ttls) > _MAX_CNAMES:
            raise Malformed
    target, alias_ttl = (_host_name(name), min(ttls)) if ttls else ("", 0)
    if kind not in _ADDRESSES or not (found := records.get((name, kind))):
        return Resolution((), 0, target, alias_ttl)
    family, size = _ADDRESSES[kind]
    if any(each.end - each.start != size for each in found):
        raise Malformed
    addresses = tuple(socket.inet_ntop(family, answer[each.start : each.end]) for each in found)
    return Resolution(addresses, max(*(each.ttl for each in found), *ttls, 0), target, alias_ttl)


def authoritative_answer(
    query: bytes, addresses: Collection[str], *, is_stream: bool
) -> bytes | None:
    """For a workload's name; None if the query is malformed. No addresses: no such name."""
    if len(query) > _MAX_DATAGRAM:
        return None
    try:
        asked = dns.message.from_wire(query)
    except (dns.exception.DNSException, ValueError):
        return None
    answer = dns.message.make_response(asked, True, our_payload=_MAX_DATAGRAM, pad=0)
    answer.flags |= dns.flags.AA
    (question,) = asked.question
    if not addresses:
        answer.set_rcode(dns.rcode.NXDOMAIN)
    elif question.rdtype in (RdataType.A, RdataType.AAAA):
        fitting = [a for a in addresses if (":" in a) == (question.rdtype == RdataType.AAAA)]
        if some := random.sample(fitting, min(len(fitting), _MAX_REPLICAS)):
            records = dns.rrset.from_text_list(question.name, _TTL, "IN", question.rdtype, some)
            answer.answer.append(records)
    room = min(max(asked.payload, _MIN_DATAGRAM), _MAX_DATAGRAM)
    return answer.to_wire(max_size=_MAX_MESSAGE if is_stream else room, prefer_truncation=True)
