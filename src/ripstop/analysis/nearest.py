"""For a denied flow, the rule that came nearest to letting it through."""

from typing import NamedTuple

from ripstop.policy.checkpoints import Checkpoint
from ripstop.policy.cluster import Cluster
from ripstop.policy.flow import Flow
from ripstop.policy.matching import Miss, misses
from ripstop.policy.policies import Action, Direction, Rule, RuleHolder
from ripstop.policy.trace import Check

_ABOUT_TRAFFIC = ("protocol", "ports", "icmp")


class NearMiss(NamedTuple):
    holder: RuleHolder
    rule: Rule
    misses: tuple[Miss, ...]
    """Empty if the rule matches, but the flow was denied before it got there."""


def nearest_miss(cluster: Cluster, flow: Flow, check: Check) -> NearMiss | None:
    flow = check.flow or (flow.reply() if check.is_reply else flow)
    point = Checkpoint(check.entity, check.direction, check.stage)
    tiers = cluster.tiers_for(*point)
    holders: list[RuleHolder] = [policy for _, policies in tiers for policy in policies]
    holders += [trace.policy for trace in check.profiles]
    candidates = [
        NearMiss(holder, rule, _misses(cluster, rule, flow, point))
        for holder in holders
        for rule in holder.rules(check.direction)
        if rule.action in (Action.ALLOW, Action.PASS)
    ]
    # A Pass that matched was probably taken, and says nothing about the deny.
    useful = (each for each in candidates if each.misses or each.rule.action is Action.ALLOW)
    return min(useful, key=lambda each: _distance(each, check.direction), default=None)


def _misses(cluster: Cluster, rule: Rule, flow: Flow, point: Checkpoint) -> tuple[Miss, ...]:
    """A pod on its host's network has the labels that a selector wants, and still fails it."""
    ends = {"source.selector": flow.source, "destination.selector": flow.destination}
    why = "which has hostNetwork: true, and so counts as its node and not by its labels"
    return tuple(
        miss._replace(found=f"{miss.found}, {why}")
        if (end := ends.get(miss.field)) and end.is_host and end.name in cluster.workloads
        else miss
        for miss in misses(cluster, rule, flow, point)
    )


def _distance(near: NearMiss, direction: Direction) -> tuple[int, ...]:
    """A rule that names this very peer, with another port, is likelier meant than one for all."""
    wrong_traffic = sum(miss.field.lower().endswith(_ABOUT_TRAFFIC) for miss in near.misses)
    wrong_ends = len(near.misses) - wrong_traffic
    peer = near.rule.source if direction is Direction.INGRESS else near.rule.destination
    names_peer = bool(peer.selector or peer.nets or peer.domains) and not wrong_ends
    return wrong_ends + bool(wrong_traffic), not names_peer, len(near.misses)
