"""A token bucket."""

import math


class TokenBucket:
    def __init__(self, per_second: float, burst: float) -> None:
        self._per_second = per_second
        self._burst = self._left = burst
        self._time = -math.inf

    def left(self, now: float) -> float:
        self._left = min(self._burst, self._left + (now - self._time) * self._per_second)
        self._time = now
        return self._left

    def spend(self, amount: float) -> None:
        """It may go into debt."""
        self._left -= amount
