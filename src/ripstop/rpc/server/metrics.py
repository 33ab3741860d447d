"""What a server counts."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, field

BUCKETS = (*(step / 10**n for n in range(4, -2, -1) for step in (1, 2.5, 5)), float("inf"))
"""From 100 microseconds to 50 seconds."""
_SHORTEST = BUCKETS[0]


@dataclass(slots=True)
class Timing:
    """A histogram of durations in seconds: `counts[i]` were at most `BUCKETS[i]`."""

    total: float = 0.0
    counts: list[int] = field(default_factory=lambda: [0] * len(BUCKETS))

    def add(self, seconds: float) -> None:
        self.total += seconds
        self.counts[0 if seconds <= _SHORTEST else bisect_left(BUCKETS, seconds)] += 1

    @property
    def count(self) -> int:
        return sum(self.counts)

    @property
    def mean(self) -> float:
        return self.total / (self.count or 1)

    def quantile(self, share: float) -> float:
        """The smallest bucket bound within which that share of the durations fell."""
        remaining = share * self.count
        for bound, count in zip(BUCKETS, self.counts, strict=True):
            remaining -= count
            if count and remaining <= 0:
                return bound
        return 0.0


@dataclass(slots=True)
class MethodMetrics:
    errors: int = 0
    queue_time: Timing = field(default_factory=Timing)
    processing_time: Timing = field(default_factory=Timing)
    """From the handler's start to its result, deferred or not."""

    @property
    def calls(self) -> int:
        return self.processing_time.count


@dataclass(slots=True)
class Counters:
    accepted_connections: int = 0
    dropped_connections: int = 0
    """Closed by the server, for breaking the protocol or a limit, or failing to authenticate."""
    backed_off_calls: int = 0
    retry_cache_hits: int = 0


@dataclass(frozen=True, slots=True)
class Metrics:
    """A snapshot. Counts run from the server's start."""

    open_connections: int
    queued_calls: int
    unanswered_calls: int
    unsent_bytes: int
    counters: Counters
    methods: Mapping[str, MethodMetrics]
    """By ``protocol/version/method``, for those that have been called."""
