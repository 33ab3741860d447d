"""Sets whose members expire. Both banks name the same ones, so a switch or a restart keeps them."""

import time
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Collection, Mapping

from ripstop.rules.names import METER

MAX_MEMBERS = 16_384
"""Of one set. Beyond that, the member that was renewed longest ago makes room."""
_SLACK = 2.0
"""Seconds by which the kernel's idea of a deadline may differ from ours."""
_MIN_GAIN = 0.25
"""Seconds. A renewal that adds less is not worth a write."""


class ExpiringStore(ABC):
    """A backend's operations on sets with timeouts. Times are seconds from now."""

    @abstractmethod
    def members(self, name: str) -> dict[bytes, float]: ...

    @abstractmethod
    def create(self, names: Collection[str]) -> None: ...

    @abstractmethod
    def destroy(self, names: Collection[str]) -> None: ...

    @abstractmethod
    def put(self, name: str, members: Mapping[bytes, float]) -> None:
        """Whether or not they are in the set already."""

    def add(self, name: str, members: Mapping[bytes, float]) -> None:
        """As `put`, for those that are not in the set."""
        self.put(name, members)

    @abstractmethod
    def delete(self, name: str, members: Collection[bytes]) -> None:
        """Whether or not they are still in the set."""


class ExpiringSets:
    """One family's sets. It keeps each member's deadline, so that it can repair them."""

    def __init__(self, store: ExpiringStore) -> None:
        self._store = store
        self._sets: dict[str, OrderedDict[bytes, float]] = {}

    @property
    def names(self) -> set[str]:
        return set(self._sets)

    def resync(self, present: Collection[str]) -> list[str]:
        """Adopts the sets of an earlier run, mends the others, and names those it mended."""
        started = time.monotonic()
        # A meter's members are the kernel's own.
        found = {n: {} if n.startswith(METER) else self._store.members(n) for n in present}
        now = time.monotonic()
        mended = []
        for name, deadlines in self._sets.items():
            if name not in found:
                self._store.create([name])
            members = found.get(name, {})
            unknown = [a for a in members if deadlines.get(a, 0) < started - _SLACK]
            lost = {a: t - now for a, t in deadlines.items() if t > now and a not in members}
            self._store.delete(name, unknown)
            self._store.put(name, lost)
            if unknown or name not in found or any(t > _SLACK for t in lost.values()):
                mended.append(name)
        for name in found.keys() - self._sets.keys():
            soonest_first = sorted(found[name].items(), key=lambda member: member[1])
            self._sets[name] = OrderedDict((a, now + left) for a, left in soonest_first)
        return mended

    def ensure(self, names: Collection[str]) -> None:
        if missing := sorted(set(names) - self._sets.keys()):
            self._store.create(missing)
            self._sets |= {name: OrderedDict() for name in missing}

    def keep_only(self, names: Collection[str]) -> None:
        if surplus := sorted(self._sets.keys() - names):
            self._store.destroy(surplus)
            self._sets = {name: kept for name, kept in self._sets.items() if name in names}

    def hold(self, name: str, addresses: Collection[bytes], seconds: float) -> None:
        """For at least so long, if a rule names the set. It never shortens a member's time."""
        deadlines = self._sets.get(name)
        if deadlines is None:
            return
        now = time.monotonic()
        enough = now + seconds - min(_MIN_GAIN, seconds / 4)
        due = [a for a in addresses if deadlines.get(a, 0) < enough]
        write = self._store.add if deadlines.keys().isdisjoint(due) else self._store.put
        write(name, dict.fromkeys(due, seconds))
        for address in due:
            deadlines[address] = now + seconds
            deadlines.move_to_end(address)
        while deadlines:
            oldest, deadline = next(iter(deadlines.items()))
            if deadline > now - _SLACK:
                if len(deadlines) <= MAX_MEMBERS:
                    break
                self._store.delete(name, [oldest])
            del deadlines[oldest]

    def release(self, name: str, test: Callable[[bytes], bool]) -> None:
        deadlines = self._sets.get(name, OrderedDict())
        released = list(filter(test, deadlines))
        self._store.delete(name, released)
        for address in released:
            del deadlines[address]

    def ending(self, name: str, seconds: float) -> list[bytes]:
        """The members that have no more than so long left."""
        now = time.monotonic()
        return [a for a, end in self._sets.get(name, {}).items() if now < end <= now + seconds]
