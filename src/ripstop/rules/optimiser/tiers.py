"""Replaces the walk through a tier's policies by a search for the rule that decides.

A tier is named after its list of policies, so a change to the list makes a new tier. That takes
over the search of the most similar list, which is then edited. Tiers whose lists differ little
share a search of what they have in common, and each tries its few own rules after it.

The search needs a 32-bit scratch, and the packet mark has too few bits that are ours. It borrows
the packet's queueing priority, and only while that is zero, as it mostly is; any other packet
takes the walk, which stays in the ruleset.
"""

import heapq
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ripstop.rules.form import (
    Chain,
    Dispatch,
    Goto,
    Jump,
    Key,
    Rule,
    ScratchAbove,
    ScratchBits,
    SetScratch,
    Side,
    Statement,
    rule,
)
from ripstop.rules.names import name_for
from ripstop.rules.optimiser import records
from ripstop.rules.optimiser.partition import Context, Partition
from ripstop.rules.optimiser.ranks import END, IS_RANK, OTHER_OUTCOME, ROOM
from ripstop.rules.optimiser.search import RULE_COST, Search
from ripstop.rules.ruleset import Ruleset, references

MIN_RULES = 48
"""A tier with fewer rules is walked."""
MAX_COST = 200_000
"""For all of a ruleset's searches together, in addresses and rules. Then tiers are walked."""
MAX_OWN_SHARE = 1 / 8
"""A tier's own rules are at most this share of those that it has in common, and at most `ROOM`."""
_MAX_TRIED = 4
"""A tier tries to join so many searches, the most similar first."""


class Tier(NamedTuple):
    policies: dict[str, Chain]
    """In order, without those that have no rules."""
    walk: Chain
    context: Context
    is_for_replies: bool


@dataclass(eq=False)
class _Shared:
    """A search, and the tiers that use it."""

    search: Search
    tiers: dict[str, Tier] = field(default_factory=dict)
    common: dict[str, Chain] = field(default_factory=dict)
    """The policies that all its tiers have; while it has none, those that they had."""
    most_rules: int = 0
    cost: int = 0
    retained: set[str] = field(default_factory=set)
    """So that the search is still there when the successor of its last tier comes."""

    def admit(self, name: str, tier: Tier) -> bool:
        common, most_rules = tier.policies, _count_rules(tier.policies)
        if self.tiers:
            common = {policy: chain for policy, chain in common.items() if policy in self.common}
            most_rules, in_common = max(most_rules, self.most_rules), _count_rules(common)
            if most_rules - in_common > min(ROOM, MAX_OWN_SHARE * in_common):
                return False
            if list(common) != [policy for policy in self.common if policy in common]:
                return False
        self.tiers[name], self.common, self.most_rules = tier, common, most_rules
        return True


def _count_rules(policies: Mapping[str, Chain]) -> int:
    return sum([len(chain.rules) for chain in policies.values()])


class Optimiser:
    def __init__(self, ruleset: Ruleset, free_mark: int, earlier: records.Records) -> None:
        """The bit `free_mark` of the packet's mark is clear until a rule has decided."""
        self._ruleset = ruleset
        self._free_mark = free_mark
        self._records = earlier
        self._searches: dict[str, _Shared] = {}
        self._of_tier: dict[str, _Shared] = {}
        self._stale: set[str] = set()

    def members_changed(self, name: str, addresses: Sequence[bytes]) -> None:
        for owner, shared in self._searches.items():
            if shared.search.members_changed(name, addresses):
                self._stale.add(owner)

    def forget(self, name: str) -> None:
        if shared := self._of_tier.pop(name, None):
            del shared.tiers[name]
            self._stale.add(shared.search.name)

    def optimise(self, changed: Mapping[str, Tier]) -> None:
        """Puts the chains of these tiers, and of the others that any change so far concerns."""
        self._stale.update(self._of_tier[n].search.name for n in changed if n in self._of_tier)
        tiers: dict[str, Tier] = {}
        for owner in self._stale:
            tiers |= self._searches[owner].tiers
            self._searches[owner].tiers = {}
        self._share(dict(sorted({**tiers, **changed}.items())))
        stale = [self._searches[owner] for owner in sorted(self._stale)]
        for shared in stale:
            if not shared.tiers:
                self._drop(shared)
        # Replies are seldom judged, so they get what the others leave of the budget.
        for shared in sorted((each for each in stale if each.tiers), key=_is_for_replies):
            self._update(shared)
        self._stale, self._records = set(), {}

    def _share(self, tiers: Mapping[str, Tier]) -> None:
        """Each stays with its search if it can."""
        recorded = records.searches_by_tier_number(self._records)
        others = []
        for name, tier in tiers.items():
            shared = self._of_tier.pop(name, None)
            if _count_rules(tier.policies) < MIN_RULES:
                self._ruleset.put(name, tier.walk)
                continue
            if owner := recorded.get(records.tier_number(name)):
                shared = self._searches.get(owner) or self._new_search(owner, tier)
            if not (shared and self._join(shared, name, tier)):
                others.append((name, tier))
        for name, tier in others:
            if not any(self._join(shared, name, tier) for shared in self._similar(tier)):
                owners = (name_for(records.RECORD, name, number) for number in itertools.count())
                owner = next(owner for owner in owners if owner not in self._searches)
                self._join(self._new_search(owner, tier), name, tier)

    def _similar(self, tier: Tier) -> list[_Shared]:
        """A policy's chain is named after its use too, so these all apply policy as `tier` does."""
        distances = {}
        for owner, shared in self._searches.items():
            both = len(shared.common.keys() & tier.policies.keys())
            if 2 * both > max(len(shared.common), len(tier.policies)):
                distances[len(shared.common) - 2 * both, owner] = shared
        return [distances[key] for key in heapq.nsmallest(_MAX_TRIED, distances)]

    def _new_search(self, owner: str, tier: Tier) -> _Shared:
        search = Search(self._ruleset, owner, tier.walk.stage, tier.context, self._free_mark)
        self._searches[owner] = _Shared(search)
        return self._searches[owner]

    def _join(self, shared: _Shared, name: str, tier: Tier) -> bool:
        if is_admitted := shared.admit(name, tier):
            self._of_tier[name] = shared
            self._stale.add(shared.search.name)
        return is_admitted

    def _drop(self, shared: _Shared) -> None:
        del self._searches[shared.search.name]
        self._ruleset.release(shared.retained)
        for name, tier in shared.tiers.items():
            del self._of_tier[name]
            self._ruleset.put(name, tier.walk)

    def _update(self, shared: _Shared) -> None:
        search, ruleset = shared.search, self._ruleset
        if search.name in self._records:
            search.starts = records.recorded_starts(self._records[search.name], shared.common)
        budget = MAX_COST - sum(each.cost for each in self._searches.values() if each is not shared)
        is_affordable = search.update(shared.common, budget)
        own = shared.most_rules - _count_rules(shared.common)
        repeated = (len(shared.tiers) - 1) * (len(search.partition.in_order) + own)
        shared.cost = search.cost + RULE_COST * repeated
        if not is_affordable or shared.cost > budget:
            self._drop(shared)
            return
        plain, used = search.context.plain_outcomes, search.partition.outcomes
        decide = list(self._decide(search.name, search, used))
        targets = set(plain).intersection(used.values())
        for name, tier in shared.tiers.items():
            steps = self._steps(name, tier, search, targets, decide)
            ruleset.put(name, Chain(search.stage, tuple(steps)))
        ruleset.put(search.name, records.record(shared.tiers, search.starts))
        ruleset.release(shared.retained)
        shared.retained = {search.name, *references(Chain(search.stage, (*search.rules, *decide)))}
        ruleset.retain(shared.retained)

    def _steps(
        self, name: str, tier: Tier, search: Search, targets: set[str], decide: list[Rule]
    ) -> Iterator[Rule]:
        own = _own_rules(tier, search)
        yield rule(ScratchAbove(0), Goto(self._ruleset.put(name_for("walk", name), tier.walk)))
        yield from search.rules
        yield from (candidate.as_rule() for candidate in own.candidates())
        in_order = search.partition.in_order + own.in_order
        yield from (each for _, each in sorted(in_order, key=lambda ranked: -ranked[0]))
        yield rule(ScratchAbove(0, negated=True), Statement.RETURN)
        yield from self._plain_verdicts(search, targets.union(own.outcomes.values()))
        yield from decide
        yield from self._decide(name, search, own.outcomes)
        yield rule(SetScratch(0))

    def _plain_verdicts(self, search: Search, used: set[str]) -> Iterator[Rule]:
        for number, target in enumerate(search.context.plain_outcomes):
            if target in used:
                found = rule(SetScratch(0)), *self._ruleset.chain(target).rules
                ends = Goto(self._ruleset.put(f"found-{target}", Chain(search.stage, found)))
                yield rule(ScratchBits(IS_RANK | number, IS_RANK | OTHER_OUTCOME), ends)

    def _decide(self, owner: str, search: Search, outcomes: Mapping[int, str]) -> Iterator[Rule]:
        plain = search.context.plain_outcomes
        if others := {rank: target for rank, target in outcomes.items() if target not in plain}:
            decide = Dispatch(search.stage, Key.SCRATCH, Side.SOURCE, Statement.RETURN, others)
            yield rule(Jump(self._ruleset.put(name_for("decide", owner), decide)))


def _is_for_replies(shared: _Shared) -> bool:
    return next(iter(shared.tiers.values())).is_for_replies


def _own_rules(tier: Tier, search: Search) -> Partition:
    """Each is ranked in the room at the start of the next policy that the search has."""
    own = Partition()
    waiting: list[Rule] = []
    for name in (*tier.policies, ""):
        start = search.starts.get(name) if name else END
        if start is None:
            waiting += tier.policies[name].rules
        elif waiting:
            own.add(waiting, start, search.context)
            waiting = []
    return own
