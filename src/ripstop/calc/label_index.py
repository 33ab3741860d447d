"""Which entities each selector matches, kept up to date as labels change."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from pyroaring import AbstractBitMap, BitMap, FrozenBitMap

from ripstop.policy import labels as reserved
from ripstop.policy.base import Key
from ripstop.policy.entities import Entity
from ripstop.policy.selector import All, And, Has, In, Not, Or, Selector, Substring, all_of

# A label's key with a value, or with None for any value. Every entity has the empty key.
Term = tuple[str, str | None]
_EVERY_ENTITY: Term = ("", None)
_EMPTY = FrozenBitMap()
_VACANT = Entity(Key("", "", ""), reserved.NO_LABELS)

# How many entities to expect, beyond those that exist yet, since policies often come first.
_EXPECTED = {"": 2_000_000, reserved.ORCHESTRATOR: 1_000_000}
_EXPECTED_FOR_ANY_VALUE = 1_000


class Watcher(Protocol):
    def on_match(self, old: Entity | None, new: Entity | None) -> None:
        """An entity came to match, changed while matching, or ceased to match."""


@dataclass(eq=False, slots=True)
class _Query:
    selector: Selector
    namespace: str | None
    anchors: list[Term]
    matches: BitMap
    watchers: list[Watcher] = field(default_factory=list)


class LabelIndex:
    """A new selector is answered from bitmaps. A changed entity is tried only against the
    selectors anchored to one of its labels: an anchor is a term that every match must have.
    Namespaces repeat each other's labels, so a selector confined to one is anchored within it.
    """

    def __init__(self) -> None:
        self._numbers: dict[Key, int] = {}
        self._entities: list[Entity] = []
        self._free_numbers: list[int] = []
        self._holders: dict[str, dict[str | None, BitMap]] = {}
        self._queries: dict[Selector, _Query] = {}
        # By the namespace that the selector is confined to, if any, and then by anchor.
        self._anchored: dict[str | None, dict[Term, set[_Query]]] = {}

    def get(self, key: Key) -> Entity | None:
        number = self._numbers.get(key)
        return None if number is None else self._entities[number]

    def put(self, key: Key, new: Entity | None) -> None:
        old = self.get(key)
        if old is None and new is None:
            return
        if old is None:
            if not self._free_numbers:
                self._free_numbers.append(len(self._entities))
                self._entities.append(_VACANT)
            self._numbers[key] = self._free_numbers.pop()
        number = self._numbers[key]
        old_terms = set(_terms(old.labels)) if old else set()
        new_terms = set(_terms(new.labels)) if new else set()
        self._leave(number, old_terms - new_terms)
        self._join([number], new_terms - old_terms)
        self._entities[number] = new or _VACANT
        if not new:
            del self._numbers[key]
            self._free_numbers.append(number)
        for query in self._candidates(old) | self._candidates(new):
            self._reevaluate(query, number, old, new)

    def put_all(self, entities: Mapping[Key, Entity | None]) -> None:
        """An empty index takes all those that share their labels in one step."""
        if self._queries or self._entities:
            for key, entity in entities.items():
                self.put(key, entity)
            return
        alike: dict[int, list[int]] = {}
        for number, entity in enumerate(filter(None, entities.values())):
            self._numbers[entity.key] = number
            self._entities.append(entity)
            alike.setdefault(id(entity.labels), []).append(number)
        holders: dict[Term, list[int]] = {}
        for numbers in alike.values():
            for term in _terms(self._entities[numbers[0]].labels):
                holders.setdefault(term, []).extend(numbers)
        for term, numbers in holders.items():
            self._join(numbers, [term])

    def watch(self, selector: Selector, watcher: Watcher) -> Iterator[Entity]:
        """Gives the present matches. The watcher hears of every change to them."""
        query = self._queries.get(selector)
        if query is None:
            namespace, rest = _split_namespace(selector)
            query = _Query(selector, namespace, self._anchors(rest), BitMap(self._select(selector)))
            self._queries[selector] = query
            for anchor in query.anchors:
                self._anchored.setdefault(namespace, {}).setdefault(anchor, set()).add(query)
        query.watchers.append(watcher)
        return map(self._entities.__getitem__, query.matches)

    def unwatch(self, selector: Selector, watcher: Watcher) -> None:
        query = self._queries[selector]
        query.watchers.remove(watcher)
        if not query.watchers:
            del self._queries[selector]
            for anchor in query.anchors:
                anchored = self._anchored[query.namespace]
                anchored[anchor].remove(query)
                if not anchored[anchor]:
                    del anchored[anchor]
                if not anchored:
                    del self._anchored[query.namespace]

    def matches(self, watched: Selector) -> Iterator[Entity]:
        return map(self._entities.__getitem__, self._queries[watched].matches)

    def watchers_of(self, entity: Entity) -> Iterator[Watcher]:
        number = self._numbers[entity.key]
        for query in self._candidates(entity):
            if number in query.matches:
                yield from query.watchers

    def _join(self, numbers: list[int], terms: Iterable[Term]) -> None:
        for key, value in terms:
            by_value = self._holders.setdefault(key, {})
            if value not in by_value:
                by_value[value] = BitMap()
            by_value[value].update(numbers)

    def _leave(self, number: int, terms: Iterable[Term]) -> None:
        for key, value in terms:
            by_value = self._holders[key]
            by_value[value].remove(number)
            if not by_value[value]:
                del by_value[value]
            if not by_value:
                del self._holders[key]

    def _candidates(self, entity: Entity | None) -> set[_Query]:
        found: set[_Query] = set()
        if entity:
            terms = _terms(entity.labels)
            for namespace in {None, entity.labels.get(reserved.NAMESPACE)}:
                if anchored := self._anchored.get(namespace):
                    found.update(*filter(None, map(anchored.get, terms)))
        return found

    @staticmethod
    def _reevaluate(query: _Query, number: int, old: Entity | None, new: Entity | None) -> None:
        before = old if number in query.matches else None
        after = new if new and query.selector.matches(new.labels) else None
        if after:
            query.matches.add(number)
        else:
            query.matches.discard(number)
        if before or after:
            for watcher in query.watchers:
                watcher.on_match(before, after)

    def _having(self, key: str, value: str | None) -> AbstractBitMap:
        return self._holders.get(key, {}).get(value, _EMPTY)

    def _select(self, selector: Selector) -> AbstractBitMap:
        match selector:
            case All():
                return self._having(*_EVERY_ENTITY)
            case Has():
                return self._having(selector.key, None)
            case In():
                return _union([self._having(selector.key, value) for value in selector.values])
            case Substring():
                key, values = selector.key, self._holders.get(selector.key, {})
                fitting = (v for v in values if v is not None and selector.matches({key: v}))
                return _union([values[value] for value in fitting])
            case Not():
                return self._having(*_EVERY_ENTITY) - self._select(selector.operand)
            case And():
                return BitMap.intersection(*sorted(map(self._select, selector.operands), key=len))
            case Or():
                return _union([self._select(operand) for operand in selector.operands])
        raise TypeError(f"{selector} cannot be matched against labels")

    def _anchors(self, selector: Selector) -> list[Term]:
        match selector:
            case In():
                return [(selector.key, value) for value in selector.values]
            case Has() | Substring():
                return [(selector.key, None)]
            case And():
                return min(map(self._anchors, selector.operands), key=self._estimated_matches)
            case Or():
                return list({term for part in selector.operands for term in self._anchors(part)})
        return [_EVERY_ENTITY]

    def _estimated_matches(self, anchors: list[Term]) -> int:
        return sum(
            len(self._having(key, value))
            + _EXPECTED.get(key, 0)
            + (_EXPECTED_FOR_ANY_VALUE if value is None else 0)
            for key, value in anchors
        )


def _terms(labels: Mapping[str, str]) -> list[Term]:
    return [_EVERY_ENTITY, *labels.items(), *[(key, None) for key in labels]]


def _split_namespace(selector: Selector) -> tuple[str | None, Selector]:
    """The one namespace that the selector is confined to, if any, and its other conditions."""
    parts = selector.operands if isinstance(selector, And) else (selector,)
    for part in parts:
        if isinstance(part, In) and part.key == reserved.NAMESPACE and len(part.values) == 1:
            return min(part.values), all_of(*(other for other in parts if other is not part))
    return None, selector


def _union(bitmaps: list[AbstractBitMap]) -> AbstractBitMap:
    return bitmaps[0] if len(bitmaps) == 1 else BitMap.union(BitMap(), *bitmaps)
