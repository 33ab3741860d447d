"""The trial: at most one change that undoes itself unless it is confirmed in time."""

from ripstop.controller.replica import Transaction
from ripstop.controller.store import Batch
from ripstop.messages.feed_pb2 import Trial
from ripstop.messages.records_pb2 import TrialRecord
from ripstop.plumbing.clock import now_ms

KEY = "trial"


class Trials:
    def __init__(self) -> None:
        self._record: TrialRecord | None = None
        self.last_change = 0

    def on_batch(self, batch: Batch, *, reloaded: bool) -> None:
        if KEY in batch.changes:
            value = batch.changes[KEY]
            self._record = None if value is None else TrialRecord.FromString(value)
        if KEY in batch.changes or reloaded:
            self.last_change = batch.revision

    @property
    def current(self) -> Trial | None:
        if self._record is None:
            return None
        remaining = max(0, self._record.deadline_ms - now_ms())
        return Trial(revision=self._record.revision, remaining_ms=remaining)

    def begin(self, txn: Transaction, duration_ms: int) -> None:
        record = TrialRecord(revision=txn.revision, deadline_ms=now_ms() + duration_ms)
        txn.changes[KEY] = record.SerializeToString()

    def end(self, txn: Transaction) -> None:
        txn.changes[KEY] = None
