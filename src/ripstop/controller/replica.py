"""This controller's in-memory copy of the store, and the only way to write to it.

Writes are optimistic. A plan reads this copy and fills a transaction, which commits only if no
other revision came first. Otherwise the plan runs again, so it must have no other effects.
Writes are thus serial across controllers without a leader, and a plan can check any invariant.

Listeners get every batch in order, with no `await` between them, so all derived state is at one
revision. If a listener fails, the replica stops serving. Each commit stores a random stamp, which
tells its revision from one with the same number in a store that was restored or replaced.
"""

import asyncio
import logging
import os
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol, TypeVar

from ripstop import __version__, rpc
from ripstop.controller.store import (
    Batch,
    Changes,
    Compacted,
    Conflict,
    Snapshot,
    Store,
    StoreError,
    Unavailable,
)
from ripstop.messages.feed_pb2 import Cursor
from ripstop.plumbing.garbage import no_cycle_collection

log = logging.getLogger(__name__)
T = TypeVar("T")

STAMP_KEY = "stamp"
_MAX_STAMPS = 10_000
_WATCH_SECONDS = 0.5
_RETRY_SECONDS = 0.1
_WRITE_SECONDS = 20.0


class Listener(Protocol):
    """State derived from the store. Listeners are called in the order they were added."""

    def on_batch(self, batch: Batch, *, reloaded: bool) -> None:
        """`reloaded`: the batch skips revisions that were not seen, perhaps backwards."""


class Transaction:
    """The changes that a plan wants to commit as the next revision."""

    def __init__(self, revision: int) -> None:
        self.revision = revision
        self.changes: dict[str, bytes | None] = {}


class Replica:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.revision = 0
        self._values: dict[str, bytes] = {}
        self._stamps: dict[int, bytes] = {}
        self._listeners: list[Listener] = []
        self._precommit_hooks: list[Callable[[Transaction], None]] = []
        self._writing = asyncio.Lock()
        self._reloading = asyncio.Lock()
        self._reloads = 0
        self._lost = ""
        self._broken: StoreError | None = None
        self.on_store_lost: Callable[[], None] = lambda: None

    def add_listener(self, listener: Listener) -> None:
        self._listeners.append(listener)

    def add_precommit_hook(self, hook: Callable[[Transaction], None]) -> None:
        """The hook sees every transaction after its plan, and may add changes to it."""
        self._precommit_hooks.append(hook)

    def get(self, key: str) -> bytes | None:
        return self._values.get(key)

    def snapshot(self) -> Snapshot:
        return Snapshot(self.revision, dict(self._values))

    @property
    def cursor(self) -> Cursor:
        stamp = self._stamps[self.revision]
        return Cursor(revision=self.revision, stamp=stamp, release=__version__)

    def has_seen(self, cursor: Cursor) -> bool:
        """Whether this replica was recently at that revision, with that stamp and release."""
        return self._stamps.get(cursor.revision) == cursor.stamp and cursor.release == __version__

    def has_diverged(self, cursor: Cursor) -> bool:
        """Whether this replica had another stamp at that revision."""
        return self._stamps.get(cursor.revision, cursor.stamp) != cursor.stamp

    def require_available(self) -> None:
        if self._broken:
            raise Unavailable(str(self._broken))
        if self._lost:
            raise Unavailable(f"this controller has lost its store: {self._lost}")

    @contextmanager
    def standby_if_unavailable(self) -> Iterator[None]:
        """Sends the caller of an RPC to another controller if this one has lost its store."""
        try:
            self.require_available()
            yield
        except Unavailable as error:
            raise rpc.StandbyError(str(error)) from error
        except StoreError as error:
            # A call may meet it before `follow` does, or in a part that `follow` never reads.
            log.error("%s", error)
            raise rpc.StandbyError(str(error)) from error

    async def follow(self) -> None:
        while not self._broken:
            try:
                await self.catch_up(0 if self._lost else _WATCH_SECONDS)
            except Unavailable as error:
                if not self._lost:
                    log.warning("cannot reach the store: %s", error)
                self._lost = str(error) or "no answer"
                self.on_store_lost()
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                if self._lost:
                    log.info("the store is back, at revision %d", self.revision)
                self._lost = ""
        raise self._broken

    async def catch_up(self, wait: float = 0.0) -> None:
        """Afterwards, every write that was acknowledged before the call is visible."""
        reloads = self._reloads
        try:
            batches = await self.store.watch(self.revision, wait)
        except Compacted:
            await self.reload()
            return
        if reloads != self._reloads:  # they may belong to the history that was left meanwhile
            await self.catch_up()
            return
        for batch in batches:
            self._advance(batch)

    async def reload(self) -> None:
        async with self._reloading:
            before = self.revision
            snapshot = await self.store.snapshot()
            if before < self.revision >= snapshot.revision:
                return
            changes: dict[str, bytes | None] = dict.fromkeys(self._values.keys() - snapshot.values)
            for key, value in snapshot.values.items():
                if self._values.get(key) != value:
                    changes[key] = value
            self._stamps.clear()
            self._reloads += 1
            self._apply(Batch(snapshot.revision, changes), reloaded=True)

    async def write(self, plan: Callable[[Transaction], T]) -> T:
        """Commits the changes of `plan`, which runs again if another controller came first.

        A commit itself proves that the plan saw the newest state, so the store is read only to
        vouch for a plan that raises or changes nothing.
        """
        async with self._writing:
            deadline, has_caught_up = time.monotonic() + _WRITE_SECONDS, False
            while time.monotonic() < deadline:
                # Those that queued while the store was being lost have gone to another controller.
                self.require_available()
                txn = Transaction(self.revision + 1)
                try:
                    result = plan(txn)
                    for hook in self._precommit_hooks:
                        hook(txn)
                except Exception:
                    if has_caught_up or not await self._was_behind():
                        raise
                else:
                    if await self._try_commit(txn, has_caught_up):
                        return result
                has_caught_up = True
        raise Unavailable("other controllers kept writing first")

    async def _was_behind(self) -> bool:
        before = self.revision, self._reloads
        await self.catch_up()
        return before != (self.revision, self._reloads)

    async def _try_commit(self, txn: Transaction, has_caught_up: bool) -> bool:
        """False, after catching up, if the transaction was planned on an old state."""
        if not txn.changes:
            return has_caught_up or not await self._was_behind()
        try:
            await self._commit(txn.revision, txn.changes)
        except Conflict:
            await asyncio.sleep(random.uniform(0, 0.02))
            await self.catch_up()
            return False
        return True

    async def _commit(self, revision: int, changes: Changes) -> None:
        batch = Batch(revision, {**changes, STAMP_KEY: os.urandom(8)})
        reloads = self._reloads
        await self.store.commit(batch)
        if reloads == self._reloads:
            self._advance(batch)
        else:
            await self.catch_up()

    def _advance(self, batch: Batch) -> None:
        # The watch and the writer both bring a batch here; the first one counts.
        if batch.revision == self.revision + 1:
            self._apply(batch, reloaded=False)

    def _apply(self, batch: Batch, *, reloaded: bool) -> None:
        for key, value in batch.changes.items():
            if value is None:
                self._values.pop(key, None)
            else:
                self._values[key] = value
        self.revision = batch.revision
        self._stamps[batch.revision] = self._values.get(STAMP_KEY, b"")
        self._stamps.pop(batch.revision - _MAX_STAMPS, None)
        with self.deriving(f"take in revision {batch.revision}"):
            for listener in self._listeners:
                listener.on_batch(batch, reloaded=reloaded)

    @contextmanager
    def deriving(self, what: str) -> Iterator[None]:
        """After a failure in it the derived state is half updated, and must not be served."""
        try:
            with no_cycle_collection():
                yield
        except Exception as error:
            self._broken = StoreError(f"cannot {what}: {error}")
            raise self._broken from error
