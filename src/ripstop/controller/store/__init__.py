"""The cluster's one source of truth: keys and values, changed in numbered atomic batches."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

FORMAT_VERSION = 1

# None deletes the key.
Changes = Mapping[str, bytes | None]


@dataclass(frozen=True, slots=True)
class Batch:
    revision: int
    changes: Changes


@dataclass(frozen=True, slots=True)
class Snapshot:
    revision: int
    values: Mapping[str, bytes]


class StoreError(Exception):
    """The store cannot be used, and trying again will not help."""


class Unavailable(Exception):
    """The store did not answer. A commit may or may not have happened."""


class Conflict(Exception):
    """Another writer came first. Nothing was written."""


class Compacted(Exception):
    """The batches after that revision are gone, or never were. Read a snapshot."""


class Store(Protocol):
    """Revisions count from 0, the empty store, and rise by one with each batch."""

    async def snapshot(self) -> Snapshot:
        """Everything, as of the newest revision."""

    async def commit(self, batch: Batch) -> None:
        """Durably write all of the batch, if the newest revision is the one before it."""

    async def replace(self, snapshot: Snapshot, newest: int) -> None:
        """Atomically restore the snapshot and drop the notes, if the store is at `newest`."""

    async def watch(self, after: int, wait: float) -> list[Batch]:
        """Every batch after a revision, waiting that many seconds for the first.

        The answer is never stale: an empty list means that there was no newer batch at some
        moment during the call.
        """

    async def write_notes(self, notes: Changes) -> None:
        """Notes hold heartbeats and status. They have no revision, atomicity or watch."""

    async def read_notes(self) -> Mapping[str, bytes]: ...

    async def urls(self) -> set[str]:
        """Where servers that the operator runs for it are called, by us and by each other."""

    async def close(self) -> None: ...
