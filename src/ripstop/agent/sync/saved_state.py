"""The host's share on disk, so that it is enforced after a reboot before any controller answers."""

import sqlite3
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from ripstop.database import Format, open_database
from ripstop.messages.dataplane_pb2 import ToDataplane
from ripstop.messages.items import is_removal, key_of, rank_of
from ripstop.messages.saved_pb2 import Position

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
    cure="move it away; the agent keeps the kernel as it is until it has heard the controller",
)
_DELTAS_BEFORE_FOLDING = 200


class SavedState:
    """Holds the latest message about each item, and for an IP set the deltas since.

    `fallback` is a copy from before the open trial. Methods block, and raise `sqlite3.Error`.
    """

    def __init__(self, path: Path) -> None:
        self._db = open_database(path, _FORMAT)
        # A commit survives the process at once, and a power cut after `sync`.
        self._db.executescript("PRAGMA synchronous = NORMAL; PRAGMA cache_size = -512")
        self._deltas = Counter[bytes]()

    def position(self) -> Position | None:
        """None if nothing was ever saved."""
        row = self._db.execute("SELECT value FROM position").fetchone()
        return Position.FromString(row[0]) if row else None

    def messages(self, *, fallback: bool = False) -> list[ToDataplane]:
        table = "fallback" if fallback else "current"
        rows = self._db.execute(f"SELECT message FROM {table} ORDER BY rank, sequence")
        return [ToDataplane.FromString(message) for (message,) in rows]

    def save(
        self,
        updates: Iterable[ToDataplane],
        position: Position,
        *,
        replace: bool = False,
        keep_fallback: bool = False,
    ) -> None:
        """All or nothing. `keep_fallback` first copies what is there."""
        with self._db:
            if keep_fallback or not position.HasField("trial"):
                self._db.execute("DELETE FROM fallback")
            if keep_fallback:
                self._db.execute("INSERT INTO fallback SELECT * FROM current")
            if replace:
                self._db.execute("DELETE FROM current")
                self._deltas.clear()
            for update in updates:
                self._take(update)
            self._db.execute("DELETE FROM position")
            self._db.execute("INSERT INTO position VALUES (?)", (position.SerializeToString(),))

    def sync(self) -> None:
        if self._db.execute("PRAGMA wal_checkpoint(FULL)").fetchone()[0]:
            raise sqlite3.OperationalError("the checkpoint was blocked")

    def close(self) -> None:
        self._db.close()

    def _take(self, update: ToDataplane) -> None:
        key = key_of(update)
        if update.HasField("ipset_delta_update"):
            self._insert(key, update)
            self._deltas[key] += 1
            if self._deltas[key] < _DELTAS_BEFORE_FOLDING:
                return
            update = self._fold_deltas(key)
        self._deltas.pop(key, None)
        self._db.execute("DELETE FROM current WHERE key = ?", (key,))
        if not is_removal(update):
            self._insert(key, update)

    def _insert(self, key: bytes, update: ToDataplane) -> None:
        row = (key, rank_of(update), update.SerializeToString())
        self._db.execute("INSERT INTO current VALUES (NULL, ?, ?, ?)", row)

    def _fold_deltas(self, key: bytes) -> ToDataplane:
        rows = self._db.execute(
            "SELECT message FROM current WHERE key = ? ORDER BY sequence", (key,)
        )
        whole, *deltas = (ToDataplane.FromString(message) for (message,) in rows)
        members = set(whole.ipset_update.members)
        for delta in deltas:
            members.difference_update(delta.ipset_delta_update.removed_members)
            members.update(delta.ipset_delta_update.added_members)
        whole.ipset_update.members[:] = members
        return whole
