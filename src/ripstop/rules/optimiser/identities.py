"""Identities: the classes of addresses that are in exactly the same sets."""

import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ripstop.rules.form import (
    Chain,
    Dispatch,
    Jump,
    Key,
    LoadScratch,
    Rule,
    Set,
    Side,
    Stage,
    Statement,
    rule,
)
from ripstop.rules.names import digest, name_for
from ripstop.rules.optimiser.groups import Groups
from ripstop.rules.optimiser.ranks import IS_RANK
from ripstop.rules.ruleset import ABSENT, Ruleset


@dataclass(slots=True)
class _Identity:
    sets: frozenset[str]
    number: int
    addresses: int = 0
    ports: tuple[tuple[int, int], ...] = ()


class Identities:
    """One lookup in place of a test of every set: it leads to the rules of the address's sets.

    A label change is one element of the map, and one small chain if the identity is a new one.
    Rules that name only one port are in a second map, as walking them misses the CPU's caches.
    """

    def __init__(
        self, ruleset: Ruleset, owner: str, groups: Groups, stage: Stage, side: Side, server: Side
    ) -> None:
        self._ruleset = ruleset
        self._owner = owner
        self._stage = stage
        self._members: dict[str, Mapping[bytes, Any]] = {}
        self._groups = groups
        self._identities: dict[int, _Identity] = {}
        self._numbers: dict[frozenset[str], int] = {}
        self._map = ruleset.put(name_for("ident", owner), Set(Key.IDENTITY))
        by_number = Dispatch(stage, Key.SCRATCH, side, Statement.RETURN)
        self._dispatch = ruleset.put(name_for("who", owner), by_number)
        self._ranks = ruleset.put(name_for("ranks", owner), Set(Key.SCRATCH_AND_PORT))
        self._load_rank = Chain(
            stage, (rule(LoadScratch(self._ranks, Key.SCRATCH_AND_PORT, server)),)
        )
        self._rank_chain = name_for("port", owner)
        self._by_port = rule(Jump(self._rank_chain))
        load = LoadScratch(self._map, Key.IDENTITY, side)
        self.rules: list[Rule] = [rule(load), rule(Jump(self._dispatch))]

    def track(self, sets: set[str], rewritten: set[str]) -> None:
        """Classifies addresses by these sets from now on. `rewritten` sets have new rules."""
        earlier = list(self._identities.values())
        moves: dict[bytes, list[str]] = {}
        for name in sorted(self._members.keys() ^ sets):
            members = self._members.pop(name, None)
            if members is None:
                members = self._members[name] = self._ruleset.elements(name)
            for address in members:
                moves.setdefault(address, []).append(name)
        for address, names in moves.items():
            self._move(address, self._sets_of(address).symmetric_difference(names))
        for identity in earlier:
            if identity.addresses and not rewritten.isdisjoint(identity.sets):
                self._put_chain(identity)

    def members_changed(self, name: str, addresses: Iterable[bytes]) -> None:
        if name in self._members:
            for address in addresses:
                sets = self._sets_of(address)
                self._move(
                    address, sets | {name} if address in self._members[name] else sets - {name}
                )

    def _sets_of(self, address: bytes) -> frozenset[str]:
        number = self._ruleset.elements(self._map).get(address)
        return self._identities[number].sets if number else frozenset()

    def _move(self, address: bytes, sets: frozenset[str]) -> None:
        old = self._ruleset.elements(self._map).get(address)
        self._ruleset.assign(self._map, address, self._join(sets) if sets else ABSENT)
        if old:
            self._leave(old)

    def _join(self, sets: frozenset[str]) -> int:
        number = self._numbers.get(sets)
        if number is None:
            # Not counted up, so that a restart arrives at the numbers that are in the kernel.
            number = zlib.crc32(digest(" ".join(sorted(sets))).encode()) % IS_RANK
            while not number or number in self._identities:
                number = (number + 1) % IS_RANK
            self._numbers[sets], self._identities[number] = number, _Identity(sets, number)
            self._put_chain(self._identities[number])
        self._identities[number].addresses += 1
        return number

    def _put_chain(self, identity: _Identity) -> None:
        ranks: dict[tuple[int, int], int] = {}
        for name in identity.sets:
            for port, rank in self._groups.ranks(name).items():
                ranks[port] = max(rank, ranks.get(port, 0))
        if ranks and self._ranks not in self._ruleset:  # It goes when no chain leads to it.
            self._ruleset.put(self._ranks, Set(Key.SCRATCH_AND_PORT))
        self._put_ranks(identity, ranks)
        by_set = {name: own for name in sorted(identity.sets) if (own := self._groups.rules(name))}
        rules = [each for own in by_set.values() for each in own]
        if ranks:
            # The kernel checks all of a map's elements for each chain that looks it up.
            self._ruleset.put(self._rank_chain, self._load_rank)
            rules.insert(0, self._by_port)
        name = name_for("class", self._owner, bool(ranks), *by_set)
        self._ruleset.put(name, Chain(self._stage, tuple(rules)))
        self._ruleset.assign(self._dispatch, identity.number, name)

    def _put_ranks(self, identity: _Identity, ranks: dict[tuple[int, int], int]) -> None:
        for port in {*identity.ports, *ranks}:
            self._ruleset.assign(self._ranks, (identity.number, *port), ranks.get(port, ABSENT))
        identity.ports = tuple(ranks)

    def _leave(self, number: int) -> None:
        identity = self._identities[number]
        identity.addresses -= 1
        if not identity.addresses:
            del self._identities[number], self._numbers[identity.sets]
            self._ruleset.assign(self._dispatch, number, ABSENT)
            self._put_ranks(identity, {})
