"""Where calls wait between Readers and Handlers."""

import threading
from collections import deque
from collections.abc import Callable
from itertools import cycle

from ripstop.rpc.server.call import Call

_MAX_BYTES = 256 * 1024 * 1024


class CallQueue:
    """First in, first out, and bounded in calls and in bytes. For any thread; it never blocks."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._calls: deque[Call] = deque()
        self._bytes = 0
        self._lock = threading.Lock()
        self._blocked: deque[Callable[[], None]] = deque()
        self.length = 0

    def offer(self, call: Call, when_room: Callable[[], None] | None) -> bool:
        """Takes the call if there is room; otherwise `when_room` runs once there may be."""
        with self._lock:
            if self._put(call):
                self.length += 1
                self._bytes += call.size
                return True
            if when_room:
                self._blocked.append(when_room)
            return False

    def poll(self) -> Call | None:
        with self._lock:
            if not self.length:
                return None
            call = self._take()
            self.length -= 1
            self._bytes -= call.size
            if not self._blocked:
                return call
            # One for each free place; but some may have gone, so all when the queue runs dry.
            count = 1 if self.length else len(self._blocked)
            unblocked = [self._blocked.popleft() for _ in range(count)]
        for when_room in unblocked:
            when_room()
        return call

    def _put(self, call: Call) -> bool:
        if self.length >= self._capacity or self._bytes >= _MAX_BYTES:
            return False
        self._calls.append(call)
        return True

    def _take(self) -> Call:
        return self._calls.popleft()


class FairCallQueue(CallQueue):
    """Four queues, served in turns of 8, 4, 2 and 1 calls. Busier users get the later ones."""

    _WEIGHTS = (8, 4, 2, 1)

    def __init__(self, capacity: int, clock: Callable[[], float]) -> None:
        super().__init__(max(capacity // len(self._WEIGHTS), 1))
        self._scheduler = DecayScheduler(clock)
        self._levels = [deque[Call]() for _ in self._WEIGHTS]
        self._turns = cycle(
            [level for level, n in zip(self._levels, self._WEIGHTS, strict=True) for _ in range(n)]
        )

    def _put(self, call: Call) -> bool:
        # Whoever authenticated is charged, so that acting for many users buys no more turns.
        user = call.caller.real_user or call.caller.user
        priority = self._scheduler.priority(user)
        if self._bytes >= _MAX_BYTES >> priority:
            return False
        for level in self._levels[priority:]:
            if len(level) < self._capacity:
                level.append(call)
                self._scheduler.charge(user)
                return True
        return False

    def _take(self) -> Call:
        return next(level for level in self._turns if level).popleft()


class DecayScheduler:
    """Ranks users by their share of recent calls. A call counts half as much every five seconds."""

    _HALF_LIFE = 5.0
    _SHARES = (1 / 8, 1 / 4, 1 / 2)

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._decayed_at = clock()
        self._costs: dict[str, float] = {}
        self._total = 0.0

    def priority(self, user: str) -> int:
        """From 0, the first to be served, to 3."""
        self._decay()
        share = self._costs.get(user, 0.0) / (self._total or 1.0)
        return sum(share >= bound for bound in self._SHARES)

    def charge(self, user: str) -> None:
        self._costs[user] = self._costs.get(user, 0.0) + 1
        self._total += 1

    def _decay(self) -> None:
        periods = (self._clock() - self._decayed_at) // self._HALF_LIFE
        if periods > 0:
            self._decayed_at += periods * self._HALF_LIFE
            decayed = ((user, cost * 0.5**periods) for user, cost in self._costs.items())
            self._costs = {user: cost for user, cost in decayed if cost >= 0.5}
            self._total = sum(self._costs.values())
