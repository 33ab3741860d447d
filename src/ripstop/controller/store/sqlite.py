"""The store in one SQLite file, for a single controller."""

import asyncio
import sqlite3
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from ripstop.controller.store import (
    FORMAT_VERSION,
    Batch,
    Changes,
    Compacted,
    Conflict,
    Snapshot,
    StoreError,
    Unavailable,
)
from ripstop.database import DatabaseError, Format, open_database
from ripstop.plumbing.waiting import wait_at_most

T = TypeVar("T")

_FORMAT = Format(
    name="controller's store",
    application_id=0x52535331,
    version=FORMAT_VERSION,
    schema="""
        CREATE TABLE head (revision INTEGER NOT NULL);
        INSERT INTO head VALUES (0);
        CREATE TABLE entries (key TEXT PRIMARY KEY, value BLOB NOT NULL);
        CREATE TABLE notes (key TEXT PRIMARY KEY, value BLOB NOT NULL);
    """,
    cure="move it away, and restore a backup with `ripstop restore`",
)
_MAX_RECENT_BATCHES = 16


class SqliteStore:
    def __init__(self, path: Path) -> None:
        try:
            self._db = open_database(path, _FORMAT)
        except DatabaseError as error:
            raise StoreError(str(error)) from error
        self._db.execute("PRAGMA synchronous = FULL")
        self._revision: int = self._db.execute("SELECT revision FROM head").fetchone()[0]
        # Nobody else has the file open, so recent batches need only be kept in memory.
        self._recent: deque[Batch] = deque(maxlen=_MAX_RECENT_BATCHES)
        self._committed = asyncio.Event()
        self._writing = asyncio.Lock()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="sqlite")

    async def snapshot(self) -> Snapshot:
        async with self._writing:
            return Snapshot(self._revision, await self._run(lambda: self._read("entries")))

    async def commit(self, batch: Batch) -> None:
        # The write goes on in its thread if the caller gives up, so its bookkeeping must too.
        await asyncio.shield(self._commit(batch))

    async def _commit(self, batch: Batch) -> None:
        def write() -> None:
            self._write("entries", batch.changes)
            self._db.execute("UPDATE head SET revision = ?", (batch.revision,))

        async with self._writing:
            if batch.revision != self._revision + 1:
                raise Conflict
            await self._run(write)
            self._revision = batch.revision
            self._recent.append(batch)
            self._wake_watchers()

    async def replace(self, snapshot: Snapshot, newest: int) -> None:
        def write() -> None:
            self._db.execute("DELETE FROM entries")
            self._db.execute("DELETE FROM notes")
            self._write("entries", snapshot.values)
            self._db.execute("UPDATE head SET revision = ?", (snapshot.revision,))

        async with self._writing:
            if newest != self._revision:
                raise Conflict
            await self._run(write)
            self._revision = snapshot.revision
            self._recent.clear()
            self._wake_watchers()

    def _wake_watchers(self) -> None:
        self._committed.set()
        self._committed = asyncio.Event()

    async def watch(self, after: int, wait: float) -> list[Batch]:
        if after == self._revision and wait > 0:
            await wait_at_most(self._committed, wait)
        batches = [batch for batch in self._recent if batch.revision > after]
        if len(batches) != self._revision - after:
            raise Compacted
        return batches

    async def write_notes(self, notes: Changes) -> None:
        await self._run(lambda: self._write("notes", notes))

    async def read_notes(self) -> Mapping[str, bytes]:
        return await self._run(lambda: self._read("notes"))

    async def close(self) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, self._db.close)
        self._thread.shutdown()

    def _read(self, table: str) -> dict[str, bytes]:
        return dict(self._db.execute(f"SELECT key, value FROM {table}"))

    def _write(self, table: str, changes: Changes) -> None:
        gone = [(key,) for key, value in changes.items() if value is None]
        kept = [(key, value) for key, value in changes.items() if value is not None]
        self._db.executemany(f"DELETE FROM {table} WHERE key = ?", gone)
        self._db.executemany(f"REPLACE INTO {table} VALUES (?, ?)", kept)

    async def _run(self, work: Callable[[], T]) -> T:
        def transaction() -> T:
            try:
                with self._db:
                    return work()
            except sqlite3.Error as error:
                raise Unavailable(f"the SQLite store failed: {error}") from error

        return await asyncio.get_running_loop().run_in_executor(self._thread, transaction)
