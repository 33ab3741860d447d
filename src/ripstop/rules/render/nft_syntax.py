"""The neutral form as `nft -f` reads it, for errors, debug logs and tests.

The kernel is never given this text. It gets what `nftables` renders, which must mean the same.
"""

from collections.abc import Iterator
from typing import Any, assert_never

from ripstop.host.addresses import ADDRESS_BYTES, Family, netmask, unpack
from ripstop.rules import form
from ripstop.rules.form import Chain, Dispatch, Hook, Key, Side, State, Statement
from ripstop.rules.render import nftables_sets as sets
from ripstop.rules.render import uapi as nf
from ripstop.rules.render.nftables import NO_USER, base_chain, counter, port_mask
from ripstop.rules.ruleset import Ruleset, expiring_set

TABLE = "ripstop"
FAMILIES: dict[Family, str] = {4: "ip", 6: "ip6"}

_SCRATCH = "meta priority"
_CT_BITS = {
    State.KNOWN: "state & (established | related)",
    State.RELATED: "state & related",
    State.INVALID: "state & invalid",
    State.DNAT: "status & dnat",
    State.EXPECTED: "status & expected",
    State.CONFIRMED: "status & confirmed",
}
_FLAGS = {
    nf.NFT_SET_INTERVAL: "interval",
    nf.NFT_SET_TIMEOUT: "timeout",
    nf.NFT_SET_EVAL: "dynamic",
}


def script(ruleset: Ruleset) -> str:
    """Commands that make a table with the whole ruleset in it, outside any bank."""
    family, table = ruleset.family, f"{FAMILIES[ruleset.family]} {TABLE}"
    items = {name: expiring_set(name) for name in ruleset.expiring} | ruleset.items
    lines = [f"table {table}", *(f"counter {table} {counter(why)}" for why in form.Reason)]
    declared, contents = [], []
    for name, item in sorted(items.items()):
        if not isinstance(item, form.Set):
            lines.append(f"chain {table} {name} {chain(getattr(item, 'hook', None))}")
            contents += [f"rule {table} {name} {text}" for text in _rules(name, item, family)]
        if not isinstance(item, Chain):
            declared.append(f"{set_kind(item)} {table} {name} {set_type(item, family)}")
            if some := item.elements.items():
                contents.append(f"element {table} {name} {elements(item.key, some, family, '')}")
    return "".join(f"add {line.rstrip()}\n" for line in lines + declared + contents)


def chain(hook: Hook | None) -> str:
    if hook is None:
        return ""
    kind, _, priority, _ = base_chain(hook)
    return f"{{ type {kind} hook {hook.point} priority {priority}; policy accept; }}"


def set_kind(item: form.Set | Dispatch) -> str:
    return "map" if sets.set_flags(item) & nf.NFT_SET_MAP else "set"


def set_type(item: form.Set | Dispatch, family: Family) -> str:
    text = " . ".join(sets.key_types(item.key, family))
    if set_kind(item) == "map":
        text += " : verdict" if isinstance(item, Dispatch) else " : classid"
    if flags := [name for flag, name in _FLAGS.items() if sets.set_flags(item) & flag]:
        text += f"; flags {','.join(flags)}"
    if size := sets.set_size(item):
        text += f"; size {size}"
    if item.key is Key.FLOW:
        text += f"; timeout {sets.FLOW_CACHE_MILLISECONDS}ms"
    return f"{{ type {text}; }}"


def elements(key: Key, items: sets.Items, family: Family, prefix: str) -> str:
    texts = []
    for element, value in items:
        data = f"goto {prefix}{value}" if isinstance(value, str) else value
        texts.append(_element(key, element, family) + ("" if data is None else f" : {data}"))
    return f"{{ {', '.join(texts)} }}"


def _element(key: Key, element: Any, family: Family) -> str:
    match key:
        case Key.SWITCH:
            return ", ".join(map(str, sets.PACKET_TYPES))
        case Key.PREFIX:
            return unpack(element.first)
        case Key.PORT_RANGE:
            return "-".join(map(str, element))
        case Key.ADDRESS_RANGE:
            return "-".join(unpack(end.to_bytes(ADDRESS_BYTES[family])) for end in element)
        case Key.ADDRESS_AND_PORT | Key.INTERFACE_AND_ADDRESS | Key.SCRATCH_AND_PORT:
            return " . ".join(map(_literal, element))
    return _literal(element)


def _literal(value: object) -> str:
    if isinstance(value, bytes):
        return unpack(value)
    return f'"{value}"' if isinstance(value, str) else str(value)


def _rules(name: str, item: Chain | Dispatch, family: Family) -> Iterator[str]:
    notes = [each.note for each in item.rules] if isinstance(item, Chain) else ["", ""]
    return (rule(name, item, family, "", index, note) for index, note in enumerate(notes))


def rule(
    name: str, item: Chain | Dispatch, family: Family, prefix: str, index: int, comment: str
) -> str:
    """One of the item's rules. A dispatch has two: the lookup, and what to do if that fails."""
    if isinstance(item, Chain):
        parts = [_match(match, family, prefix) for match in item.rules[index].matches]
        parts.append(_action(item.rules[index].action, family, prefix))
    elif index == 0:
        parts = [f"{_key(item.key, family, item.side, item.mask)} vmap @{prefix}{name}"]
    else:
        parts = [_action(item.otherwise, family, prefix)]
    return " ".join(parts) + f' comment "{comment}"' * bool(comment)


def _key(key: Key, family: Family, side: Side, mask: int = 0) -> str:
    ip = FAMILIES[family]
    address, port = f"{ip} {side[0]}addr", f"th {side[0]}port"
    interface = "iifname" if side is Side.SOURCE else "oifname"
    if key is Key.PREFIX and mask < 8 * ADDRESS_BYTES[family]:
        return f"{address} & {unpack(netmask(family, mask))}"
    if key is Key.PORT_PREFIX:
        return f"{port} & {port_mask(mask):#x}"
    return {
        Key.ADDRESS_AND_PORT: f"{address} . meta l4proto . {port}",
        Key.FLOW: f"{ip} saddr . {ip} daddr . meta l4proto . {port}",
        Key.INTERFACE_AND_ADDRESS: f"{interface} . {address}",
        Key.INTERFACE: interface,
        Key.MARK: f"meta mark & {mask:#x}",
        Key.CONNECTION_MARK: "ct mark",
        Key.SWITCH: "meta pkttype",
        Key.SCRATCH: _SCRATCH,
        Key.SCRATCH_AND_PORT: f"{_SCRATCH} . meta l4proto . {port}",
        Key.PORT_RANGE: port,
    }.get(key, address)


def _match(match: form.Match, family: Family, prefix: str) -> str:  # noqa: C901
    no = "!= " if getattr(match, "negated", False) else ""
    match match:
        case form.Protocol(number):
            return f"{'ip protocol' if family == 4 else 'meta l4proto'} {no}{number}"
        case form.Net(side, cidr):
            return f"{_key(Key.NET, family, side)} {no}{cidr}"
        case form.Ports(side, first, last):
            return f"th {side[0]}port {no}{first}" + f"-{last}" * (last > first)
        case form.Icmp(kind, None):
            return f"{'icmp' if family == 4 else 'icmpv6'} type {no}{kind}"
        case form.Icmp(kind, code):
            return f"@th,0,16 {no}0x{kind:02x}{code:02x}"  # nft cannot negate a pair of fields.
        case form.InSet(name, Key.PREFIX, side, _, length) if length < 8 * ADDRESS_BYTES[family]:
            return f"{_key(Key.PREFIX, family, side, length)} {no or '== '}@{prefix}{name}"
        case form.InSet(name, key, side, _, length):
            bank = "" if key is Key.EXPIRING else prefix
            return f"{_key(key, family, side, length)} {no}@{bank}{name}"
        case form.Interface(side, name, is_prefix):
            return f'{_key(Key.INTERFACE, family, side)} {no}"{name}{"*" * is_prefix}"'
        case form.Mark(bits, mask):
            return f"meta mark & {mask:#x} {no or '== '}{bits:#x}"
        case form.ConnectionMark(bits, mask):
            return f"ct mark & {mask:#x} {no or '== '}{bits:#x}"
        case form.OriginalNet(cidr):
            return f"ct original {FAMILIES[family]} daddr {no}{cidr}"
        case form.OriginalPorts(first, last):
            return f"ct original proto-dst {no}{first}" + f"-{last}" * (last > first)
        case form.Syn(negated):
            return f"tcp flags & syn {'==' if negated else '!='} 0"
        case form.Connection(State.REPLY):
            return f"ct direction {no}reply"
        case form.Connection(state, negated):
            return f"ct {_CT_BITS[state]} {'==' if negated else '!='} 0"
        case form.OriginalDestination(address, port):
            to_port = "" if port is None else f" ct original proto-dst {port}"
            return f"ct original {FAMILIES[family]} daddr {unpack(address)}{to_port}"
        case form.Rate(per_second):
            return f"limit rate {per_second}/second burst {per_second} packets"
        case form.OverRate(meter, limit):
            over = f" limit rate over {limit.count}/{limit.unit} burst {limit.burst} packets"
            return _update(meter, limit.refill_seconds, family, over)
        case form.FromIpvs():
            raise TypeError("nftables has no match for IPVS")
        case form.FromSocket():
            return f"meta skuid != {NO_USER}"
        case form.NoReversePath():
            return "fib saddr . iif oif 0"
        case form.Local(side):
            return f"fib {side[0]}addr type local"
        case form.ScratchBits(bits, mask):
            return f"{_SCRATCH} & {mask:#x} == {bits:#x}"
        case form.ScratchAbove(0, negated):
            return f"{_SCRATCH} {'==' if negated else '!='} 0"
        case form.ScratchAbove(bound, negated):
            return f"{_SCRATCH} {'<=' if negated else '>'} {bound}"
    assert_never(match)


def _update(meter: str, seconds: int, family: Family, more: str = "") -> str:
    return f"update @{meter} {{ {FAMILIES[family]} saddr timeout {seconds}s{more} }}"


def _action(action: form.Action, family: Family, prefix: str) -> str:  # noqa: C901
    match action:
        case form.Jump(target):
            return f"jump {prefix}{target}"
        case form.Goto(target):
            return f"goto {prefix}{target}"
        case Statement():
            return {Statement.DISCARD: "drop", Statement.COUNT: "counter"}.get(action, action.value)
        case form.Drop(reason):
            return f'counter name "{counter(reason)}" drop'
        case form.Reject(with_reset):
            return "reject" + " with tcp reset" * with_reset
        case form.AddSource(meter, seconds):
            return _update(meter, seconds, family)
        case form.SetMark(bits, mask):
            return f"meta mark set meta mark & {mask ^ 0xFFFFFFFF:#x} ^ {bits:#x}"
        case form.SetConnectionMark(bits, mask):
            return f"ct mark set ct mark & {mask ^ 0xFFFFFFFF:#x} ^ {bits:#x}"
        case form.Log(text, group):
            return f'log prefix "{text}"' + f" group {group}" * (group is not None)
        case form.Translate(side, address, port):
            to = unpack(address)
            if port is not None:
                to = f"{to}:{port}" if family == 4 else f"[{to}]:{port}"
            return f"{side[0]}nat to {to}"
        case form.SetScratch(value):
            return f"{_SCRATCH} set {value}"
        case form.LoadScratch(name, key, side):
            return f"{_SCRATCH} set {_key(key, family, side)} map @{prefix}{name}"
        case form.Remember(name, side):
            return f"add @{prefix}{name} {{ {_key(Key.FLOW, family, side)} : {_SCRATCH} }}"
    assert_never(action)
