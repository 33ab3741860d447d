"""The keys in etcd: a base snapshot, and a log of the batches after it.

etcd limits the size of a transaction, so a large batch is first written in parts that nothing
refers to. One small transaction then adds its log entry and moves `head`, if `head` is unchanged.
Each entry names its parent's random id and has a checksum, so a reader detects a gap, damage or a
restored etcd. Revisions here are Ripstop's, not etcd's.

head                     Head: the newest revision
log/REVISION             Entry: one batch
parts/REVISION/ID/N      the pieces of a large batch, written before the entry that names them
base                     Entry: everything as of one revision; the log goes on from there
bases/ID/N               its pieces
notes/KEY                the notes, as they are
turn                     the write lease: only its holder may commit next
"""

import asyncio
import hashlib
from collections.abc import Sequence
from typing import TypeVar

from google.protobuf.message import DecodeError

from ripstop.controller.store import FORMAT_VERSION, Changes, StoreError
from ripstop.controller.store.etcd.client import Client, get, prefix_end, put
from ripstop.controller.store.etcd.etcd_pb2 import Compare, Operation
from ripstop.controller.store.packing import pack, unpack
from ripstop.messages.store_pb2 import Entry, Head

Record = TypeVar("Record", Head, Entry)

# A third of what etcd takes in one request by default.
MAX_REQUEST_BYTES = 512 << 10
_MAX_INLINE_BYTES = 16 << 10
_LOG_PAGE = 100


class Layout:
    def __init__(self, client: Client, prefix: str) -> None:
        self._client = client
        self.prefix = prefix = prefix.rstrip("/") + "/"
        self.head, self.base, self.lease = (prefix + name for name in ("head", "base", "turn"))
        self.logs, self.parts, self.bases, self.notes = (
            f"{prefix}{name}/" for name in ("log", "parts", "bases", "notes")
        )

    def log_key(self, revision: int) -> str:
        return f"{self.logs}{revision:016d}"

    def parts_of(self, revision: int) -> str:
        return f"{self.parts}{revision:016d}/"

    def log_page(self, after: int, at: int = 0) -> Operation:
        return get(self.log_key(after + 1), prefix_end(self.logs), limit=_LOG_PAGE, at=at)

    def head_in(self, found: dict[str, bytes]) -> Head:
        if self.head not in found:
            if any(key == self.base or key.startswith(self.logs) for key in found):
                raise self.damaged(self.head, "it is missing")
            return Head()
        head = self._parse(Head, self.head, found[self.head])
        if head.format > FORMAT_VERSION:
            raise StoreError(
                f"{self.prefix} in etcd has format {head.format}, and this Ripstop reads up to "
                f"{FORMAT_VERSION}: run the newer release that wrote it"
            )
        if not (head.format and head.id):
            raise self.damaged(self.head, "it names no revision")
        return head

    def entry_in(self, found: dict[str, bytes], key: str) -> Entry:
        """An empty one if there is none."""
        return self._parse(Entry, key, found.get(key, b""))

    def log_in(self, found: dict[str, bytes]) -> list[Entry]:
        return [self.entry_in(found, key) for key in found if key.startswith(self.logs)]

    async def write(
        self, changes: Changes, entry: Entry, folder: str, when: Sequence[Compare]
    ) -> None:
        """Completes the entry, and writes its parts for as long as the conditions hold."""
        is_small = sum(len(key) + len(value or b"") for key, value in changes.items()) < 1 << 18
        packed = pack(changes) if is_small else await asyncio.to_thread(pack, changes)
        entry.size, entry.sha256 = len(packed), hashlib.sha256(packed).digest()
        if len(packed) <= _MAX_INLINE_BYTES:
            entry.packed = packed
            return
        starts = range(0, len(packed), MAX_REQUEST_BYTES)
        entry.folder, entry.parts = folder.removeprefix(self.prefix), len(starts)
        for key, start in zip(self.part_keys(entry), starts, strict=True):
            part = put(key, packed[start : start + MAX_REQUEST_BYTES])
            if not (await self._client.transact([part], when, large=True)).succeeded:
                return

    async def read(self, entry: Entry, key: str, at: int) -> dict[str, bytes | None]:
        parts = [entry.packed]
        for part in self.part_keys(entry):
            parts += (await self._client.transact([get(part, at=at)], large=True)).found.values()
        packed = b"".join(parts)
        if hashlib.sha256(packed).digest() != entry.sha256:
            raise self.damaged(key, "its checksum is wrong")
        try:
            return await asyncio.to_thread(unpack, packed) if entry.parts else unpack(packed)
        except ValueError as error:
            raise self.damaged(key, str(error)) from error

    def part_keys(self, entry: Entry) -> list[str]:
        return [f"{self.prefix}{entry.folder}{number}" for number in range(entry.parts)]

    def damaged(self, key: str, finding: str) -> StoreError:
        return StoreError(
            f"{key} in etcd is damaged ({finding}): run `ripstop restore` with another "
            "--etcd-prefix, and start the controllers with that"
        )

    def _parse(self, kind: type[Record], key: str, value: bytes) -> Record:
        try:
            return kind.FromString(value)
        except DecodeError as error:
            raise self.damaged(key, "it cannot be decoded") from error
