"""The trial: at most one change that undoes itself unless it is confirmed in time.

Each controller counts the time down on its own boot clock. The time of day is asked only once, by
one that finds the trial already open and cannot read the mark of its beginning.
"""

from ripstop.controller.replica import Transaction
from ripstop.controller.store import Batch
from ripstop.messages.feed_pb2 import Trial
from ripstop.messages.records_pb2 import TrialRecord
from ripstop.plumbing.boot_clock import boot_ms, end_of, mark, read_mark
from ripstop.plumbing.clock import now_ms

KEY = "trial"
# How far another controller's clock may be ahead before it is taken to be wrong.
_MAX_SKEW_MS = 2000


class Trials:
    def __init__(self) -> None:
        self._record: TrialRecord | None = None
        self._ends_ms = 0
        self.last_change = 0

    def on_batch(self, batch: Batch, *, reloaded: bool) -> None:
        if KEY in batch.changes:
            value = batch.changes[KEY]
            self._record = None if value is None else TrialRecord.FromString(value)
            if self._record is not None:
                self._ends_ms = _end_of(self._record, just_begun=not reloaded)
        if KEY in batch.changes or reloaded:
            self.last_change = batch.revision

    @property
    def current(self) -> Trial | None:
        if self._record is None:
            return None
        remaining = max(0, self._ends_ms - boot_ms())
        return Trial(revision=self._record.revision, remaining_ms=remaining)

    def begin(self, txn: Transaction, duration_ms: int) -> None:
        record = TrialRecord(
            revision=txn.revision,
            deadline_ms=now_ms() + duration_ms,
            duration_ms=duration_ms,
            began=mark(),
        )
        txn.changes[KEY] = record.SerializeToString()

    def end(self, txn: Transaction) -> None:
        txn.changes[KEY] = None


def _end_of(record: TrialRecord, *, just_begun: bool) -> int:
    """On the boot clock. A clock that says the trial has not begun yet ends it."""
    if read_mark(record.began) is None:
        remaining = record.deadline_ms - now_ms()
        if not record.duration_ms:  # format 1
            return boot_ms() + remaining
        if just_begun:
            return boot_ms() + record.duration_ms
        if remaining > record.duration_ms + _MAX_SKEW_MS:
            return 0
    return end_of(record.began, record.duration_ms, record.deadline_ms)
