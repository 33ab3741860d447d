"""A matrix or a diff as the map needs it: numbered places, and sets of them as integers."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from ipaddress import ip_address
from typing import Any

from ripstop.analysis import addresses
from ripstop.analysis.bitsets import between, members, union
from ripstop.analysis.diff import Diff
from ripstop.analysis.equivalence import Partition
from ripstop.analysis.groups import HOSTS, OUTSIDE, namespace_of
from ripstop.analysis.matrix import Matrix, has_replicas
from ripstop.analysis.possible.wording import describe
from ripstop.analysis.traffic import Traffic
from ripstop.analysis.wording import count
from ripstop.flows.record import FlowEnd
from ripstop.policy.flow import End

MAY, OPENS, CLOSES = "may", "opens", "closes"
GONE, POSSIBLE = "(gone)", "(not in the files)"
_MAX_NAME = 300
_MAX_UNDRAWN_LINES = 200
_LAST_GROUPS = ("", POSSIBLE, HOSTS, OUTSIDE, GONE)


@dataclass(frozen=True, slots=True)
class Place:
    """A workload, a host, a domain, or outside addresses that no rule tells apart."""

    name: str
    group: str
    end: End
    class_index: int = -1


class Graph:
    def __init__(
        self, result: Matrix | Diff, notes: Sequence[str] = (), undrawn: Sequence[str] = ()
    ) -> None:
        """`undrawn` tells in lines of text what else a change does, besides its edges."""
        self.undrawn = list(undrawn[:_MAX_UNDRAWN_LINES])
        if rest := len(undrawn[_MAX_UNDRAWN_LINES:]):
            self.undrawn.append(f"And {count(rest, 'more line')}: run ripstop diff.")
        self.change, self.notes = result if isinstance(result, Diff) else None, notes
        if isinstance(result, Diff):
            matrices = {CLOSES: result.closed, OPENS: result.opened}
        else:
            matrices = {MAY: result}
        self.partition = next(iter(matrices.values())).partition
        self.clusters = self.partition.clusters
        gone = Place("workloads that are gone", GONE, End(GONE))
        self.places = [
            *sorted(_places(self.partition, _busy(matrices.values())), key=_reading_order),
            gone,
        ]
        self.numbers = {place.name: number for number, place in enumerate(self.places)}
        self.existing = between(0, len(self.places) - 1)
        self.groups: dict[str, int] = defaultdict(int)
        self._by_class: dict[int, int] = defaultdict(int)
        self._by_address: dict[str, int] = {}
        same_pod: dict[object, int] = defaultdict(int)
        for number, place in enumerate(self.places):
            self.groups[place.group] |= 1 << number
            self._by_class[place.class_index] |= 1 << number
            same_pod[_identity(place)] |= 1 << number
            for address in place.end.addresses if place.group != OUTSIDE else ():
                self._by_address[str(address)] = number

        @cache
        def places_of(classes: int) -> int:
            return union(self._by_class[class_index] for class_index in members(classes))

        self._rows = {
            kind: [
                [(traffic, places_of(classes)) for traffic, classes in row.items()]
                for row in each.rows
            ]
            for kind, each in matrices.items()
        }
        self._itself = [
            0 if has_replicas(place.end) else same_pod[_identity(place)] for place in self.places
        ]
        self.reach = {
            kind: [
                union(found for _, found in self.traffic_from(kind, number))
                for number in range(len(self.places))
            ]
            for kind in matrices
        }
        """For each kind of edge and each place, the places that it leads to."""

    def summary(self) -> dict[str, Any]:
        newest = self.clusters[-1]
        return {
            "workloads": len(newest.workloads),
            "policies": len(newest.policies),
            "is_change": self.change is not None,
            "differs": bool(self.change or self.undrawn),
            "undrawn": self.undrawn,
        }

    def traffic_from(self, kind: str, source: int) -> Iterator[tuple[Traffic, int]]:
        class_index = self.places[source].class_index
        for traffic, found in self._rows[kind][class_index] if class_index >= 0 else ():
            yield traffic, found & ~self._itself[source]

    def locate(self, recorded: FlowEnd) -> int:
        """Where one end of a logged flow is drawn. Its address may be another's by now."""
        gone = len(self.places) - 1
        if recorded.is_workload:
            return self.numbers.get(recorded.name, gone)
        if recorded.is_host and recorded.name in self.numbers:
            return self.numbers[recorded.name]
        if recorded.address in self._by_address:
            return self._by_address[recorded.address]
        with suppress(ValueError, KeyError):
            outside = self.partition.class_of(End("", (ip_address(recorded.address),)))
            return self._by_class[outside].bit_length() - 1
        return gone


def _busy(matrices: Iterable[Matrix]) -> int:
    """The classes that have any traffic."""
    rows = (pair for matrix in matrices for pair in enumerate(matrix.rows))
    return union(1 << source | union(row.values()) for source, row in rows if row)


def _places(partition: Partition, busy: int) -> Iterator[Place]:
    for number, eq_class in enumerate(partition.classes):
        if pod := partition.possible.get(number):
            if busy >> number & 1:
                yield Place(describe(pod), POSSIBLE, eq_class.ends[-1][0], number)
            continue
        if eq_class.outside and (example := eq_class.examples[0]):
            name = ", ".join(map(str, addresses.blocks(eq_class.outside)))
            # A block list would make a name too long for the page's address.
            name = name if len(name) <= _MAX_NAME else f"{name[:_MAX_NAME]}…"
            yield Place(name, OUTSIDE, example, number)
        for end in {end.name: end for ends in eq_class.ends for end in ends}.values():
            yield Place(end.name, _group(end), end, number)


def _group(end: End) -> str:
    if end.domain:
        return OUTSIDE
    if namespace := namespace_of(end):
        return namespace
    return end.entity.key.namespace if end.entity and not end.is_host else HOSTS


def _identity(place: Place) -> object:
    """The same for all the addresses of one pod."""
    end = place.end
    return end.entity.key if end.entity and not end.is_host else place.name


def _reading_order(place: Place) -> tuple[object, ...]:
    rank = _LAST_GROUPS.index(place.group) if place.group in _LAST_GROUPS else 0
    return rank, _by_value(place.group), place.group, _by_value(place.name), place.name


def _by_value(name: str) -> str:
    """Puts db2 before db10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(10), name)
