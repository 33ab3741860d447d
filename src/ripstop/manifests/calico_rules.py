"""Calico's rules and selectors."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from ripstop.manifests import rule_extensions, values
from ripstop.manifests.fields import Field, Readers
from ripstop.manifests.problems import RENDER_IT, TEMPLATE, quoted
from ripstop.manifests.scoping import endpoints_and_sets, in_namespace
from ripstop.policy import labels
from ripstop.policy.base import Key
from ripstop.policy.entities import BACKEND_PORT
from ripstop.policy.labels import Labels, shared_labels
from ripstop.policy.network import (
    ICMP_VERSIONS,
    MAX_PORT,
    PORT_PROTOCOLS,
    PROTOCOLS,
    Icmp,
    PortRange,
)
from ripstop.policy.policies import ANYONE, Action, Direction, Peer, Rule
from ripstop.policy.selector import ALL, GLOBAL, Has, In, Selector, all_of, negate, terms
from ripstop.policy.selector_parser import SelectorError, parse_selector
from ripstop.policy.services import listed_backends

HAS_NAMESPACE = Has(labels.NAMESPACE)

_ACTIONS = {action.value: action for action in Action} | {rule_extensions.REJECT: Action.DENY}
_PROTOCOL_NAMES = ("TCP", "UDP", "ICMP", "ICMPv6", "SCTP", "UDPLite")
_PROTOCOL_NUMBERS = {name: PROTOCOLS[name.lower()] for name in _PROTOCOL_NAMES}
_NOT_A_PORT_NAME = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?|true|false", re.IGNORECASE)
_PORT_RANGE = re.compile(r"([0-9]{1,9}) ?: ?([0-9]{1,9})")
_PORT_NAME = re.compile(r"[A-Za-z0-9_.-]{1,128}")
_SELECTING = ("selector", "notSelector", "namespaceSelector", "serviceAccounts")
_ADDRESSING = ("nets", "notNets", "domains")
_PEER_FIELDS = (*_SELECTING, *_ADDRESSING, "ports", "notPorts", "services")
_RULE_FIELDS = (
    *("action", "protocol", "notProtocol", "ipVersion", "icmp", "notICMP"),
    *("source", "destination", "http", "metadata", *rule_extensions.FIELDS),
)


def selector(
    field: Field, prefix: str = "", everything: Selector = ALL, *, may_be_global: bool = False
) -> Selector | None:
    """None if there is none, which in a rule is wider than `all()`."""
    if field.node and isinstance(field.node.value, dict):
        field.wrong_shape("text", "write Calico's form, such as app == 'web' or all()")
        field.normalize("")  # So that later reads do not say it again.
    text = field.text().replace("\n", " ")
    if not text:
        return None
    if TEMPLATE.search(text):
        field.error("is an unrendered template", RENDER_IT)
    try:
        parsed = parse_selector(text, prefix=prefix, everything=everything)
    except SelectorError as error:
        field.error(f"in {quoted(text)}, {error.problem} at column {error.column}", error.cure)
        return ALL
    if may_be_global and parsed == GLOBAL:
        return negate(HAS_NAMESPACE)
    if "global(" in text and GLOBAL in terms(parsed):
        field.error("global() is not allowed here", "use it alone, as a rule's namespaceSelector")
    return parsed


def written(parent: Field, *names: str) -> dict[str, str]:
    given = filter(parent.mapping().__contains__, names)
    texts = {name: parent[name].text().replace("\n", " ").strip() for name in given}
    return {name: text for name, text in texts.items() if text}


def api_version(written_rules: Iterable[Mapping[str, object]]) -> str:
    """For a document with these rules: Calico's, unless only Ripstop can enforce them."""
    for rule in written_rules:
        if rule.get("action") == rule_extensions.REJECT or rule.keys() & rule_extensions.FIELDS:
            return rule_extensions.API_VERSION
    return "projectcalico.org/v3"


def rules(spec: Field, direction: Direction, namespace: str) -> tuple[Rule, ...]:
    items = enumerate(spec[direction.value].items(), start=1)
    read = (_rule(item, number, direction, namespace) for number, item in items)
    return tuple(each for rule in read for each in _with_implied_protocol(rule))


def _with_implied_protocol(rule: Rule) -> list[Rule]:
    """`notICMP` with no protocol is about each family's ICMP."""
    if rule.protocol or not rule.not_icmp:
        return [rule]
    return [
        replace(rule, protocol=protocol, ip_version=version)
        for protocol, version in ICMP_VERSIONS.items()
        if rule.ip_version in (None, version)
    ]


def _rule(field: Field, number: int, direction: Direction, namespace: str) -> Rule:
    entries = field.mapping()
    for name in [name for name in _PEER_FIELDS if name in entries]:
        field[name].error("unknown field", "put it under source or destination")
        del entries[name]
    field.only(*_RULE_FIELDS)
    if "http" in entries and any(match.items() for _, match in field["http"].entries()):
        field["http"].unsupported("an HTTP match")
    if "metadata" in entries:
        field["metadata"].only("annotations")
    known_problems = len(field.problems)
    rule = Rule(
        field["action"].required("Allow").choice(_ACTIONS, Action.DENY),
        **field.given(_RULE_READERS),
        source=_peer(field["source"], namespace),
        destination=_peer(field["destination"], namespace),
        number=number,
        origin=field.origin,
    )
    rule = rule_extensions.extended(rule, field)
    if len(field.problems) > known_problems:
        return rule
    _check_protocol(rule, field)
    _check_sides(rule, field, direction)
    version = _ip_version(rule, field)
    return replace(rule, ip_version=version) if version else rule


def _protocol(field: Field) -> int | None:
    text = (field.scalar() or "").strip()
    if text[:1].isdigit():
        return field.integer(1, 255)
    if text and text.lower() not in PROTOCOLS:
        cure = f"use {', '.join(_PROTOCOL_NAMES)} or a number, or leave it out to match any"
        field.error(f"{quoted(text)} is not a protocol", cure)
    return field.choice(_PROTOCOL_NUMBERS, None)


def _icmp(field: Field) -> Icmp | None:
    field.only("type", "code")
    if field["code"]:
        field["type"].required("3")
    kind, code = field["type"].integer(0, 254), field["code"].integer(0, 255)
    return None if kind is None else Icmp(kind, code)


def _peer(field: Field, namespace: str) -> Peer:
    entries = field.only(*_PEER_FIELDS).mapping()
    if not entries:
        return ANYONE
    plain = field.given(_PEER_READERS)
    if "not_nets" in plain and any(net.prefixlen == 0 for net in plain["not_nets"]):
        field["notNets"].error("a /0 here leaves no address to match", "remove it, or the rule")
    if "domains" in plain and field["domains"] and not field["domains"].items():
        field["domains"].error("is empty, so it would allow every address", "name a domain")
    if entries.keys().isdisjoint(_SELECTING):
        peer = _plain_peer(**plain)
    else:
        peer = Peer(**plain, **_selectors(field, namespace))
    if peer.domains and (peer.nets or peer.selector):
        field["domains"].error("cannot be joined with nets or selectors", "write two rules")
    has_service = "services" in entries and field["services"]
    return _with_service(peer, field, namespace) if has_service else peer


_plain_peer = lru_cache(maxsize=256)(Peer)
"""Many rules have the same ports, and share them."""


def _selectors(field: Field, namespace: str) -> dict[str, Any]:
    """Those attributes of the peer."""
    accounts = field["serviceAccounts"]
    names = []
    if accounts.node:
        names = [values.name(item) for item in accounts.only("names", "selector")["names"].items()]
    known_problems = len(field.problems)
    read = field.given(_SELECTOR_READERS)
    excluded, scope = read.get("excluded"), read.get("scope")
    conditions = [
        read.get("own"),
        selector(accounts["selector"], labels.SERVICE_ACCOUNT_PREFIX) if accounts.node else None,
        In(labels.SERVICE_ACCOUNT, names) if names else None,
    ]
    if len(field.problems) > known_problems or not (scope or excluded or any(conditions)):
        return {}
    texts = written(field, "selector", "notSelector", "namespaceSelector")
    if accounts.node and (account_texts := [*names, *written(accounts, "selector").values()]):
        texts["serviceAccounts"] = ", ".join(account_texts)
    if namespace and not scope:
        scope = in_namespace(namespace)
        texts["in namespace"] = namespace
    if excluded and not scope and not any(conditions):
        return {"not_selector": endpoints_and_sets(excluded), "written": shared_labels(texts)}
    conditions += [scope, excluded and negate(excluded)]
    joined = endpoints_and_sets(all_of(*filter(None, conditions)))
    return {"selector": joined, "written": shared_labels(texts)}


def _namespace_selector(field: Field) -> Selector | None:
    return selector(field, labels.NAMESPACE_PREFIX, HAS_NAMESPACE, may_be_global=True)


def _with_service(peer: Peer, field: Field, namespace: str) -> Peer:
    service = field["services"].only("name", "namespace")
    if not namespace:
        service["namespace"].required("default")
    namespace = values.namespace(service["namespace"]) or namespace
    key = Key("Service", namespace, values.name(service["name"].required("my-service")))
    if peer.selector or peer.not_selector or peer.nets or peer.not_nets or peer.domains:
        service.error("cannot be joined with selectors, nets or domains", "write two rules")
    if field.name == "destination":
        if peer.ports or peer.not_ports:
            service.error("cannot be joined with ports", "remove them: the Service's own apply")
        peer = replace(peer, ports=(BACKEND_PORT,))
    texts = Labels(services=key.path)
    return replace(peer, selector=listed_backends(key), service=key, written=texts)


def _ports(field: Field) -> tuple[PortRange | str, ...]:
    return tuple(map(_port, field.items()))


def _port(field: Field) -> PortRange | str:
    text = (field.scalar() or "").strip()
    if _NOT_A_PORT_NAME.fullmatch(text):
        number = values.port(field)
        return PortRange(number, number)
    field.text()
    if found := _PORT_RANGE.fullmatch(text):
        ports = PortRange(int(found[1]), int(found[2]))
        if not 1 <= ports.first <= ports.last <= MAX_PORT:
            field.error(f"{text} is not a range of ports", f"go upward, within 1:{MAX_PORT}")
        return ports
    if not _PORT_NAME.fullmatch(text):
        cure = "write one number, a range such as 8000:8080, or a port's name, in each item"
        field.error(f"{quoted(text)} is not a port", cure)
    return text


_RULE_READERS: Readers = {
    "protocol": ("protocol", _protocol),
    "notProtocol": ("not_protocol", _protocol),
    "icmp": ("icmp", _icmp),
    "notICMP": ("not_icmp", _icmp),
}
_PEER_READERS: Readers = {
    "nets": ("nets", values.networks),
    "notNets": ("not_nets", values.networks),
    "ports": ("ports", _ports),
    "notPorts": ("not_ports", _ports),
    "domains": ("domains", values.domains),
}
_SELECTOR_READERS: Readers = {
    "notSelector": ("excluded", selector),
    "namespaceSelector": ("scope", _namespace_selector),
    "selector": ("own", selector),
}


def _check_protocol(rule: Rule, field: Field) -> None:
    if rule.protocol in PORT_PROTOCOLS and not (rule.icmp or rule.not_icmp):
        return
    for side, peer in (("source", rule.source), ("destination", rule.destination)):
        for name, ports in (("ports", peer.ports), ("notPorts", peer.not_ports)):
            if rule.protocol in PORT_PROTOCOLS or not ports:
                continue
            if rule.protocol or any(isinstance(port, PortRange) for port in ports):
                cure = "give the rule protocol: TCP, UDP or SCTP"
                field[side][name].error("ports need a protocol that has them", cure)
    for name, icmp in (("icmp", rule.icmp), ("notICMP", rule.not_icmp)):
        has_ports = any(peer.ports or peer.not_ports for peer in (rule.source, rule.destination))
        is_implied = name == "notICMP" and not rule.protocol and not has_ports
        if icmp and rule.protocol not in ICMP_VERSIONS and not is_implied:
            field[name].error("needs an ICMP protocol", "give the rule protocol: ICMP or ICMPv6")


def _check_sides(rule: Rule, field: Field, direction: Direction) -> None:
    own_side = "destination" if direction is Direction.INGRESS else "source"
    if getattr(rule, own_side).service:
        cure = "name a service as an ingress rule's source, or an egress rule's destination"
        field[own_side]["services"].error(f"is not allowed in an {direction} {own_side}", cure)
    allows_egress = direction is Direction.EGRESS and rule.action is Action.ALLOW
    if rule.source.domains or (rule.destination.domains and not allows_egress):
        field.error("has domains", "use them only as the destination of an egress Allow rule")


def _ip_version(rule: Rule, field: Field) -> int | None:
    peers = rule.source, rule.destination
    reasons: dict[int, str] = {
        net.version: str(net) for peer in peers for net in peer.nets + peer.not_nets
    }
    if rule.protocol in ICMP_VERSIONS:
        reasons[ICMP_VERSIONS[rule.protocol]] = "its protocol"
    given = field["ipVersion"].integer(4, 6)
    if given == 5:
        field["ipVersion"].error("5 is not an IP version", "use 4 or 6")
    elif given:
        reasons[given] = "its ipVersion"
    if len(reasons) > 1:
        message = f"mixes IPv4 ({reasons[4]}) and IPv6 ({reasons[6]})"
        field.error(message, "write one rule for each")
    return next(iter(reasons), None)
