"""Which objects depend on which, and how many users each shared item has."""

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

from ripstop.policy.base import Key

Reader = TypeVar("Reader", bound=Hashable)
T = TypeVar("T", bound=Hashable)


class Dependencies(Generic[Reader]):
    """Which objects each reader looked up, whether or not they existed."""

    def __init__(self) -> None:
        self._read_by: dict[Reader, tuple[Key, ...]] = {}
        self._readers: dict[Key, set[Reader]] = {}

    def record(self, reader: Reader, keys: tuple[Key, ...]) -> None:
        for key in set(self._read_by.pop(reader, ())):
            self._readers[key].remove(reader)
            if not self._readers[key]:
                del self._readers[key]
        if keys:
            self._read_by[reader] = keys
        for key in keys:
            if key not in self._readers:
                self._readers[key] = set()
            self._readers[key].add(reader)

    def readers_of(self, keys: Iterable[Key]) -> set[Reader]:
        return set().union(*filter(None, map(self._readers.get, keys)))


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
