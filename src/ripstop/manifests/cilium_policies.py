"""CiliumNetworkPolicy and its cluster-wide kind.

In Cilium a deny beats every allow, and a policy need not isolate what it selects. So each spec
becomes up to three policies: its denies, and the allows that do not isolate, in a tier that
passes; and its other allows beside Kubernetes' policies, with which they add up.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ripstop.manifests import cilium_peers, values
from ripstop.manifests.cilium_peers import READERS, Found
from ripstop.manifests.fields import Field
from ripstop.manifests.kubernetes_policies import ORDER
from ripstop.manifests.tree import to_data
from ripstop.policy.base import Key
from ripstop.policy.network import MAX_PORT, SCTP, TCP, UDP, Icmp, PortRange, protocol_number
from ripstop.policy.policies import (
    ANYONE,
    CILIUM_TIER,
    DEFAULT_TIER,
    Action,
    Condition,
    Direction,
    Policy,
    PolicyGroup,
    Rule,
)
from ripstop.policy.selector import NOTHING

_SECTIONS = ("ingress", "ingressDeny", "egress", "egressDeny")
_PROTOCOLS = {"TCP": (TCP,), "UDP": (UDP,), "SCTP": (SCTP,), "ANY": (TCP, UDP, SCTP)}
_PROXY_FIELDS = ("rules", "serverNames", "terminatingTLS", "originatingTLS", "listener")
_EMPTY_MEANS_NONE = ("Endpoints", "Entities", "CIDR", "CIDRSet", "Nodes")
_ICMP_TYPES = {
    "IPv4": {"EchoReply": 0, "DestinationUnreachable": 3, "Redirect": 5, "Echo": 8}
    | {"EchoRequest": 8, "RouterAdvertisement": 9, "RouterSelection": 10, "TimeExceeded": 11}
    | {"ParameterProblem": 12, "Timestamp": 13, "TimestampReply": 14},
    "IPv6": {"DestinationUnreachable": 1, "PacketTooBig": 2, "TimeExceeded": 3}
    | {"ParameterProblem": 4, "EchoRequest": 128, "EchoReply": 129, "RouterSolicitation": 133}
    | {"RouterAdvertisement": 134, "NeighborSolicitation": 135, "NeighborAdvertisement": 136},
}


class _Traffic(NamedTuple):
    protocol: int | None = None
    ports: tuple[PortRange | str, ...] = ()
    icmp: Icmp | None = None
    ip_version: int | None = None
    condition: str = ""


def policy(key: Key, document: Field) -> Policy | PolicyGroup:
    specs = [document["spec"]] * bool(document["spec"]) + document["specs"].items()
    if not specs:
        document["spec"].required("{endpointSelector: {}, ingress: [{}]}")
    reader = _Reader(key)
    policies = [each for spec in specs for each in reader.policies(spec)]
    conditions = tuple(dict.fromkeys(reader.conditions))
    if len(policies) == 1 and policies[0].key == key and not conditions:
        rules = policies[0].ingress + policies[0].egress
        peers = (peer for rule in rules for peer in (rule.source, rule.destination))
        if all(map(cilium_peers.is_enforceable, peers)):
            return replace(policies[0], origin=document.origin)
    return PolicyGroup(key, tuple(policies), conditions, origin=document.origin)


class _Reader:
    def __init__(self, key: Key) -> None:
        self.key = key
        self.conditions: list[Condition] = []

    def policies(self, spec: Field) -> Iterator[Policy]:
        selectors = ("endpointSelector", "nodeSelector")
        spec.only(*selectors, *_SECTIONS, "enableDefaultDeny", "description", "labels", "log")
        if spec["nodeSelector"]:
            spec["nodeSelector"].unsupported("Cilium's host policies")
            return
        subject, condition = cilium_peers.subject(
            spec["endpointSelector"].required("{}"), self.key.namespace
        )
        self.note(spec["endpointSelector"], condition)
        sections = {name: spec[name].items() for name in _SECTIONS}
        if not any(sections.values()):
            cure = "to deny everything, write an empty rule, as in ingress: [{}]"
            spec.error("has no rules, and so Cilium rejects it", cure)
        rules = {name: tuple(self.rules(name, items)) for name, items in sections.items()}
        switches = spec["enableDefaultDeny"].only(*Direction)
        governed = [way for way in Direction if sections[way] or sections[f"{way}Deny"]]
        isolated = [way for way in governed if not switches[way] or switches[way].boolean()]
        adding = [way for way in governed if way not in isolated and rules[way]]
        denying = [way for way in governed if rules[f"{way}Deny"]]
        name = self.key.name + (f"[{spec.name}]" if isinstance(spec.name, int) else "")
        for suffix, types, section, tier, order in (
            (":deny", denying, "Deny", CILIUM_TIER, 1),
            (":allow", adding, "", CILIUM_TIER, 2),
            ("", isolated, "", DEFAULT_TIER, ORDER),
        ):
            ingress, egress = (rules[way + section] if way in types else () for way in Direction)
            if types:
                yield Policy(
                    self.key._replace(name=name + suffix),
                    ingress,
                    egress,
                    subject.selector or NOTHING,
                    tuple(types),
                    tier,
                    order,
                    written=subject.written,
                    origin=spec.origin,
                )

    def note(self, field: Field, condition: str) -> None:
        if condition and field.node:
            self.conditions.append(Condition(condition, repr(to_data(field.node)), field.origin))

    def rules(self, section: str, items: list[Field]) -> Iterator[Rule]:
        inward, denies = section.startswith("ingress"), section.endswith("Deny")
        for number, field in enumerate(items, start=1):
            peers = self.peers(field, inward, denies)
            traffic = [*_ports(field["toPorts"], denies), *_icmp(field["icmps"])]
            if peers is None:
                # With no ports either, it matches nothing. Kubernetes' would match everything.
                peers = [Found(ANYONE)] if traffic else []
            mode = field["authentication"].only("mode")["mode"].text()
            extra = "" if mode in ("", "disabled") else "mutual authentication"
            for (peer, by_peer), each in ((p, t) for p in peers for t in traffic or [_Traffic()]):
                family = peer.nets[0].version if peer.nets else None
                if family and each.ip_version not in (None, family):
                    continue
                conditions = list(filter(None, (by_peer, each.condition, extra)))
                for condition in conditions:
                    self.note(field, condition)
                yield Rule(
                    Action.DENY if denies else Action.ALLOW,
                    each.protocol,
                    ip_version=family or each.ip_version,
                    icmp=each.icmp,
                    source=peer if inward else ANYONE,
                    destination=replace(ANYONE if inward else peer, ports=each.ports),
                    number=number,
                    name=f"conditional on {' and '.join(conditions)}" if conditions else "",
                    origin=field.origin,
                )

    def peers(self, field: Field, inward: bool, denies: bool) -> list[Found] | None:
        """None if the rule names none."""
        absent = ("Services", "FQDNs") if inward else ("FQDNs",) if denies else ()
        sorts = {("from" if inward else "to") + s: s for s in READERS if s not in absent}
        field.only(*sorts, "toPorts", "icmps", *["authentication"] * (not denies))
        given = [name for name in sorts if field[name].items()]
        found = [p for name in given for p in READERS[sorts[name]](field[name], self.key.namespace)]
        if len(mixed := [name for name in given if sorts[name] != "Requires"]) > 1:
            field.error(f"Cilium rejects {' with '.join(mixed)}", "write one rule for each")
        if field["toPorts"].items() and field["icmps"].items():
            field.error("Cilium rejects toPorts with icmps", "write one rule for each")
        empty = [name for name in sorts if field[name] and name not in given]
        if any(sorts[name] in _EMPTY_MEANS_NONE for name in empty):
            return []
        return found if given else None


def _ports(field: Field, denies: bool) -> Iterator[_Traffic]:
    for item in field.items():
        item.only("ports", *(() if denies else _PROXY_FIELDS))
        if not item["ports"].items():
            item.unsupported("an entry of toPorts that has no ports")
        condition = _proxy_condition(item)
        for port in item["ports"].items():
            port.only("port", "endPort", "protocol")
            protocols = port["protocol"].choice(_PROTOCOLS, _PROTOCOLS["ANY"])
            ports: tuple[PortRange | str, ...] = ()
            if port["port"].required('"80"').text().strip() != "0":
                first = values.port_or_name(port["port"])
                last = port["endPort"].integer(0, MAX_PORT)
                if isinstance(first, int) and last and last < first:
                    port["endPort"].error("is below port", "give the range's start as port")
                ports = (PortRange(first, last or first) if isinstance(first, int) else first,)
                port["port"].text()  # Cilium's ports are strings.
            if not ports and len(protocols) > 1:
                yield _Traffic(condition=condition)
            else:
                yield from (_Traffic(each, ports, condition=condition) for each in protocols)


def _proxy_condition(item: Field) -> str:
    rules = item["rules"].only("http", "dns", "kafka", "l7proto", "l7")
    if rules["http"].node and any(rule.mapping() for rule in rules["http"].items()):
        return "HTTP"
    names = rules["dns"].items()
    if names and not any(name["matchPattern"].text() == "*" for name in names):
        return "DNS"
    if rules["kafka"].items() or rules["l7"].items() or item["listener"]:
        return "a proxy's rules"
    return "TLS server names" if item["serverNames"].items() else ""


def _icmp(field: Field) -> Iterator[_Traffic]:
    for item in field.items():
        for entry in item.only("fields")["fields"].required("[{type: 8}]").items():
            family = entry.only("type", "family")["family"].word(_ICMP_TYPES, "IPv4")
            given = entry["type"].required("8")
            is_number = (given.scalar() or "").strip().isdigit()
            number = given.integer(0, 255) if is_number else given.choice(_ICMP_TYPES[family], 0)
            protocol = protocol_number("icmp" if family == "IPv4" else "icmpv6")
            yield _Traffic(protocol, icmp=Icmp(number or 0), ip_version=int(family[-1]))
