"""Ranked rules, sorted by how a search finds them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ripstop.rules.form import (
    Goto,
    InSet,
    Interface,
    Key,
    Mark,
    Match,
    Ports,
    Rule,
    ScratchAbove,
    SetMark,
    SetScratch,
    Side,
    rule,
)
from ripstop.rules.optimiser.index import Candidate, Span, port_span
from ripstop.rules.optimiser.ranks import OTHER_OUTCOME, rank

_KEYS_WITH_PORTS = (Key.ADDRESS_AND_PORT, Key.PORT_RANGE)


class Context(NamedTuple):
    """What a search must know of how its policies are applied."""

    peer: Side
    server: Side
    plain_outcomes: Sequence[str]
    """The three chains, or fewer, to which most rules lead."""


class WithPeerSet(NamedTuple):
    candidate: Candidate
    name: str
    for_members: Candidate
    ports: Span | None


class Partition:
    """Each list is in policy order, if the rules are added in that order."""

    __slots__ = ("in_order", "others", "outcomes", "uncacheable", "with_peer_set")

    def __init__(self) -> None:
        self.with_peer_set: list[WithPeerSet] = []
        self.uncacheable: list[Candidate] = []
        """Never cached: the client's port and interface vary, and so do a domain's addresses."""
        self.others: list[Candidate] = []
        self.in_order: list[tuple[int, Rule]] = []
        """Tried last, each only if nothing before it decides: Logs, rate limits, large rules."""
        self.outcomes: dict[int, str] = {}

    def add(self, rules: Iterable[Rule], first_position: int, context: Context) -> None:
        plain = context.plain_outcomes
        for position, each in enumerate(rules, first_position):
            matches, action, note = each.matches, each.action, each.note
            if not isinstance(action, Goto):
                number = rank(position, OTHER_OUTCOME)
                is_open = ScratchAbove(number, negated=True)
                self.in_order.append((number, Rule((is_open, *matches), action, note)))
                continue
            target = action.target
            number = rank(position, plain.index(target) if target in plain else OTHER_OUTCOME)
            self.outcomes[number] = target
            if matches and type(answer := matches[0]) is Mark:  # from a large rule's own chain
                self.in_order.append((number, rule(answer, SetScratch(number), note=note)))
                self.in_order.append((number, rule(answer, SetMark(0, answer.mask))))
            else:
                self._add(Candidate(number, matches, note), context.peer, context.server)

    def extend(self, later: "Partition") -> None:
        self.with_peer_set += later.with_peer_set
        self.uncacheable += later.uncacheable
        self.others += later.others
        self.in_order += later.in_order
        self.outcomes |= later.outcomes

    def candidates(self) -> list[Candidate]:
        with_peer_set = (each.candidate for each in self.with_peer_set)
        return sorted([*with_peer_set, *self.uncacheable, *self.others], reverse=True)

    def _add(self, candidate: Candidate, peer: Side, server: Side) -> None:
        peer_set, client = None, server.other
        for match in candidate.matches:
            is_expiring = type(match) is InSet and match.key is Key.EXPIRING
            if _port_side(match) is client or is_expiring or type(match) is Interface:
                self.uncacheable.append(candidate)
                return
            if type(match) is InSet and match.key is Key.ADDRESS and match.side is peer:
                peer_set = peer_set or (None if match.negated else match)
        if peer_set:
            for_members, ports = candidate.without(peer_set), port_span(candidate, server)
            self.with_peer_set.append(WithPeerSet(candidate, peer_set.name, for_members, ports))
        else:
            self.others.append(candidate)


def _port_side(match: Match) -> Side | None:
    if type(match) is Ports or (type(match) is InSet and match.key in _KEYS_WITH_PORTS):
        return match.side
    return None
