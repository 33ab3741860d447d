"""Reasons to doubt an answer that is right for the files as they are."""

from ripstop.analysis.bitsets import LabelIndex
from ripstop.analysis.possible.conditions import SOURCE, Translator, solutions
from ripstop.analysis.vocabulary import peers_of, rule_holders
from ripstop.policy.cluster import Cluster
from ripstop.policy.entities import Entity
from ripstop.policy.flow import End
from ripstop.policy.inventory import Backends, HostEndpoint, NetworkSet
from ripstop.policy.network import Network
from ripstop.policy.policies import Action, Policy, Rule


def without_address(cluster: Cluster) -> list[End]:
    return [end for end in cluster.workloads.values() if not end.addresses]


def escaping_host_policy(cluster: Cluster) -> list[End]:
    """The workloads on no node, which some host's policy would judge if they ran there."""
    hosts = [entity for entity in cluster.entities if isinstance(entity.endpoint, HostEndpoint)]
    if not hosts:
        return []
    index = LabelIndex([host.labels for host in hosts])
    polices_forwarding = any(
        policy.apply_on_forward and not policy.staged and index.select(policy.selector)
        for policy in cluster.policies
    )
    unplaced = (end for end in cluster.workloads.values() if not end.node)
    return [end for end in unplaced if end.is_host or polices_forwarding]


def rules_by_address(cluster: Cluster) -> list[Rule]:
    """The rules in force whose match may change when a workload gets an address."""
    listing = [
        entity
        for entity in cluster.entities
        if isinstance(cluster.objects[entity.key], NetworkSet | Backends) and _narrow(entity.nets)
    ]
    lists, endpoints = LabelIndex([entity.labels for entity in listing]), _endpoints(cluster)
    return [
        rule
        for holder in rule_holders(cluster)
        if not isinstance(holder, Policy)
        or (not holder.staged and endpoints.select(holder.selector))
        for rule in holder.ingress + holder.egress
        if rule.action is not Action.LOG
        and any(
            _narrow(peer.nets + peer.not_nets)
            or any(lists.select(each) for each in (peer.selector, peer.not_selector) if each)
            for peer in peers_of([rule])
        )
    ]


def unjudged_changes(old: Cluster, new: Cluster) -> list[Policy]:
    """The changed policies that select no endpoint, and can select no pod."""
    changed, judged = {}, set()
    for cluster, other in ((old, new), (new, old)):
        endpoints, translate = _endpoints(cluster), Translator(cluster, [old, new])
        for policy in cluster.policies:
            if cluster.objects[policy.key] != other.objects.get(policy.key) and not policy.staged:
                changed[policy.key] = policy
                is_for_pods = not (policy.pre_dnat or policy.do_not_track) and any(
                    True for _ in solutions(translate(policy.selector, SOURCE))
                )
                if is_for_pods or endpoints.select(policy.selector):
                    judged.add(policy.key)
    return [policy for key, policy in changed.items() if key not in judged]


def _endpoints(cluster: Cluster) -> LabelIndex:
    endpoints: list[Entity] = [entity for entity in cluster.entities if entity.endpoint]
    return LabelIndex([entity.labels for entity in endpoints])


def _narrow(nets: tuple[Network, ...]) -> bool:
    return any(net.prefixlen for net in nets)
