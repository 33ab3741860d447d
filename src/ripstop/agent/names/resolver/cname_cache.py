"""Where allowed names' CNAMEs lead, for clients that ask for each step of a chain on its own."""

import time
from collections import OrderedDict
from collections.abc import Iterable

_MAX_TARGETS, _MAX_NAMES = 4096, 16
_GRACE_SECONDS = 5.0
"""Seconds, for the next question to come even if the TTL is 0."""


class CnameCache:
    def __init__(self) -> None:
        self._by_target: OrderedDict[str, dict[str, float]] = OrderedDict()

    def add(self, names: Iterable[str], target: str, ttl: int) -> None:
        known = self._by_target.pop(target, {})
        for name in names:
            known.pop(name, None)
            known[name] = time.monotonic() + ttl + _GRACE_SECONDS
        self._by_target[target] = dict(list(known.items())[-_MAX_NAMES:])
        if len(self._by_target) > _MAX_TARGETS:
            self._by_target.popitem(last=False)

    def leading_to(self, target: str) -> list[str]:
        now = time.monotonic()
        return [name for name, end in self._by_target.get(target, {}).items() if end > now]
