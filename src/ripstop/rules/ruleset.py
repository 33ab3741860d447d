"""The chains and sets of one family, with a journal of what changed."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Final

from ripstop.host.addresses import Family
from ripstop.rules.form import (
    RANGED,
    AddSource,
    Chain,
    Dispatch,
    Goto,
    Hook,
    InSet,
    Item,
    Jump,
    Key,
    LoadScratch,
    OverRate,
    Remember,
    Set,
)
from ripstop.rules.names import METER

ABSENT: Final = object()


@dataclass
class Changes:
    """How a ruleset differs from an earlier state of itself."""

    items: set[str] = field(default_factory=set)
    """Added, removed or to be written anew."""
    elements: dict[str, dict[Any, Any]] = field(default_factory=dict)
    """For the other items: each element that was touched, with its earlier value or ABSENT."""
    spans_hooks: bool = False
    """One packet could meet these changes at more than one hook."""

    def __bool__(self) -> bool:
        return bool(self.items or self.elements)

    def extend(self, later: "Changes") -> None:
        self.items |= later.items
        self.spans_hooks |= later.spans_hooks
        for name, touched in later.elements.items():
            self.elements[name] = touched | self.elements.get(name, {})
        for name in self.elements.keys() & self.items:
            del self.elements[name]

    def edits(self, ruleset: "Ruleset") -> Iterator[tuple[str, dict[Any, Any], dict[Any, Any]]]:
        """For each item that is edited in place: its name, the elements to remove, and to add."""
        for name, touched in self.elements.items():
            now = ruleset.elements(name)
            old = {key: was for key, was in touched.items() if now.get(key, ABSENT) != was}
            removed = {key: was for key, was in old.items() if was is not ABSENT}
            yield name, removed, {key: now[key] for key in old if key in now}


def expiring_set(name: str) -> Set:
    return Set(Key.METER if name.startswith(METER) else Key.EXPIRING)


def references(item: Item) -> set[str]:
    """The names that the item uses, apart from those in a dispatch's elements."""
    if isinstance(item, Set):
        return set()
    if isinstance(item, Dispatch):
        return {item.otherwise.target} if isinstance(item.otherwise, Jump | Goto) else set()
    names = set()
    for rule in item.rules:
        names.update([match.name for match in rule.matches if type(match) is InSet])
        names.update([match.meter for match in rule.matches if type(match) is OverRate])
        if isinstance(rule.action, (Jump, Goto)):
            names.add(rule.action.target)
        elif isinstance(rule.action, (LoadScratch, Remember)):
            names.add(rule.action.name)
        elif isinstance(rule.action, AddSource):
            names.add(rule.action.meter)
    return names


class Ruleset:
    """Items by name. Whatever the hooks' chains no longer lead to is removed by `collect`."""

    def __init__(self, family: Family) -> None:
        self.family = family
        self.items: dict[str, Item] = {}
        self.generation = 0
        """Set by `generations.set_generation`."""
        self.pins_packets = False
        """Whether one hook hands marks to another, or changes often show at several."""
        self.flow_sets: set[str] = set()
        self.expiring: set[str] = set()
        """The sets with `Key.EXPIRING` or `Key.METER` that rules name."""
        self._uses: dict[str, int] = dict.fromkeys(Hook, 1)
        self._maybe_unused: set[str] = set()
        self._changes = Changes()

    def __contains__(self, name: str) -> bool:
        return name in self.items

    def chain(self, name: str) -> Chain:
        item = self.items[name]
        assert isinstance(item, Chain)
        return item

    def elements(self, name: str) -> dict[Any, Any]:
        item = self.items[name]
        assert not isinstance(item, Chain)
        return item.elements

    def put(self, name: str, item: Item) -> str:
        old = self.items.get(name)
        if old == item and not isinstance(item, Set):
            return name
        self._count(item, +1)
        self.items[name] = item
        if old is None:
            self._maybe_unused.add(name)
            if isinstance(item, Set) and item.key is Key.FLOW:
                self.flow_sets.add(name)
        else:
            self._count(old, -1)
        if (
            isinstance(old, Set | Dispatch)
            and isinstance(item, Set | Dispatch)
            and replace(old, elements={}) == replace(item, elements={})
        ):
            differing = {key for key, _ in old.elements.items() ^ item.elements.items()}
            self.edited(name, {key: old.elements.get(key, ABSENT) for key in differing})
        else:
            self._rewrite(name)
        return name

    def use_expiring(self, name: str) -> str:
        self.expiring.add(name)
        self._maybe_unused.add(name)
        return name

    def retain(self, names: Iterable[str]) -> None:
        """Until their `release`, these stay even if no hook leads to them."""
        for name in names:
            self._use(name, +1)

    def release(self, names: Iterable[str]) -> None:
        for name in names:
            self._use(name, -1)

    def remove(self, name: str) -> None:
        self._count(self.items.pop(name), -1)
        self.flow_sets.discard(name)
        self._rewrite(name)

    def assign(self, name: str, key: Any, value: Any = None) -> None:
        """Set one element; the value ABSENT removes it."""
        elements = self.elements(name)
        was = elements.get(key, ABSENT)
        if was == value:
            return
        if value is ABSENT:
            del elements[key]
        else:
            elements[key] = value
        if isinstance(value, str):
            self._use(value, +1)
        if isinstance(was, str):
            self._use(was, -1)
        self.edited(name, {key: was})

    def edited(self, name: str, earlier: Mapping[Any, Any]) -> None:
        """Note elements that were changed in place, with their earlier values."""
        item = self.items[name]
        assert not isinstance(item, Chain)
        if not earlier or name in self._changes.items:
            return
        if item.key in RANGED:
            self._rewrite(name)
            return
        touched = self._changes.elements.setdefault(name, {})
        for key, was in earlier.items():
            touched.setdefault(key, was)

    def collect(self) -> list[str]:
        removed = []
        while self._maybe_unused:
            name = self._maybe_unused.pop()
            if name in self._uses:
                continue
            self.expiring.discard(name)
            if name in self.items:
                self.remove(name)
                removed.append(name)
        return removed

    def excerpt(self, names: Iterable[str]) -> "Ruleset":
        """These items and those that their rules lead to."""
        excerpt, waiting = Ruleset(self.family), list(names)
        while waiting:
            if (name := waiting.pop()) in self and name not in excerpt:
                excerpt.put(name, self.items[name])
                waiting += references(self.items[name])
        return excerpt

    def take_changes(self) -> Changes:
        changes, self._changes = self._changes, Changes()
        for name in [name for name, old, new in changes.edits(self) if not old and not new]:
            del changes.elements[name]
        return changes

    def _rewrite(self, name: str) -> None:
        self._changes.items.add(name)
        self._changes.elements.pop(name, None)

    def _count(self, item: Item, step: int) -> None:
        for name in references(item):
            self._use(name, step)
        if isinstance(item, Dispatch):
            for name in item.elements.values():
                self._use(name, step)

    def _use(self, name: str, step: int) -> None:
        if uses := self._uses.get(name, 0) + step:
            self._uses[name] = uses
        else:
            del self._uses[name]
            self._maybe_unused.add(name)
