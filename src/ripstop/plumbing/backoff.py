"""Exponential back-off."""

import random


class Backoff:
    """Pauses that grow from `first` to `longest` seconds.

    With jitter each is cut by up to half, so that the clients of a restarted server do not
    return together.
    """

    def __init__(
        self, first: float, longest: float, *, factor: float = 2.0, jitter: bool = True
    ) -> None:
        self._first, self._longest, self._factor, self._jitter = first, longest, factor, jitter
        self._failures = 0

    @property
    def is_at_longest(self) -> bool:
        return self._ceiling(self._failures) == self._longest

    def pause_after(self, earlier_pauses: int) -> float:
        return self._ceiling(earlier_pauses) * (random.uniform(0.5, 1) if self._jitter else 1)

    def next_pause(self) -> float:
        self._failures += 1
        return self.pause_after(self._failures - 1)

    def reset(self) -> None:
        self._failures = 0

    def _ceiling(self, earlier_pauses: int) -> float:
        return min(self._first * self._factor ** min(earlier_pauses, 64), self._longest)
