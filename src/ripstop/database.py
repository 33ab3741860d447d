"""Opening a versioned SQLite file: the controller's store and the agent's state are both one."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path


class DatabaseError(Exception):
    """The file cannot be used. It was left as it was."""


@dataclass(frozen=True)
class Format:
    name: str
    application_id: int
    version: int
    schema: str
    cure: str  # what to do about a damaged file


class Damaged(DatabaseError):
    def __init__(self, path: Path, reason: str, form: Format) -> None:
        self.finding = f"{path} is damaged ({reason})"
        super().__init__(f"{self.finding}: {form.cure}")


def open_database(path: Path, form: Format) -> sqlite3.Connection:
    """Open or create the file, for its owner and this one connection alone."""
    with _as_database_errors(path, form):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not path.exists():
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
        return _open_for_writing(path, form, _inspect_read_only(path, form))


def read_database(path: Path, form: Format) -> sqlite3.Connection:
    """A copy in memory, with the log. It takes no lock, and needs no folder that can be written."""
    has_log = Path(f"{path}-wal").exists()
    with (
        _as_database_errors(path, form),
        closing(_connect(path, "ro&vfs=unix-none" if has_log else "ro&immutable=1")) as reader,
    ):
        reader.execute("PRAGMA locking_mode = EXCLUSIVE")
        if _inspect(reader, path, form):
            raise sqlite3.DatabaseError("it is empty")
        copy = sqlite3.connect(":memory:", check_same_thread=False)
        reader.backup(copy)
        return copy


def set_aside(path: Path) -> Path:
    """Makes room for a new file. Returns where the damaged one is now."""
    kept = Path(f"{path}.damaged")
    try:
        with suppress(FileNotFoundError):
            Path(f"{path}-wal").replace(f"{kept}-wal")
        Path(f"{path}-shm").unlink(missing_ok=True)
        return path.replace(kept)
    except OSError as error:
        raise DatabaseError(f"{path} is damaged, and cannot be moved: {error.strerror}") from error


@contextmanager
def _as_database_errors(path: Path, form: Format) -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) == sqlite3.SQLITE_ERROR:
            raise Damaged(path, str(error), form) from error
        if error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY:
            raise DatabaseError(
                f"{path} is in use by another process: stop it, or choose another --data"
            ) from error
        is_writable = os.access(path.parent, os.W_OK)
        reason = error if is_writable else f"{error}; make its folder writable"
        raise DatabaseError(f"cannot open {path}: {reason}") from error
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
        raise Damaged(path, str(error), form) from error
    except OSError as error:
        raise DatabaseError(f"cannot open {path}: {error.strerror}") from error


def _connect(path: Path, mode: str) -> sqlite3.Connection:
    uri = f"{path.resolve().as_uri()}?mode={mode}"
    return sqlite3.connect(uri, uri=True, timeout=1, check_same_thread=False)


def _inspect_read_only(path: Path, form: Format) -> bool:
    """Read-only, because closing a writable connection checkpoints the WAL into the file."""
    try:
        with closing(_connect(path, "ro")) as reader:
            return _inspect(reader, path, form)
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_FULL):
            raise
    # A full disk has no room for the log's index. Taking no locks keeps that in memory.
    with closing(_connect(path, "ro&vfs=unix-none")) as reader:
        reader.execute("PRAGMA locking_mode = EXCLUSIVE")
        return _inspect(reader, path, form)


def _inspect(db: sqlite3.Connection, path: Path, form: Format) -> bool:
    """Refuse a foreign, newer or damaged file; say whether it is still empty."""
    application_id = db.execute("PRAGMA application_id").fetchone()[0]
    if db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0] == 0:
        if application_id:
            raise sqlite3.DatabaseError("its tables are missing")
        return True
    if application_id != form.application_id:
        raise DatabaseError(f"{path} is not the {form.name}: choose another --data")
    version = db.execute("PRAGMA user_version").fetchone()[0]
    if version > form.version:
        raise DatabaseError(
            f"{path} has format {version}, and this Ripstop reads up to {form.version}: "
            "run the newer release that wrote it"
        )
    finding = db.execute("PRAGMA quick_check(1)").fetchone()[0]
    if finding != "ok":
        raise sqlite3.DatabaseError(" ".join(finding.split()))
    return False


def _open_for_writing(path: Path, form: Format, is_new: bool) -> sqlite3.Connection:
    db = _connect(path, "rw")
    try:
        db.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL")
        creation = (
            f"{form.schema}; PRAGMA application_id = {form.application_id}; "
            f"PRAGMA user_version = {form.version};"
        )
        db.executescript(f"BEGIN EXCLUSIVE; {creation if is_new else ''} COMMIT")
    except BaseException:
        db.close()
        raise
    return db
