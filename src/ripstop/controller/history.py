"""The audit log: who changed what, with the previous documents for rollback."""

from ripstop.controller.differences import is_difference, restored
from ripstop.controller.replica import Replica, Transaction
from ripstop.controller.store import Batch
from ripstop.messages.admin_pb2 import HistoryEntry, WriteOptions
from ripstop.messages.records_pb2 import HistoryRecord, ObjectRecord
from ripstop.plumbing.clock import now_ms
from ripstop.protocols.errors import Refused

PREFIX = "history/"
MAX_CHANGES = 1000
"""As many changes of nothing but Bans are kept besides, so that those push no others out."""


def new_record(txn: Transaction, caller: str, options: WriteOptions, action: str) -> HistoryRecord:
    entry = HistoryEntry(
        revision=txn.revision, time_ms=now_ms(), caller=caller, user=options.user, action=action
    )
    return HistoryRecord(entry=entry, request_id=options.request_id)


def _is_of_bans(record: HistoryRecord) -> bool:
    return {each.key.kind for each in record.entry.changes} == {"Ban"}


class History:
    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self._request_ids: dict[int, bytes] = {}
        self._revisions: dict[bytes, int] = {}
        self._of_bans: set[int] = set()

    def on_batch(self, batch: Batch, *, reloaded: bool) -> None:
        for key, value in batch.changes.items():
            if not key.startswith(PREFIX):
                continue
            revision = int(key.removeprefix(PREFIX))
            self._revisions.pop(self._request_ids.pop(revision, b""), None)
            self._of_bans.discard(revision)
            if value is not None:
                record = HistoryRecord.FromString(value)
                self._request_ids[revision] = record.request_id
                self._revisions[record.request_id] = revision
                if _is_of_bans(record):
                    self._of_bans.add(revision)

    @property
    def newest(self) -> int:
        return max(self._request_ids, default=0)

    def append(self, txn: Transaction, record: HistoryRecord) -> None:
        txn.changes[f"{PREFIX}{txn.revision}"] = record.SerializeToString()
        alike = self._of_bans if _is_of_bans(record) else self._request_ids.keys() - self._of_bans
        if len(alike) >= MAX_CHANGES:
            txn.changes[f"{PREFIX}{min(alike)}"] = None

    def find_request(self, request_id: bytes) -> HistoryRecord | None:
        revision = self._revisions.get(request_id) if request_id else None
        return None if revision is None else self.read(revision)

    def latest(self, count: int) -> list[HistoryRecord]:
        """Oldest first; 0 for all."""
        return [self.read(revision) for revision in sorted(self._request_ids)[-count:]]

    def since(self, revision: int) -> list[int]:
        return [each for each in self._request_ids if each > revision]

    def documents_at(self, revision: int) -> dict[str, str]:
        """The documents at that revision of all keys changed since; empty if one did not exist.

        Changes of nothing but Bans are left out, unless all of those since then are kept.
        """
        if revision > self._replica.revision:
            raise Refused(
                f"there is no revision {revision}; the newest is {self._replica.revision}"
            )
        kept = sorted(self._request_ids.keys() - self._of_bans, reverse=True)
        if len(kept) >= MAX_CHANGES and revision < kept[-1] - 1:
            raise Refused(
                f"revision {revision} is too old: the history keeps {MAX_CHANGES} changes, "
                f"back to revision {kept[-1] - 1}. Apply your files of that time with --prune"
            )
        if len(self._of_bans) < MAX_CHANGES or revision >= min(self._of_bans) - 1:
            kept = sorted(self._request_ids, reverse=True)
        documents: dict[str, str] = {}
        differences: dict[str, list[str]] = {}
        for later in (each for each in kept if each > revision):
            for key, text in self.read(later).previous.items():
                if is_difference(text):
                    differences.setdefault(key, []).append(text)
                else:
                    documents[key] = text
                    differences.pop(key, None)
        for key, steps in differences.items():
            present = ObjectRecord.FromString(self._replica.get(key) or b"").document
            documents[key] = restored(documents.get(key, present), steps)
        return documents

    def read(self, revision: int) -> HistoryRecord:
        return HistoryRecord.FromString(self._replica.get(f"{PREFIX}{revision}") or b"")
