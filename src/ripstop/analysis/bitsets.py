"""Sets of small numbers as Python integers, and selectors evaluated on many things at once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from operator import and_, or_

from ripstop.policy.selector import And, Has, In, Not, Or, Selector, Substring


def union(sets: Iterable[int]) -> int:
    return reduce(or_, sets, 0)


def between(first: int, stop: int) -> int:
    return (1 << stop) - (1 << first)


def members(bits: int) -> Iterator[int]:
    digits = bin(bits)[:1:-1]
    index = digits.find("1")
    while index >= 0:
        yield index
        index = digits.find("1", index + 1)


def runs(bits: int) -> Iterator[tuple[int, int]]:
    """Each stretch of consecutive members, as its first and the one after its last."""
    edges = members(bits ^ (bits << 1))
    return zip(edges, edges, strict=True)


class LabelIndex:
    """Which of some label maps a selector matches, at a cost that follows the selector's size."""

    def __init__(self, label_maps: Sequence[Mapping[str, str]]) -> None:
        self.everything = between(0, len(label_maps))
        self._positions: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        self._cache: dict[str, int] = {}
        for index, labels in enumerate(label_maps):
            for key, value in labels.items():
                self._positions[key][value].append(index)

    def values(self, key: str) -> list[str]:
        return list(self._positions.get(key, ()))

    def keys(self) -> list[str]:
        return list(self._positions)

    def select(self, selector: Selector) -> int:
        found = self._cache.get(selector.text)
        if found is None:
            found = self._cache[selector.text] = self._evaluate(selector)
        return found

    def _evaluate(self, selector: Selector) -> int:
        match selector:
            case And():
                return reduce(and_, map(self.select, selector.operands))
            case Or():
                return union(map(self.select, selector.operands))
            case Not():
                return self.everything & ~self.select(selector.operand)
            case In():
                return self._labelled(selector.key, selector.values)
            case Has() | Substring():
                key = selector.key
                fitting = (value for value in self.values(key) if selector.matches({key: value}))
                return self._labelled(key, fitting)
        return self.everything

    def _labelled(self, key: str, values: Iterable[str]) -> int:
        positions = self._positions.get(key, {})
        return union(1 << index for value in values for index in positions.get(value, ()))
