"""What a cluster's rules can tell apart: which labels, addresses and traffic they mention."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from ripstop.analysis.traffic import Range, TrafficSpace
from ripstop.policy.cluster import Cluster
from ripstop.policy.failsafes import Failsafe
from ripstop.policy.interfaces import UNNAMED
from ripstop.policy.inventory import HostEndpoint, Workload
from ripstop.policy.network import ICMP_VERSIONS, Icmp, NamedPort, PortRange
from ripstop.policy.policies import Action, Peer, Rule, RuleHolder
from ripstop.policy.selector import Has, In, Substring, terms


def rule_holders(cluster: Cluster) -> Iterator[RuleHolder]:
    """The policies, staged ones too, and the profiles that some endpoint names."""
    yield from cluster.policies
    endpoints = (entity.endpoint for entity in cluster.entities if entity.endpoint)
    for name in dict.fromkeys(name for endpoint in endpoints for name in endpoint.profiles):
        if profile := cluster.profile(name):
            yield profile


def rules_of(clusters: Iterable[Cluster]) -> list[Rule]:
    holders = (holder for cluster in clusters for holder in rule_holders(cluster))
    return [rule for holder in holders for rule in holder.ingress + holder.egress]


def peers_of(rules: Iterable[Rule]) -> Iterator[Peer]:
    return (peer for rule in rules for peer in (rule.source, rule.destination))


def label_keys(clusters: Sequence[Cluster]) -> set[str]:
    selectors = {policy.selector for cluster in clusters for policy in cluster.policies}
    for peer in peers_of(rules_of(clusters)):
        selectors.update(filter(None, (peer.selector, peer.not_selector)))
    leaves = (term for selector in selectors for term in terms(selector))
    return {term.key for term in leaves if isinstance(term, Has | In | Substring)}


def domains_of(clusters: Sequence[Cluster]) -> set[str]:
    sets = (entity for cluster in clusters for entity in cluster.network_sets)
    lists = [*(rule.destination.domains for rule in rules_of(clusters)), *(s.domains for s in sets)]
    return {domain for domains in lists for domain in domains}


def interface_names(clusters: Iterable[Cluster]) -> list[str]:
    """As rules write them, so that some may be prefixes."""
    return sorted({n for rule in rules_of(clusters) for n in rule.interfaces + rule.not_interfaces})


def interface_cases(clusters: Sequence[Cluster]) -> list[str]:
    """One interface for each way in which the rules can treat one."""
    names = interface_names(clusters)
    return [*names, UNNAMED] if names else []


def mirrored(rule: Rule) -> Rule:
    return replace(rule, source=rule.destination, destination=rule.source)


def traffic_space(clusters: Sequence[Cluster], asked: Iterable[Rule] = ()) -> TrafficSpace:
    rules = [*rules_of(clusters), *asked]
    rules += (_as_rule(failsafe) for cluster in clusters for failsafe in cluster.all_failsafes)
    rules += (rule for cluster in clusters for rule in _published_ports(cluster))
    # Untracked policy makes rules judge replies, in which the two ports have changed places.
    if any(map(_has_untracked_hosts, clusters)):
        rules += [mirrored(rule) for rule in rules]
    entities = (entity for cluster in clusters for entity in cluster.entities)
    return space_for(rules, {port for entity in entities for port in entity.ports})


def to_ports(first: int, last: int, protocol: int | None = None) -> Rule:
    return Rule(Action.ALLOW, protocol, destination=Peer(ports=(PortRange(first, last),)))


def _published_ports(cluster: Cluster) -> Iterator[Rule]:
    for endpoint in (entity.endpoint for entity in cluster.entities):
        for each in endpoint.published if isinstance(endpoint, Workload) else ():
            ports = tuple(PortRange(port, port) for port in (each.host_port, each.port))
            yield Rule(Action.ALLOW, each.protocol, destination=Peer(ports=ports))


def _has_untracked_hosts(cluster: Cluster) -> bool:
    hosts = [each for each in cluster.entities if isinstance(each.endpoint, HostEndpoint)]
    untracked = (policy for policy in cluster.policies if policy.do_not_track)
    return any(policy.selector.matches(host.labels) for policy in untracked for host in hosts)


def _as_rule(failsafe: Failsafe) -> Rule:
    protocol, port = failsafe.protocol, failsafe.port
    if protocol in ICMP_VERSIONS:
        return Rule(Action.ALLOW, protocol, icmp=Icmp(port))
    return to_ports(port, port, protocol)


def space_for(rules: Sequence[Rule], declared: Collection[NamedPort] = ()) -> TrafficSpace:
    def ranges(peers: Iterable[Peer]) -> list[Range]:
        items = {item for peer in peers for item in peer.ports + peer.not_ports}
        named = [(port, port) for name, _, port in declared if name in items]
        return [*(item for item in items if isinstance(item, PortRange)), *named]

    return TrafficSpace(
        ranges(rule.destination for rule in rules),
        ranges(rule.source for rule in rules),
        (icmp for rule in rules for icmp in (rule.icmp, rule.not_icmp) if icmp),
        (number for rule in rules for number in (rule.protocol, rule.not_protocol) if number),
    )
