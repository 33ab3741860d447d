"""The search for the rule that decides, among a list of policies that changes.

Its chains and maps are named after the search, not after the list, so a change edits them.

When an IPv4 search has had to try many rules one by one, its result is cached for a while, so a
client's further connections to the same service take one lookup.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum, auto
from typing import NamedTuple

from ripstop.rules.form import (
    TCP,
    UDP,
    Chain,
    InSet,
    Jump,
    Key,
    LoadScratch,
    Mark,
    Protocol,
    Remember,
    Rule,
    ScratchAbove,
    Set,
    SetMark,
    SetScratch,
    Stage,
    Statement,
    rule,
)
from ripstop.rules.names import name_for
from ripstop.rules.optimiser.groups import Groups
from ripstop.rules.optimiser.identities import Identities
from ripstop.rules.optimiser.index import Caching, Candidate, Index, are_separable
from ripstop.rules.optimiser.partition import Context, Partition, WithPeerSet
from ripstop.rules.optimiser.ranks import OTHER_OUTCOME, ROOM, place
from ripstop.rules.ruleset import Ruleset

MAX_SMALL_SET = 256
"""A set with more members is tested on its own, if there are few such, to keep the map small."""
MAX_LARGE_SET = 1024
"""Likewise among many large sets, since a broader one would split most identities when it came."""
MAX_SET_TESTS = 8
"""So many sets are tested as quickly as an identity is looked up."""
MAX_UNCACHED = 48
"""A search that has to try more rules than this caches its result."""
RULE_COST = 10
"""What a rule takes of the budget, where an address takes one."""
_NO_MATCH = OTHER_OUTCOME
"""Below every rank. The cache has it in place of zero, which stands for a miss."""


class _Size(IntEnum):
    SMALL = auto()
    LARGE = auto()
    HUGE = auto()


class _Policy(NamedTuple):
    chain: Chain
    start: int
    partition: Partition


class Search:
    def __init__(
        self, ruleset: Ruleset, name: str, stage: Stage, context: Context, free_mark: int
    ) -> None:
        self.name, self.stage, self.context = name, stage, context
        self._ruleset = ruleset
        self._free_mark = free_mark
        # nft 1.0.6 crashes on loading a saved ruleset that caches keys as long as IPv6's.
        asks = rule(SetMark(free_mark, free_mark))
        self._caching = Caching(MAX_UNCACHED, asks) if ruleset.family == 4 else None
        where = ruleset, stage, context.peer, context.server
        self._index = Index(*where, self._caching)
        self._uncached_index = Index(*where, None)
        self._groups = Groups(ruleset, name, Index(*where, self._caching))
        self._identities: Identities | None = None
        self._policies: dict[str, _Policy] = {}
        self._sizes: dict[str, _Size] = {}
        self.starts: dict[str, int] = {}
        self.partition = Partition()
        self.rules: list[Rule] = []
        """They put the highest rank that matches in the scratch, ignoring `partition.in_order`."""
        self.cost = 0

    def update(self, policies: Mapping[str, Chain], budget: int) -> bool:
        """False if that would cost too much, and then the search is of no further use."""
        lengths = {name: len(chain.rules) for name, chain in policies.items()}
        self.cost = RULE_COST * sum(lengths.values())
        if self.cost > budget:
            return False
        self.starts = place(lengths, self.starts)
        self._partition(policies)
        groups, others = self._by_port_or_set()
        large = {group for group in groups if self._sizes[group] > _Size.SMALL}
        mapped = groups.keys() - self._tested_apart(large)
        if len(mapped) <= MAX_SET_TESTS:
            mapped = set()
        self.cost += len(set().union(*map(self._ruleset.elements, mapped)))
        if self.cost > budget:
            return False

        rules = [*self._by_peer(groups, large, mapped), *self._index.rules(self.name, others)]
        if self._caching and max([self._index.longest, *map(len, groups.values())]) > MAX_UNCACHED:
            rules = self._cached(rules)
        fleeting = self._uncached_index.rules(f"{self.name} fleeting", self.partition.uncacheable)
        self.rules = rules + fleeting
        return True

    def members_changed(self, name: str, addresses: Sequence[bytes]) -> bool:
        """Returns whether an `update` is due."""
        if self._identities:
            self._identities.members_changed(name, addresses)
        return name in self._sizes and self._sizes[name] != self._size(name)

    def _partition(self, policies: Mapping[str, Chain]) -> None:
        earlier, self._policies, self.partition = self._policies, {}, Partition()
        for name, chain in policies.items():
            policy, start = earlier.get(name), self.starts[name]
            if not policy or policy.chain is not chain or policy.start != start:
                policy = _Policy(chain, start, Partition())
                policy.partition.add(chain.rules, start + ROOM, self.context)
            self._policies[name] = policy
            self.partition.extend(policy.partition)
        sets = {each.name for each in self.partition.with_peer_set}
        self._sizes = {name: self._size(name) for name in sets}

    def _size(self, name: str) -> _Size:
        members = len(self._ruleset.elements(name))
        if members <= MAX_SMALL_SET:
            return _Size.SMALL
        return _Size.LARGE if members <= MAX_LARGE_SET else _Size.HUGE

    def _tested_apart(self, large: set[str]) -> set[str]:
        if len(large) <= 2 * MAX_SET_TESTS:
            return large
        huge = {name for name in large if self._sizes[name] is _Size.HUGE}
        return huge if len(huge) <= MAX_SET_TESTS else set()

    def _by_port_or_set(self) -> tuple[dict[str, list[Candidate]], list[Candidate]]:
        """The rules that are found by a set of the peer's, and the others.

        A lookup by port is the cheapest, to make and to keep. Failing all rules, try large sets'.
        """
        found = self.partition.with_peer_set
        of_large = [each for each in found if self._sizes[each.name] > _Size.SMALL]
        moved = _separable(found) or _separable(of_large)
        ranks = {candidate.rank for candidate in moved}
        groups: defaultdict[str, list[Candidate]] = defaultdict(list)
        for candidate, name, for_members, _ in found:
            if candidate.rank not in ranks:
                groups[name].append(for_members)
        return groups, sorted(self.partition.others + moved, reverse=True)

    def _by_peer(
        self, groups: dict[str, list[Candidate]], large: set[str], mapped: set[str]
    ) -> Iterator[Rule]:
        peer, server = self.context.peer, self.context.server
        rewritten = self._groups.replace(groups, large, mapped)
        if mapped:
            self._identities = self._identities or Identities(
                self._ruleset, self.name, self._groups, self.stage, peer, server
            )
            self._identities.track(mapped, rewritten)
            yield from self._identities.rules
        else:
            self._identities = None
        for group in groups:
            if group not in mapped:
                yield rule(InSet(group, Key.ADDRESS, peer), Jump(self._groups.chain(group)))

    def _cached(self, rules: list[Rule]) -> list[Rule]:
        put, server = self._ruleset.put, self.context.server
        flows = put(name_for("flows", self.name), Set(Key.FLOW))
        remember = (
            rule(Mark(0, self._free_mark), Statement.RETURN),
            rule(SetMark(0, self._free_mark)),
            rule(ScratchAbove(0, negated=True), SetScratch(_NO_MATCH)),
            *(rule(Protocol(protocol), Remember(flows, server)) for protocol in (TCP, UDP)),
        )
        search = put(name_for("search", self.name), Chain(self.stage, (*rules, *remember)))
        return [
            rule(LoadScratch(flows, Key.FLOW, server)),
            rule(ScratchAbove(0, negated=True), Jump(search)),
        ]


def _separable(rules: Sequence[WithPeerSet]) -> list[Candidate]:
    """Those that name a port, if ports tell them apart."""
    if not are_separable([each.ports for each in rules if each.ports], 2 * MAX_SET_TESTS):
        return []
    return [each.candidate for each in rules if each.ports]
