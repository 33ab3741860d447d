"""The audit log: who changed what, with the previous documents for rollback.

A previous document may be kept as its difference from the next version, which is the previous
document in the next record that has its key, or else the present one. So a write that changes a
document and leaves no record, as when Kubernetes takes it over, must renew that difference.
"""

import asyncio
from bisect import bisect_right, insort
from collections.abc import Collection, Iterable
from contextlib import suppress

from ripstop.controller import differences
from ripstop.controller.catalog import object_key
from ripstop.controller.differences import as_difference, is_difference, restored
from ripstop.controller.replica import Replica, Transaction
from ripstop.controller.store import Batch, Unavailable
from ripstop.controller.trials import KEY as TRIAL
from ripstop.messages.admin_pb2 import HistoryEntry, WriteOptions
from ripstop.messages.records_pb2 import HistoryRecord, ObjectRecord
from ripstop.plumbing.clock import now_ms
from ripstop.protocols.errors import Refused

PREFIX = "history/"
MAX_CHANGES = 1000
"""As many changes of nothing but Bans are kept besides, so that those push no others out."""
_MAX_BYTES_SHORTENED_AT_ONCE = 2 << 20
_RETRY_SECONDS = 1.0


def new_record(txn: Transaction, caller: str, options: WriteOptions, action: str) -> HistoryRecord:
    entry = HistoryEntry(
        revision=txn.revision, time_ms=now_ms(), caller=caller, user=options.user, action=action
    )
    return HistoryRecord(entry=entry, request_id=options.request_id)


def _is_of_bans(record: HistoryRecord) -> bool:
    return {each.key.kind for each in record.entry.changes} == {"Ban"}


def _long_keys(record: HistoryRecord) -> list[str]:
    """Those that may be worth a difference. Not a Ban's, whose next record may go first."""
    if record.is_shortened:
        return []
    return [
        key
        for key, text in record.previous.items()
        if len(text) >= differences.MIN_DOCUMENT_SIZE
        and not is_difference(text)
        and object_key(key).kind != "Ban"
    ]


def _shortened(record: HistoryRecord, later: dict[str, str]) -> bytes:
    for key, text in later.items():
        record.previous[key] = as_difference(record.previous[key], text)
    record.is_shortened = True
    return record.SerializeToString()


def _document(stored: bytes | None) -> str:
    return ObjectRecord.FromString(stored or b"").document


class History:
    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self._request_ids: dict[int, bytes] = {}
        self._revisions: dict[bytes, int] = {}
        self._of_bans: list[int] = []
        self._others: list[int] = []
        self._differences: dict[int, list[str]] = {}
        self._with_difference: dict[str, set[int]] = {}
        self._long: set[int] = set()
        self._may_shorten = asyncio.Event()

    def on_batch(self, batch: Batch, *, reloaded: bool) -> None:
        for key, value in batch.changes.items():
            if not key.startswith(PREFIX):
                continue
            revision = int(key.removeprefix(PREFIX))
            if revision in self._request_ids:
                self._forget(revision)
            if value is not None:
                self._note(revision, HistoryRecord.FromString(value))
        if self._long and self._replica.get(TRIAL) is None:
            self._may_shorten.set()

    def _note(self, revision: int, record: HistoryRecord) -> None:
        self._request_ids[revision] = record.request_id
        self._revisions[record.request_id] = revision
        insort(self._of_bans if _is_of_bans(record) else self._others, revision)
        if keys := [key for key, text in record.previous.items() if is_difference(text)]:
            self._differences[revision] = keys
            for key in keys:
                self._with_difference.setdefault(key, set()).add(revision)
        if _long_keys(record):
            self._long.add(revision)

    def _forget(self, revision: int) -> None:
        self._revisions.pop(self._request_ids.pop(revision), None)
        (self._others if revision in self._others else self._of_bans).remove(revision)
        for key in self._differences.pop(revision, ()):
            self._with_difference[key].remove(revision)
            if not self._with_difference[key]:
                del self._with_difference[key]
        self._long.discard(revision)

    @property
    def newest(self) -> int:
        return max(self._request_ids, default=0)

    def append(self, txn: Transaction, record: HistoryRecord) -> None:
        txn.changes[f"{PREFIX}{txn.revision}"] = record.SerializeToString()
        alike = self._of_bans if _is_of_bans(record) else self._others
        if len(alike) >= MAX_CHANGES:
            txn.changes[f"{PREFIX}{alike[0]}"] = None

    def before_commit(self, txn: Transaction) -> None:
        """It must come after every hook that changes objects."""
        key = f"{PREFIX}{txn.revision}"
        record = HistoryRecord.FromString(txn.changes.get(key) or b"")
        for stored in self._with_difference.keys() & txn.changes.keys():
            if stored not in record.previous:
                self._renew_difference(txn, stored)
        # A trial's stays whole while it is open, so that 0.1.0 could undo it too.
        if not txn.changes.get(TRIAL) and (long := _long_keys(record)):
            later = {each: _document(txn.changes[each]) for each in long}
            txn.changes[key] = _shortened(record, later)

    def _renew_difference(self, txn: Transaction, stored: str) -> None:
        revision = max(self._with_difference[stored])
        key = f"{PREFIX}{revision}"
        value = txn.changes.get(key, self._replica.get(key))
        if value is None or any(stored in self.read(r).previous for r in self.since(revision)):
            return
        record = HistoryRecord.FromString(value)
        with suppress(ValueError):  # a rollback will say that it is lost
            earlier = restored(_document(self._replica.get(stored)), [record.previous[stored]])
            record.previous[stored] = as_difference(earlier, _document(txn.changes[stored]))
            txn.changes[key] = record.SerializeToString()

    async def shorten(self) -> None:
        """The records that 0.1.0 wrote, and those of past trials. Every controller runs this."""
        while True:
            await self._may_shorten.wait()
            self._may_shorten.clear()
            try:
                await self._replica.write(self._shorten_oldest)
            except Unavailable:
                await asyncio.sleep(_RETRY_SECONDS)
                self._may_shorten.set()

    def _shorten_oldest(self, txn: Transaction) -> None:
        size = 0
        for revision in sorted(self._long) if self._replica.get(TRIAL) is None else ():
            record = self.read(revision)
            size += record.ByteSize()
            later: dict[str, str] = {}
            with suppress(Refused):
                later = self._documents(self.since(revision), _long_keys(record))
            txn.changes[f"{PREFIX}{revision}"] = _shortened(record, later)
            if size >= _MAX_BYTES_SHORTENED_AT_ONCE:
                break

    def find_request(self, request_id: bytes) -> HistoryRecord | None:
        revision = self._revisions.get(request_id) if request_id else None
        return None if revision is None else self.read(revision)

    def latest(self, count: int) -> list[HistoryRecord]:
        """Oldest first; 0 for all."""
        return [self.read(revision) for revision in sorted(self._request_ids)[-count:]]

    def since(self, revision: int) -> list[int]:
        kept = sorted(self._others + self._of_bans)
        return kept[bisect_right(kept, revision) :]

    def documents_at(self, revision: int) -> dict[str, str]:
        """The documents at that revision of all keys changed since; empty if one did not exist.

        Changes of nothing but Bans are left out, unless all of those since then are kept.
        """
        if revision > self._replica.revision:
            raise Refused(
                f"there is no revision {revision}; the newest is {self._replica.revision}"
            )
        kept = self._others
        if len(kept) >= MAX_CHANGES and revision < kept[0] - 1:
            raise Refused(
                f"revision {revision} is too old: the history keeps {MAX_CHANGES} changes, "
                f"back to revision {kept[0] - 1}. Apply your files of that time with --prune"
            )
        if len(self._of_bans) < MAX_CHANGES or revision >= self._of_bans[0] - 1:
            return self._documents(self.since(revision))
        return self._documents(kept[bisect_right(kept, revision) :])

    def _documents(self, revisions: Iterable[int], keys: Collection[str] = ()) -> dict[str, str]:
        """As they were before the first of those records: of these keys, or of all in them."""
        whole: dict[str, str] = {}
        steps: dict[str, list[str]] = {key: [] for key in keys}
        for revision in revisions:
            previous = self.read(revision).previous
            for key in [each for each in keys or previous if each in previous]:
                if key not in whole and is_difference(text := previous[key]):
                    steps.setdefault(key, []).append(text)
                elif key not in whole:
                    whole[key] = text
            if keys and len(whole) == len(keys):
                break
        for key, oldest_first in steps.items():
            later = whole[key] if key in whole else _document(self._replica.get(key))
            try:
                whole[key] = restored(later, oldest_first[::-1])
            except ValueError as error:
                raise Refused(
                    f"the history cannot give that version of {object_key(key)}, which an earlier "
                    "release of Ripstop has since rewritten; apply your files of that time"
                ) from error
        return whole

    def read(self, revision: int) -> HistoryRecord:
        return HistoryRecord.FromString(self._replica.get(f"{PREFIX}{revision}") or b"")
