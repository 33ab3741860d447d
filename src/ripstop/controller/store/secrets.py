"""The store in Kubernetes' Secrets, so that a controller's pod needs no volume.

The Secret `store` holds a `Journal`: a base snapshot, and the batches after it. A commit replaces
that Secret, which the API server allows only if nobody else has since. A base or a large batch is
first written in parts, `store-REVISION-ID-N`, that nothing refers to. REVISION is that of the
commit which is to name them, so once the store is past it, parts that are not named never will be.

Notes stay in memory, since heartbeats would burden the API server. So only one controller may
serve from this store at a time.
"""

import asyncio
import hashlib
import logging
import re
import secrets
from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import Protocol

from google.protobuf.message import DecodeError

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
from ripstop.controller.store.packing import pack, unpack
from ripstop.messages.store_pb2 import Entry, Head, Journal
from ripstop.plumbing.waiting import wait_at_most

log = logging.getLogger(__name__)

JOURNAL = "store"
_PART = re.compile(rf"{JOURNAL}-([0-9]+)-[0-9a-f]+-[0-9]+")
_MAX_PART_BYTES = 768 << 10  # A Secret holds 1 MiB.
_MAX_INLINE_BYTES = 8 << 10
_MAX_JOURNAL_BYTES = 48 << 10
_MAX_LOG_PARTS = 16
_MAX_IDS = 1000
# These stay in the log at a checkpoint, so that a watch which is just behind needs no snapshot.
_KEPT_ENTRIES = 3


class Secrets(Protocol):
    """Of one namespace, each with one value. Every method may raise OSError."""

    async def read(self, name: str) -> tuple[bytes, str] | None:
        """With its resourceVersion."""

    async def write(self, name: str, value: bytes, version: str = "") -> str | None:
        """The new version, or None if it is not at that one. With none, it must not exist."""

    async def delete(self, name: str) -> None: ...

    async def names(self) -> Collection[str]: ...

    async def close(self) -> None: ...


class _MissingPart(Exception):
    pass


class SecretsStore:
    """It remembers the ids of the revisions that it has returned, and so notices a restore."""

    def __init__(self, held: Secrets) -> None:
        self._secrets = held
        self._journal, self._version = Journal(), ""
        self._ids: dict[int, str] = {}
        self._notes: dict[str, bytes] = {}
        self._lock = asyncio.Lock()
        self._committed = asyncio.Event()

    async def snapshot(self) -> Snapshot:
        async with self._turn():
            await self._refresh()
            values = await self._fold([self._journal.base, *self._journal.log])
            head = _newest(self._journal)
            self._ids = {head.revision: head.id}
            return Snapshot(head.revision, values)

    async def commit(self, batch: Batch) -> None:
        async with self._turn():
            await self._require_at(batch.revision - 1)
            base, entries = self._journal.base, list(self._journal.log)
            if _is_long(self._journal) and len(entries) > _KEPT_ENTRIES:
                folded, entries = entries[:-_KEPT_ENTRIES], entries[-_KEPT_ENTRIES:]
                values = await self._fold([base, *folded])
                base = await self._new_entry(folded[-1].head, values, inline=False)
            entries.append(await self._new_entry(_new_head(batch.revision), batch.changes))
            await self._publish(Journal(format=FORMAT_VERSION, base=base, log=entries))

    async def replace(self, snapshot: Snapshot, newest: int) -> None:
        async with self._turn():
            await self._require_at(newest)
            head = _new_head(snapshot.revision)
            base = await self._new_entry(head, snapshot.values, inline=False)
            await self._publish(Journal(format=FORMAT_VERSION, base=base))
            self._ids = {head.revision: head.id}
            self._notes.clear()

    async def watch(self, after: int, wait: float) -> list[Batch]:
        if wait and after == _newest(self._journal).revision:
            await wait_at_most(self._committed, wait)
        async with self._turn():
            await self._refresh()
            entries = [self._journal.base, *self._journal.log]
            index = after - entries[0].head.revision
            if not 0 <= index < len(entries) or not self._is_known(entries[index].head):
                raise Compacted
            newer = entries[index + 1 :]
            batches = [Batch(each.head.revision, await self._read(each)) for each in newer]
            for each in newer:
                self._remember(each.head)
            return batches

    async def write_notes(self, notes: Changes) -> None:
        _change(self._notes, notes)

    async def read_notes(self) -> Mapping[str, bytes]:
        return dict(self._notes)

    async def urls(self) -> set[str]:
        return set()

    async def close(self) -> None:
        await self._secrets.close()

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        async with self._lock:
            try:
                try:
                    yield
                except _MissingPart as missing:
                    version = self._version
                    await self._refresh()
                    if version == self._version:
                        raise _damaged(str(missing), "it is missing") from None
                    raise Unavailable("another writer changed the store meanwhile") from None
            except OSError as error:
                raise Unavailable(str(error)) from error

    async def _refresh(self) -> None:
        found = await self._secrets.read(JOURNAL)
        if found is None:
            if self._version:
                raise StoreError(f"the Secret {JOURNAL} was deleted, and with it the store")
            return
        try:
            journal = Journal.FromString(found[0])
        except DecodeError:
            raise _damaged(JOURNAL, "it cannot be decoded") from None
        if journal.format > FORMAT_VERSION:
            raise StoreError(
                f"the Secret {JOURNAL} has format {journal.format}, and this Ripstop reads up to "
                f"{FORMAT_VERSION}: run the newer release that wrote it"
            )
        if not journal.format or _checksum(journal) != journal.sha256:
            raise _damaged(JOURNAL, "its checksum is wrong")
        self._journal, self._version = journal, found[1]

    async def _require_at(self, revision: int) -> None:
        if _newest(self._journal).revision != revision:
            await self._refresh()
        head = _newest(self._journal)
        if head.revision != revision or not self._is_known(head):
            raise Conflict

    def _is_known(self, head: Head) -> bool:
        return self._ids.get(head.revision, head.id) == head.id

    def _remember(self, head: Head) -> None:
        self._ids[head.revision] = head.id
        self._ids.pop(head.revision - _MAX_IDS, None)

    async def _new_entry(self, head: Head, changes: Changes, *, inline: bool = True) -> Entry:
        packed = await asyncio.to_thread(pack, changes)
        entry = Entry(head=head, size=len(packed), sha256=hashlib.sha256(packed).digest())
        if inline and len(packed) <= _MAX_INLINE_BYTES:
            entry.packed = packed
            return entry
        starts = range(0, len(packed), _MAX_PART_BYTES)
        entry.folder = f"{JOURNAL}-{_newest(self._journal).revision + 1}-{secrets.token_hex(8)}-"
        entry.parts = len(starts)
        for name, start in zip(_parts_of(entry), starts, strict=True):
            await self._secrets.write(name, packed[start : start + _MAX_PART_BYTES])
        return entry

    async def _publish(self, journal: Journal) -> None:
        journal.sha256 = _checksum(journal)
        version = await self._secrets.write(JOURNAL, journal.SerializeToString(), self._version)
        if version is None:
            await self._refresh()
            raise Conflict
        former, self._journal, self._version = self._journal, journal, version
        self._remember(_newest(journal))
        self._committed.set()
        self._committed = asyncio.Event()
        if former.base != journal.base:
            await self._delete_unnamed_parts(former)

    async def _delete_unnamed_parts(self, former: Journal) -> None:
        named = set(_parts_of(self._journal.base, *self._journal.log))
        passed = _newest(former).revision + 1
        try:
            for name in await self._secrets.names():
                if (part := _PART.fullmatch(name)) and int(part[1]) <= passed and name not in named:
                    await self._secrets.delete(name)
        except OSError as error:
            log.info("leaving the store's old parts until the next checkpoint: %s", error)

    async def _fold(self, entries: Iterable[Entry]) -> dict[str, bytes]:
        values: dict[str, bytes] = {}
        for entry in entries:
            if entry.size:
                _change(values, await self._read(entry))
        return values

    async def _read(self, entry: Entry) -> Changes:
        parts = [entry.packed]
        for name in _parts_of(entry):
            if (found := await self._secrets.read(name)) is None:
                raise _MissingPart(name)
            parts.append(found[0])
        packed = b"".join(parts)
        if hashlib.sha256(packed).digest() != entry.sha256:
            raise _damaged(f"{entry.folder}N", "its checksum is wrong")
        return await asyncio.to_thread(unpack, packed) if entry.parts else unpack(packed)


def _new_head(revision: int) -> Head:
    return Head(revision=revision, id=secrets.token_hex(8))


def _newest(journal: Journal) -> Head:
    return (journal.log[-1] if journal.log else journal.base).head


def _is_long(journal: Journal) -> bool:
    parts = sum(entry.parts for entry in journal.log)
    return journal.ByteSize() > _MAX_JOURNAL_BYTES or parts > _MAX_LOG_PARTS


def _parts_of(*entries: Entry) -> list[str]:
    return [f"{entry.folder}{number}" for entry in entries for number in range(entry.parts)]


def _checksum(journal: Journal) -> bytes:
    entries = Journal(base=journal.base, log=journal.log)
    return hashlib.sha256(entries.SerializeToString(deterministic=True)).digest()


def _change(values: dict[str, bytes], changes: Changes) -> None:
    for key, value in changes.items():
        if value is None:
            values.pop(key, None)
        else:
            values[key] = value


def _damaged(name: str, finding: str) -> StoreError:
    return StoreError(
        f"the Secret {name} is damaged ({finding}): delete the Secret {JOURNAL}, and restore a "
        "backup if you have one"
    )
