"""The neutral form as nftables expressions.

The result is a tree of netlink attributes, numbered as in linux/netfilter/nf_tables.h: an int is
32 bits in network order, a str is a C string, and a dict is nested.
"""

import socket
import sys
from collections.abc import Mapping
from typing import NamedTuple, assert_never

from ripstop.host.addresses import ADDRESS_BYTES, Cidr, Family
from ripstop.rules import form
from ripstop.rules.form import Dispatch, Hook, Key, Side, Stage, State, Statement

Attributes = Mapping[int, "int | str | bytes | Attributes"]
Expression = tuple[str, Attributes]

FAMILY_NUMBERS: dict[Family, int] = {4: socket.AF_INET, 6: 10}

_VERDICT, _REGISTER, _SECOND_REGISTER, _LAST_REGISTER, _FIRST_WORD = 0, 1, 2, 4, 8
_DROP, _ACCEPT, _JUMP, _GOTO, _RETURN = 0, 1, -3, -4, -5
_EQUAL, _AT_MOST, _GREATER = 0, 3, 4
_PRIORITY, _MARK, _PROTOCOL, _PACKET_TYPE = 2, 3, 16, 19
_INTERFACE_NAME = {Side.SOURCE: 6, Side.DESTINATION: 7}
_NETWORK_HEADER, _TRANSPORT_HEADER = 1, 2
_ADDRESS_OFFSETS = {4: (12, 16), 6: (8, 24)}
_CT_STATE, _CT_DIRECTION, _CT_STATUS = 0, 1, 2
_CT_PORT, _CT_ADDRESS, _ORIGINAL = 12, {4: 20, 6: 22}, b"\0"
_CT_BITS = {
    State.INVALID: (_CT_STATE, 1),
    State.RELATED: (_CT_STATE, 4),
    State.KNOWN: (_CT_STATE, 2 | 4),
    State.DNAT: (_CT_STATUS, 32),
}
_ROUTE_LOCAL = 2
NAME_BYTES = 16
COUNTER = 1

_POINTS = ("prerouting", "input", "forward", "output", "postrouting")
_PRIORITIES = {Stage.RAW: -300, Stage.MANGLE: -150, Stage.NAT: -100, Stage.FILTER: 0}


class BaseChain(NamedTuple):
    type: str
    point: int
    priority: int
    policy: int = _ACCEPT


def base_chain(hook: Hook) -> BaseChain:
    priority = 100 if hook is Hook.NAT_POSTROUTING else _PRIORITIES[hook.stage]
    kind = "nat" if hook.stage is Stage.NAT else "filter"
    return BaseChain(kind, _POINTS.index(hook.point), priority)


def counter(reason: form.Reason) -> str:
    return f"dropped-{reason}"


def native(number: int) -> bytes:
    return number.to_bytes(4, sys.byteorder)


def _meta(key: int, register: int = _REGISTER) -> Expression:
    return "meta", {1: register, 2: key}


def _store(key: int) -> Expression:
    return "meta", {2: key, 3: _REGISTER}


def _payload(header: int, offset: int, length: int, register: int = _REGISTER) -> Expression:
    return "payload", {1: register, 2: header, 3: offset, 4: length}


def _address(family: Family, side: Side, register: int = _REGISTER) -> Expression:
    offset = _ADDRESS_OFFSETS[family][side is Side.DESTINATION]
    return _payload(_NETWORK_HEADER, offset, ADDRESS_BYTES[family], register)


def _port(side: Side, register: int = _REGISTER) -> Expression:
    return _payload(_TRANSPORT_HEADER, 2 if side is Side.DESTINATION else 0, 2, register)


def _compare(value: bytes, operator: int = _EQUAL) -> Expression:
    """`operator` may be a match's `negated`."""
    return "cmp", {1: _REGISTER, 2: int(operator), 3: {1: value}}


def _bits(keep: bytes, flip: bytes = b"") -> Expression:
    flip = flip or bytes(len(keep))
    return "bitwise", {1: _REGISTER, 2: _REGISTER, 3: len(keep), 4: {1: keep}, 5: {1: flip}}


def _value(value: bytes, register: int = _REGISTER) -> Expression:
    return "immediate", {1: register, 2: {1: value}}


def _verdict(code: int, chain: str = "") -> Expression:
    return "immediate", {1: _VERDICT, 2: {2: {1: code, 2: chain} if chain else {1: code}}}


def _key(key: Key, family: Family, side: Side, mask: int = 0) -> list[Expression]:
    match key:
        case Key.ADDRESS | Key.NET | Key.EXPIRING | Key.IDENTITY | Key.ADDRESS_RANGE:
            return [_address(family, side)]
        case Key.ADDRESS_AND_PORT:
            word = _FIRST_WORD + ADDRESS_BYTES[family] // 4
            return [_address(family, side), _meta(_PROTOCOL, word), _port(side, word + 1)]
        case Key.FLOW:
            words = ADDRESS_BYTES[family] // 4
            return [
                _address(family, Side.SOURCE),
                _address(family, Side.DESTINATION, _FIRST_WORD + words),
                _meta(_PROTOCOL, _FIRST_WORD + 2 * words),
                _port(side, _FIRST_WORD + 2 * words + 1),
            ]
        case Key.INTERFACE_AND_ADDRESS:
            return [_meta(_INTERFACE_NAME[side]), _address(family, side, _SECOND_REGISTER)]
        case Key.INTERFACE:
            return [_meta(_INTERFACE_NAME[side])]
        case Key.MARK:
            return [_meta(_MARK), _bits(native(mask))]
        case Key.SWITCH:
            return [_meta(_PACKET_TYPE)]
        case Key.SCRATCH:
            return [_meta(_PRIORITY)]
        case Key.PORT_RANGE:
            return [_port(side)]


def match(piece: form.Match, family: Family, prefix: str) -> list[Expression]:
    """`prefix` goes before the names of chains and sets."""
    match piece:
        case form.Protocol(number, negated):
            return [_meta(_PROTOCOL), _compare(bytes([number]), negated)]
        case form.Net(side, cidr, negated):
            mask = [] if cidr.is_single else [_bits(_netmask(cidr))]
            return [_address(family, side), *mask, _compare(cidr.first, negated)]
        case form.Ports():
            return [_port(piece.side), _port_test(piece)]
        case form.Icmp(kind, code, negated):
            value = bytes([kind] if code is None else [kind, code])
            return [_payload(_TRANSPORT_HEADER, 0, len(value)), _compare(value, negated)]
        case form.InSet(name, key, side, negated):
            bank = "" if key is Key.EXPIRING else prefix
            lookup: Expression = "lookup", {1: bank + name, 2: _REGISTER, 5: int(negated)}
            return [*_key(key, family, side), lookup]
        case form.Interface(side, name, is_prefix):
            value = name.encode() if is_prefix else interface_name(name)
            return [_meta(_INTERFACE_NAME[side]), _compare(value)]
        case form.Mark(bits, under, negated):
            return [_meta(_MARK), _bits(native(under)), _compare(native(bits), negated)]
        case form.Connection(state, negated):
            return _connection(state, negated)
        case form.OriginalDestination(address, port):
            to_port = [] if port is None else _original(_CT_PORT, port.to_bytes(2))
            return [*_original(_CT_ADDRESS[family], address), *to_port]
        case form.Rate(per_second):
            return [("limit", {1: per_second.to_bytes(8), 2: (1).to_bytes(8), 3: per_second})]
        case form.Local(side):
            route_type = "fib", {1: _REGISTER, 2: 3, 3: 1 if side is Side.SOURCE else 2}
            return [route_type, _compare(native(_ROUTE_LOCAL))]
        case form.ScratchBits(bits, under):
            return [_meta(_PRIORITY), _bits(native(under)), _compare(native(bits))]
        case form.ScratchAbove(bound, negated):
            return [_meta(_PRIORITY), *_above(bound, negated)]


def _above(bound: int, negated: bool) -> list[Expression]:
    if not bound:
        return [_compare(native(0), not negated)]
    to_network = "byteorder", {1: _REGISTER, 2: _REGISTER, 3: 1, 4: 4, 5: 4}
    return [to_network, _compare(bound.to_bytes(4), _AT_MOST if negated else _GREATER)]


def _netmask(cidr: Cidr) -> bytes:
    size = len(cidr.first)
    return ((1 << size * 8) - (1 << size * 8 - cidr.length)).to_bytes(size)


def _port_test(ports: form.Ports) -> Expression:
    first, last = ports.first.to_bytes(2), ports.last.to_bytes(2)
    if first == last:
        return _compare(first, ports.negated)
    return "range", {1: _REGISTER, 2: int(ports.negated), 3: {1: first}, 4: {1: last}}


def _connection(state: State, negated: bool) -> list[Expression]:
    if state is State.REPLY:
        return [("ct", {1: _REGISTER, 2: _CT_DIRECTION}), _compare(b"\x01", negated)]
    key, bits = _CT_BITS[state]
    return [("ct", {1: _REGISTER, 2: key}), _bits(native(bits)), _compare(bytes(4), not negated)]


def _original(key: int, value: bytes) -> list[Expression]:
    return [("ct", {1: _REGISTER, 2: key, 3: _ORIGINAL}), _compare(value)]


_STATEMENTS: dict[Statement, Expression] = {
    Statement.ACCEPT: _verdict(_ACCEPT),
    Statement.RETURN: _verdict(_RETURN),
    Statement.DISCARD: _verdict(_DROP),
    Statement.NOTRACK: ("notrack", {}),
    Statement.MASQUERADE: ("masq", {}),
    Statement.COUNT: ("counter", {}),
}


def action(piece: form.Action, family: Family, prefix: str) -> list[Expression]:
    match piece:
        case form.Jump(target):
            return [_verdict(_JUMP, prefix + target)]
        case form.Goto(target):
            return [_verdict(_GOTO, prefix + target)]
        case Statement():
            return [_STATEMENTS[piece]]
        case form.Drop(reason):
            return [("objref", {1: COUNTER, 2: counter(reason)}), _verdict(_DROP)]
        case form.SetMark(bits, mask):
            return [_meta(_MARK), _bits(native(mask ^ 0xFFFFFFFF), native(bits)), _store(_MARK)]
        case form.Log(text, group):
            return [("log", {2: text} if group is None else {1: group.to_bytes(2), 2: text})]
        case form.Translate(side, address, port):
            nat = {1: int(side is Side.DESTINATION), 2: FAMILY_NUMBERS[family], 3: _REGISTER}
            if port is None:
                return [_value(address), ("nat", nat)]
            to_port = _value(port.to_bytes(2), _SECOND_REGISTER)
            return [_value(address), to_port, ("nat", nat | {5: _SECOND_REGISTER})]
        case form.SetScratch(value):
            return [_value(native(value)), _store(_PRIORITY)]
        case form.LoadScratch(name, key, side):
            lookup: Expression = "lookup", {1: prefix + name, 2: _REGISTER, 3: _REGISTER}
            return [*_key(key, family, side), lookup, _store(_PRIORITY)]
        case form.Remember(name, side):
            add: Expression = "dynset", {1: prefix + name, 3: 0, 4: _REGISTER, 5: _LAST_REGISTER}
            return [*_key(Key.FLOW, family, side), _meta(_PRIORITY, _LAST_REGISTER), add]
        case _:
            assert_never(piece)


def dispatch(name: str, item: Dispatch, family: Family, prefix: str) -> list[Expression]:
    """The first rule of a dispatch's chain; its map has the same name."""
    lookup: Expression = "lookup", {1: prefix + name, 2: _REGISTER, 3: _VERDICT}
    return [*_key(item.key, family, item.side, item.mask), lookup]


def goto(chain: str) -> Attributes:
    return {2: {1: _GOTO, 2: chain}}


def interface_name(name: str) -> bytes:
    return name.encode().ljust(NAME_BYTES, b"\0")
