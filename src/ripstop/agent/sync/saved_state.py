"""The host's share on disk, so that it is enforced after a reboot before any controller answers.

It is kept twice. A copy is good unless it is damaged, or marked as lacking a change that was
enforced. The newest good copy counts, and the other is made again from it.
"""

import logging
import math
import os
import sqlite3
from collections.abc import Sequence
from contextlib import suppress

from ripstop.agent.sync.state_file import StateFile, fold
from ripstop.agent.sync.state_folder import Copy, StateFolder, set_mark
from ripstop.database import Damaged, DatabaseError, set_aside
from ripstop.host.protection import closes_anything, failsafes_only, policed_directions
from ripstop.messages.bans import BAN
from ripstop.messages.dataplane_pb2 import ToDataplane
from ripstop.messages.items import is_removal, key_of
from ripstop.messages.saved_pb2 import Position

log = logging.getLogger(__name__)


class SavedState:
    """Opening raises `DatabaseError`, unless `read_only`: that changes no file, and always works.

    Methods block, and raise `sqlite3.Error`.
    """

    def __init__(self, folder: StateFolder, *, read_only: bool = False) -> None:
        self._copies = folder.copies
        self._marks = folder.protected_marks
        self._denies_mark = folder.denies
        self._read_only = read_only
        self._files: dict[Copy, StateFile] = {}
        self.faults: list[str] = []
        """What was wrong with the copies at opening."""
        self.problem = ""
        """Why there is only one copy now."""
        first, second = self._copies
        good = [first] if self._load(first) else []
        # State that 0.1.0 wrote has neither marks nor settings, so it may have been protecting.
        is_unknown = bool(self.faults) and folder.read_settings() is None
        good += [second] if self._load(second) else []
        best = max(good, key=lambda copy: self._files[copy].generation or math.inf, default=None)
        self._current = [best] if best else []
        self.is_lost = not best and (folder.is_marked_protected() or is_unknown)
        """The host was protected, and no good copy says how."""
        self._unsaved = failsafes_only() if self.is_lost else None
        self._hosts: dict[bytes, ToDataplane] = {}
        self._bans: set[str] = set()
        self._note_protection(self.messages())
        if not read_only:
            self._mark_protection()
            self._make_copies_equal()

    @property
    def is_protecting(self) -> bool:
        return bool(policed_directions(list(self._hosts.values())))

    def position(self) -> Position | None:
        """None if there is no good copy."""
        return self._files[self._current[0]].position if self._current else None

    def messages(self, *, fallback: bool = False) -> list[ToDataplane]:
        """Also those that are enforced and could not be saved."""
        if self._unsaved is not None and not fallback:
            return self._unsaved
        return self._files[self._current[0]].messages(fallback=fallback) if self._current else []

    def save(
        self,
        updates: Sequence[ToDataplane],
        position: Position,
        *,
        replace: bool = False,
        keep_fallback: bool = False,
    ) -> None:
        """All or nothing. `keep_fallback` first copies what is there."""
        if self._read_only:
            return
        before = self.position() or Position()
        begins_trial = position.trial.revision not in (0, before.trial.revision)
        if not self._current and keep_fallback and self._unsaved:
            self.save(self._unsaved, Position(), replace=True)
        saved, errors = [], []
        for copy in self._current or self._copies[:1]:
            try:
                self._files[copy].save(updates, position, replace, keep_fallback)
                saved.append(copy)
            except sqlite3.Error as error:
                errors.append(error)
        if not saved and begins_trial:
            raise errors[0]  # It will not be enforced either.
        self._note_protection(updates, replace)
        self._mark_protection()
        if not saved:
            self._note_unsaved(updates, position, replace)
            raise errors[0]
        self._current, self._unsaved, self.is_lost = saved, None, False
        self._make_copies_equal()

    def sync(self) -> None:
        for copy in self._current:
            self._files[copy].sync()

    def close(self) -> None:
        for file in self._files.values():
            file.close()

    def _load(self, copy: Copy) -> bool:
        """Whether it is good."""
        if self._read_only and not os.path.lexists(copy.state):
            return False
        try:
            file = self._open(copy)
        except DatabaseError as error:
            if copy == self._copies[0] and not self._read_only:
                raise
            self.faults.append(str(error))
            return False
        if os.path.lexists(copy.behind):
            self.faults.append(f"{copy.state} lacks a change that could not be saved")
            return False
        return file.position is not None

    def _open(self, copy: Copy) -> StateFile:
        if copy not in self._files:
            try:
                self._files[copy] = StateFile(copy.state, read_only=self._read_only)
            except Damaged as error:
                if self._read_only:
                    raise
                self.faults.append(str(error))
                log.error("%s; moved it to %s", error.finding, set_aside(copy.state))
                self._files[copy] = StateFile(copy.state)
        return self._files[copy]

    def _make_copies_equal(self) -> None:
        if not self._current:
            return
        best = self._files[self._current[0]]
        problem = ""
        for copy in self._copies:
            try:
                if best.generation is None:
                    best.reseal(max(each.generation or 0 for each in self._files.values()) + 1)
                if copy not in self._current:
                    file = self._open(copy)
                    is_same = (file.generation, file.position) == (best.generation, best.position)
                    if not is_same or os.path.lexists(copy.behind):
                        file.copy_from(best)
                    self._current.append(copy)
                set_mark(copy.behind, False)
            except (sqlite3.Error, DatabaseError, OSError) as error:
                problem = f"cannot keep a second copy of the state in {copy.state}: {error}"
                if copy not in self._current:
                    self._mark_behind(copy)
        if problem and not self.problem:
            log.error("%s", problem)
        self.problem = problem

    def _note_unsaved(
        self, updates: Sequence[ToDataplane], position: Position, replace: bool
    ) -> None:
        """A restart must not go back to what the disk has, unless that is just the same."""
        on_disk = fold(self._files[self._current[0]].messages()) if self._current else []
        self._unsaved = fold(updates if replace else [*self.messages(), *updates])
        if self._unsaved != on_disk or position.trial != (self.position() or position).trial:
            for copy in self._copies:
                self._mark_behind(copy)

    def _mark_behind(self, copy: Copy) -> None:
        with suppress(OSError):
            set_mark(copy.behind, True)

    def _note_protection(self, updates: Sequence[ToDataplane], replace: bool = False) -> None:
        hosts = {} if replace else dict(self._hosts)
        if replace:
            self._bans.clear()
        for update in updates:
            if update.ipset_update.id.startswith(BAN):
                self._bans.add(update.ipset_update.id)
            self._bans.discard(update.ipset_remove.id)
            if (update.WhichOneof("payload") or "").startswith("host_endpoint"):
                hosts[key_of(update)] = update
        self._hosts = {key: host for key, host in hosts.items() if not is_removal(host)}

    def _mark_protection(self) -> None:
        denies = bool(self._bans) or closes_anything(list(self._hosts.values()))
        with suppress(OSError):
            set_mark(self._denies_mark, denies)
        for mark in self._marks:
            with suppress(OSError):
                set_mark(mark, self.is_protecting)
