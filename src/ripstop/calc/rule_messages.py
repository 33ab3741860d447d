"""The model's rules as dataplane rules, with IP sets in place of selectors."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from ripstop.calc.ip_sets import DomainsSpec, IpSet, IpSets, IpSetSpec, SelectorSpec
from ripstop.messages import dataplane_pb2 as pb
from ripstop.policy.network import Icmp, PortRange
from ripstop.policy.policies import Peer, Rule, RuleHolder
from ripstop.policy.selector import ALL


class RuleTranslation:
    """The rules of one policy or profile. It acquires `needs`, which the caller must release."""

    def __init__(self, holder: RuleHolder, sets: IpSets) -> None:
        self._sets = sets
        self._acquired: dict[IpSetSpec, IpSet] = {}
        self.inbound = [self._rule(rule) for rule in holder.ingress]
        self.outbound = [self._rule(rule) for rule in holder.egress]
        self.needs = tuple(self._acquired.values())

    def _rule(self, rule: Rule) -> pb.Rule:
        ports = rule.destination.ports + rule.destination.not_ports
        return pb.Rule(
            action=rule.written_action.lower(),
            interfaces=rule.interfaces,
            not_interfaces=rule.not_interfaces,
            rate_limit=pb.RateLimit(**asdict(rule.rate_limit)) if rule.rate_limit else None,
            number=rule.number,
            dst_port_names=[port for port in ports if isinstance(port, str)],
            ip_version=rule.ip_version or 0,
            protocol=_protocol(rule.protocol),
            not_protocol=_protocol(rule.not_protocol),
            **_icmp("icmp", rule.icmp),
            **_icmp("not_icmp", rule.not_icmp),
            **self._peer("src", rule.source, rule.protocol),
            **self._peer("dst", rule.destination, rule.protocol),
        )

    def _peer(self, side: str, peer: Peer, protocol: int | None) -> dict[str, Any]:
        def port_sets(ports: Iterable[PortRange | str]) -> list[str]:
            names = (port for port in ports if isinstance(port, str))
            return [
                self._set_id(SelectorSpec(peer.selector or ALL, name, protocol)) for name in names
            ]

        fields: dict[str, Any] = {
            f"{side}_nets": map(str, peer.nets),
            f"not_{side}_nets": map(str, peer.not_nets),
            f"{side}_ports": _ranges(peer.ports),
            f"not_{side}_ports": _ranges(peer.not_ports),
            f"{side}_named_port_ip_set_ids": port_sets(peer.ports),
            f"not_{side}_named_port_ip_set_ids": port_sets(peer.not_ports),
        }
        # A named port's set is already limited to the selector.
        only_named_ports = peer.ports and not fields[f"{side}_ports"]
        specs: list[IpSetSpec] = [DomainsSpec(frozenset(peer.domains))] if peer.domains else []
        if peer.selector and not only_named_ports:
            specs.append(SelectorSpec(peer.selector))
        fields[f"{side}_ip_set_ids"] = map(self._set_id, specs)
        if peer.not_selector:
            fields[f"not_{side}_ip_set_ids"] = [self._set_id(SelectorSpec(peer.not_selector))]
        return fields

    def _set_id(self, spec: IpSetSpec) -> str:
        if spec not in self._acquired:
            self._acquired[spec] = self._sets.acquire(spec)
        return self._acquired[spec].id


def _protocol(number: int | None) -> pb.Protocol | None:
    return None if number is None else pb.Protocol(number=number)


def _icmp(field: str, icmp: Icmp | None) -> dict[str, Any]:
    if icmp is None:
        return {}
    if icmp.code is None:
        return {f"{field}_type": icmp.type}
    return {f"{field}_type_code": pb.IcmpTypeAndCode(type=icmp.type, code=icmp.code)}


def _ranges(ports: Iterable[PortRange | str]) -> list[pb.PortRange]:
    numeric = (port for port in ports if isinstance(port, PortRange))
    return [pb.PortRange(first=first, last=last) for first, last in numeric]
