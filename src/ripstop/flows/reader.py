"""Reads a flow log, wherever it is kept, and goes on from where it stopped."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from ripstop.flows.record import SKIPPED, FlowRecord

_OVERLAP_MS = 300_000


class Chunk(NamedTuple):
    data: bytes
    """An Avro container, or nothing."""
    cursor: str
    """The one that was given, if there is nothing new."""
    file: str = ""
    problem: str = ""
    """Why that file was passed over."""
    is_last: bool = False
    """It was the end of the log. Without this, a read of a busy log would never finish."""


class CursorLost(Exception):
    """The cursor is from another copy of the log."""


class Source(Protocol):
    def fetch(self, cursor: str, since_ms: int, wait: float = 0) -> Chunk:
        """What follows the cursor, which is empty at first. It may hold older records too."""


class FlowReader:
    def __init__(self, source: Source, since_ms: int = 0) -> None:
        self.problems: list[str] = []
        """Files that could not be read, or not to their end."""
        self.skipped = 0
        """The sum of the `skipped` records so far."""
        self._source = source
        self._since_ms = self._start_ms = since_ms
        self._cursor = ""
        self._newest: dict[str, int] = {}
        self._already_read: dict[str, int] = {}

    @property
    def has_read(self) -> bool:
        return bool(self._newest)

    def read(self, wait: float = 0) -> Iterator[FlowRecord]:
        """The records that it has not given yet, waiting that long if there are none."""
        while True:
            try:
                chunk = self._source.fetch(self._cursor, self._start_ms, wait)
            except CursorLost:
                self._start_again()
                continue
            if chunk.cursor == self._cursor:
                return
            self._cursor, wait = chunk.cursor, 0
            yield from self._records(chunk)
            if chunk.is_last:
                return

    def _start_again(self) -> None:
        self._cursor, self._already_read = "", dict(self._newest)
        newest = max(self._newest.values(), default=0)
        self._start_ms = max(self._since_ms, newest - _OVERLAP_MS)

    def _records(self, chunk: Chunk) -> Iterator[FlowRecord]:
        from ripstop.flows.avro import FlowLogError, read_container

        if chunk.problem:
            self.problems.append(f"{chunk.file}: {chunk.problem}")
        try:
            for record in read_container(chunk.data) if chunk.data else ():
                if record.logged > self._already_read.get(record.host, -1):
                    self._newest[record.host] = record.logged
                    if record.last >= self._since_ms:
                        self.skipped += record.count if record.verdict == SKIPPED else 0
                        yield record
        except FlowLogError as error:
            self.problems.append(f"{chunk.file}: {error}")
