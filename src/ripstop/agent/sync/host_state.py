"""Applies each batch of the feed: first to the disk, then to the dataplane.

A batch is a snapshot, or the changes since the host's cursor. It may belong to a trial, which is a
change that undoes itself unless it is confirmed. The controller normally sends the undo. But the
trial may have cut this host off, so the host keeps the state from before it (the fallback), and
returns to that when the deadline passes.

Invariants:

- A batch is saved before it is enforced, so a restart never goes back to older rules.
- A revision is reported as applied only once the kernel enforces it and the disk has it. If the
  disk fails, the batch is still enforced, but not reported.
- A trial does not begin until its fallback is on disk.
- The fallback never holds what a trial brought: a trial that follows an unconfirmed one keeps it.
- After a failed save, changes are ignored until a snapshot has been saved.
"""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import ParamSpec, TypeVar

from ripstop.agent.bans import with_deadlines
from ripstop.agent.sync.saved_state import SavedState
from ripstop.messages.dataplane_pb2 import InSync, ToDataplane
from ripstop.messages.feed_pb2 import Cursor, Trial
from ripstop.messages.items import is_removal, key_of, rank_of
from ripstop.messages.saved_pb2 import Position, SavedTrial
from ripstop.plumbing.clock import now_ms

log = logging.getLogger(__name__)
P = ParamSpec("P")
T = TypeVar("T")

Submit = Callable[[list[ToDataplane]], asyncio.Future[None]]

# A controller that is in touch undoes the trial itself; this gives its undo time to arrive.
TRIAL_GRACE_MS = 2000
_TRIAL_CHECK_SECONDS = 0.1


@dataclass(frozen=True)
class FeedBatch:
    updates: Sequence[ToDataplane]
    cursor: Cursor
    snapshot: bool = False
    trial: Trial | None = None


class HostState:
    def __init__(self, saved: SavedState, submit: Submit) -> None:
        self._saved = saved
        self._submit = submit
        self._disk = ThreadPoolExecutor(1, thread_name_prefix="state")
        self._changing = asyncio.Lock()
        self._keys: set[bytes] = set()
        self._position = Position()
        self._saved_cursor = Cursor()
        # The cursor of the fallback on disk. It stays until the trial is confirmed or undone.
        self._fallback: Cursor | None = None
        self._trial_ends = 0.0
        self._applied: Cursor | None = None
        self._is_durable = True
        self._has_batch = False
        self._enforcing: asyncio.Future[None] | None = None
        self._batch_applied = asyncio.Event()
        self.on_applied: Callable[[], None] = lambda: None
        self.needs_snapshot = True
        self.disk_problem = ""

    @property
    def cursor(self) -> Cursor:
        return self._position.cursor

    @property
    def applied_revision(self) -> int:
        return self._applied.revision if self._applied else 0

    async def restore(self) -> None:
        position = await self._on_disk(self._saved.position)
        if position is None:
            return
        self._fallback = _fallback_of(position)
        self._set_position(position)
        if self._trial_is_over():
            await self._fall_back()
            return
        log.info("restoring revision %d from disk", position.cursor.revision)
        self._enforce(await self._on_disk(self._saved.messages), snapshot=True)

    async def enforce_stand_in(self) -> None:
        """Enforces what stands in for a lost state, unless a controller has been heard."""
        async with self._changing:
            if not self._has_batch:
                self._enforce(await self._on_disk(self._saved.messages), snapshot=True)

    async def take(self, batch: FeedBatch) -> None:
        batch = replace(batch, updates=list(with_deadlines(batch.updates)))
        async with self._changing:
            if self.needs_snapshot and not batch.snapshot:
                return  # the difference from a state that the host has left meanwhile
            position = Position(cursor=batch.cursor, trial=self._saved_trial(batch.trial))
            trial_changes = position.trial != self._position.trial
            if batch.updates or batch.snapshot or trial_changes:
                begins_trial = trial_changes and batch.trial is not None
                saved = await self._save(batch.updates, position, batch.snapshot, begins_trial)
                if begins_trial and not saved:
                    return
            elif position == self._position:
                return
            self._set_position(position)
            self._enforce(batch.updates, batch.snapshot)
            self._has_batch = True
            self._batch_applied.set()
            self._batch_applied = asyncio.Event()

    async def enforced(self, revision: int) -> None:
        """Returns once that revision, or a later one, is in force on the links that exist now."""
        while not self._has_batch or self.cursor.revision < revision:
            await self._batch_applied.wait()
        await self._submit([])

    async def wait_for_dataplane(self, seconds: float) -> None:
        """Until it has enforced the last batch, or for that long."""
        if self._enforcing and not self._enforcing.done():
            await asyncio.wait([self._enforcing], timeout=seconds)

    async def end_unconfirmed_trials(self) -> None:
        while True:
            in_trial = self._position.HasField("trial")
            await asyncio.sleep(_TRIAL_CHECK_SECONDS if in_trial else TRIAL_GRACE_MS / 1000)
            async with self._changing:
                if self._trial_is_over():
                    await self._fall_back()

    async def applied(self) -> Cursor | None:
        """The newest cursor that is enforced, and would be again after a power cut."""
        cursor = self._applied
        if not self._is_durable:
            self._is_durable = True
            try:
                await self._on_disk(self._saved.sync)
            except sqlite3.Error as error:
                self._is_durable = False
                self._note_disk_problem(error)
                return None
        return cursor

    async def saved_messages(self) -> list[ToDataplane]:
        """Read on the one thread that also writes and closes the files."""
        return await self._on_disk(self._saved.messages)

    async def close(self) -> None:
        await self._on_disk(self._saved.close)
        self._disk.shutdown()

    def _saved_trial(self, trial: Trial | None) -> SavedTrial | None:
        if trial is None:
            return None
        if self._position.trial.revision == trial.revision:
            return self._position.trial
        now = now_ms()
        return SavedTrial(
            revision=trial.revision,
            started_ms=now,
            deadline_ms=now + trial.remaining_ms + TRIAL_GRACE_MS,
            fallback=self._saved_cursor if self._fallback is None else self._fallback,
        )

    def _set_position(self, position: Position) -> None:
        if position.trial != self._position.trial:
            now = now_ms()
            clock_went_back = now < position.trial.started_ms
            remaining_ms = 0 if clock_went_back else position.trial.deadline_ms - now
            self._trial_ends = time.monotonic() + remaining_ms / 1000
        self._position = position

    def _trial_is_over(self) -> bool:
        return self._position.HasField("trial") and time.monotonic() >= self._trial_ends

    async def _fall_back(self) -> None:
        trial = self._position.trial
        log.warning(
            "heard no confirmation of revision %d: going back to revision %d",
            trial.revision,
            trial.fallback.revision,
        )
        messages = await self._on_disk(self._saved.messages, fallback=True)
        position = Position(cursor=trial.fallback)
        await self._save(messages, position, snapshot=True)
        self.needs_snapshot = True
        self._set_position(position)
        self._enforce(messages, snapshot=True)

    async def _save(
        self,
        updates: Sequence[ToDataplane],
        position: Position,
        snapshot: bool,
        begins_trial: bool = False,
    ) -> bool:
        def save() -> None:
            keep_fallback = begins_trial and self._fallback is None
            self._saved.save(updates, position, replace=snapshot, keep_fallback=keep_fallback)
            self._fallback = _fallback_of(position)
            if begins_trial:
                self._saved.sync()

        try:
            await self._on_disk(save)
        except sqlite3.Error as error:
            self._note_disk_problem(error)
            return False
        self._is_durable = self.needs_snapshot = False
        self.disk_problem = ""
        return True

    def _note_disk_problem(self, error: sqlite3.Error) -> None:
        if not self.disk_problem:
            log.error("cannot save the state: %s", error)
        self.disk_problem = f"cannot save the state: {error}"
        self.needs_snapshot = True

    def _enforce(self, updates: Sequence[ToDataplane], snapshot: bool) -> None:
        messages = []
        if snapshot:
            before, self._keys = self._keys, set(map(key_of, updates))
            removals = map(ToDataplane.FromString, before - self._keys)
            messages += [*updates, *sorted(removals, key=rank_of, reverse=True)]
            messages.append(ToDataplane(in_sync=InSync()))
        else:
            for update in updates:
                key = key_of(update)
                if not is_removal(update):
                    self._keys.add(key)
                elif key in self._keys:
                    self._keys.remove(key)
                else:
                    continue  # it came and went between two polls
                messages.append(update)
        enforced = self._enforcing = self._submit(messages)
        if not self.disk_problem:
            cursor = self._saved_cursor = self.cursor
            enforced.add_done_callback(lambda done: self._on_enforced(done, cursor))

    def _on_enforced(self, done: asyncio.Future[None], cursor: Cursor) -> None:
        if not done.cancelled():
            self._applied = cursor
            self.on_applied()

    async def _on_disk(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.wrap_future(self._disk.submit(work, *args, **kwargs))


def _fallback_of(position: Position) -> Cursor | None:
    return position.trial.fallback if position.HasField("trial") else None
