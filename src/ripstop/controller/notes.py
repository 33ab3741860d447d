"""The hosts' heartbeats and reports. Each reaches one controller, and the others as a note.

Neither the order of two notes nor the age of one rests on the time of day, which may be set, or
differ between controllers.
"""

import asyncio
import math
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

from google.protobuf.message import DecodeError

from ripstop.messages.records_pb2 import Heartbeat, Report
from ripstop.plumbing.boot_clock import boot_ms, mark, read_mark
from ripstop.plumbing.clock import now_ms

Note = TypeVar("Note", Heartbeat, Report)


class Notes(Generic[Note]):
    """The newest note of one kind for each host."""

    def __init__(
        self,
        prefix: str,
        kind: type[Note],
        due: asyncio.Event,
        is_notable: Callable[[Note], object] = lambda _: False,
    ) -> None:
        self._is_notable: Callable[[Note], object] = is_notable
        self.notable: set[str] = set()
        """The hosts whose newest note passes that test."""
        self._prefix = prefix
        self._kind: type[Note] = kind
        self._due = due
        self.latest: dict[str, Note] = {}
        self._made_ms: dict[str, float] = {}
        self._unwritten: dict[str, Note | None] = {}
        self._written_ms: dict[str, int] = {}
        self._hash_in_store: dict[str, int] = {}
        self._read_ms = -math.inf

    def age_ms(self, host: str) -> float:
        return boot_ms() - self._made_ms.get(host, -math.inf)

    def put(self, host: str, note: Note) -> None:
        note.time_ms, note.mark = now_ms(), mark()
        self._unwritten[host] = note
        self._take(host, note, boot_ms())
        self._due.set()

    def _take(self, host: str, note: Note, made_ms: float) -> None:
        self.latest[host], self._made_ms[host] = note, made_ms
        if self._is_notable(note):
            self.notable.add(host)
        else:
            self.notable.discard(host)

    def forget(self, host: str) -> None:
        self.latest.pop(host, None)
        self._made_ms.pop(host, None)
        self.notable.discard(host)
        self._unwritten[host] = None
        self._due.set()

    def unwritten(self) -> dict[str, bytes | None]:
        return {self._prefix + host: _encode(note) for host, note in self._unwritten.items()}

    def on_written(self, written: Mapping[str, bytes | None]) -> None:
        for host, note in list(self._unwritten.items()):
            if written.get(self._prefix + host, b"") == _encode(note):
                del self._unwritten[host]
                self._written_ms[host] = boot_ms()

    def on_read(self, stored: Mapping[str, bytes], started_ms: int, *, was_away: bool) -> None:
        """`was_away`: what is unwritten has waited for the store, and may be old."""
        for key, value in stored.items():
            host = key.removeprefix(self._prefix)
            if host == key or self._hash_in_store.get(host) == hash(value):
                continue
            self._hash_in_store[host] = hash(value)
            try:
                note = self._kind.FromString(value)
            except DecodeError:
                continue  # the host's next one replaces it
            if self._is_newer(host, note, started_ms, was_away):
                self._take(host, note, self._when_made(note))
                if self._unwritten.get(host) is not None:
                    del self._unwritten[host]
        for host in (self._hash_in_store.keys() | self._written_ms.keys()) - self.latest.keys():
            if self._prefix + host not in stored:  # it was removed
                self._hash_in_store.pop(host, None)
                self._written_ms.pop(host, None)
        self._read_ms = started_ms

    def _is_newer(self, host: str, note: Note, started_ms: int, was_away: bool) -> bool:
        if host not in self.latest:
            return True
        stored, known = read_mark(note.mark), read_mark(self.latest[host].mark)
        if stored is not None and known is not None:
            return stored > known
        if host in self._unwritten:
            return was_away
        return self._written_ms.get(host, 0) <= started_ms

    def _when_made(self, note: Note) -> float:
        """Whatever another machine's clock says, its note came after the last reading."""
        if (made := read_mark(note.mark)) is not None:
            return made
        return max(self._read_ms, boot_ms() - max(0, now_ms() - note.time_ms))


def _encode(note: Heartbeat | Report | None) -> bytes | None:
    return None if note is None else note.SerializeToString()
