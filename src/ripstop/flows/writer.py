"""Appends to a folder of Avro files, and keeps it within its size and age."""

import io
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ripstop.flows.record import FlowRecord

_NAME = re.compile(r"flows-(\d{10})-\w+\.avro")
_MAX_FILE_BYTES = 1 << 20
_MAX_FILE_SECONDS = 3600
_MIN_FILES = 8


@dataclass(frozen=True)
class Retention:
    size: int = 256 << 20
    seconds: float = 14 * 86400


class _File:
    """A block is one write, so a process that is killed leaves at most one in part."""

    def __init__(self, path: Path) -> None:
        from ripstop.flows.avro import start_container  # An idle agent need not load Avro.

        self.path = path
        self.size = 0
        self.opened = time.monotonic()
        self._buffer = io.BytesIO()
        self._writer = start_container(self._buffer)

    def append(self, records: Sequence[FlowRecord]) -> None:
        for record in records:
            self._writer.write(record.as_dict())
        self._writer.flush()
        block = self._buffer.getvalue()
        self._buffer.seek(0)
        self._buffer.truncate()
        if self.size:
            with self.path.open("ab") as file:
                file.write(block)
        else:
            # A reader never meets a file without its header.
            unfinished = self.path.with_name("unfinished")
            unfinished.touch(0o600)
            unfinished.write_bytes(block)
            unfinished.rename(self.path)
        self.size += len(block)

    def is_intact(self) -> bool:
        with suppress(FileNotFoundError):
            return self.path.stat().st_size == self.size
        return False


class FlowWriter:
    """Never appends to a file of an earlier run, whose last block may be torn."""

    def __init__(self, folder: Path, retention: Retention | None = None) -> None:
        self.folder = folder
        self._retention = retention or Retention()
        self._file_bytes = min(_MAX_FILE_BYTES, self._retention.size // _MIN_FILES)
        self._file: _File | None = None
        self._number = 0

    def write(self, records: Sequence[FlowRecord]) -> None:
        """As one block. After an OSError, the next call starts a new file."""
        if not records:
            return
        file, self._file = self._file, None
        if file is None or not self._has_room(file):
            file = self._next_file()
        file.append(records)
        self._file = file

    def prune(self) -> None:
        """Deletes the oldest files, leaving room for one more."""
        room = self._retention.size - self._file_bytes
        oldest = time.time() - self._retention.seconds
        for path in reversed(self._own_files()):
            with suppress(FileNotFoundError):
                status = path.stat()
                room -= status.st_size
                if room < 0 or status.st_mtime < oldest:
                    path.unlink()

    def _has_room(self, file: _File) -> bool:
        is_young = time.monotonic() - file.opened < min(_MAX_FILE_SECONDS, self._retention.seconds)
        return is_young and file.size < self._file_bytes and file.is_intact()

    def _next_file(self) -> _File:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Numbered, so that the names stay in order when the clock is set back.
        numbers = (int(path.name.split("-")[1]) for path in self._own_files())
        self._number = max((self._number, *numbers)) + 1
        self.prune()
        started = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        return _File(self.folder / f"flows-{self._number:010}-{started}.avro")

    def _own_files(self) -> list[Path]:
        return sorted(path for path in self.folder.glob("*.avro") if _NAME.fullmatch(path.name))
