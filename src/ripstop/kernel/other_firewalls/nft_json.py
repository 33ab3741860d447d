"""Reads the output of `nft --json list table`."""

import json
from collections.abc import Callable, Iterator
from ipaddress import ip_address
from typing import Any

from ripstop.kernel.other_firewalls.tables import (
    CLIENT_PORT,
    Action,
    Address,
    BaseChain,
    Match,
    Packet,
    Rule,
    Table,
    is_in,
    is_named,
    negated,
    unknown,
)

_VERDICTS: dict[str, Action] = {
    "accept": "accept",
    "queue": "accept",
    "drop": "drop",
    "reject": "drop",
    "return": "return",
    "jump": "jump",
    "goto": "goto",
}
_CONDITIONS = ("limit", "quota", "meter", "ct count", "xt")
_PROTOCOLS = {"tcp": 6, "udp": 17}

Test = Callable[[Packet, Any], bool | None]
"""Whether the packet has one value."""


def _in_range(number: int, value: Any) -> bool | None:
    low, high = value["range"] if isinstance(value, dict) and "range" in value else (value, value)
    return low <= number <= high if isinstance(low, int) else None


def _has_address(address: Address | None, value: Any) -> bool | None:
    if isinstance(value, str):
        return is_in(address, value)
    if "prefix" in value:
        return is_in(address, "{addr}/{len}".format(**value["prefix"]))
    if address and "range" in value:
        low, high = (int(ip_address(end)) for end in value["range"])
        return low <= int(address) <= high
    return None


def _is_protocol(packet: Packet, value: Any) -> bool:
    return value in (packet.protocol, _PROTOCOLS[packet.protocol])


_TESTS: dict[str, Test] = {
    "meta iifname": lambda packet, value: is_named(packet.in_interface, str(value), "*"),
    "meta oifname": lambda packet, value: is_named(packet.out_interface, str(value), "*"),
    "meta iif": lambda packet, value: packet.in_interface == value,
    "meta oif": lambda packet, value: packet.out_interface == value,
    "meta nfproto": lambda packet, value: value == f"ipv{packet.family}",
    "meta l4proto": _is_protocol,
    "payload protocol": _is_protocol,
    "payload nexthdr": _is_protocol,
    "payload saddr": lambda packet, value: _has_address(packet.source, value),
    "payload daddr": lambda packet, value: _has_address(packet.destination, value),
    "payload dport": lambda packet, value: _in_range(packet.port, value),
    "payload sport": lambda _, value: _in_range(CLIENT_PORT, value),
    "ct state": lambda _, value: value == "new",
    "ct status": lambda packet, value: value == "dnat" and packet.is_translated,
}


def read_table(text: str, family: str, name: str) -> Table:
    table = Table(family, name)
    for item in json.loads(text)["nftables"]:
        if (chain := item.get("chain")) and chain.get("type") == "filter":
            drops = chain.get("policy") == "drop"
            table.base_chains.append(BaseChain(chain["name"], chain["hook"], drops))
        elif rule := item.get("rule"):
            table.chains.setdefault(rule["chain"], []).extend(_rules(rule["expr"]))
    return table


def _rules(statements: list[Any]) -> Iterator[Rule]:
    """A verdict map makes a rule of each element."""
    matches: list[Match] = []
    names_port = False
    for statement in filter(lambda each: isinstance(each, dict), statements):
        [(kind, body)] = statement.items()
        if kind == "match":
            matches += _matches(body["left"], body["op"], body["right"])
            names_port |= _field(body["left"]) == "payload dport" and body["op"] == "=="
        elif kind in _CONDITIONS:
            matches.append(unknown)
        elif kind == "vmap" and isinstance(body["data"], dict):
            for value, verdict in body["data"]["set"]:
                yield from _verdict(verdict, [*matches, *_matches(body["key"], "==", value)])
        elif kind == "vmap":
            yield Rule((*matches, unknown), "accept")
        else:
            yield from _verdict(statement, matches, names_port)


def _verdict(statement: Any, matches: list[Match], names_port: bool = False) -> Iterator[Rule]:
    [(kind, body)] = statement.items()
    if kind in _VERDICTS:
        target = body["target"] if kind in ("jump", "goto") else ""
        yield Rule(tuple(matches), _VERDICTS[kind], target, names_port)


def _field(left: Any) -> str:
    if not isinstance(left, dict):
        return ""
    [(kind, body)] = left.items()
    return f"{kind} {body.get('key') or body.get('field')}" if isinstance(body, dict) else ""


def _matches(left: Any, operator: str, right: Any) -> Iterator[Match]:
    field = _field(left)
    if header := field.startswith("payload") and left["payload"].get("protocol"):
        # A match on a header holds only for packets that have it, even if it is negated.
        yield lambda p: header in (p.protocol, "ip" if p.family == 4 else "ip6", "th", "ether")
    values = right["set"] if isinstance(right, dict) and "set" in right else right
    is_named_set = isinstance(values, str) and values.startswith("@")
    if field not in _TESTS or operator not in ("==", "!=", "in") or is_named_set:
        yield unknown
        return
    values = values if isinstance(values, list) else [values]
    values = [v["elem"]["val"] if isinstance(v, dict) and "elem" in v else v for v in values]

    def match(packet: Packet) -> bool | None:
        results = {_TESTS[field](packet, value) for value in values}
        return True if True in results else None if None in results else False

    yield negated(match) if operator == "!=" else match
