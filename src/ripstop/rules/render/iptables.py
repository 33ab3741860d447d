"""The neutral form as iptables rules and ipset members."""

import os
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from ripstop.host.addresses import Family, unpack
from ripstop.rules import form
from ripstop.rules.form import Chain, Dispatch, Goto, Key, Reason, Rule, Side, State, Statement
from ripstop.rules.names import digest

CHAIN_PREFIX = "RS-"
NAT_DISCARD = "-j NFQUEUE --queue-num 21075"
"""The nat table has no DROP, but the kernel drops what is sent to a queue that nobody reads."""
_FROM_IPVS = "-m ipvs --ipvs"
_TREE_LEAF, _TREE_DEPTH = 8, 2
"""A deeper tree would not leave the policy enough of the 15 levels that iptables-nft allows."""
_SHARED_DROPS = {Reason.POLICY, Reason.CLOSED, Reason.SPOOFED, Reason.INVALID, Reason.TUNNEL}
"""For other reasons each bank has its own chain. In a rollback, 0.1.0 would try for ever to delete
a shared chain that it does not know, while a bank still calls it."""

SET_TYPES = {
    # Not hash:ip, which refuses the address 0.0.0.0.
    Key.ADDRESS: "hash:net",
    Key.NET: "hash:net",
    Key.PREFIX: "hash:net",
    Key.SWITCH: "hash:net",
    Key.EXPIRING: "hash:ip",
    Key.ADDRESS_AND_PORT: "hash:ip,port",
    Key.INTERFACE_AND_ADDRESS: "hash:net,iface",
}
_HALVES = {4: ("0.0.0.0/1", "128.0.0.0/1"), 6: ("::/1", "8000::/1")}
_PROTOCOL_NAMES = {number: name for name, number in form.PORT_PROTOCOLS.items()}
_WORDS = {Side.SOURCE: "src", Side.DESTINATION: "dst"}
_STATES = {
    State.KNOWN: "--ctstate RELATED,ESTABLISHED",
    State.RELATED: "--ctstate RELATED",
    State.INVALID: "--ctstate INVALID",
    State.DNAT: "--ctstate DNAT",
    State.EXPECTED: "--ctstatus EXPECTED",
    State.CONFIRMED: "--ctstatus CONFIRMED",
}
_STATEMENTS = {
    Statement.ACCEPT: "ACCEPT",
    Statement.RETURN: "RETURN",
    Statement.DISCARD: "DROP",
    Statement.NOTRACK: "CT --notrack",
    Statement.MASQUERADE: "MASQUERADE",
    Statement.COUNT: "RETURN",
}


def set_prefix(family: Family) -> str:
    """ipset has one namespace for both families."""
    return f"RS{family}"


def drop_chain(reason: Reason, prefix: str) -> str:
    """Its one rule's counter outlives the rules that lead there."""
    return f"{CHAIN_PREFIX}{'' if reason in _SHARED_DROPS else prefix}drop-{reason}"


def chains(name: str, item: Chain | Dispatch) -> Iterator[tuple[str, list[Rule]]]:
    """A dispatch becomes a prefix tree, whose branches are named `name`, a dot and more."""
    if isinstance(item, Chain):
        yield name, list(item.rules)
    elif item.key is Key.MARK:
        cases = sorted(item.elements.items())
        rules = [form.rule(form.Mark(mark, item.mask), Goto(target)) for mark, target in cases]
        yield name, [*rules, form.rule(item.otherwise)]
    else:
        yield from _tree(name, name, item, sorted(item.elements), 1)


def _tree(
    root: str, name: str, item: Dispatch, interfaces: list[str], depth: int
) -> Iterator[tuple[str, list[Rule]]]:
    is_leaf = len(interfaces) <= _TREE_LEAF or depth == _TREE_DEPTH
    split = len(os.path.commonprefix(interfaces)) + 1  # noqa: RUF071
    rules = []
    for start, grouped in groupby(interfaces, lambda i: i if is_leaf else i[:split]):
        group = list(grouped)
        if len(group) == 1:
            target, test = item.elements[group[0]], form.Interface(item.side, group[0])
        else:
            target, test = f"{root}.{digest(start, 8)}", form.Interface(item.side, start, True)
            yield from _tree(root, target, item, group, depth + 1)
        rules.append(form.rule(test, Goto(target)))
    yield name, [*rules, form.rule(item.otherwise)]


def rule(neutral: Rule, family: Family, prefix: str) -> tuple[str, str]:
    """Its matches, and its target. `prefix` goes before the names of chains and sets."""
    matches = " ".join([_match(match, family, prefix) for match in neutral.matches])
    return matches, _target(neutral.action, family, prefix)


def _match(match: form.Match, family: Family, prefix: str) -> str:  # noqa: C901
    no = "! " if getattr(match, "negated", False) else ""
    match match:
        case form.Protocol(number):
            return f"{no}-p {number}"
        case form.Net(side, cidr, False):
            return f"-{side[0]} {cidr}"
        case form.Net(side, cidr):
            # A rule has room for only one -s and one -d.
            return f"-m iprange ! --{_WORDS[side]}-range {unpack(cidr.first)}-{unpack(cidr.last)}"
        case form.Ports(side, first, last):
            return f"-m multiport {no}--{side[0]}ports {first}" + f":{last}" * (last > first)
        case form.Icmp(kind, code):
            option = f"icmp {no}--icmp-type" if family == 4 else f"icmp6 {no}--icmpv6-type"
            return f"-m {option} {kind}" + f"/{code}" * (code is not None)
        case form.InSet(name, key, side):
            sides = ",".join([_WORDS[side]] * len(SET_TYPES[key].split(",")))
            bank = "" if key is Key.EXPIRING else prefix
            return f"-m set {no}--match-set {set_prefix(family)}{bank}{name} {sides}"
        case form.Interface(side, name, is_prefix):
            return f"{no}-{'i' if side is Side.SOURCE else 'o'} {name}" + "+" * is_prefix
        case form.Mark(bits, mask):
            return f"-m mark {no}--mark {bits:#x}/{mask:#x}"
        case form.ConnectionMark(bits, mask):
            return f"-m connmark {no}--mark {bits:#x}/{mask:#x}"
        case form.OriginalNet(cidr):
            return f"-m conntrack {no}--ctorigdst {cidr}"
        case form.OriginalPorts(first, last):
            return f"-m conntrack {no}--ctorigdstport {first}:{last}"
        case form.Syn():
            return f"-m tcp {no}--tcp-flags SYN SYN"
        case form.Connection(State.REPLY, negated):
            return f"-m conntrack --ctdir {'ORIGINAL' if negated else 'REPLY'}"
        case form.Connection(state):
            return f"-m conntrack {no}{_STATES[state]}"
        case form.OriginalDestination(address, port):
            to_port = "" if port is None else f" --ctorigdstport {port}"
            return f"-m conntrack --ctorigdst {unpack(address)}{to_port}"
        case form.Rate(per_second):
            return f"-m limit --limit {per_second}/second --limit-burst {per_second}"
        case form.OverRate():
            return _over_rate(match, family)
        case form.FromIpvs():
            return _FROM_IPVS
        case form.FromSocket():
            return "-m owner --socket-exists"
        case form.NoReversePath():
            return "-m rpfilter --invert"
        case form.Local(side):
            return f"-m addrtype --{_WORDS[side]}-type LOCAL"
    raise TypeError(f"iptables has no {match}")


def _over_rate(match: form.OverRate, family: Family) -> str:
    """A full hashlimit drops the packet. So the ipset, which fills first, says whom it counts."""
    limit, name = match.limit, set_prefix(family) + match.meter
    options = {
        "above": f"{limit.count}/{limit.unit}",
        "burst": limit.burst,
        "mode": "srcip",
        "name": name,
        "htable-size": form.MAX_METERED_SOURCES // 4,
        "htable-max": form.MAX_METERED_SOURCES * 4,
        "htable-expire": limit.refill_seconds * 1000,
    }
    texts = (f"--hashlimit-{option} {value}" for option, value in options.items())
    return f"-m set --match-set {name} src -m hashlimit {' '.join(texts)}"


def _target(action: form.Action, family: Family, prefix: str) -> str:
    match action:
        case form.Jump(target):
            return f"-j {CHAIN_PREFIX}{prefix}{target}"
        case Goto(target):
            return f"-g {CHAIN_PREFIX}{prefix}{target}"
        case Statement():
            return f"-j {_STATEMENTS[action]}"
        case form.Drop(reason):
            return f"-g {drop_chain(reason, prefix)}"
        case form.Reject(with_reset):
            return "-j REJECT" + " --reject-with tcp-reset" * with_reset
        case form.AddSource(meter, seconds):
            return f"-j SET --add-set {set_prefix(family)}{meter} src --exist --timeout {seconds}"
        case form.SetMark(bits, mask):
            return f"-j MARK --set-xmark {bits:#x}/{mask:#x}"
        case form.SetConnectionMark(bits, mask):
            return f"-j CONNMARK --set-xmark {bits:#x}/{mask:#x}"
        case form.Log(text, None):
            return f'-j LOG --log-prefix "{text}"'
        case form.Log(text, group):
            return f'-j NFLOG --nflog-group {group} --nflog-prefix "{text}"'
        case form.Translate(Side.SOURCE, address):
            return f"-j SNAT --to-source {unpack(address)}"
        case form.Translate(_, address, port):
            to = unpack(address)
            if port is not None:
                to = f"[{to}]:{port}" if ":" in to else f"{to}:{port}"
            return f"-j DNAT --to-destination {to}"
    raise TypeError(f"iptables has no {action}")


def members(key: Key, elements: Iterable[Any], family: Family) -> Iterable[str]:
    """As `ipset save` writes them."""
    match key:
        case Key.ADDRESS:
            return map(unpack, elements)
        case Key.NET | Key.PREFIX:
            return (unpack(net.first) if net.is_single else str(net) for net in elements)
        case Key.ADDRESS_AND_PORT:
            return (f"{unpack(a)},{_PROTOCOL_NAMES[kind]}:{port}" for a, kind, port in elements)
        case Key.INTERFACE_AND_ADDRESS:
            return (f"{unpack(address)},{interface}" for interface, address in elements)
        case Key.SWITCH:
            return (half for _ in elements for half in _HALVES[family])
    raise TypeError(f"ipset has no {key}")
