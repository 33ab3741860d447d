"""Rendered rules and elements as netlink attributes, and elements back."""

from collections.abc import Iterable, Iterator
from functools import lru_cache, partial

from ripstop.host.addresses import Family
from ripstop.kernel.firewall.nftables.session import Command
from ripstop.kernel.firewall.tables import comment
from ripstop.kernel.netlink import codec
from ripstop.kernel.netlink.codec import NLA_F_NESTED, NLATTR
from ripstop.rules.form import Action, Chain, Dispatch, Hook, Match, Rule
from ripstop.rules.render import nft_syntax
from ripstop.rules.render import nftables as render
from ripstop.rules.render import uapi as nf
from ripstop.rules.render.nftables import Attributes, Expression
from ripstop.rules.render.nftables_sets import END, Element

MAX_ELEMENTS = 512
"""In one message, since an attribute's length has 16 bits."""
_UDATA_RULE_COMMENT = 0  # from libnftnl's udata.h
_KEY_OFFSET = 3 * NLATTR.size
"""An element begins with the headers of NFTA_LIST_ELEM, NFTA_SET_ELEM_KEY and NFTA_DATA_VALUE."""
_PADDING = (b"", bytes(3), bytes(2), bytes(1))


def encode(attributes: Attributes) -> bytes:
    """The codec's `attribute` and `nested`, unrolled: loading a ruleset is mostly this."""
    encoded = b""
    for kind, value in attributes.items():
        if isinstance(value, int):
            encoded += NLATTR.pack(8, kind) + (value & 0xFFFFFFFF).to_bytes(4)
            continue
        if isinstance(value, str):
            value = value.encode() + b"\0"
        elif not isinstance(value, bytes):
            kind, value = kind | NLA_F_NESTED, encode(value)
        encoded += NLATTR.pack(4 + len(value), kind) + value + _PADDING[len(value) & 3]
    return encoded


def _expressions(expressions: Iterable[Expression]) -> bytes:
    return b"".join([_expression(name, encode(data)) for name, data in expressions])


@lru_cache(maxsize=256)
def _expression(name: str, data: bytes) -> bytes:
    """Most repeat, such as the load of a port."""
    fields = codec.text(nf.NFTA_EXPR_NAME, name), codec.nested(nf.NFTA_EXPR_DATA, data)
    return codec.nested(nf.NFTA_LIST_ELEM, *fields)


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


def add_rules(name: str, item: Chain | Dispatch, family: Family, prefix: str) -> Iterator[Command]:
    for index, (expressions, note) in enumerate(rules(name, item, family, prefix)):
        text = partial(nft_syntax.rule, name, item, family, prefix, index, note)
        yield Command("add rule", prefix + name, rule_attributes(expressions, note), text)


def base_chain(base: render.BaseChain) -> bytes:
    hook = {nf.NFTA_HOOK_HOOKNUM: base.hooknum, nf.NFTA_HOOK_PRIORITY: base.priority}
    return encode(
        {nf.NFTA_CHAIN_HOOK: hook, nf.NFTA_CHAIN_POLICY: base.policy, nf.NFTA_CHAIN_TYPE: base.type}
    )


def add_chain_after(name: str, hook: Hook, distance: int) -> Command:
    """A base chain whose priority is that much later than our own at this hook."""
    own = render.base_chain(hook)
    base = own._replace(priority=own.priority + distance)
    text = f"{{ type filter hook {hook.point} priority {base.priority}; policy accept; }}"
    return Command("add chain", name, base_chain(base), lambda: text)


def rule_attributes(expressions: bytes, comment: str) -> bytes:
    text = comment.encode() + b"\0"
    userdata = codec.attribute(
        nf.NFTA_RULE_USERDATA, bytes([_UDATA_RULE_COMMENT, len(text)]) + text
    )
    return codec.nested(nf.NFTA_RULE_EXPRESSIONS, expressions) + userdata


def decode_comment(userdata: bytes) -> str:
    return codec.decode_text(userdata[2:])


@lru_cache(maxsize=1024)
def _around_key(length: int, value: bytes | str | None) -> tuple[bytes, bytes]:
    """What an element has before a key of this length, and after it."""
    fields: dict[int, int | Attributes] = {
        nf.NFTA_SET_ELEM_KEY: {nf.NFTA_DATA_VALUE: bytes(length)}
    }
    if value == END:
        fields[nf.NFTA_SET_ELEM_FLAGS] = nf.NFT_SET_ELEM_INTERVAL_END
    elif isinstance(value, str):
        fields[nf.NFTA_SET_ELEM_DATA] = render.verdict_data(nf.NFT_GOTO, value)
    elif value is not None:
        fields[nf.NFTA_SET_ELEM_DATA] = {nf.NFTA_DATA_VALUE: value}
    encoded = encode({nf.NFTA_LIST_ELEM: fields})
    return encoded[:_KEY_OFFSET], encoded[_KEY_OFFSET + length :]


def element_list(elements: Iterable[Element]) -> bytes:
    encoded = [key.join(_around_key(len(key), value)) for key, value in elements]
    return codec.nested(nf.NFTA_SET_ELEM_LIST_ELEMENTS, *encoded)


def decode_elements(data: bytes) -> Iterator[Element]:
    offset = 0
    while offset < len(data):
        length, _ = NLATTR.unpack_from(data, offset)
        element, offset = data[offset : offset + length], offset + ((length + 3) & ~3)
        if length >= _KEY_OFFSET and length - 8 == NLATTR.unpack_from(element, 8)[0]:
            yield element[_KEY_OFFSET:], None  # Most elements have nothing but a key.
            continue
        fields = codec.decode_attributes(element, NLATTR.size)
        value: bytes | str | None = None
        if nf.NFTA_SET_ELEM_DATA in fields:
            found = codec.decode_attributes(fields[nf.NFTA_SET_ELEM_DATA])
            value = found.get(nf.NFTA_DATA_VALUE) or _target(found[nf.NFTA_DATA_VERDICT])
        elif any(fields.get(nf.NFTA_SET_ELEM_FLAGS, b"")):
            value = END
        key = codec.decode_attributes(fields.get(nf.NFTA_SET_ELEM_KEY, b""))
        yield key.get(nf.NFTA_DATA_VALUE, b""), value


def _target(verdict: bytes) -> str:
    return codec.decode_text(codec.decode_attributes(verdict).get(nf.NFTA_VERDICT_CHAIN, b""))
