"""Policies as dataplane messages, and the endpoints that each selects."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import count

from ripstop.calc.dependencies import Dependencies
from ripstop.calc.ip_sets import IpSets
from ripstop.calc.label_index import LabelIndex
from ripstop.calc.rule_messages import RuleTranslation
from ripstop.calc.shares import Item, Shares
from ripstop.messages import dataplane_pb2 as pb
from ripstop.policy.base import Key, Lookup
from ripstop.policy.entities import Entity
from ripstop.policy.policies import (
    Policy,
    Tier,
    find_tier,
    policy_sort_key,
    tier_key,
    tier_sort_key,
)
from ripstop.policy.selector import Selector
from ripstop.policy.services import expand_services, service_dependencies


class PolicyEntry:
    """A policy's place in the order. It does not change when only the rules do."""

    __slots__ = ("order", "policy", "tier")

    def __init__(self, policy: Policy, tier: Tier) -> None:
        self.policy = policy
        self.tier = tier
        self.order = (tier_sort_key(tier), policy_sort_key(policy))

    @property
    def id(self) -> pb.PolicyID:
        return _policy_id(self.policy.key)


class PolicyGroup:
    """The policies that have one selector. `generation` changes whenever they do."""

    __slots__ = ("_stale", "entries", "generation")

    def __init__(self, stale: set[Key]) -> None:
        self.entries: set[PolicyEntry] = set()
        self.generation = 0
        self._stale = stale

    def on_match(self, old: Entity | None, new: Entity | None) -> None:
        entity = old or new
        if entity and entity.endpoint:
            self._stale.add(entity.key)


class Policies:
    """Adds to `stale` the endpoints whose list of policies may have changed."""

    def __init__(
        self, lookup: Lookup, index: LabelIndex, sets: IpSets, shares: Shares, stale: set[Key]
    ) -> None:
        self._lookup = lookup
        self._index = index
        self._sets = sets
        self._shares = shares
        self._stale = stale
        self._entries: dict[Key, PolicyEntry] = {}
        self._items: dict[Key, Item] = {}
        self._groups: dict[Selector, PolicyGroup] = {}
        self._edited: set[Selector] = set()
        self._generations = count(1)
        self._dependencies = Dependencies[Key]()

    def on_changes(self, keys: Iterable[Key]) -> None:
        for key in self._dependencies.readers_of(keys).union(keys):
            policy = self._lookup(key)
            if isinstance(policy, Policy):
                self._update(policy)
            elif key in self._entries:
                self._dependencies.record(key, ())
                if item := self._items.pop(key, None):
                    self._sets.release(item.needs)
                self._group_to_edit(self._entries[key]).remove(self._entries.pop(key))
        while self._edited:
            self._publish(self._edited.pop())

    def groups_of(self, entity: Entity) -> list[PolicyGroup]:
        return [each for each in self._index.watchers_of(entity) if isinstance(each, PolicyGroup)]

    def item_of(self, entry: PolicyEntry) -> Item:
        """A policy has no message, and no IP sets, until a host first needs it."""
        key = entry.policy.key
        if key not in self._items:
            self._items[key] = Item(*self._translate(entry.policy))
        return self._items[key]

    def _translate(self, policy: Policy) -> tuple[pb.ToDataplane, tuple[Item, ...]]:
        rules = RuleTranslation(expand_services(policy, self._lookup), self._sets)
        return _message(policy, rules), rules.needs

    def _update(self, policy: Policy) -> None:
        key = policy.key
        self._dependencies.record(key, (tier_key(policy.tier), *service_dependencies(policy)))
        if item := self._items.get(key):
            self._sets.release(item.needs)
            self._shares.rewrite(item, *self._translate(policy))
        old, tier = self._entries.get(key), find_tier(policy.tier, self._lookup)
        if old and (_without_rules(old.policy), old.tier) == (_without_rules(policy), tier):
            old.policy = policy
            return
        new = self._entries[key] = PolicyEntry(policy, tier)
        self._group_to_edit(new).add(new)
        if old:
            self._group_to_edit(old).remove(old)

    def _group_to_edit(self, entry: PolicyEntry) -> set[PolicyEntry]:
        selector = entry.policy.selector
        self._edited.add(selector)
        if selector not in self._groups:
            self._groups[selector] = PolicyGroup(self._stale)
        return self._groups[selector].entries

    def _publish(self, selector: Selector) -> None:
        group = self._groups[selector]
        index = self._index
        matches = index.matches(selector) if group.generation else index.watch(selector, group)
        self._stale.update([entity.key for entity in matches if entity.endpoint])
        group.generation = next(self._generations)
        if not group.entries:
            self._index.unwatch(selector, self._groups.pop(selector))


def _without_rules(policy: Policy) -> Policy:
    return replace(policy, ingress=(), egress=())


def _policy_id(key: Key) -> pb.PolicyID:
    return pb.PolicyID(kind=key.kind, namespace=key.namespace, name=key.name)


def _message(policy: Policy, rules: RuleTranslation) -> pb.ToDataplane:
    body = pb.Policy(
        inbound_rules=rules.inbound,
        outbound_rules=rules.outbound,
        untracked=policy.do_not_track,
        pre_dnat=policy.pre_dnat,
        tier=policy.tier,
    )
    return pb.ToDataplane(policy_update=pb.PolicyUpdate(id=_policy_id(policy.key), policy=body))
