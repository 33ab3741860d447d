"""Fairness: a large write is slow to plan, and would lose for ever to a stream of small ones."""

import math
import os
import time

from ripstop.controller.store.etcd.gateway import Gateway, Json, holds, put

_LOSSES_BEFORE_A_TURN = 3
# A controller that dies during its turn holds the others up for this long.
_MIN_SECONDS, _MAX_SECONDS = 2, 30


class WriteLease:
    """A turn ends with its holder's next commit, or with its lease."""

    def __init__(self, gateway: Gateway, key: str) -> None:
        self._gateway = gateway
        self._key = key
        self._name = os.urandom(8)
        self._is_mine = False
        self._losses = 0
        self._last_loss = -math.inf

    def condition(self) -> Json:
        return holds(self._key, self._name if self._is_mine else None)

    def is_anothers(self, found: dict[str, bytes]) -> bool:
        holder = found.get(self._key)
        self._is_mine = holder == self._name
        return holder not in (None, self._name)

    def won(self) -> None:
        self._losses, self._is_mine = 0, False

    async def lost(self) -> None:
        now = time.monotonic()
        attempt_seconds, self._last_loss = now - self._last_loss, now
        self._losses = self._losses + 1 if attempt_seconds < _MAX_SECONDS else 1
        if self._losses < _LOSSES_BEFORE_A_TURN or self._is_mine:
            return
        seconds = min(max(_MIN_SECONDS, math.ceil(2 * attempt_seconds)), _MAX_SECONDS)
        lease = int((await self._gateway.call("lease/grant", {"TTL": seconds}))["ID"])
        taking = [put(self._key, self._name, lease=lease)]
        self._is_mine = (await self._gateway.transact(taking, [holds(self._key, None)])).succeeded
