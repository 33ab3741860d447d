"""Keeps one family's two banks equal to a ruleset, never writing to the one that packets use."""

import re

from ripstop.host.marks import Marks
from ripstop.kernel.firewall.grace import GracePeriod
from ripstop.kernel.firewall.tables import SET, Content, Part, Tables
from ripstop.rules.bank_switch import FIRST_HOOKS, SWITCHES, USE_B, Bank, frame, hooks_in_use
from ripstop.rules.form import Chain, Hook
from ripstop.rules.ruleset import ABSENT, Changes, Ruleset

_FRAME = ""
_NAMED_IN_A_FINDING = 3


def _switched_on(found: dict[Part, Content]) -> set[str]:
    return {switch for switch in SWITCHES if found.get(Part(SET, switch))}


def _active(on: set[str]) -> Bank:
    if Bank.B.stamp in on or Bank.A.stamp in on:
        return Bank.B if Bank.B.stamp in on else Bank.A
    return Bank.B if USE_B in on else Bank.A


def _prefix(name: str) -> str:
    return name[:2] if name[:2] in (Bank.A, Bank.B) else _FRAME


def is_enforcing(tables: Tables) -> bool:
    """Whether rules of ours, of whatever age, stand in the way of forwarded packets."""
    found = tables.read()
    filled = {part.name for part, content in found.items() if part.kind != SET and content}
    return {Hook.FORWARD.value, _active(_switched_on(found)) + Hook.FORWARD} <= filled


def listing(tables: Tables) -> str:
    """The active bank, in a form that does not depend on how it came to be."""
    found = tables.read()
    bank = _active(_switched_on(found))
    lines = []
    for part, content in sorted(found.items()):
        if _prefix(part.name) == bank:
            entries = [re.sub(rf"(?<= '){bank}", "", repr(entry)) for entry in content]
            lines.append(f"IPv{tables.family} {part.kind} {part.name[2:]}")
            lines += [f"  {entry}" for entry in (sorted(entries) if part.kind == SET else entries)]
    return "".join(f"{line}\n" for line in lines)


class Banks:
    """A change takes `prepare`, then `switch`, and at leisure `settle`; see `rules.frame`."""

    def __init__(self, tables: Tables, ruleset: Ruleset, marks: Marks, grace: GracePeriod) -> None:
        self._tables = tables
        self._ruleset = ruleset
        self._marks = marks
        self._grace = grace
        self._behind: dict[str, Changes] = {bank: Changes() for bank in Bank}
        self._on: set[str] = set()
        self._hooks: set[Hook] = set()
        self._frame = Ruleset(ruleset.family)
        self._frame_behind = Changes()
        self._is_known = False
        self.findings: list[str] = []
        """What was found wrong in the kernel; for the caller to empty."""

    @property
    def unsettled(self) -> bool:
        is_stamping = bool(self._on - {USE_B})
        if is_stamping or self._tables.expiring.names != self._ruleset.expiring:
            return True
        return any(self._behind.values()) or self._hooks != self._needed_hooks()

    def note(self, changes: Changes) -> None:
        for behind in self._behind.values():
            behind.extend(changes)

    def distrust(self) -> None:
        self._is_known = False

    def check(self) -> None:
        if self._tables.may_be_disturbed():
            self.distrust()

    def prepare(self) -> None:
        if not self._is_known:
            self._audit()
        self._tables.expiring.provide(self._ruleset.expiring)
        if self._behind[_active(self._on)]:
            self._catch_up()
        self._write_frame(self._hooks | self._needed_hooks())

    def switch(self) -> None:
        active = _active(self._on)
        if not self._behind[active]:
            return
        if self._behind[active].spans_hooks:
            self._set(active.other.stamp, True)
        else:
            self._set(USE_B, active.other is Bank.B)
        self._grace.start()

    def settle(self) -> None:
        if self.unsettled:
            self._catch_up()
            self._write_frame(self._needed_hooks())
            self._tables.expiring.keep_only(self._ruleset.expiring)

    def _catch_up(self) -> None:
        self._grace.wait()
        active = _active(self._on)
        self._set(USE_B, active is Bank.B)
        for bank in (active.other, active):
            self._set(bank.stamp, False)
        if self._behind[active.other]:
            self._tables.write(active.other, self._ruleset, self._behind[active.other])
        self._behind[active.other] = Changes()

    def _set(self, switch: str, on: bool) -> None:
        if on != (switch in self._on):
            self._frame.assign(switch, True, None if on else ABSENT)
            self._tables.write(_FRAME, self._frame, self._frame.take_changes())
            self._on ^= {switch}

    def _needed_hooks(self) -> set[Hook]:
        return {*FIRST_HOOKS, *hooks_in_use(self._ruleset)}

    def _write_frame(self, hooks: set[Hook]) -> None:
        changes = self._frame_behind
        if hooks != self._hooks:
            changes.items.update(hook.value for hook in hooks ^ self._hooks)
            self._build_frame(hooks)
        if not changes:
            return
        for bank in Bank:
            self._give_entries(bank)
        self._tables.write(_FRAME, self._frame, changes)
        self._frame_behind = Changes()

    def _build_frame(self, hooks: set[Hook]) -> None:
        self._hooks = hooks
        self._frame = frame(self._ruleset.family, self._marks, hooks, self._on)
        self._frame.take_changes()

    def _give_entries(self, bank: Bank) -> None:
        """The frame names both banks' chains, also when one bank is yet to be written."""
        empty = Ruleset(self._ruleset.family)
        for hook in self._hooks:
            if bank + hook not in self._tables.present:
                empty.put(hook.value, Chain(hook.stage, ()))
        if empty.items:
            self._tables.write(bank, empty, empty.take_changes())

    def _audit(self) -> None:
        found = self._tables.read()
        if self._tables.prepare():
            self._found("the tables or their counters")
        if self._tables.expiring.audit(self._tables.expiring_found):
            self._found("the addresses that domains resolved to")
        self._on = _switched_on(found)
        self._build_frame({hook for hook in Hook if hook in self._tables.present})
        self._build_frame(self._hooks | self._needed_hooks())
        self._frame_behind = self._compare(found, _FRAME, self._frame)
        self._behind = {bank: self._compare(found, bank, self._ruleset) for bank in Bank}
        # A switch may have been thrown just now, by us in an earlier life.
        self._grace.start()
        self._is_known = True

    def _found(self, what: str) -> None:
        if (finding := f"IPv{self._ruleset.family}: {what}") not in self.findings:
            self.findings.append(finding)

    def _compare(self, found: dict[Part, Content], prefix: str, ruleset: Ruleset) -> Changes:
        present = self._tables.present
        wrong = {owner.removeprefix(prefix) for owner in present if _prefix(owner) == prefix}
        wrong -= ruleset.items.keys()
        for name, item in ruleset.items.items():
            parts = {part: found[part] for part in present.get(prefix + name, ())}
            if not parts or parts != dict(self._tables.expected(prefix, name, item)):
                wrong.add(name)
        unwritten = self._behind.get(prefix, self._frame_behind)
        if drifted := sorted(wrong - unwritten.items - unwritten.elements.keys()):
            names = ", ".join(prefix + name for name in drifted[:_NAMED_IN_A_FINDING])
            more = len(drifted) - _NAMED_IN_A_FINDING
            self._found(names + f" and {more} more" * (more > 0))
        return Changes(wrong, spans_hooks=bool(wrong))
