"""Where policies that are about to be applied do less, or more, than their author may think."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from itertools import product

from ripstop.analysis.wording import some_of
from ripstop.manifests.one_line_words import Ports
from ripstop.manifests.rule_list.overlap import nets_overlap, ports_overlap
from ripstop.policy.cluster import Cluster
from ripstop.policy.entities import Entity
from ripstop.policy.interfaces import OVERLAY_DEVICE
from ripstop.policy.inventory import Workload
from ripstop.policy.network import PortRange
from ripstop.policy.one_line import ONE_LINE_TIERS
from ripstop.policy.policies import Action, Direction, Policy, Rule, tier_sort_key
from ripstop.policy.spelling import did_you_mean


def about_interface(cluster: Cluster, selected: Iterable[Entity], name: str) -> Iterator[str]:
    """It is no error, since a tunnel's interface may come later."""
    nodes = {each.endpoint.node for each in selected if each.endpoint}
    facts = (each for node, each in cluster.facts.items() if node in nodes)
    names = sorted({name for each in facts for name in each.interfaces.values()})
    workloads = (each.endpoint for each in cluster.entities if isinstance(each.endpoint, Workload))
    unreported = ["lo", OVERLAY_DEVICE, *(each.interface_name for each in workloads)]
    if names and not any(fnmatchcase(each, name) for each in names + unreported):
        hint = did_you_mean(name, names) or f"there is {some_of(names)}"
        yield f"no interface with an address matches {name} at present; {hint}"


def about_interfaces(cluster: Cluster, policies: Iterable[Policy]) -> Iterator[str]:
    for policy in policies:
        selected = _selected(cluster, policy)
        for rule in policy.ingress + policy.egress:
            for name in rule.interfaces + rule.not_interfaces:
                for note in about_interface(cluster, selected, name):
                    yield f"{rule.origin}: {note}"


def overtaken_denies(cluster: Cluster, policies: Iterable[Policy]) -> list[str]:
    """The manifests' policies in later tiers that may deny some of what these allow."""
    found = set()
    for policy, direction in product(policies, Direction):
        own = tier_sort_key(cluster.tier(policy.tier))
        allows = [each for each in policy.rules(direction) if each.action is Action.ALLOW]
        found |= {
            str(other.key)
            for entity in (_selected(cluster, policy) if allows else ())
            for tier, others in cluster.tiers_for(entity, direction)
            if tier_sort_key(tier) > own and tier.key.name not in ONE_LINE_TIERS
            for other in others
            if any(_denies_some(*pair) for pair in product(other.rules(direction), allows))
        }
    return sorted(found)


def _selected(cluster: Cluster, policy: Policy) -> list[Entity]:
    return [e for e in cluster.entities if e.endpoint and policy.selector.matches(e.labels)]


def _denies_some(written: Rule, allow: Rule) -> bool:
    return (
        written.action is Action.DENY
        and written.has_conditions
        and ports_overlap(_ports(written), _ports(allow))
        and nets_overlap(written.source.nets, allow.source.nets)
        and nets_overlap(written.destination.nets, allow.destination.nets)
    )


def _ports(rule: Rule) -> list[Ports]:
    ranges = [each if isinstance(each, PortRange) else None for each in rule.destination.ports]
    return [Ports(rule.protocol, each) for each in ranges or [None]] if rule.protocol else []
