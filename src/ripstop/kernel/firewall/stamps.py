"""Counts one family's generations, and takes old stamps off connections before a number is reused.

The numbers go round in two halves. Before a half is entered, its stamps are cleared; only
connections that have been idle for a whole half still have one.
"""

import logging
import socket

from ripstop.host.marks import Marks
from ripstop.kernel.conntrack import Conntrack
from ripstop.kernel.firewall.tables import Content, Part
from ripstop.rules.bank_switch import Bank
from ripstop.rules.form import Stage
from ripstop.rules.generations import STAMP, read_generation, set_generation
from ripstop.rules.ruleset import Ruleset

_log = logging.getLogger(__name__)


class Stamps:
    def __init__(self, ruleset: Ruleset, marks: Marks, conntrack: Conntrack) -> None:
        self._ruleset = ruleset
        self._marks = marks
        self._bits = marks.connection
        self._conntrack = conntrack
        self._in_force: int | None = None
        self._may_be_foreign = False
        """Rules whose generation we do not know may have stamped connections."""
        self._is_clearing_due = False

    def adopt(self, found: dict[Part, Content], active: Bank) -> None:
        """Goes on from the kernel's generation, so that a restart alone changes nothing."""
        if STAMP[Stage.FILTER] in self._ruleset:
            name = active + STAMP[Stage.FILTER]
            number = read_generation(c for part in found if part.name == name for c in found[part])
            self._in_force = None if number is None else number % self._bits.generations
            self._may_be_foreign |= number is None
            set_generation(self._ruleset, self._marks, self._in_force or 0)

    def advance(self) -> None:
        """Gives the ruleset the generation that follows the one in force."""
        if STAMP[Stage.FILTER] not in self._ruleset:
            return
        if self._in_force is None:
            self._clear(self._bits.stamped, self._bits.stamped)
        else:
            self._clear_ahead(self._in_force + 1)
            set_generation(self._ruleset, self._marks, self._next(self._in_force))

    def switched(self) -> None:
        self._in_force = self._ruleset.generation
        self._is_clearing_due = STAMP[Stage.FILTER] in self._ruleset

    def settle(self) -> None:
        """Once no earlier rules are left to stamp anything."""
        if self._is_clearing_due:
            if self._may_be_foreign:
                self._clear(self._bits.stamped, self._bits.stamped)
            self._clear_ahead(self._ruleset.generation + 1)  # So the next change need not wait.
            self._is_clearing_due = self._may_be_foreign = False

    def _next(self, generation: int) -> int:
        return (generation + 1) % self._bits.generations

    def _clear_ahead(self, generation: int) -> None:
        half = self._bits.generations // 2
        if generation % half == 0:
            self._clear(self._bits.stamp(generation), self._bits.stamp(half))

    def _clear(self, value: int, mask: int) -> None:
        family = socket.AF_INET if self._ruleset.family == 4 else socket.AF_INET6
        try:
            self._conntrack.clear_marks(family, value, mask, self._bits.stamp_mask)
        except OSError as error:  # New connections matter more, so the change goes ahead.
            _log.error("idle connections may outlive a deny: cannot clear their marks: %s", error)
