"""What to store and delete so that rules are added, each where it has its effect."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ripstop.manifests.document import Document
from ripstop.manifests.loading import Manifests
from ripstop.manifests.one_line import OneLineRule, protection, tier_document
from ripstop.manifests.one_line_words import ANYONE, End, Ports, end
from ripstop.manifests.rule_list.listing import Listed, listed_rules, numbered
from ripstop.manifests.rule_list.overlap import (
    applies_where,
    common_ports,
    covers,
    may_overlap,
    ports_overlap,
)
from ripstop.manifests.rule_list.restrictions import (
    is_restricted,
    named_ports,
    open_ssh_failsafes,
    restricts_ssh,
)
from ripstop.policy.base import Key
from ripstop.policy.cluster import Cluster
from ripstop.policy.entities import Entity
from ripstop.policy.inventory import HostEndpoint
from ripstop.policy.network import PortRange
from ripstop.policy.policies import Action, tier_key

# A rule that denies goes half as far, and so comes first if another admin adds one at once.
_STEP = 1000


class Plan:
    """It writes no object but those of its own rules, so it undoes nobody else's change."""

    def __init__(self, present: Manifests) -> None:
        self._before = {each.key: each for each in present.documents}
        self._after = dict(self._before)
        self._facts = present.facts
        self.cluster = present.cluster()
        """As it was."""
        self.listed = listed_rules(present.documents)
        """As it will be."""
        self.asked: list[OneLineRule] = []
        """The rules that were added, or were there already."""
        self.removed: list[Listed] = []
        self.notes: list[str] = []

    @property
    def documents(self) -> list[Document]:
        return [each for key, each in self._after.items() if each != self._before.get(key)]

    @property
    def deleted(self) -> list[Key]:
        return [key for key in self._before if key not in self._after]

    def outcome(self) -> Cluster:
        return Cluster((each.object for each in self._after.values()), facts=self._facts)

    def find(self, rule: OneLineRule) -> Listed | None:
        return next((each for each in self.listed if each.policy.key == rule.key), None)

    def remove(self, gone: Sequence[Listed]) -> None:
        for each in gone:
            self.removed.append(each)
            del self._after[each.policy.key]
        self.listed = numbered(each for each in self.listed if each.policy.key in self._after)
        if gone:
            self._keep_ssh_closed(gone)

    def _keep_ssh_closed(self, gone: Sequence[Listed]) -> None:
        """Without the last rule that let some in, SSH's failsafe would let everybody in."""
        denials: dict[OneLineRule, None] = {}
        for host, failsafe in open_ssh_failsafes(self.outcome()):
            ssh = (Ports(failsafe.protocol, PortRange(failsafe.port, failsafe.port)),)
            for listed in gone:
                if restricts_ssh(listed.policy, failsafe, host):
                    hosts = listed.rule.local if listed.rule else ANYONE
                    hosts = hosts if hosts.selector else end(listed.policy.selector.text)
                    denials[OneLineRule("deny", ssh, destination=hosts, is_default=True)] = None
        for denial in denials:
            self.removed = [each for each in self.removed if each.policy.key != denial.key]
            self.add(denial)
        if denials:
            self.notes.append("no rule allows SSH now, so it is closed; see `ripstop allow ssh`")

    def add(self, rule: OneLineRule, before: Listed | None = None) -> None:
        """In place of a rule about the same traffic. Raises `ValueError`."""
        if before and before.policy.tier != rule.tier:
            before = None  # All rules come before the defaults.
        same = self.find(rule)
        others = [each for each in self.listed if each is not same]
        replaced = [each for each in others if each.rule and each.rule.match == rule.match]
        tier = [each for each in others if each.policy.tier == rule.tier and each not in replaced]
        if same and same.rule and before in (None, same):
            rule = replace(rule, comment=rule.comment or same.comment)
            document = same.document if rule == same.rule else rule.document(_order(same))
        elif before in replaced:
            document = rule.document(_order(before))
        else:
            document = rule.document(_order_at(rule, tier, before))
        self.asked.append(rule)
        self._after.setdefault(tier_key(rule.tier), tier_document(rule.tier))
        self._after[rule.key] = document
        self.listed = [*others, *listed_rules([document])]
        self.remove(replaced)

    def add_and_restrict(self, rule: OneLineRule, before: Listed | None = None) -> None:
        """To open a port to some is to close it to the rest, also where all else is open."""
        self.add(rule, before)
        if rule.admits and rule.ports and not rule.out and (rule.source or rule.interface):
            rest = OneLineRule("deny", rule.ports, destination=rule.destination, is_default=True)
            if not self.is_denied_by_default(rest):
                self.add(rest)

    def limit_those_allowed(self, limit: OneLineRule) -> bool:
        """A limit on a port that is open only to some must not open it to everyone.

        Raises `ValueError` if that is the doing of a policy which one line cannot say.
        """
        option = "--to" if limit.out else "--from"
        rules = (each.rule for each in self.listed if each.rule and each.rule.admits)
        allowed = [
            rule
            for rule in rules
            if rule.ports and may_overlap(limit, rule) and self.meet(limit, rule)
        ]
        if any(covers(rule, limit) for rule in allowed):
            return False
        if policy := self._restricting_policy(limit):
            raise ValueError(
                f"{policy} opens these ports only to some, and this limit would let everyone in; "
                f"give that policy a rateLimit, or say who may connect with {option}"
            )
        if not any(rule.peer or rule.interface for rule in allowed):
            return False
        for rule in allowed:
            narrowed = replace(
                rule,
                action="limit",
                ports=common_ports(limit.ports, rule.ports),
                interface=rule.interface or limit.interface,
                rate=limit.rate,
                comment=limit.comment or rule.comment,
            )
            if not applies_where(limit, rule) and applies_where(rule, limit):
                ends = (limit.local, rule.peer) if rule.out else (rule.peer, limit.local)
                narrowed = replace(narrowed, source=ends[0], destination=ends[1])
            self.add(narrowed, self.find(rule))
        self.notes.append(
            f"only those who were allowed are limited; to let everyone in too, add {option} any"
        )
        return True

    def _restricting_policy(self, limit: OneLineRule) -> Key | None:
        one_line = {each.policy.key for each in self.listed if each.rule}
        found = (
            policy.key
            for entity in self.selected(limit)
            for _, policies in self.cluster.tiers_for(entity, limit.direction)
            for policy in policies
            if policy.key not in one_line
            for rule in policy.rules(limit.direction)
            if rule.action is Action.ALLOW and is_restricted(rule, limit.direction)
            if (ports := named_ports(rule)) and ports_overlap(ports, limit.ports)
        )
        return next(found, None)

    def protect(self, local: End = ANYONE, *, out: bool = False) -> None:
        """Ping is kept for hosts. To allow it to a container would open that to the outside."""
        for rule in protection(local, out=out):
            selected = self.selected(rule)
            are_hosts = all(isinstance(each.endpoint, HostEndpoint) for each in selected)
            same = [
                each.rule for each in self.listed if each.rule and each.rule.match == rule.match
            ]
            if rule.is_default:
                self.add(same[0] if same else rule)
            elif selected and are_hosts and not same:
                self.add(rule)

    def selected(self, rule: OneLineRule) -> list[Entity]:
        endpoints = (each for each in self.cluster.entities if each.endpoint)
        return [each for each in endpoints if rule.selector.matches(each.labels)]

    def meet(self, one: OneLineRule, other: OneLineRule) -> bool:
        """Whether some endpoint enforces both, or must once there is one."""
        is_shared = any(other.selector.matches(each.labels) for each in self.selected(one))
        return is_shared or applies_where(one, other) or applies_where(other, one)

    def is_denied_by_default(self, rule: OneLineRule) -> bool:
        """Whether its traffic is denied, wherever it applies, if nothing allows that."""
        rules = (each.rule for each in self.listed if each.rule)
        defaults = [each for each in rules if each.is_default and not each.admits]

        def is_closed(entity: Entity) -> bool:
            tiers = self.cluster.tiers_for(entity, rule.direction)
            return any(tier.default_action is Action.DENY for tier, _ in tiers) or any(
                each.selector.matches(entity.labels) and not each.ports and not each.local.nets
                for each in defaults
                if each.out == rule.out
            )

        selected = self.selected(rule)
        is_covered = any(covers(each, rule) for each in defaults)
        return is_covered or (bool(selected) and all(map(is_closed, selected)))


def _order(listed: Listed) -> float:
    """A policy with no order comes last."""
    return 1e12 if listed.policy.order is None else listed.policy.order


def _order_at(rule: OneLineRule, tier: Sequence[Listed], before: Listed | None) -> float:
    index = tier.index(before) if before else _place(rule, tier)
    orders = [_order(each) for each in tier]
    if index == len(tier):
        return math.floor(max(orders, default=0)) + (_STEP if rule.admits else _STEP // 2)
    # Rules of one order go by name, so nothing fits between them.
    high = orders[index]
    if rule.admits and not before and index and orders[index - 1] == high:
        later = [each for each in orders if each > high]
        return (high + later[0]) / 2 if later else high + _STEP
    low = max((each for each in orders if each < high), default=high - _STEP)
    order = min(low + 1, (low + high) / 2) if index else math.ceil(high) - _STEP
    return order if order < high else low


def _place(rule: OneLineRule, tier: Sequence[Listed]) -> int:
    """The narrower of two rules comes first, and otherwise the stricter. Else it goes last."""
    strictness = {"allow": 0, "limit": 1, "deny": 2, "reject": 2}
    first, last = 0, len(tier)
    for index, other in enumerate(each.rule for each in tier):
        if other is None:
            # What it does is not known, so it is no way round a deny.
            last = last if rule.admits else min(last, index)
        elif strictness[other.action] != strictness[rule.action] and may_overlap(rule, other):
            is_stricter = strictness[rule.action] > strictness[other.action]
            if covers(other, rule) or (is_stricter and not covers(rule, other)):
                last = min(last, index)
            else:
                first = index + 1
    return max(first, last) if rule.admits else last
