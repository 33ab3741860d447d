"""What the drill has done and seen. Its threads share it."""

import threading
import time
from bisect import bisect_right
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from benchmarks.report import progress


class Write(NamedTuple):
    started: float
    revision: int


@dataclass
class Ledger:
    generations: list[Write] = field(default_factory=list)
    """Those that were acknowledged, by their number."""
    receipts: list[str] = field(default_factory=list)
    applied: Counter[str] = field(default_factory=Counter)
    """By host: the highest revision that any controller has said it enforces."""
    counts: Counter[str] = field(default_factory=Counter)
    failovers: defaultdict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    disturbed_until: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    """By host: when it had caught up after a fault of its own. Infinite until then."""
    outage_until: float = 0.0
    """The same for a fault that leaves no controller able to write."""
    first_controller: int = 0
    """Where the next write is sent first."""
    write_now: threading.Event = field(default_factory=threading.Event)
    ending: threading.Event = field(default_factory=threading.Event)
    began: float = field(default_factory=time.monotonic)

    def applied_generation(self, host: str) -> int:
        applied = self.applied[host]
        return bisect_right(self.generations, applied, key=lambda write: write.revision) - 1

    def revision_after(self, moment: float) -> int | None:
        """That of the first acknowledged write that was begun after the moment."""
        index = bisect_right(self.generations, moment, key=lambda write: write.started)
        return self.generations[index].revision if index < len(self.generations) else None

    def enforces_since(self, host: str, moment: float) -> bool:
        revision = self.revision_after(moment)
        return revision is not None and self.applied[host] >= revision

    def was_servable(self, host: str, since: float) -> bool:
        """Whether the host has had no fault, and some controller could write, all that time."""
        return max(self.disturbed_until[host], self.outage_until) < since

    def say(self, text: str) -> None:
        progress(f"{time.strftime('%H:%M:%S')} {text}")

    def violation(self, kind: str, text: str) -> None:
        self.counts[kind] += 1
        self.say(f"{kind.upper()}: {text}")
