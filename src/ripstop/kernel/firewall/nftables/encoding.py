"""Rendered rules and elements as netlink attributes, and elements back."""

import struct
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice

from ripstop.host.addresses import Family
from ripstop.kernel.firewall.tables import comment
from ripstop.kernel.netlink import codec
from ripstop.rules.form import Action, Chain, Dispatch, Match, Rule
from ripstop.rules.render import nftables as render
from ripstop.rules.render.nftables import Attributes, Expression
from ripstop.rules.render.nftables_sets import END, Element

_LIST_ITEM = 1
_KEY, _DATA, _FLAGS = 1, 2, 3
_VALUE, _VERDICT, _TARGET = 1, 2, 2
_ENDS_A_RANGE = 1
_NESTED = 0x8000
_KEY_OFFSET = 12
_PADDING = (b"", bytes(3), bytes(2), bytes(1))
_ELEMENTS_A_MESSAGE = 512
"""An attribute's length has 16 bits."""
_HEADER = struct.Struct("=HH")


def encode(attributes: Attributes) -> bytes:
    """The codec's `attribute` and `nested`, unrolled: loading a ruleset is mostly this."""
    encoded = b""
    for kind, value in attributes.items():
        if isinstance(value, int):
            encoded += _HEADER.pack(8, kind) + (value & 0xFFFFFFFF).to_bytes(4)
            continue
        if isinstance(value, str):
            value = value.encode() + b"\0"
        elif not isinstance(value, bytes):
            kind, value = kind | _NESTED, encode(value)
        encoded += _HEADER.pack(4 + len(value), kind) + value + _PADDING[len(value) & 3]
    return encoded


def _expressions(expressions: Iterable[Expression]) -> bytes:
    return b"".join([encode({_LIST_ITEM: {1: name, 2: data}}) for name, data in expressions])


@lru_cache(maxsize=2048)
def _match(match: Match, family: Family, prefix: str) -> bytes:
    return _expressions(render.match(match, family, prefix))


@lru_cache(maxsize=2048)
def _action(action: Action, family: Family, prefix: str) -> bytes:
    return _expressions(render.action(action, family, prefix))


def _rule(rule: Rule, family: Family, prefix: str) -> bytes:
    matches = [_match(match, family, prefix) for match in rule.matches]
    return b"".join(matches) + _action(rule.action, family, prefix)


def rules(
    name: str, item: Chain | Dispatch, family: Family, prefix: str
) -> Iterator[tuple[bytes, str]]:
    """Each rule's expressions, and its comment."""
    if isinstance(item, Chain):
        for rule in item.rules:
            encoded = _rule(rule, family, prefix)
            yield encoded, _comment(encoded, prefix, rule.note)
        return
    lookup = _expressions(render.dispatch(name, item, family, prefix))
    for encoded in (lookup, _action(item.otherwise, family, prefix)):
        yield encoded, _comment(encoded, prefix, "")


def _comment(encoded: bytes, prefix: str, note: str) -> str:
    """The same in both banks, whose rules differ only in the prefixes of names."""
    return comment(encoded.replace(b"\0b-", b"\0a-") if prefix else encoded, note)


def encode_comment(text: str) -> bytes:
    data = text.encode() + b"\0"
    return bytes([0, len(data)]) + data


def decode_comment(userdata: bytes) -> str:
    return codec.decode_text(userdata[2:])


@lru_cache(maxsize=1024)
def _around_key(length: int, value: bytes | str | None) -> tuple[bytes, bytes]:
    """What an element has before a key of this length, and after it."""
    fields: dict[int, int | Attributes] = {_KEY: {_VALUE: bytes(length)}}
    if value == END:
        fields[_FLAGS] = _ENDS_A_RANGE
    elif value is not None:
        fields[_DATA] = render.goto(value) if isinstance(value, str) else {_VALUE: value}
    encoded = encode({_LIST_ITEM: fields})
    return encoded[:_KEY_OFFSET], encoded[_KEY_OFFSET + length :]


def element_lists(elements: Iterable[Element]) -> Iterator[bytes]:
    remaining = iter(elements)
    while some := list(islice(remaining, _ELEMENTS_A_MESSAGE)):
        yield b"".join([key.join(_around_key(len(key), value)) for key, value in some])


def decode_elements(data: bytes) -> Iterator[Element]:
    offset = 0
    while offset < len(data):
        length, _ = _HEADER.unpack_from(data, offset)
        element, offset = data[offset : offset + length], offset + ((length + 3) & ~3)
        if length >= _KEY_OFFSET and length - 8 == _HEADER.unpack_from(element, 8)[0]:
            yield element[_KEY_OFFSET:], None  # Most elements have nothing but a key.
            continue
        fields = codec.decode_attributes(element, 4)
        value: bytes | str | None = None
        if _DATA in fields:
            found = codec.decode_attributes(fields[_DATA])
            value = found.get(_VALUE) or _target(found[_VERDICT])
        elif any(fields.get(_FLAGS, b"")):
            value = END
        yield codec.decode_attributes(fields.get(_KEY, b"")).get(_VALUE, b""), value


def _target(verdict: bytes) -> str:
    return codec.decode_text(codec.decode_attributes(verdict).get(_TARGET, b""))
