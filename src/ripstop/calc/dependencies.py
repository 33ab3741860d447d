"""Which objects depend on which, and how many users each shared item has."""

from collections import Counter
from collections.abc import Hashable, Iterable
from itertools import chain
from typing import Generic, TypeVar

from ripstop.policy.base import Key

Reader = TypeVar("Reader", bound=Hashable)
T = TypeVar("T", bound=Hashable)


class Dependencies(Generic[Reader]):
    """Which objects each reader looked up, whether or not they existed."""

    def __init__(self) -> None:
        self._read_by: dict[Reader, tuple[Key, ...]] = {}
        # Most readers look up the same as many others, and are listed once for all those keys.
        self._readers: dict[tuple[Key, ...], set[Reader]] = {}
        self._among: dict[Key, set[tuple[Key, ...]]] = {}

    def record(self, reader: Reader, keys: tuple[Key, ...]) -> None:
        if earlier := self._read_by.pop(reader, ()):
            self._readers[earlier].remove(reader)
            if not self._readers[earlier]:
                self._forget(earlier)
        if not keys:
            return
        self._read_by[reader] = keys
        if keys not in self._readers:
            self._readers[keys] = set()
            for key in keys:
                self._among.setdefault(key, set()).add(keys)
        self._readers[keys].add(reader)

    def _forget(self, keys: tuple[Key, ...]) -> None:
        del self._readers[keys]
        for key in set(keys):
            self._among[key].remove(keys)
            if not self._among[key]:
                del self._among[key]

    def readers_of(self, keys: Iterable[Key]) -> set[Reader]:
        groups = chain.from_iterable(filter(None, map(self._among.get, keys)))
        return set().union(*map(self._readers.__getitem__, groups))


class RefCounter(Generic[T]):
    """Nothing is freed before `take_unused`, so what a batch releases and acquires again stays."""

    def __init__(self) -> None:
        self._counts = Counter[T]()
        self._released: set[T] = set()

    def acquire(self, item: T) -> None:
        self._counts[item] += 1

    def release(self, items: Iterable[T]) -> None:
        for item in items:
            self._counts[item] -= 1
            self._released.add(item)

    def take_unused(self) -> list[T]:
        unused = [item for item in self._released if not self._counts[item]]
        for item in unused:
            del self._counts[item]
        self._released.clear()
        return unused
