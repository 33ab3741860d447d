"""The store in one SQLite file, for a single controller.

Format 2 is format 1 with a checksum. A release that knows only format 1 can still use the file,
so that a host stays protected through a rollback: `user_version` stays 1, and a trigger voids the
checksum when such a release writes.
"""

import asyncio
import sqlite3
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from ripstop.controller.store import (
    Batch,
    Changes,
    Compacted,
    Conflict,
    Snapshot,
    StoreError,
    Unavailable,
)
from ripstop.controller.store.checksum import Checksum
from ripstop.database import Damaged, DatabaseError, Format, open_database
from ripstop.plumbing.waiting import wait_at_most

T = TypeVar("T")

_FORMAT = Format(
    name="controller's store",
    application_id=0x52535331,
    version=1,
    schema="""
        CREATE TABLE head (revision INTEGER NOT NULL);
        INSERT INTO head VALUES (0);
        CREATE TABLE entries (key TEXT PRIMARY KEY, value BLOB NOT NULL);
        CREATE TABLE notes (key TEXT PRIMARY KEY, value BLOB NOT NULL);
    """,
    cure="move it away, and restore a backup with `ripstop restore`",
)
_VOID = "void"
_TO_FORMAT_2 = (
    "CREATE TABLE IF NOT EXISTS checksum (format INTEGER NOT NULL, value TEXT NOT NULL)",
    f"""CREATE TRIGGER IF NOT EXISTS void_checksum AFTER UPDATE ON head
        BEGIN UPDATE checksum SET value = '{_VOID}'; END""",
)
_MAX_RECENT_BATCHES = 16


class SqliteStore:
    def __init__(self, path: Path) -> None:
        try:
            self._db = open_database(path, _FORMAT)
        except DatabaseError as error:
            raise StoreError(str(error)) from error
        try:
            self._db.execute("PRAGMA synchronous = FULL")
            self._revision, self._checksum, values = self._verify()
        except (sqlite3.Error, ValueError, TypeError) as error:
            self._db.close()
            damaged = Damaged(path, str(error), _FORMAT)
            raise StoreError(str(damaged)) from damaged
        self._just_read: Snapshot | None = Snapshot(self._revision, values)
        self._has_log = True
        # Nobody else has the file open, so recent batches need only be kept in memory.
        self._recent: deque[Batch] = deque(maxlen=_MAX_RECENT_BATCHES)
        self._committed = asyncio.Event()
        self._writing = asyncio.Lock()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="sqlite")

    def _verify(self) -> tuple[int, Checksum, dict[str, bytes]]:
        # Unlike the quick check, this finds a damaged index, by which a deletion would miss.
        [(finding,)] = self._db.execute("PRAGMA integrity_check(1)")
        if finding != "ok":
            raise ValueError(" ".join(finding.split()))
        [(revision,)] = self._db.execute("SELECT revision FROM head")
        values = self._read("entries")
        checksum, stored = Checksum(values), _VOID
        if self._db.execute("SELECT 1 FROM sqlite_master WHERE name = 'checksum'").fetchone():
            [(stored,)] = self._db.execute("SELECT value FROM checksum")
        if stored not in (_VOID, checksum.text(revision)):
            raise ValueError("its checksum is wrong")
        # On a full disk the file is still of use, and the next write tries again.
        if stored == _VOID:
            with suppress(sqlite3.OperationalError), self._db:
                self._db.execute("BEGIN")
                self._write_checksum(checksum.text(revision))
        return revision, checksum, values

    async def snapshot(self) -> Snapshot:
        def read() -> dict[str, bytes]:
            values = self._read("entries")
            if Checksum(values).text(self._revision) != self._checksum.text(self._revision):
                raise StoreError(f"the store is damaged (its checksum is wrong): {_FORMAT.cure}")
            return values

        async with self._writing:
            just_read, self._just_read = self._just_read, None
            return just_read or Snapshot(self._revision, await self._run(read))

    async def commit(self, batch: Batch) -> None:
        # The write goes on in its thread if the caller gives up, so its bookkeeping must too.
        await asyncio.shield(self._commit(batch))

    async def _commit(self, batch: Batch) -> None:
        def write() -> None:
            self._write("entries", batch.changes)
            self._db.execute("UPDATE head SET revision = ?", (batch.revision,))
            self._write_checksum(self._checksum.text(batch.revision, batch.changes))

        async with self._writing:
            if batch.revision != self._revision + 1:
                raise Conflict
            await self._run(write)
            self._checksum.update(batch.changes)
            self._revision = batch.revision
            self._recent.append(batch)
            self._wake_watchers()

    async def replace(self, snapshot: Snapshot, newest: int) -> None:
        def write() -> None:
            self._db.execute("DELETE FROM entries")
            self._db.execute("DELETE FROM notes")
            self._write("entries", snapshot.values)
            self._db.execute("UPDATE head SET revision = ?", (snapshot.revision,))
            self._write_checksum(checksum.text(snapshot.revision))

        checksum = Checksum(snapshot.values)
        async with self._writing:
            if newest != self._revision:
                raise Conflict
            await self._run(write)
            self._revision, self._checksum = snapshot.revision, checksum
            self._recent.clear()
            self._wake_watchers()

    def _wake_watchers(self) -> None:
        self._just_read = None
        self._has_log = True
        self._committed.set()
        self._committed = asyncio.Event()

    async def watch(self, after: int, wait: float) -> list[Batch]:
        if after == self._revision and wait > 0:
            await wait_at_most(self._committed, wait)
            if after == self._revision and self._has_log:
                await self._empty_log()
        batches = [batch for batch in self._recent if batch.revision > after]
        if len(batches) != self._revision - after:
            raise Compacted
        return batches

    async def _empty_log(self) -> None:
        """SQLite silently drops a damaged log's changes, so they leave it at the first pause."""
        self._has_log = False
        with suppress(Unavailable):
            await self._run(lambda: self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall())

    async def write_notes(self, notes: Changes) -> None:
        await self._run(lambda: self._write("notes", notes))

    async def read_notes(self) -> Mapping[str, bytes]:
        return await self._run(lambda: self._read("notes"))

    async def urls(self) -> set[str]:
        return set()

    async def close(self) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, self._db.close)
        self._thread.shutdown()

    def _read(self, table: str) -> dict[str, bytes]:
        columns = "CAST(key AS BLOB), CAST(value AS BLOB)"
        rows = self._db.execute(f"SELECT {columns} FROM {table}")
        return {key.decode(errors="replace"): value for key, value in rows}

    def _write_checksum(self, text: str) -> None:
        for statement in (*_TO_FORMAT_2, "DELETE FROM checksum"):
            self._db.execute(statement)
        self._db.execute("INSERT INTO checksum VALUES (2, ?)", (text,))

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
