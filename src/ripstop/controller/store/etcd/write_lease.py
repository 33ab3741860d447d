"""A lease on the next commit, so that a stream of small writes cannot starve a slow one."""

import math
import os
import time

from ripstop.controller.store.etcd.client import Client, put, value_is
from ripstop.controller.store.etcd.etcd_pb2 import Compare

_MAX_CONFLICTS = 3
# A controller that dies with the lease blocks the others for this long.
_MIN_SECONDS, _MAX_SECONDS = 2, 30


class WriteLease:
    """Taken after repeated conflicts. It ends at its holder's next commit, or when it expires."""

    def __init__(self, client: Client, key: str) -> None:
        self._client = client
        self._key = key
        self._name = os.urandom(8)
        self._is_mine = False
        self._conflicts = 0
        self._last_conflict = -math.inf

    def condition(self) -> Compare:
        return value_is(self._key, self._name if self._is_mine else None)

    def is_held_by_other(self, found: dict[str, bytes]) -> bool:
        holder = found.get(self._key)
        self._is_mine = holder == self._name
        return holder not in (None, self._name)

    def on_commit(self) -> None:
        self._conflicts, self._is_mine = 0, False

    async def on_conflict(self) -> None:
        now = time.monotonic()
        attempt_seconds, self._last_conflict = now - self._last_conflict, now
        self._conflicts = self._conflicts + 1 if attempt_seconds < _MAX_SECONDS else 1
        if self._conflicts < _MAX_CONFLICTS or self._is_mine:
            return
        seconds = min(max(_MIN_SECONDS, math.ceil(2 * attempt_seconds)), _MAX_SECONDS)
        lease = await self._client.grant_lease(seconds)
        taking = [put(self._key, self._name, lease=lease)]
        self._is_mine = (await self._client.transact(taking, [value_is(self._key, None)])).succeeded
