"""The routes, neighbours, devices and sysctls that we want, and making the kernel agree.

An update, a retry and a repair are all the same step: a key is marked, and the next `withdraw`
and `install` make the kernel's entry for it right. What fails stays marked.
"""

import errno
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from ripstop.kernel.neighbours import Neighbour
from ripstop.kernel.network import Network
from ripstop.kernel.route_rules import RouteRule
from ripstop.kernel.routes import RIPSTOP, Route
from ripstop.kernel.sysctls import Sysctls

_LINK_IS_GOING = (errno.ENODEV, errno.ENETDOWN, errno.ENOENT)
_SYSCTLS_PER_CHECK = 512


@dataclass(frozen=True, slots=True)
class Failure:
    index: int
    """The link that it concerns, or 0."""
    what: str
    error: OSError

    @property
    def link_is_going(self) -> bool:
        """The link went down or away, and the announcement is still to come."""
        return self.index != 0 and self.error.errno in _LINK_IS_GOING

    def __str__(self) -> str:
        return f"{self.what}: {self.error.strerror}"


Entry = TypeVar("Entry", Route, RouteRule, Neighbour)


class Table(Protocol[Entry]):
    def all(self) -> list[Entry]: ...
    def replace(self, entry: Entry, /) -> None: ...
    def delete(self, entry: Entry, /) -> None: ...


def _key(entry: Route | RouteRule | Neighbour) -> Hashable:
    """What the kernel tells entries apart by."""
    if isinstance(entry, Route):
        return entry.destination, entry.metric, entry.table
    return entry if isinstance(entry, RouteRule) else (entry.index, entry.ip)


def _name(entry: Route | RouteRule | Neighbour) -> str:
    if isinstance(entry, RouteRule):
        return f"the routing rule for {entry.source}"
    if isinstance(entry, Route):
        return f"the route to {entry.destination}"
    return f"the neighbour entry for {entry.ip}"


class OwnedEntries(Generic[Entry]):
    """Routes, routing rules or neighbours. Only those with our protocol number are deleted."""

    def __init__(self, table: Table[Entry]) -> None:
        self._table: Table[Entry] = table
        self._desired: dict[Hashable, Entry] = {}
        self._keys_by_link: dict[int, set[Hashable]] = {}
        self._installed: set[Entry] = set()
        self._surplus: set[Entry] = set()
        self._missing: set[Hashable] = set()
        self._disturbed: set[Hashable] = set()
        self.written: list[Entry] = []
        """By the last `install`."""

    def set_desired(self, entry: Entry) -> None:
        key = _key(entry)
        if old := self._desired.get(key):
            if old == entry:
                return
            self.forget(old)
        self._desired[key] = entry
        self._keys_by_link.setdefault(entry.index, set()).add(key)
        self._surplus.discard(entry)
        if entry not in self._installed:
            self._missing.add(key)

    def forget(self, entry: Entry) -> None:
        key = _key(entry)
        if self._desired.get(key) != entry:
            return
        del self._desired[key]
        keys = self._keys_by_link[entry.index]
        keys.remove(key)
        if not keys:
            del self._keys_by_link[entry.index]
        self._missing.discard(key)
        self._disturbed.discard(key)
        self._installed.discard(entry)
        self._surplus.add(entry)

    @property
    def installed(self) -> frozenset[Entry]:
        return frozenset(self._installed)

    @property
    def has_surplus(self) -> bool:
        return bool(self._surplus)

    @property
    def changing(self) -> list[Entry]:
        """What the next `withdraw` and `install` will write."""
        return list(self._surplus) + [self._desired[key] for key in self._missing]

    def reload(self) -> None:
        """Read what the kernel has: at the start, and when announcements were lost."""
        self._installed = {entry for entry in self._table.all() if entry.protocol == RIPSTOP}
        self._surplus = self._installed - set(self._desired.values())
        self._missing = {
            key for key, entry in self._desired.items() if entry not in self._installed
        }

    def notice(self, touched: Iterable[Entry], reset_links: Iterable[int]) -> None:
        """Marks what another program touched, and everything on links that changed."""
        for entry in touched:
            key = _key(entry)
            desired = self._desired.get(key)
            if desired:
                self._mark_dirty(key)
                self._disturbed.add(key)
            if entry.protocol == RIPSTOP and entry != desired:
                self._installed.discard(entry)
                self._surplus.add(entry)
        for index in reset_links:
            for key in self._keys_by_link.get(index, ()):
                self._mark_dirty(key)
                self._disturbed.discard(key)

    def _mark_dirty(self, key: Hashable) -> None:
        self._installed.discard(self._desired[key])
        self._missing.add(key)

    def withdraw(self) -> list[Failure]:
        failures = []
        for entry in list(self._surplus):
            successor = self._desired.get(_key(entry))
            try:
                if successor and successor.index == entry.index:
                    self._mark_dirty(_key(entry))  # It is overwritten in place.
                else:
                    self._table.delete(entry)
            except OSError as error:
                failures.append(Failure(entry.index, f"cannot remove {_name(entry)}", error))
                continue
            self._surplus.remove(entry)
            self._installed.discard(entry)
        return failures

    def install(self, repairs: list[str]) -> list[Failure]:
        failures, self.written = [], []
        for key in list(self._missing):
            entry = self._desired[key]
            try:
                self._table.replace(entry)
            except OSError as error:
                failures.append(Failure(entry.index, f"cannot add {_name(entry)}", error))
                continue
            self._missing.remove(key)
            self._installed.add(entry)
            self.written.append(entry)
            if key in self._disturbed:
                self._disturbed.remove(key)
                repairs.append(f"put back {_name(entry)}")
        return failures


def exchange(owned: OwnedEntries[Entry], old: set[Entry], new: set[Entry]) -> set[Entry]:
    for entry in old - new:
        owned.forget(entry)
    for entry in new - old:
        owned.set_desired(entry)
    return new


Settings = TypeVar("Settings")


class OwnedDevice(ABC, Generic[Settings]):
    """A tunnel's device. It is looked at as a whole, after a change and after each `check`."""

    def __init__(self, network: Network, name: str, description: str) -> None:
        self._network = network
        self._name = name
        self._description = description
        self._desired: Settings | None = None
        self._is_dirty = True

    def set_desired(self, settings: Settings | None) -> None:
        if settings != self._desired:
            self._desired, self._is_dirty = settings, True

    def check(self) -> None:
        self._is_dirty |= self._desired is not None

    def withdraw(self) -> list[Failure]:
        """Before the firewall forgets the device and its port."""
        if self._desired or not self._is_dirty:
            return []
        try:
            self._network.links.delete_if_present(self._name)
        except OSError as error:
            return [Failure(0, f"cannot remove {self._name}", error)]
        self._is_dirty = False
        self._on_removed()
        return []

    def install(self, repairs: list[str]) -> list[Failure]:
        """After the firewall has its rules for them."""
        if not self._desired or not self._is_dirty:
            return []
        try:
            if self._set_up(self._desired):
                repairs.append(f"put back {self._description}")
        except OSError as error:
            return [Failure(0, f"cannot set up {self._description}", error)]
        self._is_dirty = False
        return []

    @abstractmethod
    def _set_up(self, desired: Settings) -> bool:
        """Returns whether that undid what another program had done."""

    @abstractmethod
    def _on_removed(self) -> None: ...


class OwnedSysctls:
    """Sysctls by the link that they belong to; 0 stands for the whole host."""

    def __init__(self, sysctls: Sysctls) -> None:
        self._sysctls = sysctls
        self._desired: dict[int, dict[str, str]] = {}
        self._unwritten: set[int] = set()
        self._disturbed: set[int] = set()
        self._to_check: deque[int] = deque()

    def set_desired(self, index: int, values: dict[str, str]) -> None:
        if self._desired.get(index) != values:
            self._desired[index] = values
            self._unwritten.add(index)

    def forget(self, index: int) -> None:
        self._desired.pop(index, None)
        self._unwritten.discard(index)
        self._disturbed.discard(index)

    def notice(self, reset_links: Iterable[int]) -> None:
        self._unwritten.update(index for index in reset_links if index in self._desired)

    def reload(self) -> None:
        self._unwritten.update(self._desired)

    def check(self) -> None:
        """The kernel announces few sysctl changes, so they are read back, a share at a time."""
        if not self._to_check:
            self._to_check.extend(self._desired)
        budget = _SYSCTLS_PER_CHECK
        while self._to_check and budget > 0:
            index = self._to_check.popleft()
            if index in self._desired and index not in self._unwritten:
                budget -= len(self._desired[index])
                self._unwritten.add(index)
                self._disturbed.add(index)

    def install(self, repairs: list[str]) -> list[Failure]:
        failures = []
        # The host's own come first, since writing those overwrites every link's.
        for index in sorted(self._unwritten):
            failed = False
            for path, value in self._desired[index].items():
                try:
                    if self._sysctls.ensure(path, value) and index in self._disturbed:
                        repairs.append(f"set net/{path} back to {value}")
                except OSError as error:
                    failures.append(Failure(index, f"cannot set net/{path}", error))
                    failed = True
            if not failed:
                self._unwritten.remove(index)
        self._disturbed.clear()
        return failures
