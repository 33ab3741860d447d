"""Sums up logged packets into few records, in bounded memory. No clock and no I/O."""

from dataclasses import dataclass

from ripstop.flows.token_bucket import TokenBucket
from ripstop.kernel.traffic import Flow

HOLD_SECONDS = 10.0
"""A flow is written as soon as it appears, and then no more often than this."""
MAX_RECORDS_PER_SECOND, MAX_BURST = 100, 250
MAX_WAITING = 8192

Key = tuple[Flow, str]
"""A flow, and the NFLOG prefix of the rule that decided it."""


@dataclass(slots=True)
class Counts:
    first: int
    last: int
    count: int = 0
    connections: int = 0
    packets: int = 0
    bytes: int = 0


class Aggregator:
    def __init__(self) -> None:
        self._waiting: dict[Key, Counts] = {}
        self._held_until: dict[Key, float] = {}
        self._budget = TokenBucket(MAX_RECORDS_PER_SECOND, MAX_BURST)

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def counts(self, key: Key, time_ms: int) -> Counts | None:
        """The flow's counters, for the caller to add to; None if there is no room."""
        if counts := self._waiting.get(key):
            counts.last = time_ms
        elif len(self._waiting) < MAX_WAITING:
            counts = self._waiting[key] = Counts(time_ms, time_ms)
        return counts

    def take(self, now: float) -> list[tuple[Key, Counts]]:
        """What is due and within the rate, the longest waiting first."""
        self._held_until = {key: end for key, end in self._held_until.items() if end > now}
        due = [key for key in self._waiting if key not in self._held_until]
        del due[int(self._budget.left(now)) :]
        self._budget.spend(len(due))
        self._held_until.update(dict.fromkeys(due, now + HOLD_SECONDS))
        return [(key, self._waiting.pop(key)) for key in due]

    def take_all(self) -> list[tuple[Key, Counts]]:
        taken, self._waiting = self._waiting, {}
        return list(taken.items())
