"""Splits a list of rules by port, network and negated match, so that a packet tries only a few."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from ripstop.host.addresses import ADDRESS_BYTES, Cidr
from ripstop.rules.form import (
    Chain,
    Dispatch,
    InSet,
    Jump,
    Key,
    Match,
    Net,
    Ports,
    Protocol,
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

MAX_LINEAR = 24
"""So many rules are walked as quickly as they are looked up."""
_MAX_COPIES = 8
"""Overlapping ranges repeat their rules. Past this many times, on average, they are walked."""
_MAX_DEPTH = 2
"""Lookups nest no deeper than the kernel's stack allows."""
_SPANS_A_BLOCK = 1.5
"""A hash's blocks are as wide as leaves no more different ports or networks in each, on average."""

Span = tuple[int, int]


class Candidate(NamedTuple):
    rank: int
    matches: tuple[Match, ...]
    note: str

    def without(self, match: Match) -> "Candidate":
        return Candidate(self.rank, tuple([m for m in self.matches if m != match]), self.note)

    def only_port(self) -> tuple[int, int] | None:
        """Its protocol and port, if it asks for nothing else."""
        match self.matches:
            case Protocol(number, False), Ports(_, first, last, False) if first == last:
                return number, first
        return None

    def as_rule(self) -> Rule:
        is_open = ScratchAbove(self.rank, negated=True)
        # One port rules out the most packets for the least work.
        matches = sorted(self.matches, key=lambda m: type(m) is not Ports or m.first != m.last)
        return Rule((*matches, is_open), SetScratch(self.rank), self.note)


class _Field(NamedTuple):
    side: Side
    kind: type[Net] | type[Ports]

    def find(self, candidate: Candidate) -> Net | Ports | None:
        for match in candidate.matches:
            if isinstance(match, self.kind) and match.side is self.side and not match.negated:
                return match
        return None


def _span(match: Net | Ports) -> Span:
    if isinstance(match, Ports):
        return match.first, match.last
    return int.from_bytes(match.cidr.first), int.from_bytes(match.cidr.last)


_Keyed = tuple[Span, Net | Ports, Candidate]


class _Lookup(NamedTuple):
    dispatch: str
    taken: set[int]
    """The `id` of each candidate that it finds."""


class _Excluded(NamedTuple):
    key: object
    test: Match
    """A packet that fails it matches none of them."""
    sharing: list[Candidate]


class Caching(NamedTuple):
    """A packet that has tried `after` rules of one list meets the rule that `asks` for caching."""

    after: int
    asks: Rule


class _Built(NamedTuple):
    candidates: Sequence[Candidate]
    longest: int


class Index:
    """Its methods take candidates in policy order. It keeps a chain whose candidates stay."""

    def __init__(
        self, ruleset: Ruleset, stage: Stage, peer: Side, server: Side, caching: Caching | None
    ) -> None:
        self._ruleset = ruleset
        self._built: dict[str, _Built] = {}
        self._put: Callable[[str, Chain | Dispatch], str] = ruleset.put
        self._address_bytes = ADDRESS_BYTES[ruleset.family]
        self._stage = stage
        self._caching = caching
        self._fields = _Field(peer, Net), _Field(server, Ports), _Field(peer.other, Net)
        self.longest = 0
        """The most rules that the last call of `rules` left to be tried one by one."""

    def chain(
        self, name: str, candidates: Sequence[Candidate], depth: int = 0, last: _Field | None = None
    ) -> str:
        built, outer = self._built.get(name), self.longest
        if not built or built.candidates != candidates or name not in self._ruleset:
            self.longest = 0
            lookups, rest = self._split(name, candidates, depth, last)
            self._put(name, Chain(self._stage, (*lookups, *self._walk(rest))))
            built = self._built[name] = _Built(candidates, self.longest)
        self.longest = max(outer, built.longest)
        return name

    def prune(self) -> None:
        self._built = {name: each for name, each in self._built.items() if name in self._ruleset}

    def rules(self, owner: str, candidates: Sequence[Candidate]) -> list[Rule]:
        """For a chain that has more to do after them."""
        self.prune()
        self.longest = 0
        lookups, rest = self._split(owner, candidates, 0, None)
        if len(rest) <= MAX_LINEAR:
            return [*lookups, *self._walk(rest)]
        walk = Chain(self._stage, tuple(self._walk(rest)))
        return [*lookups, rule(Jump(self._put(name_for("rest", owner), walk)))]

    def _walk(self, candidates: Sequence[Candidate]) -> Iterator[Rule]:
        self.longest = max(self.longest, len(candidates))
        for tried, candidate in enumerate(candidates):
            if tried and tried % MAX_LINEAR == 0:
                yield rule(ScratchAbove(candidate.rank), Statement.RETURN)
            if self._caching and tried == self._caching.after:
                yield self._caching.asks
            yield candidate.as_rule()

    def _split(
        self, owner: str, candidates: Sequence[Candidate], depth: int, last: _Field | None
    ) -> tuple[list[Rule], Sequence[Candidate]]:
        """Rules that find most of the candidates, and the others. `last` was looked up before."""
        rest = reachable(candidates)
        if depth >= _MAX_DEPTH or len(rest) <= MAX_LINEAR:
            return [], rest
        rules = []
        for field in sorted(self._fields, key=lambda field: field == last):
            for lookup in (self._by_block, self._by_range)[depth > 0 :]:
                keyed = [(_span(m), m, c) for c in rest if (m := field.find(c))]
                if len(keyed) > MAX_LINEAR and (found := lookup(owner, field, keyed, depth)):
                    rules.append(rule(Jump(found.dispatch)))
                    rest = [each for each in rest if id(each) not in found.taken]
        for key, test, sharing in _by_negated_match(rest, exactly=depth > 0):
            others = [each.without(test) for each in sharing]
            chain = self.chain(name_for("not", owner, key), others, depth + 1)
            rules.append(rule(test, ScratchAbove(sharing[0].rank, negated=True), Jump(chain)))
            taken = set(map(id, sharing))
            rest = [each for each in rest if id(each) not in taken]
        return rules, rest

    def _by_block(
        self, owner: str, field: _Field, keyed: list[_Keyed], depth: int
    ) -> _Lookup | None:
        """A hash of the field's first bits. Unlike a search of ranges, it takes one step."""
        spans = {span for span, _, _ in keyed}
        if len(spans) <= MAX_LINEAR:
            return None
        bits = 16 if field.kind is Ports else 8 * self._address_bytes
        shift = _block_bits(spans, bits)
        blocks: dict[int, list[Candidate]] = {}
        taken = set()
        for (first, last), match, candidate in keyed:
            if (last >> shift) - (first >> shift) < _MAX_COPIES:
                taken.add(id(candidate))
                for start in range(first >> shift << shift, last + 1, 1 << shift):
                    covers = first <= start and start + (1 << shift) - 1 <= last
                    blocks.setdefault(start, []).append(
                        candidate.without(match) if covers else candidate
                    )
        if len(taken) <= MAX_LINEAR:
            return None
        key, length = Key.PORT_PREFIX if field.kind is Ports else Key.PREFIX, bits - shift
        identity, size = (owner, key.value, field.side.value), 1 << len(blocks).bit_length()
        targets: dict[Any, str] = {}
        for start, block in blocks.items():
            element = Cidr(start.to_bytes(bits // 8), length) if key is Key.PREFIX else start
            targets[element] = self.chain(
                name_for("block", identity, start), block, depth + 1, field
            )
        dispatch = Dispatch(self._stage, key, field.side, Statement.RETURN, targets, length, size)
        return _Lookup(self._put(name_for("by", identity, size), dispatch), taken)

    def _by_range(
        self, owner: str, field: _Field, keyed: list[_Keyed], depth: int
    ) -> _Lookup | None:
        edges = sorted({edge for (first, last), _, _ in keyed for edge in (first, last + 1)})
        step = {edge: number for number, edge in enumerate(edges)}
        copies = sum(step[last + 1] - step[first] for (first, last), _, _ in keyed)
        if copies > _MAX_COPIES * len(keyed):
            return None
        pieces: list[list[Candidate]] = [[] for _ in edges[1:]]
        for (first, last), match, candidate in keyed:
            narrowed = candidate.without(match)
            for piece in pieces[step[first] : step[last + 1]]:
                piece.append(narrowed)
        key = Key.PORT_RANGE if field.kind is Ports else Key.ADDRESS_RANGE
        name = name_for("by", owner, key.value, field.side.value)
        targets = {
            (first, end - 1): self.chain(name_for("range", name, first), piece, depth + 1)
            for (first, end), piece in zip(pairwise(edges), pieces, strict=True)
            if piece
        }
        dispatch = Dispatch(self._stage, key, field.side, Statement.RETURN, targets)
        return _Lookup(self._put(name, dispatch), {id(candidate) for _, _, candidate in keyed})


def port_span(candidate: Candidate, server: Side) -> Span | None:
    match = _Field(server, Ports).find(candidate)
    return _span(match) if match else None


def are_separable(spans: Collection[Span], few: int) -> bool:
    """Whether a lookup by these would always leave `few` rules or fewer."""
    firsts, lasts = (sorted([span[end] for span in spans]) for end in (0, 1))
    total = 0
    for port in firsts:
        if (overlapping := bisect_right(firsts, port) - bisect_left(lasts, port)) > few:
            return False
        total += overlapping
    return 2 * total <= _MAX_COPIES * len(spans)


def _block_bits(spans: Collection[Span], bits: int) -> int:
    """The number of last bits in which the members of a block differ."""
    starts = {first for first, _ in spans}
    for shift in range(bits - 2, 0, -2):
        if len(starts) <= _SPANS_A_BLOCK * len({first >> shift for first in starts}):
            return shift
    return 0


def _by_negated_match(candidates: Sequence[Candidate], *, exactly: bool) -> list[_Excluded]:
    """Those that one test rules out together, by their first ones' order. None is in two groups."""
    having: dict[object, list[tuple[Match, Candidate]]] = {}
    for candidate in candidates:
        negated: dict[object, Match] = {
            match if exactly or not isinstance(match, Ports) else _roughly(match): match
            for match in candidate.matches
            if isinstance(match, Net | Ports | InSet) and match.negated
        }
        for key, match in negated.items():
            having.setdefault(key, []).append((match, candidate))
    groups = []
    taken: set[int] = set()
    for key, some in sorted(having.items(), key=lambda item: -len(item[1])):
        if len(left := [pair for pair in some if id(pair[1]) not in taken]) > MAX_LINEAR:
            sharing = [candidate for _, candidate in left]
            taken.update(map(id, sharing))
            groups.append(_Excluded(key, _common_part([match for match, _ in left]), sharing))
    return sorted(groups, key=lambda group: -group.sharing[0].rank)


def _roughly(ports: Ports) -> tuple[str, int, int, int]:
    """Ranges for which this is the same are of about one width, and all overlap."""
    shift = max(0, (ports.last - ports.first + 1).bit_length() - 2)
    return ports.side.value, shift, ports.first >> shift, ports.last >> shift


def _common_part(matches: Sequence[Match]) -> Match:
    """Only ranges of ports differ within a group."""
    if ranges := [match for match in matches if isinstance(match, Ports)]:
        first, last = max(each.first for each in ranges), min(each.last for each in ranges)
        return Ports(ranges[0].side, first, last, negated=True)
    return matches[0]


def reachable(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Drops those that are shadowed by an earlier one with the same matches, or with none."""
    first: dict[tuple[Match, ...], Candidate] = {}
    for candidate in candidates:
        first.setdefault(candidate.matches, candidate)
        if not candidate.matches:
            break
    return list(first.values())
