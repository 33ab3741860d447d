"""Writes the learned rules as Calico's or Kubernetes' policies."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from ripstop.analysis.learning.groups import Group, GroupSelector
from ripstop.analysis.learning.needs import INSIDE, Internet, Need
from ripstop.policy import labels
from ripstop.policy.network import ICMP_VERSIONS, PORT_PROTOCOLS, PortRange, protocol_name
from ripstop.policy.policies import Direction
from ripstop.policy.selector import Has, In, all_of, any_of, equals, negate

Json = dict[str, Any]

_CALICO = "projectcalico.org/v3"
_EVERYWHERE = {4: "0.0.0.0/0", 6: "::/0"}
_ICMP_NAMES = {4: "ICMP", 6: "ICMPv6"}
_MIN_RANGE = 3


def _ranges(ports: Sequence[int]) -> Iterator[PortRange]:
    for _, numbered in groupby(enumerate(ports), key=lambda pair: pair[1] - pair[0]):
        run = [port for _, port in numbered]
        if len(run) >= _MIN_RANGE:
            yield PortRange(run[0], run[-1])
        else:
            yield from (PortRange(port, port) for port in run)


class CalicoWriter:
    def __init__(self, selectors: Mapping[Group, GroupSelector], staged: bool) -> None:
        self._selectors = selectors
        self._kind_prefix = "Staged" if staged else ""

    def policy(
        self, name: str, namespace: str, group: Group | None, rules: dict[Direction, list[Need]]
    ) -> Json:
        """With no group, it selects the whole namespace."""
        selector = self._selector([group]) if group else "all()"
        if not namespace:
            on_hosts = f"!has({labels.NAMESPACE})"
            selector = on_hosts if selector == "all()" else f"{selector} && {on_hosts}"
        spec: Json = {"selector": selector, "types": [way.capitalize() for way in rules]}
        for way, needs in rules.items():
            if needs:
                spec[way.value] = [r for need in needs for r in self._rules(need, way, namespace)]
        kind = self._kind_prefix + ("NetworkPolicy" if namespace else "GlobalNetworkPolicy")
        metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
        return {"apiVersion": _CALICO, "kind": kind, "metadata": metadata, "spec": spec}

    def _rules(self, need: Need, way: Direction, namespace: str) -> Iterator[Json]:
        side = "source" if way is Direction.INGRESS else "destination"
        for peer in self._peers(need, namespace):
            if need.protocol in ICMP_VERSIONS:
                name = _ICMP_NAMES[ICMP_VERSIONS[need.protocol]]
                for kind in need.ports:
                    yield {"action": "Allow", "protocol": name, "icmp": {"type": kind}, side: peer}
            elif need.protocol in PORT_PROTOCOLS:
                rule: Json = {"action": "Allow", "protocol": protocol_name(need.protocol).upper()}
                ports = [r.first if r.first == r.last else str(r) for r in _ranges(need.ports)]
                rule[side] = peer
                yield rule | {"destination": rule.get("destination", {}) | {"ports": ports}}
            else:
                yield {"action": "Allow", "protocol": need.protocol, side: peer}

    def _peers(self, need: Need, home: str) -> Iterator[Json]:
        groups, nets = defaultdict(list), defaultdict(list)
        for peer in need.peers:
            if isinstance(peer, Group):
                groups[peer.namespace].append(peer)
            elif isinstance(peer, Internet):
                yield {"nets": [_EVERYWHERE[peer.version]], "notNets": list(INSIDE[peer.version])}
            else:
                nets[peer.version].append(str(peer))
        for namespace, members in groups.items():
            scope = equals(labels.NAME, namespace).text if namespace else "global()"
            within = {} if home and namespace == home else {"namespaceSelector": scope}
            yield within | {"selector": self._selector(members)}
        yield from ({"nets": some} for some in nets.values())

    def _selector(self, groups: Iterable[Group]) -> str:
        by_one_label, others = defaultdict(list), []
        for equal, absent in map(self._selectors.__getitem__, groups):
            if len(equal) == 1 and not absent:
                by_one_label[equal[0][0]].append(equal[0][1])
            else:
                lacking = (negate(Has(key)) for key in absent)
                others.append(all_of(*(equals(*pair) for pair in equal), *lacking))
        return any_of(*(In(*item) for item in by_one_label.items()), *others).text


class KubernetesWriter:
    """For pods, and protocols with ports."""

    def __init__(self, selectors: Mapping[Group, GroupSelector], staged: bool) -> None:
        self._selectors = selectors
        self._type = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy"}
        if staged:
            self._type = {"apiVersion": _CALICO, "kind": "StagedKubernetesNetworkPolicy"}

    def policy(
        self, name: str, namespace: str, group: Group | None, rules: dict[Direction, list[Need]]
    ) -> Json:
        spec: Json = {
            "podSelector": self._selector(group) if group else {},
            "policyTypes": [way.capitalize() for way in rules],
        }
        for way, needs in rules.items():
            if needs:
                spec[way.value] = [self._rule(need, way, namespace) for need in needs]
        return self._type | {"metadata": {"name": name, "namespace": namespace}, "spec": spec}

    def _rule(self, need: Need, way: Direction, home: str) -> Json:
        protocol = protocol_name(need.protocol).upper()
        ports = [
            {"protocol": protocol, "port": first} | ({"endPort": last} if last > first else {})
            for first, last in _ranges(need.ports)
        ]
        peers: list[Json] = []
        for peer in need.peers:
            if isinstance(peer, Group):
                scope = {"matchLabels": {labels.NAMESPACE_NAME: peer.namespace}}
                within = {} if peer.namespace == home else {"namespaceSelector": scope}
                peers.append(within | {"podSelector": self._selector(peer)})
            elif isinstance(peer, Internet):
                block = {"cidr": _EVERYWHERE[peer.version], "except": list(INSIDE[peer.version])}
                peers.append({"ipBlock": block})
            else:
                peers.append({"ipBlock": {"cidr": str(peer)}})
        return {"from" if way is Direction.INGRESS else "to": peers, "ports": ports}

    def _selector(self, group: Group) -> Json:
        equal, absent = self._selectors[group]
        lacking = [{"key": key, "operator": "DoesNotExist"} for key in absent]
        parts = {"matchLabels": dict(equal), "matchExpressions": lacking}
        return {name: part for name, part in parts.items() if part}
