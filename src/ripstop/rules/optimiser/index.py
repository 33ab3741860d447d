"""Splits a list of rules by port and address range, so that a packet tries only a few."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

from ripstop.rules.form import (
    Chain,
    Dispatch,
    Jump,
    Key,
    Match,
    Net,
    Ports,
    Rule,
    ScratchAbove,
    SetScratch,
    Side,
    Stage,
    Statement,
    rule,
)
from ripstop.rules.names import name_for
from ripstop.rules.ruleset import Ruleset

UNDECIDED = 0xFFFFFFFF
MAX_LINEAR = 8
"""So many rules are walked as quickly as they are looked up."""
_MAX_COPIES = 8
"""Overlapping ranges repeat their rules. Past this many times, on average, they are walked."""
_MAX_INLINED = 4
"""Up to so many rules are inlined, which is cheaper for a packet than a jump."""


class Candidate(NamedTuple):
    rank: int
    matches: tuple[Match, ...]
    note: str

    def without(self, match: Match) -> "Candidate":
        return Candidate(self.rank, tuple([m for m in self.matches if m is not match]), self.note)

    def as_rule(self) -> Rule:
        return Rule((*self.matches, ScratchAbove(self.rank)), SetScratch(self.rank), self.note)


class _Field(NamedTuple):
    key: Key
    side: Side
    kind: type[Net] | type[Ports]

    def find(self, candidate: Candidate) -> Net | Ports | None:
        for match in candidate.matches:
            if isinstance(match, self.kind) and match.side is self.side and not match.negated:
                return match
        return None


def _span(match: Net | Ports) -> tuple[int, int]:
    if isinstance(match, Ports):
        return match.first, match.last
    return int.from_bytes(match.cidr.first), int.from_bytes(match.cidr.last)


class Index:
    def __init__(self, ruleset: Ruleset, stage: Stage, peer: Side, server: Side) -> None:
        self._put: Callable[[str, Chain | Dispatch], str] = ruleset.put
        self._stage = stage
        self._port = _Field(Key.PORT_RANGE, server, Ports)
        self._fields = (
            _Field(Key.ADDRESS_RANGE, peer, Net),
            self._port,
            _Field(Key.ADDRESS_RANGE, peer.other, Net),
        )
        self.longest = 0
        """The most rules that it has put in one chain."""

    def separable_by_port(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Those that name a port, if a lookup by port would always leave few of them."""
        spans = {c.rank: _span(match) for c in candidates if (match := self._port.find(c))}
        firsts, lasts = (sorted(span[end] for span in spans.values()) for end in (0, 1))
        overlaps = [bisect_right(firsts, port) - bisect_left(lasts, port) for port in firsts]
        if max(overlaps, default=0) > 2 * MAX_LINEAR or 2 * sum(overlaps) > _MAX_COPIES * len(
            overlaps
        ):
            return []
        return [candidate for candidate in candidates if candidate.rank in spans]

    def chain(self, name: str, candidates: Sequence[Candidate], depth: int = 0) -> str:
        return self._put(name, Chain(self._stage, tuple(self.rules(name, candidates, depth))))

    def rules(self, owner: str, candidates: Sequence[Candidate], depth: int = 0) -> list[Rule]:
        """`candidates` are in order. Lookups nest no deeper than the kernel's stack allows."""
        candidates = _reachable(candidates)
        rules = []
        for field in self._fields if depth < 2 else ():
            if len(candidates) > MAX_LINEAR and (
                lookup := self._lookup(owner, field, candidates, depth)
            ):
                rules.append(rule(Jump(lookup)))
                candidates = [other for other in candidates if not field.find(other)]
        rules += map(Candidate.as_rule, candidates)
        self.longest = max(self.longest, len(rules))
        return rules

    def _lookup(
        self, owner: str, field: _Field, candidates: Sequence[Candidate], depth: int
    ) -> str | None:
        keyed = [(_span(m), c.without(m)) for c in candidates if (m := field.find(c))]
        if len(keyed) <= MAX_LINEAR:
            return None
        edges = sorted({edge for (first, last), _ in keyed for edge in (first, last + 1)})
        step = {edge: number for number, edge in enumerate(edges)}
        copies = sum(step[last + 1] - step[first] for (first, last), _ in keyed)
        if copies > _MAX_COPIES * len(keyed):
            return None
        pieces: list[list[Candidate]] = [[] for _ in edges[1:]]
        for (first, last), candidate in keyed:
            for piece in pieces[step[first] : step[last + 1]]:
                piece.append(candidate)
        name = name_for("by", owner, field.key.value, field.side.value)
        targets = {
            (first, end - 1): self.chain(name_for("range", name, first), piece, depth + 1)
            for (first, end), piece in zip(pairwise(edges), pieces, strict=True)
            if piece
        }
        return self._put(
            name, Dispatch(self._stage, field.key, field.side, Statement.RETURN, targets)
        )


class Groups:
    """The rules that need the peer to be in a set, by that set."""

    def __init__(self, ruleset: Ruleset, owner: str, index: Index) -> None:
        self._ruleset = ruleset
        self._owner = owner
        self._index = index
        self._names: dict[str, str] = {}
        self._inlined: dict[str, list[Rule]] = {}
        self.candidates: dict[str, list[Candidate]] = {}

    def replace(self, candidates: dict[str, list[Candidate]], large: Collection[str]) -> set[str]:
        """Returns the groups whose `rules` are no longer what they were.

        A large set is part of too many identities for its rules to be repeated in each.
        """
        earlier, self.candidates = self.candidates, candidates
        changed = {group for group, some in candidates.items() if earlier.get(group) != some}
        self._names = {g: self._names.get(g) or name_for("set", self._owner, g) for g in candidates}
        for group in changed:
            if self._names[group] in self._ruleset:
                self._index.chain(self._names[group], candidates[group])
        was_inlined, self._inlined = self._inlined, {}
        for group, some in candidates.items():
            if len(some) <= _MAX_INLINED and group not in large:
                kept = None if group in changed else was_inlined.get(group)
                self._inlined[group] = kept or [*map(Candidate.as_rule, _reachable(some))]
        return {group for group in candidates if was_inlined.get(group) != self._inlined.get(group)}

    def rules(self, group: str) -> list[Rule]:
        """What to do for a member."""
        return self._inlined.get(group) or [rule(Jump(self.chain(group)))]

    def chain(self, group: str) -> str:
        """An empty set needs none, so it is made on demand."""
        name = self._names[group]
        return name if name in self._ruleset else self._index.chain(name, self.candidates[group])


def _reachable(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Drops those that are shadowed by an earlier one with the same matches, or with none."""
    first: dict[tuple[Match, ...], Candidate] = {}
    for candidate in candidates:
        first.setdefault(candidate.matches, candidate)
        if not candidate.matches:
            break
    return list(first.values())
