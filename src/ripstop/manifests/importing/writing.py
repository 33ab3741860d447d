"""Writes a `Firewall` as one-line rules, and what those cannot say as policies among them."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import replace
from ipaddress import ip_network
from typing import Any, NamedTuple

from ripstop.manifests import one_line, one_line_words
from ripstop.manifests.calico_rules import api_version
from ripstop.manifests.document import Document
from ripstop.manifests.importing.firewall import VERSIONS, Action, Firewall, Rate, Rule
from ripstop.manifests.importing.match import Match, Nets, Ranges
from ripstop.manifests.one_line import OneLineRule
from ripstop.manifests.one_line_words import ANYONE, HOSTS, PING, End, Ports
from ripstop.plumbing.text import printable
from ripstop.policy.base import Key
from ripstop.policy.network import ICMP, ICMPV6, TCP, UDP, Icmp
from ripstop.policy.one_line import DEFAULTS_TIER, RULES_TIER
from ripstop.policy.policies import Direction

_EVERYWHERE = {4: ip_network("0.0.0.0/0"), 6: ip_network("::/0")}
_AS_IN_IPV4 = {None: None, Icmp(128): Icmp(8)}
_PROTOCOL_NAMES = {TCP: "TCP", UDP: "UDP", ICMP: "ICMP", ICMPV6: "ICMPv6"}


class _Joined(NamedTuple):
    """A rule of one family, or the same rule of both."""

    rule: Rule
    matches: dict[int, Match]


def documents(firewall: Firewall, host: End = ANYONE, first_order: float = 1) -> list[Document]:
    """The two tiers, and a policy for each rule. `host` selects the hosts, or else all are."""
    made: list[OneLineRule | dict[str, Any]] = []
    for direction in Direction:
        ipv4, ipv6 = (firewall.rules[direction, version] for version in VERSIONS)
        if not any(map(_restricts, ipv4 + ipv6)):
            continue
        for joined in _both_families(ipv4, ipv6):
            if joined.rule.is_default and not _restricts(joined.rule):
                continue
            rule = _one_line(joined, direction, host)
            if rule and made and isinstance(last := made[-1], OneLineRule) and _is_twin(last, rule):
                made[-1] = replace(last, ports=last.ports + rule.ports)
            else:
                made.append(rule or _policy(joined, direction, host))
    policies: dict[Key, Document] = {}
    for order, each in enumerate(made):
        if isinstance(each, OneLineRule):
            document = each.document(first_order + order)
        else:
            each["spec"]["order"] = first_order + order
            document = Document.from_dict(each, str(firewall.origin))
        policies.setdefault(document.key, document)
    return [*map(one_line.tier_document, one_line.TIER_ORDERS), *policies.values()]


def _restricts(rule: Rule) -> bool:
    return rule.action is not Action.ALLOW or bool(rule.rate)


def _both_families(ipv4: list[Rule], ipv6: list[Rule]) -> Iterator[_Joined]:
    """Keeps the order of each."""
    places = {_meaning(rule): place for place, rule in enumerate(ipv6)}
    done = 0
    for rule in ipv4:
        place = places.get(_meaning(rule), -1)
        if place < done:
            yield _Joined(rule, {4: rule.match})
            continue
        yield from (_Joined(each, {6: each.match}) for each in ipv6[done:place])
        yield _Joined(rule, {4: rule.match, 6: ipv6[place].match})
        done = place + 1
    yield from (_Joined(each, {6: each.match}) for each in ipv6[done:])


def _meaning(rule: Rule) -> object:
    match = rule.match
    if match.protocol == ICMPV6 and match.icmp in _AS_IN_IPV4:
        match = replace(match, protocol=ICMP, icmp=_AS_IN_IPV4[match.icmp])
    return rule.action, rule.rate, rule.is_default, match


def _is_twin(first: OneLineRule, second: OneLineRule) -> bool:
    """The same ports, for TCP and then for UDP."""
    as_udp = tuple(Ports(UDP, each.range) for each in first.ports)
    is_tcp = {each.protocol for each in first.ports} == {TCP}
    return is_tcp and replace(first, ports=as_udp, comment=second.comment) == second


def _one_line(joined: _Joined, direction: Direction, host: End) -> OneLineRule | None:
    rule, match, out = joined.rule, joined.rule.match, direction is Direction.EGRESS
    is_for_both = len(joined.matches) == 2
    local, peer = (match.sources, match.destinations)[:: 1 if out else -1]
    negates = (
        match.not_protocol or match.not_sources or match.not_destinations or match.not_interfaces
    )
    if negates or match.source_ports or match.interfaces[1:] or (host and local):
        return None
    if match.protocol == ICMP and is_for_both:
        ports: tuple[Ports, ...] = PING if match.icmp else (Ports(ICMP), Ports(ICMPV6))
    elif match.icmp:
        return None
    elif match.protocol:
        ranges = sorted(set(match.ports))
        ports = tuple(Ports(match.protocol, each) for each in ranges) or (Ports(match.protocol),)
    else:
        ports = ()
    rate = ""
    if rule.rate and _rate(rule.rate) != one_line.USUAL_RATE:
        if rule.rate.burst != rule.rate.number:
            return None
        rate = _rate(rule.rate)["rate"]
    if not (is_for_both or local or peer):
        peer = tuple(_EVERYWHERE[version] for version in joined.matches)
    source, destination = (host or _end(local), _end(peer))[:: 1 if out else -1]
    return OneLineRule(
        "limit" if rule.rate else rule.action.value,
        ports,
        source,
        destination,
        out=out,
        interface="".join(match.interfaces),
        rate=rate,
        comment=_comment(rule),
        is_default=rule.is_default,
    )


def _end(nets: Nets) -> End:
    return one_line_words.end(",".join(map(str, nets))) if nets else ANYONE


def _comment(rule: Rule) -> str:
    return printable(rule.comment or f"from {rule.origin}")[:200]


def _rate(rate: Rate) -> dict[str, Any]:
    return {"rate": f"{rate.number}/{rate.unit}", "burst": rate.burst}


def _policy(joined: _Joined, direction: Direction, host: End) -> dict[str, Any]:
    rule = joined.rule
    if joined.matches == dict.fromkeys(VERSIONS, rule.match):
        rules = [_calico_rule(rule, rule.match, None)]
    else:
        rules = [_calico_rule(rule, match, version) for version, match in joined.matches.items()]
    tier = DEFAULTS_TIER if rule.is_default else RULES_TIER
    selector = (host or HOSTS).selector
    assert selector
    spec = {"tier": tier, "order": 0, "selector": selector.text, direction.value: rules}
    digest = hashlib.sha256(json.dumps(spec).encode()).hexdigest()[:10]
    return {
        "apiVersion": api_version(rules),
        "kind": "GlobalNetworkPolicy",
        "metadata": {
            "name": f"{tier}.{rule.action}-imported-{digest}",
            "annotations": {one_line.COMMENT: _comment(rule)},
        },
        "spec": spec,
    }


def _calico_rule(rule: Rule, match: Match, version: int | None) -> dict[str, Any]:
    icmp = match.icmp._asdict() if match.icmp else {}
    fields = {
        "action": rule.action.capitalize(),
        "ipVersion": version,
        "protocol": _PROTOCOL_NAMES.get(match.protocol or 0, match.protocol),
        "notProtocol": _PROTOCOL_NAMES.get(match.not_protocol or 0, match.not_protocol),
        "icmp": {name: value for name, value in icmp.items() if value is not None},
        "source": _peer(match.sources, match.not_sources, match.source_ports),
        "destination": _peer(match.destinations, match.not_destinations, match.ports),
        "interfaces": list(match.interfaces),
        "notInterfaces": list(match.not_interfaces),
        "rateLimit": rule.rate and _rate(rule.rate),
    }
    return {name: value for name, value in fields.items() if value}


def _peer(nets: Nets, not_nets: Nets, ports: Ranges) -> dict[str, Any]:
    fields = {
        "nets": list(map(str, nets)),
        "notNets": list(map(str, not_nets)),
        "ports": [each.first if each.first == each.last else str(each) for each in ports],
    }
    return {name: value for name, value in fields.items() if value}
