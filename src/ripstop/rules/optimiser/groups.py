"""The rules that need the peer to be in a set, by that set."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from ripstop.rules.form import Jump, Rule, rule
from ripstop.rules.names import name_for
from ripstop.rules.optimiser.index import Candidate, Index, reachable
from ripstop.rules.ruleset import Ruleset

_MAX_INLINED = 4
"""Up to so many rules are inlined, which is cheaper for a packet than a jump."""
_MAX_MAPPED = 16
"""Up to so many of a set's rules for one port become elements of a map."""


class _Given(NamedTuple):
    candidates: list[Candidate]
    is_large: bool
    is_mapped: bool


class _Group(NamedTuple):
    given: _Given
    chain: str
    ranks: dict[tuple[int, int], int]
    others: list[Candidate]
    inlined: list[Rule] | None


class Groups:
    def __init__(self, ruleset: Ruleset, owner: str, index: Index) -> None:
        self._ruleset = ruleset
        self._owner = owner
        self._index = index
        self._groups: dict[str, _Group] = {}

    def replace(
        self,
        candidates: Mapping[str, list[Candidate]],
        large: Collection[str],
        mapped: Collection[str],
    ) -> set[str]:
        """Returns the groups whose `rules` or `ranks` are no longer what they were.

        A large set is part of too many identities for its rules to be repeated in each.
        """
        self._index.prune()
        earlier, self._groups, rewritten = self._groups, {}, set()
        for name, some in candidates.items():
            old, given = earlier.get(name), (some, name in large, name in mapped)
            if old and old.given == given:
                self._groups[name] = old
                continue
            new = self._groups[name] = self._group(name, _Given(*given))
            if new.chain in self._ruleset:
                self._index.chain(new.chain, new.others)
            if not old or (old.inlined, old.ranks) != (new.inlined, new.ranks):
                rewritten.add(name)
        return rewritten

    def _group(self, name: str, given: _Given) -> _Group:
        others, ranks = given.candidates, {}
        if given.is_mapped and not given.is_large:
            by_port = {port: each.rank for each in reversed(others) if (port := each.only_port())}
            if 0 < len(by_port) <= _MAX_MAPPED:
                others, ranks = [each for each in others if not each.only_port()], by_port
        is_inlined = len(others) <= _MAX_INLINED and not given.is_large
        inlined = [each.as_rule() for each in reachable(others)] if is_inlined else None
        return _Group(given, name_for("set", self._owner, name), ranks, others, inlined)

    def ranks(self, name: str) -> Mapping[tuple[int, int], int]:
        """By protocol and port, of the rules that `rules` leaves out."""
        return self._groups[name].ranks

    def rules(self, name: str) -> list[Rule]:
        """What to do for a member."""
        inlined = self._groups[name].inlined
        return [rule(Jump(self.chain(name)))] if inlined is None else inlined

    def chain(self, name: str) -> str:
        """An empty set needs none, so it is made on demand."""
        group = self._groups[name]
        return self._index.chain(group.chain, group.others)
