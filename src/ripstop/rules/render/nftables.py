"""The neutral form as nftables expressions.

The result is a tree of netlink attributes: an int is 32 bits in network order, a str is a C string,
and a dict is nested. A rule's digest covers these bytes, so even a new order of attributes makes
an upgraded agent rewrite the rule. `nft_syntax` says the same as text.
"""

import sys
from collections.abc import Mapping
from typing import NamedTuple, assert_never

from ripstop.host.addresses import ADDRESS_BYTES, Cidr, Family, netmask
from ripstop.rules import form
from ripstop.rules.form import Dispatch, Hook, Key, Side, Stage, State, Statement
from ripstop.rules.render import uapi as nf

Attributes = Mapping[int, "int | str | bytes | Attributes"]
Expression = tuple[str, Attributes]

NFPROTO: dict[Family, int] = {4: nf.NFPROTO_IPV4, 6: nf.NFPROTO_IPV6}
NO_USER = 0xFFFFFFFF

_REG = nf.NFT_REG_1
_IFNAME = {Side.SOURCE: nf.NFT_META_IIFNAME, Side.DESTINATION: nf.NFT_META_OIFNAME}
_ADDRESS_OFFSETS = {4: (12, 16), 6: (8, 24)}
_CT_BITS = {
    State.INVALID: (nf.NFT_CT_STATE, nf.NF_CT_STATE_INVALID_BIT),
    State.RELATED: (nf.NFT_CT_STATE, 2 << nf.IP_CT_RELATED),  # as NF_CT_STATE_BIT does
    State.KNOWN: (nf.NFT_CT_STATE, 2 << nf.IP_CT_ESTABLISHED | 2 << nf.IP_CT_RELATED),
    State.DNAT: (nf.NFT_CT_STATUS, nf.IPS_DST_NAT),
    State.EXPECTED: (nf.NFT_CT_STATUS, nf.IPS_EXPECTED),
    State.CONFIRMED: (nf.NFT_CT_STATUS, nf.IPS_CONFIRMED),
}
_IPV4_PROTOCOL_OFFSET = 9
_TCP_FLAGS_OFFSET, _SYN = 13, b"\x02"
_HOOKNUMS = {
    "prerouting": nf.NF_INET_PRE_ROUTING,
    "input": nf.NF_INET_LOCAL_IN,
    "forward": nf.NF_INET_FORWARD,
    "output": nf.NF_INET_LOCAL_OUT,
    "postrouting": nf.NF_INET_POST_ROUTING,
}
_PRIORITIES = {
    Stage.RAW: nf.NF_IP_PRI_RAW,
    Stage.MANGLE: nf.NF_IP_PRI_MANGLE,
    Stage.NAT: nf.NF_IP_PRI_NAT_DST,
    # Unusual, so that no other chain comes between ours and the shield's and overwrites the mark.
    Stage.FILTER: nf.NF_IP_PRI_FILTER - 7,
}
_LATE_PRIORITIES = {
    Hook.NAT_INPUT: nf.NF_IP_PRI_NAT_SRC,
    Hook.NAT_POSTROUTING: nf.NF_IP_PRI_NAT_SRC,
    Hook.AFTER_IPVS: nf.NF_IP_PRI_NAT_SRC + 1,
}


class BaseChain(NamedTuple):
    type: str
    hooknum: int
    priority: int
    policy: int = nf.NF_ACCEPT


def base_chain(hook: Hook) -> BaseChain:
    priority = _LATE_PRIORITIES.get(hook, _PRIORITIES[hook.stage])
    kind = "nat" if hook.stage is Stage.NAT else "filter"
    kind = "route" if hook is Hook.MANGLE_OUTPUT else kind
    return BaseChain(kind, _HOOKNUMS[hook.point], priority)


def counter(reason: form.Reason) -> str:
    return f"dropped-{reason}"


def native(number: int) -> bytes:
    return number.to_bytes(4, sys.byteorder)


def _meta(key: int, register: int = _REG) -> Expression:
    return "meta", {nf.NFTA_META_DREG: register, nf.NFTA_META_KEY: key}


def _set_meta(key: int) -> Expression:
    return "meta", {nf.NFTA_META_KEY: key, nf.NFTA_META_SREG: _REG}


def _payload(header: int, offset: int, length: int, register: int = _REG) -> Expression:
    field = {nf.NFTA_PAYLOAD_OFFSET: offset, nf.NFTA_PAYLOAD_LEN: length}
    return "payload", {nf.NFTA_PAYLOAD_DREG: register, nf.NFTA_PAYLOAD_BASE: header, **field}


def _address(family: Family, side: Side, register: int = _REG) -> Expression:
    offset = _ADDRESS_OFFSETS[family][side is Side.DESTINATION]
    return _payload(nf.NFT_PAYLOAD_NETWORK_HEADER, offset, ADDRESS_BYTES[family], register)


def _port(side: Side, register: int = _REG) -> Expression:
    offset = 2 if side is Side.DESTINATION else 0
    return _payload(nf.NFT_PAYLOAD_TRANSPORT_HEADER, offset, 2, register)


def _cmp(value: bytes, negated: bool = False, op: int = nf.NFT_CMP_EQ) -> Expression:
    op, data = nf.NFT_CMP_NEQ if negated else op, {nf.NFTA_DATA_VALUE: value}
    return "cmp", {nf.NFTA_CMP_SREG: _REG, nf.NFTA_CMP_OP: op, nf.NFTA_CMP_DATA: data}


def _bitwise(mask: bytes, xor: bytes = b"") -> Expression:
    return "bitwise", {
        nf.NFTA_BITWISE_SREG: _REG,
        nf.NFTA_BITWISE_DREG: _REG,
        nf.NFTA_BITWISE_LEN: len(mask),
        nf.NFTA_BITWISE_MASK: {nf.NFTA_DATA_VALUE: mask},
        nf.NFTA_BITWISE_XOR: {nf.NFTA_DATA_VALUE: xor or bytes(len(mask))},
    }


def _immediate(value: bytes, register: int = _REG) -> Expression:
    data = {nf.NFTA_DATA_VALUE: value}
    return "immediate", {nf.NFTA_IMMEDIATE_DREG: register, nf.NFTA_IMMEDIATE_DATA: data}


def verdict_data(code: int, chain: str = "") -> Attributes:
    target = {nf.NFTA_VERDICT_CHAIN: chain} if chain else {}
    return {nf.NFTA_DATA_VERDICT: {nf.NFTA_VERDICT_CODE: code, **target}}


def _verdict(code: int, chain: str = "") -> Expression:
    data = verdict_data(code, chain)
    return "immediate", {nf.NFTA_IMMEDIATE_DREG: nf.NFT_REG_VERDICT, nf.NFTA_IMMEDIATE_DATA: data}


def _lookup(name: str, more: Attributes) -> Expression:
    return "lookup", {nf.NFTA_LOOKUP_SET: name, nf.NFTA_LOOKUP_SREG: _REG, **more}


def _ct(key: int, original: bool = False) -> Expression:
    direction = {nf.NFTA_CT_DIRECTION: bytes([nf.IP_CT_DIR_ORIGINAL])} if original else {}
    return "ct", {nf.NFTA_CT_DREG: _REG, nf.NFTA_CT_KEY: key, **direction}


def _original_address(family: Family) -> Expression:
    return _ct(nf.NFT_CT_DST_IP if family == 4 else nf.NFT_CT_DST_IP6, original=True)


def _key(key: Key, family: Family, side: Side, mask: int = 0) -> list[Expression]:  # noqa: C901
    """`mask` is a mark's, or the length of a prefix."""
    match key:
        case Key.ADDRESS | Key.NET | Key.EXPIRING | Key.METER | Key.IDENTITY | Key.ADDRESS_RANGE:
            return [_address(family, side)]
        case Key.PREFIX if mask == 8 * ADDRESS_BYTES[family]:
            return [_address(family, side)]
        case Key.PREFIX:
            return [_address(family, side), _bitwise(netmask(family, mask))]
        case Key.ADDRESS_AND_PORT:
            word = nf.NFT_REG32_00 + ADDRESS_BYTES[family] // 4
            return [_address(family, side), _meta(nf.NFT_META_L4PROTO, word), _port(side, word + 1)]
        case Key.FLOW:
            words = ADDRESS_BYTES[family] // 4
            return [
                _address(family, Side.SOURCE),
                _address(family, Side.DESTINATION, nf.NFT_REG32_00 + words),
                _meta(nf.NFT_META_L4PROTO, nf.NFT_REG32_00 + 2 * words),
                _port(side, nf.NFT_REG32_00 + 2 * words + 1),
            ]
        case Key.INTERFACE_AND_ADDRESS:
            return [_meta(_IFNAME[side]), _address(family, side, nf.NFT_REG_2)]
        case Key.INTERFACE:
            return [_meta(_IFNAME[side])]
        case Key.MARK:
            return [_meta(nf.NFT_META_MARK), _bitwise(native(mask))]
        case Key.CONNECTION_MARK:
            return [_ct(nf.NFT_CT_MARK)]
        case Key.SWITCH:
            return [_meta(nf.NFT_META_PKTTYPE)]
        case Key.SCRATCH:
            return [_meta(nf.NFT_META_PRIORITY)]
        case Key.SCRATCH_AND_PORT:
            word = nf.NFT_REG32_00 + 1
            return [
                _meta(nf.NFT_META_PRIORITY),
                _meta(nf.NFT_META_L4PROTO, word),
                _port(side, word + 1),
            ]
        case Key.PORT_RANGE:
            return [_port(side)]
        case Key.PORT_PREFIX:
            return [_port(side), _bitwise(port_mask(mask).to_bytes(2))]


def port_mask(length: int) -> int:
    return 0xFFFF & ~(0xFFFF >> length)


def match(piece: form.Match, family: Family, prefix: str) -> list[Expression]:  # noqa: C901
    """`prefix` goes before the names of chains and sets."""
    match piece:
        case form.Protocol(number, negated) if family == 4:  # The kernel reads this with no call.
            field = _payload(nf.NFT_PAYLOAD_NETWORK_HEADER, _IPV4_PROTOCOL_OFFSET, 1)
            return [field, _cmp(bytes([number]), negated)]
        case form.Protocol(number, negated):
            return [_meta(nf.NFT_META_L4PROTO), _cmp(bytes([number]), negated)]
        case form.Net(side, cidr, negated):
            return [_address(family, side), *_net_test(cidr, negated)]
        case form.OriginalNet(cidr, negated):
            return [_original_address(family), *_net_test(cidr, negated)]
        case form.OriginalPorts():
            return [_ct(nf.NFT_CT_PROTO_DST, original=True), _port_test(piece)]
        case form.Syn(negated):
            flags = _payload(nf.NFT_PAYLOAD_TRANSPORT_HEADER, _TCP_FLAGS_OFFSET, 1)
            return [flags, _bitwise(_SYN), _cmp(bytes(1), not negated)]
        case form.ConnectionMark(bits, under, negated):
            return [_ct(nf.NFT_CT_MARK), _bitwise(native(under)), _cmp(native(bits), negated)]
        case form.Ports():
            return [_port(piece.side), _port_test(piece)]
        case form.Icmp(kind, code, negated):
            value = bytes([kind] if code is None else [kind, code])
            return [_payload(nf.NFT_PAYLOAD_TRANSPORT_HEADER, 0, len(value)), _cmp(value, negated)]
        case form.InSet(name, key, side, negated, length):
            bank = "" if key is Key.EXPIRING else prefix
            lookup = _lookup(bank + name, {nf.NFTA_LOOKUP_FLAGS: nf.NFT_LOOKUP_F_INV * negated})
            return [*_key(key, family, side, length), lookup]
        case form.Interface(side, name, is_prefix, negated):
            value = name.encode() if is_prefix else interface_name(name)
            return [_meta(_IFNAME[side]), _cmp(value, negated)]
        case form.Mark(bits, under, negated):
            return [_meta(nf.NFT_META_MARK), _bitwise(native(under)), _cmp(native(bits), negated)]
        case form.Connection(state, negated):
            return _connection(state, negated)
        case form.OriginalDestination(address, port):
            to_port = _ct(nf.NFT_CT_PROTO_DST, original=True)
            port_test = [] if port is None else [to_port, _cmp(port.to_bytes(2))]
            return [_original_address(family), _cmp(address), *port_test]
        case form.Rate(per_second):
            rate = {nf.NFTA_LIMIT_RATE: per_second.to_bytes(8), nf.NFTA_LIMIT_UNIT: (1).to_bytes(8)}
            return [("limit", {**rate, nf.NFTA_LIMIT_BURST: per_second})]
        case form.OverRate(meter, limit):
            over: Attributes = {
                nf.NFTA_LIMIT_RATE: limit.count.to_bytes(8),
                nf.NFTA_LIMIT_UNIT: limit.unit_seconds.to_bytes(8),
                nf.NFTA_LIMIT_BURST: limit.burst,
                nf.NFTA_LIMIT_FLAGS: nf.NFT_LIMIT_F_INV,
            }
            each: Attributes = {nf.NFTA_EXPR_NAME: "limit", nf.NFTA_EXPR_DATA: over}
            return _update(meter, limit.refill_seconds, family, {nf.NFTA_DYNSET_EXPR: each})
        case form.FromIpvs():
            raise TypeError("nftables has no match for IPVS")
        case form.FromSocket():  # With no socket, loading its owner ends the rule.
            return [_meta(nf.NFT_META_SKUID), _cmp(native(NO_USER), negated=True)]
        case form.NoReversePath():
            ends = nf.NFTA_FIB_F_SADDR | nf.NFTA_FIB_F_IIF
            fib = {nf.NFTA_FIB_DREG: _REG, nf.NFTA_FIB_RESULT: nf.NFT_FIB_RESULT_OIF}
            return [("fib", {**fib, nf.NFTA_FIB_FLAGS: ends}), _cmp(native(0))]
        case form.Local(side):
            end = nf.NFTA_FIB_F_SADDR if side is Side.SOURCE else nf.NFTA_FIB_F_DADDR
            fib = {nf.NFTA_FIB_DREG: _REG, nf.NFTA_FIB_RESULT: nf.NFT_FIB_RESULT_ADDRTYPE}
            return [("fib", {**fib, nf.NFTA_FIB_FLAGS: end}), _cmp(native(nf.RTN_LOCAL))]
        case form.ScratchBits(bits, under):
            return [_meta(nf.NFT_META_PRIORITY), _bitwise(native(under)), _cmp(native(bits))]
        case form.ScratchAbove(bound, negated):
            return [_meta(nf.NFT_META_PRIORITY), *_above(bound, negated)]


def _update(meter: str, seconds: int, family: Family, more: Attributes) -> list[Expression]:
    update: Attributes = {
        nf.NFTA_DYNSET_SET_NAME: meter,
        nf.NFTA_DYNSET_OP: nf.NFT_DYNSET_OP_UPDATE,
        nf.NFTA_DYNSET_SREG_KEY: _REG,
        nf.NFTA_DYNSET_TIMEOUT: (seconds * 1000).to_bytes(8),
    }
    return [_address(family, Side.SOURCE), ("dynset", {**update, **more})]


def _reject(with_reset: bool, family: Family) -> Expression:
    if with_reset:
        return "reject", {nf.NFTA_REJECT_TYPE: nf.NFT_REJECT_TCP_RST}
    code = bytes([nf.ICMP_PORT_UNREACH if family == 4 else nf.ICMPV6_PORT_UNREACH])
    kind = nf.NFT_REJECT_ICMP_UNREACH
    return "reject", {nf.NFTA_REJECT_TYPE: kind, nf.NFTA_REJECT_ICMP_CODE: code}


def _above(bound: int, negated: bool) -> list[Expression]:
    if not bound:
        return [_cmp(native(0), not negated)]
    hton = {
        nf.NFTA_BYTEORDER_SREG: _REG,
        nf.NFTA_BYTEORDER_DREG: _REG,
        nf.NFTA_BYTEORDER_OP: nf.NFT_BYTEORDER_HTON,
        nf.NFTA_BYTEORDER_LEN: 4,
        nf.NFTA_BYTEORDER_SIZE: 4,
    }
    op = nf.NFT_CMP_LTE if negated else nf.NFT_CMP_GT
    return [("byteorder", hton), _cmp(bound.to_bytes(4), op=op)]


def _netmask(cidr: Cidr) -> bytes:
    size = len(cidr.first)
    return ((1 << size * 8) - (1 << size * 8 - cidr.length)).to_bytes(size)


def _net_test(cidr: Cidr, negated: bool) -> list[Expression]:
    mask = [] if cidr.is_single else [_bitwise(_netmask(cidr))]
    return [*mask, _cmp(cidr.first, negated)]


def _port_test(ports: form.Ports | form.OriginalPorts) -> Expression:
    first, last = ports.first.to_bytes(2), ports.last.to_bytes(2)
    if first == last:
        return _cmp(first, ports.negated)
    return "range", {
        nf.NFTA_RANGE_SREG: _REG,
        nf.NFTA_RANGE_OP: nf.NFT_RANGE_NEQ if ports.negated else nf.NFT_RANGE_EQ,
        nf.NFTA_RANGE_FROM_DATA: {nf.NFTA_DATA_VALUE: first},
        nf.NFTA_RANGE_TO_DATA: {nf.NFTA_DATA_VALUE: last},
    }


def _connection(state: State, negated: bool) -> list[Expression]:
    if state is State.REPLY:
        return [_ct(nf.NFT_CT_DIRECTION), _cmp(bytes([nf.IP_CT_DIR_REPLY]), negated)]
    key, bits = _CT_BITS[state]
    return [_ct(key), _bitwise(native(bits)), _cmp(bytes(4), not negated)]


_STATEMENTS: dict[Statement, Expression] = {
    Statement.ACCEPT: _verdict(nf.NF_ACCEPT),
    Statement.RETURN: _verdict(nf.NFT_RETURN),
    Statement.DISCARD: _verdict(nf.NF_DROP),
    Statement.NOTRACK: ("notrack", {}),
    Statement.MASQUERADE: ("masq", {}),
    Statement.COUNT: ("counter", {}),
}


def action(piece: form.Action, family: Family, prefix: str) -> list[Expression]:  # noqa: C901
    match piece:
        case form.Jump(target):
            return [_verdict(nf.NFT_JUMP, prefix + target)]
        case form.Goto(target):
            return [_verdict(nf.NFT_GOTO, prefix + target)]
        case Statement():
            return [_STATEMENTS[piece]]
        case form.Drop(reason):
            kind, name = nf.NFT_OBJECT_COUNTER, counter(reason)
            count: Attributes = {nf.NFTA_OBJREF_IMM_TYPE: kind, nf.NFTA_OBJREF_IMM_NAME: name}
            return [("objref", count), _verdict(nf.NF_DROP)]
        case form.Reject(with_reset):
            return [_reject(with_reset, family)]
        case form.AddSource(meter, seconds):
            return _update(meter, seconds, family, {})
        case form.SetMark(bits, mask):
            change = _bitwise(native(mask ^ 0xFFFFFFFF), native(bits))
            return [_meta(nf.NFT_META_MARK), change, _set_meta(nf.NFT_META_MARK)]
        case form.SetConnectionMark(bits, mask):
            change = _bitwise(native(mask ^ 0xFFFFFFFF), native(bits))
            store: Attributes = {nf.NFTA_CT_KEY: nf.NFT_CT_MARK, nf.NFTA_CT_SREG: _REG}
            return [_ct(nf.NFT_CT_MARK), change, ("ct", store)]
        case form.Log(text, group):
            to_group: Attributes = {} if group is None else {nf.NFTA_LOG_GROUP: group.to_bytes(2)}
            return [("log", {**to_group, nf.NFTA_LOG_PREFIX: text})]
        case form.Translate(side, address, port):
            nat = {
                nf.NFTA_NAT_TYPE: nf.NFT_NAT_SNAT if side is Side.SOURCE else nf.NFT_NAT_DNAT,
                nf.NFTA_NAT_FAMILY: NFPROTO[family],
                nf.NFTA_NAT_REG_ADDR_MIN: _REG,
            }
            if port is None:
                return [_immediate(address), ("nat", nat)]
            nat[nf.NFTA_NAT_REG_PROTO_MIN] = nf.NFT_REG_2
            return [_immediate(address), _immediate(port.to_bytes(2), nf.NFT_REG_2), ("nat", nat)]
        case form.SetScratch(value):
            return [_immediate(native(value)), _set_meta(nf.NFT_META_PRIORITY)]
        case form.LoadScratch(name, key, side):
            lookup = _lookup(prefix + name, {nf.NFTA_LOOKUP_DREG: _REG})
            return [*_key(key, family, side), lookup, _set_meta(nf.NFT_META_PRIORITY)]
        case form.Remember(name, side):
            add: Attributes = {
                nf.NFTA_DYNSET_SET_NAME: prefix + name,
                nf.NFTA_DYNSET_OP: nf.NFT_DYNSET_OP_ADD,
                nf.NFTA_DYNSET_SREG_KEY: _REG,
                nf.NFTA_DYNSET_SREG_DATA: nf.NFT_REG_4,
            }
            scratch = _meta(nf.NFT_META_PRIORITY, nf.NFT_REG_4)
            return [*_key(Key.FLOW, family, side), scratch, ("dynset", add)]
        case _:
            assert_never(piece)


def dispatch(name: str, item: Dispatch, family: Family, prefix: str) -> list[Expression]:
    """The first rule of a dispatch's chain; its map has the same name."""
    lookup = _lookup(prefix + name, {nf.NFTA_LOOKUP_DREG: nf.NFT_REG_VERDICT})
    return [*_key(item.key, family, item.side, item.mask), lookup]


def interface_name(name: str) -> bytes:
    return name.encode().ljust(nf.IFNAMSIZ, b"\0")
