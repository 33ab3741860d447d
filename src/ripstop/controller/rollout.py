"""Operators' writes: apply, rollback, and confirming or undoing a trial.

Each is checked as a whole and becomes one revision, or changes nothing. The same revision stores a
history record with the previous documents, for rollback, and the request's id, so that a retried
request gets the first answer. A trial is a change that is undone unless it is confirmed in time.
A change that shuts everybody who is logged in out of a host is a trial unasked.
While one is open, all edits but bans are refused, so undoing it is a rollback of its own objects.
"""

import asyncio
import logging
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from ripstop.controller.catalog import APPLIED, Catalog, Parsed, key_from, object_key
from ripstop.controller.edits import Edit
from ripstop.controller.history import MAX_CHANGES, History, new_record
from ripstop.controller.lock_outs import LockOutGuard
from ripstop.controller.protection import Protection
from ripstop.controller.replica import Replica, Transaction
from ripstop.controller.store import Unavailable
from ripstop.controller.trials import Trials
from ripstop.manifests import ManifestError
from ripstop.messages import admin_pb2 as pb
from ripstop.messages.records_pb2 import HistoryRecord
from ripstop.plumbing.clock import now_ms
from ripstop.policy.bans import BAN_KINDS, BY_COMMAND, Ban
from ripstop.policy.base import Key
from ripstop.protocols.errors import Refused, TrialOpen

log = logging.getLogger(__name__)

FOLLOW = "take the files"
LOCK_OUT_TRIAL_MS = 60_000
_TRIAL_CHECK_SECONDS = 0.2
_MAX_INLINE_DOCUMENTS = 20
_MAX_TRIAL_MS = 24 * 3600 * 1000


@dataclass(frozen=True)
class _Write:
    caller: str
    options: pb.WriteOptions
    action: str


class Rollout:
    def __init__(
        self,
        replica: Replica,
        catalog: Catalog,
        history: History,
        trials: Trials,
        protection: Protection,
        lock_outs: LockOutGuard,
    ) -> None:
        self._replica = replica
        self._catalog = catalog
        self._history = history
        self._trials = trials
        self._protection = protection
        self.lock_outs = lock_outs
        self._checks: list[Callable[[Edit], Iterable[str]]] = [protection.check_edit]
        self.in_files: Callable[[], Collection[Key]] = frozenset
        """What `ripstop up` keeps equal to its files. Prune and rollback leave that alone."""

    def add_check(self, check: Callable[[Edit], Iterable[str]]) -> None:
        """It gives the reasons, if any, to refuse an edit."""
        self._checks.append(check)

    async def apply(self, caller: str, request: pb.ApplyRequest) -> pb.ApplyResponse:
        if len(request.documents) > _MAX_INLINE_DOCUMENTS:
            documents = await asyncio.to_thread(_parse, request.documents)
        else:
            documents = _parse(request.documents)

        def fill(edit: Edit) -> None:
            for document in documents:
                edit.put(document)
            for key in request.delete:
                edit.delete(key_from(key))
            if request.prune:
                applied = set(self._catalog.owned_by(APPLIED)).difference(self.in_files())
                objects = self._catalog.objects
                edit.prune([key for key in applied if objects[key].origin.file != BY_COMMAND])

        action = "apply --prune" if request.prune else "apply" if documents else "delete"
        return await self._change(_Write(caller, request.options, action), fill)

    async def follow(self, caller: str, fill: Callable[[Edit], None]) -> pb.ApplyResponse:
        """An edit that comes from the files of `ripstop up`."""
        return await self._change(_Write(caller, pb.WriteOptions(), FOLLOW), fill)

    async def rollback(self, caller: str, request: pb.RollbackRequest) -> pb.ApplyResponse:
        write = _Write(caller, request.options, f"rollback to {request.revision}")
        return await self._change(
            write, lambda edit: self._roll_back(edit, request.revision, self.in_files())
        )

    async def settle(self, caller: str, request: pb.SettleRequest) -> pb.ApplyResponse:
        def plan(txn: Transaction) -> pb.ApplyResponse:
            trial = self._trials.current
            if trial is None or request.revision not in (0, trial.revision):
                raise Refused(
                    "no such change awaits confirmation; `ripstop history` shows what became of it"
                )
            if request.keep and not trial.remaining_ms:
                raise Refused(
                    f"too late: revision {trial.revision} is being undone; apply it again"
                )
            followed = self._history.read(trial.revision).entry.action == FOLLOW
            edit = Edit(self._catalog, request.options, followed=followed)
            if not request.keep:
                since = map(object_key, self._history.documents_at(trial.revision))
                bans = {key for key in since if key.kind in BAN_KINDS}
                self._roll_back(edit, trial.revision - 1, bans - self._keys_of(trial.revision))
            self._trials.end(txn)
            action = f"{'confirm' if request.keep else 'undo'} {trial.revision}"
            return self._record(txn, edit, _Write(caller, request.options, action))

        return await self._write_once(request.options, plan)

    async def undo_expired_trials(self) -> None:
        """Every controller runs this; the store lets one of them through."""
        while True:
            await asyncio.sleep(_TRIAL_CHECK_SECONDS)
            trial = self._trials.current
            if trial is None or trial.remaining_ms:
                continue
            try:
                await self.settle("controller", pb.SettleRequest(revision=trial.revision))
                log.warning("revision %d was not confirmed in time, and is undone", trial.revision)
            except (Refused, Unavailable) as error:
                log.debug("did not undo revision %d: %s", trial.revision, error)

    async def _change(self, write: _Write, fill: Callable[[Edit], None]) -> pb.ApplyResponse:
        options = write.options
        if options.confirm_within_ms > _MAX_TRIAL_MS:
            raise Refused("--confirm-within can be at most 24h")
        await self.lock_outs.refresh()
        lock_outs: list[str] = []

        def plan(txn: Transaction) -> pb.ApplyResponse:
            edit = Edit(self._catalog, options, followed=write.action == FOLLOW)
            fill(edit)
            edit.check(problem for check in self._checks for problem in check(edit))
            lock_outs[:] = map(str, self.lock_outs.check(edit))
            if not options.dry_run:
                self._protection.mark(txn, edit.changes, options.unprotect)
            if options.dry_run or (edit.is_empty and not txn.changes):
                return pb.ApplyResponse(
                    revision=self._replica.revision,
                    changes=edit.describe(),
                    unchanged=edit.unchanged,
                    documents=[parsed.text for parsed in edit.changes.values() if parsed],
                )
            trial = self._trials.current
            if trial and (lock_outs or not self._may_pass(trial.revision, edit)):
                raise TrialOpen(
                    f"revision {trial.revision} awaits `ripstop confirm`, "
                    f"or undoes itself in {trial.remaining_ms / 1000:.0f} s"
                )
            if options.confirm_within_ms or lock_outs:
                self._trials.begin(txn, options.confirm_within_ms or LOCK_OUT_TRIAL_MS)
            return self._record(txn, edit, write)

        response = await self._write_once(options, plan)
        response.lock_outs.extend(lock_outs)
        if response.changes and (trial := self._trials.current) and not options.dry_run:
            if trial.revision == response.revision:
                response.confirm_within_ms = options.confirm_within_ms or LOCK_OUT_TRIAL_MS
            for lock_out in lock_outs:
                log.warning("revision %d needs `ripstop confirm`: %s", response.revision, lock_out)
        return response

    def _may_pass(self, trial: int, edit: Edit) -> bool:
        """Bans do not wait for a trial, unless they could spoil its undoing."""
        return (
            bool(edit.changes)
            and all(key.kind in BAN_KINDS for key in edit.changes)
            and not (edit.options.confirm_within_ms or edit.followed)
            # The history must go on holding the trial.
            and len(self._history.since(trial)) < MAX_CHANGES // 2
            and self._keys_of(trial).isdisjoint(edit.changes)
            and not self.lock_outs.bans_a_login(edit)
        )

    def _keys_of(self, revision: int) -> set[Key]:
        return {key_from(each.key) for each in self._history.read(revision).entry.changes}

    async def _write_once(
        self, options: pb.WriteOptions, plan: Callable[[Transaction], pb.ApplyResponse]
    ) -> pb.ApplyResponse:
        def plan_unless_done(txn: Transaction) -> pb.ApplyResponse:
            earlier = self._history.find_request(options.request_id)
            return _response(earlier) if earlier else plan(txn)

        response = await self._replica.write(plan_unless_done)
        await asyncio.sleep(0)  # The hosts' polls are answered first.
        if record := self._history.find_request(options.request_id):
            _log_change(record.entry)
        return response

    def _roll_back(self, edit: Edit, revision: int, spared: Collection[Key] = ()) -> None:
        edit.is_rollback = True
        for stored, text in self._history.documents_at(revision).items():
            if self._catalog.is_mirrored(object_key(stored)) or object_key(stored) in spared:
                continue
            old = _parse([text])[0] if text else None
            if old and not (isinstance(old.object, Ban) and old.object.has_ended(now_ms())):
                edit.put(replace(old, based_on=None))
            else:
                edit.delete(object_key(stored), missing_ok=True)

    def _record(self, txn: Transaction, edit: Edit, write: _Write) -> pb.ApplyResponse:
        record = new_record(txn, write.caller, write.options, write.action)
        record.entry.changes.extend(edit.describe())
        record.unchanged = edit.unchanged
        edit.add_to(txn, record)
        self._history.append(txn, record)
        return _response(record)


def _log_change(entry: pb.HistoryEntry) -> None:
    fields = {
        "revision": entry.revision,
        "action": entry.action,
        "caller": entry.caller,
        "changes": len(entry.changes),
    }
    log.info("revision %d: %s by %s, %d changed", *fields.values(), extra=fields)


def _response(record: HistoryRecord) -> pb.ApplyResponse:
    entry = record.entry
    return pb.ApplyResponse(
        revision=entry.revision, changes=entry.changes, unchanged=record.unchanged
    )


def _parse(texts: Iterable[str]) -> Sequence[Parsed]:
    documents, problems = [], []
    for text in texts:
        try:
            documents.append(Parsed.from_text(text))
        except ManifestError as error:
            problems.append(str(error))
    if problems:
        raise Refused("\n".join(problems))
    return documents
