"""One copy of the saved state: an SQLite file with a checksum over all that it holds."""

import hashlib
import sqlite3
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

from google.protobuf.message import DecodeError

from ripstop.database import Damaged, Format, open_database, read_database
from ripstop.messages.dataplane_pb2 import ToDataplane
from ripstop.messages.items import is_removal, key_of, rank_of
from ripstop.messages.saved_pb2 import Position, Seal

_COLUMNS = "(sequence INTEGER PRIMARY KEY, key BLOB, rank INTEGER, message BLOB)"
_FORMAT = Format(
    name="agent's state",
    application_id=0x52534131,
    version=1,
    schema=f"""
        CREATE TABLE position (value BLOB NOT NULL);
        CREATE TABLE current {_COLUMNS};
        CREATE INDEX current_keys ON current (key);
        CREATE TABLE fallback {_COLUMNS}
    """,
    cure="the agent replaces it when it starts",
)
_DELTAS_BEFORE_FOLDING = 200

Row = tuple[int, bytes, int, bytes]


class StateFile:
    """Holds the latest message about each item, and for an IP set the deltas since.

    `fallback` is a copy from before the open trial. Opening raises `DatabaseError`; the other
    methods raise `sqlite3.Error`. The checksum is a sum over the rows, so a save costs only as
    much as it changes.
    """

    def __init__(self, path: Path, *, read_only: bool = False) -> None:
        self._db = (read_database if read_only else open_database)(path, _FORMAT)
        self._deltas = Counter[bytes]()
        self._sums = {"current": 0, "fallback": 0}
        self.position: Position | None = None
        """None if nothing was ever saved."""
        self.generation: int | None = None
        """Counts the saves. None if Ripstop 0.1.0, which keeps no second copy, wrote last."""
        try:
            # A commit survives the process at once, and a power cut after `sync`.
            self._db.executescript("PRAGMA synchronous = NORMAL; PRAGMA cache_size = -512")
            self._verify()
        except (sqlite3.Error, DecodeError, ValueError, TypeError, KeyError) as error:
            self._db.close()
            raise Damaged(path, str(error), _FORMAT) from error

    def messages(self, *, fallback: bool = False) -> list[ToDataplane]:
        table = "fallback" if fallback else "current"
        rows = self._db.execute(f"SELECT message FROM {table} ORDER BY rank, sequence")
        return [ToDataplane.FromString(message) for (message,) in rows]

    def save(
        self, updates: Iterable[ToDataplane], position: Position, replace: bool, keep_fallback: bool
    ) -> None:
        before, generation = dict(self._sums), (self.generation or 0) + 1
        try:
            with self._db:
                if self._sums["fallback"] and (keep_fallback or not position.HasField("trial")):
                    self._clear("fallback")
                if keep_fallback:
                    self._db.execute("INSERT INTO fallback SELECT * FROM current")
                    self._sums["fallback"] = self._sums["current"]
                if replace:
                    self._clear("current")
                    self._deltas.clear()
                for update in updates:
                    self._take(update)
                self._seal(position, generation)
        except sqlite3.Error:
            self._sums = before
            raise
        self.position, self.generation = position, generation

    def reseal(self, generation: int) -> None:
        if self.position is not None:
            with self._db:
                self._seal(self.position, generation)
            self.generation = generation

    def copy_from(self, source: Self) -> None:
        source._db.backup(self._db)
        self._sums, self._deltas = dict(source._sums), source._deltas.copy()
        self.position, self.generation = source.position, source.generation

    def sync(self) -> None:
        if self._db.execute("PRAGMA wal_checkpoint(FULL)").fetchone()[0]:
            raise sqlite3.OperationalError("the checkpoint was blocked")
        # The first write after a checkpoint waits for the disk. Let that not be the next save.
        with suppress(sqlite3.OperationalError):
            self._db.execute(f"PRAGMA user_version = {_FORMAT.version}")

    def close(self) -> None:
        self._db.close()

    def _verify(self) -> None:
        # Unlike the quick check at opening, this one compares the index with its table.
        if (finding := self._db.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
            raise ValueError(" ".join(finding.split()))
        for table in self._sums:
            rows = self._db.execute(f"SELECT sequence, key, rank, message FROM {table}")
            self._sums[table] = sum(map(_digest, rows))
        row = self._db.execute("SELECT value FROM position").fetchone()
        if row is None:
            if any(self._sums.values()):
                raise ValueError("its revision is missing")
            return
        self.position = position = Position.FromString(row[0])
        if not position.HasField("seal"):
            for message in self.messages() + self.messages(fallback=True):
                key_of(message)
            return
        self.generation, checksum = position.seal.generation, position.seal.checksum
        position.ClearField("seal")
        if checksum != self._checksum(position, self.generation):
            raise ValueError("its checksum is wrong")

    def _checksum(self, position: Position, generation: int) -> bytes:
        numbers = repr((generation, *self._sums.values())).encode()
        return hashlib.sha256(numbers + position.SerializeToString()).digest()

    def _seal(self, position: Position, generation: int) -> None:
        seal = Seal(generation=generation, checksum=self._checksum(position, generation))
        # First, so that no damaged length before it can make the file pass for an unsealed one.
        value = Position(seal=seal).SerializeToString() + position.SerializeToString()
        self._db.execute("DELETE FROM position")
        self._db.execute("INSERT INTO position VALUES (?)", (value,))

    def _clear(self, table: str) -> None:
        self._db.execute(f"DELETE FROM {table}")
        self._sums[table] = 0

    def _take(self, update: ToDataplane) -> None:
        key = key_of(update)
        is_delta = update.HasField("ipset_delta_update")
        if is_delta:
            self._insert(key, update)
            self._deltas[key] += 1
            if self._deltas[key] < _DELTAS_BEFORE_FOLDING:
                return
        self._deltas.pop(key, None)
        rows = sorted(self._db.execute("SELECT * FROM current WHERE key = ?", (key,)))
        if rows:
            self._db.execute("DELETE FROM current WHERE key = ?", (key,))
            self._sums["current"] -= sum(map(_digest, rows))
        if is_delta:
            [update] = fold(ToDataplane.FromString(row[3]) for row in rows)
        if not is_removal(update):
            self._insert(key, update)

    def _insert(self, key: bytes, update: ToDataplane) -> None:
        row = (key, rank_of(update), update.SerializeToString())
        sequence = self._db.execute("INSERT INTO current VALUES (NULL, ?, ?, ?)", row).lastrowid
        self._sums["current"] += _digest((sequence or 0, *row))


def fold(messages: Iterable[ToDataplane]) -> list[ToDataplane]:
    """What the messages leave, with one for each item. Equal states give equal lists."""
    items: dict[bytes, ToDataplane] = {}
    members: dict[bytes, set[str]] = {}
    for message in messages:
        key = key_of(message)
        if is_removal(message):
            items.pop(key, None)
        elif message.HasField("ipset_delta_update"):
            members[key].difference_update(message.ipset_delta_update.removed_members)
            members[key].update(message.ipset_delta_update.added_members)
        else:
            items[key] = message
            if message.HasField("ipset_update"):
                members[key] = set(message.ipset_update.members)
    for key in members.keys() & items.keys():
        items[key] = ToDataplane(ipset_update=items[key].ipset_update)
        items[key].ipset_update.members[:] = sorted(members[key])
    return sorted((items[key] for key in sorted(items)), key=rank_of)


def _digest(row: Row) -> int:
    sequence, key, rank, message = row
    head = b"%d %d %d " % (sequence, rank, len(key))
    return int.from_bytes(hashlib.blake2b(head + key + message, digest_size=16).digest())
