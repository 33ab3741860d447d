"""Replaces the walk through a tier's policies by a search for the rule that decides.

When an IPv4 search has had to try many rules one by one, its result is cached for a while, so a
client's further connections to the same service take one lookup.

The search needs a 32-bit scratch, and the packet mark has too few bits that are ours. It borrows
the packet's queueing priority, and only while that is zero, as it mostly is; any other packet
takes the walk, which stays in the ruleset.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field

from ripstop.rules.form import (
    TCP,
    UDP,
    Chain,
    Dispatch,
    Goto,
    InSet,
    Interface,
    Jump,
    Key,
    LoadScratch,
    Mark,
    Match,
    Ports,
    Protocol,
    Remember,
    Rule,
    ScratchAbove,
    ScratchBits,
    Set,
    SetMark,
    SetScratch,
    Side,
    Stage,
    Statement,
    rule,
)
from ripstop.rules.names import name_for
from ripstop.rules.optimiser.identities import Identities
from ripstop.rules.optimiser.index import IS_RANK, Caching, Candidate, Groups, Index
from ripstop.rules.ruleset import Ruleset

MIN_RULES = 48
"""A tier with fewer rules is walked."""
MAX_COST = 200_000
"""For all of a ruleset's searches together, in addresses and rules. Then tiers are walked."""
MAX_SMALL_SET = 256
"""A set with more members is tested on its own, if there are few such, to keep the map small."""
MAX_SET_TESTS = 8
"""So many sets are tested as quickly as an identity is looked up."""
MAX_UNCACHED = 48
"""A search that has to try more rules than this caches its result."""
_RULE_COST = 10
_MAX_POLICIES, _MAX_RULES = (1 << 14) - 1, 1 << 15
"""Each policy has room for so many rules, so that editing one does not move those of the others."""
_OUTCOME_BITS, _OTHER_OUTCOME = 2, 3
"""A rank's lowest bits say which plain outcome its rule has, which saves a lookup."""
_NO_MATCH = _OTHER_OUTCOME
"""Below every rank. The cache has it in place of zero, which stands for a miss."""
_KEYS_WITH_PORTS = (Key.ADDRESS_AND_PORT, Key.PORT_RANGE)


@dataclass
class _Search:
    groups: Groups
    cost: int = 0
    is_large: dict[str, bool] = field(default_factory=dict)
    identities: Identities | None = None


class _Partition:
    """A tier's rules, by how they are found."""

    def __init__(self, ranked: Iterable[tuple[int, Rule]], peer: Side, server: Side) -> None:
        self.with_peer_set: dict[int, tuple[Candidate, InSet]] = {}
        self.uncacheable: list[Candidate] = []
        """Never cached: the client's port and interface vary, and so do a domain's addresses."""
        self.others: list[Candidate] = []
        self.in_order: list[Rule] = []
        """Tried last, each only if nothing before it decides: Logs, rate limits, large rules."""
        self.outcomes: dict[int, str] = {}
        client = server.other
        for rank, ranked_rule in ranked:
            matches, action, note = ranked_rule.matches, ranked_rule.action, ranked_rule.note
            if not isinstance(action, Goto):
                is_open = ScratchAbove(rank, negated=True)
                self.in_order.append(Rule((is_open, *matches), action, note))
                continue
            self.outcomes[rank] = action.target
            if matches and type(answer := matches[0]) is Mark:  # from a large rule's own chain
                self.in_order.append(rule(answer, SetScratch(rank), note=note))
                self.in_order.append(rule(answer, SetMark(0, answer.mask)))
            else:
                self._add(Candidate(rank, matches, note), peer, client)

    def _add(self, candidate: Candidate, peer: Side, client: Side) -> None:
        peer_set = None
        for match in candidate.matches:
            is_expiring = type(match) is InSet and match.key is Key.EXPIRING
            if _port_side(match) is client or is_expiring or type(match) is Interface:
                self.uncacheable.append(candidate)
                return
            if type(match) is InSet and match.key is Key.ADDRESS and match.side is peer:
                peer_set = peer_set or (None if match.negated else match)
        if peer_set:
            self.with_peer_set[candidate.rank] = candidate, peer_set
        else:
            self.others.append(candidate)

    def prefer_ports(self, index: Index, is_large: Mapping[str, bool]) -> None:
        """A lookup by port is the cheapest, to make and to keep. Failing all, try large sets."""
        pairs, few = self.with_peer_set.values(), 2 * MAX_SET_TESTS
        moved = index.separable_by_port([candidate for candidate, _ in pairs], few)
        moved = moved or index.separable_by_port([c for c, one in pairs if is_large[one.name]], few)
        for candidate in moved:
            del self.with_peer_set[candidate.rank]
        self.others = sorted(self.others + moved, key=lambda candidate: -candidate.rank)

    def by_peer_set(self) -> dict[str, list[Candidate]]:
        groups: dict[str, list[Candidate]] = {}
        for candidate, peer_set in self.with_peer_set.values():
            groups.setdefault(peer_set.name, []).append(candidate.without(peer_set))
        return groups


def _port_side(match: Match) -> Side | None:
    if type(match) is Ports or (type(match) is InSet and match.key in _KEYS_WITH_PORTS):
        return match.side
    return None


class Optimiser:
    def __init__(
        self, ruleset: Ruleset, plain_outcomes: Mapping[Stage, Sequence[str]], free_mark: int
    ) -> None:
        """The plain outcomes are the three chains, or fewer, to which most rules lead. The bit
        `free_mark` of the packet's mark is clear until a rule has decided."""
        self._ruleset = ruleset
        self._plain_outcomes = plain_outcomes
        self._free_mark = free_mark
        self._searches: dict[str, _Search] = {}

    def optimise(
        self, name: str, walk: Chain, policies: Sequence[str], peer: Side, server: Side
    ) -> Chain:
        """The chain for the tier `name`, whose `walk` calls the `policies`."""
        put, stage = self._ruleset.put, walk.stage
        search = self._searches.pop(name, None)
        ranked = self._ranked(policies, stage)
        if len(ranked) < MIN_RULES:
            return walk
        # nft 1.0.6 crashes on loading a saved ruleset that caches keys as long as IPv6's.
        asks = rule(SetMark(self._free_mark, self._free_mark))
        caching = Caching(MAX_UNCACHED, asks) if self._ruleset.family == 4 else None
        index = Index(self._ruleset, stage, peer, server, caching)
        search = search or _Search(Groups(self._ruleset, name, copy(index)))
        rules = _Partition(ranked, peer, server)
        sets = {peer_set.name for _, peer_set in rules.with_peer_set.values()}
        search.is_large = {each: self._is_large(each) for each in sets}
        rules.prefer_ports(index, search.is_large)
        groups = rules.by_peer_set()
        large = {group for group in groups if search.is_large[group]}
        mapped = groups.keys() - (large if len(large) <= 2 * MAX_SET_TESTS else ())
        if len(mapped) <= MAX_SET_TESTS:
            mapped = set()
        addresses = set().union(*map(self._ruleset.elements, mapped))
        search.cost = _RULE_COST * len(ranked) + len(addresses)
        if search.cost + sum(other.cost for other in self._searches.values()) > MAX_COST:
            return walk
        self._searches[name] = search

        rewritten = search.groups.replace(groups, large, mapped)
        if not mapped:
            search.identities = None
        else:
            if search.identities is None:
                search.identities = Identities(
                    self._ruleset, name, search.groups, stage, peer, server
                )
            search.identities.track(mapped, rewritten)
        search_rules = [*self._by_peer(search, mapped, peer), *index.rules(name, rules.others)]
        longest = max([index.longest, *map(len, groups.values())])
        if caching and longest > MAX_UNCACHED:
            search_rules = self._cached(name, search_rules, stage, server)
        steps = (
            rule(ScratchAbove(0), Goto(put(name_for("walk", name), walk))),
            *search_rules,
            *Index(self._ruleset, stage, peer, server, None).rules(
                f"{name} fleeting", rules.uncacheable
            ),
            *rules.in_order,
            rule(ScratchAbove(0, negated=True), Statement.RETURN),
            *self._verdict_rules(name, rules.outcomes, stage),
            rule(SetScratch(0)),
        )
        return Chain(stage, steps)

    def members_changed(self, name: str, addresses: Sequence[bytes]) -> set[str]:
        """Returns the tiers that are to be optimised again."""
        stale = set()
        is_large = self._is_large(name)
        for tier, search in self._searches.items():
            if search.identities:
                search.identities.members_changed(name, addresses)
            if is_large != search.is_large.get(name, is_large):
                stale.add(tier)
        return stale

    def forget(self, name: str) -> None:
        self._searches.pop(name, None)

    def _cached(
        self, name: str, search_rules: list[Rule], stage: Stage, server: Side
    ) -> list[Rule]:
        flows = self._ruleset.put(name_for("flows", name), Set(Key.FLOW))
        remember = (
            rule(Mark(0, self._free_mark), Statement.RETURN),
            rule(SetMark(0, self._free_mark)),
            rule(ScratchAbove(0, negated=True), SetScratch(_NO_MATCH)),
            *(rule(Protocol(protocol), Remember(flows, server)) for protocol in (TCP, UDP)),
        )
        search = self._ruleset.put(
            name_for("search", name), Chain(stage, (*search_rules, *remember))
        )
        return [
            rule(LoadScratch(flows, Key.FLOW, server)),
            rule(ScratchAbove(0, negated=True), Jump(search)),
        ]

    def _is_large(self, name: str) -> bool:
        return len(self._ruleset.elements(name)) > MAX_SMALL_SET

    def _by_peer(self, search: _Search, mapped: set[str], peer: Side) -> Iterator[Rule]:
        yield from search.identities.rules if search.identities else ()
        for group in search.groups.candidates:
            if group not in mapped:
                yield rule(InSet(group, Key.ADDRESS, peer), Jump(search.groups.chain(group)))

    def _verdict_rules(self, name: str, outcomes: dict[int, str], stage: Stage) -> Iterator[Rule]:
        plain, used = self._plain_outcomes[stage], set(outcomes.values())
        for number, target in enumerate(plain):
            if target in used:
                outcome = self._ruleset.items[target]
                assert isinstance(outcome, Chain)
                found = Chain(stage, (rule(SetScratch(0)), *outcome.rules))
                ends = Goto(self._ruleset.put(f"found-{target}", found))
                yield rule(ScratchBits(IS_RANK | number, IS_RANK | _OTHER_OUTCOME), ends)
        if others := {rank: target for rank, target in outcomes.items() if target not in plain}:
            decide = Dispatch(stage, Key.SCRATCH, Side.SOURCE, Statement.RETURN, others)
            yield rule(Jump(self._ruleset.put(name_for("decide", name), decide)))

    def _ranked(self, policies: Sequence[str], stage: Stage) -> list[tuple[int, Rule]]:
        """Empty if there are too many to number."""
        plain = {target: number for number, target in enumerate(self._plain_outcomes[stage])}
        ranked: list[tuple[int, Rule]] = []
        for number, name in enumerate(policies, 1):
            chain = self._ruleset.items[name]
            assert isinstance(chain, Chain)
            if number >= _MAX_POLICIES or len(chain.rules) >= _MAX_RULES:
                return []
            for position, each in enumerate(chain.rules, number * _MAX_RULES):
                target = each.action.target if type(each.action) is Goto else ""
                rank = IS_RANK | (_MAX_POLICIES * _MAX_RULES - position) << _OUTCOME_BITS
                ranked.append((rank | plain.get(target, _OTHER_OUTCOME), each))
        return ranked
