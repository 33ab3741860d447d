"""Keeps one family's two banks equal to a ruleset, by double buffering.

Packets use the active bank. A change takes three steps: `prepare` writes it to the idle bank,
`switch` makes that bank the active one (see `rules.bank_switch`), and `settle`, which can wait,
brings the other bank up to date. If only members of sets change, `switch` does the writing too.
These always hold:

- A bank's rules are changed only while it is idle, and only after a grace period, in which the
  packets that were still in it have left. So a write may take many transactions, or fail half-way.
- Which bank is active is recorded in the kernel alone, so a new process can carry on at any step.
- `_pending` holds what each bank lacks. After a failure or another program's write it is not
  trusted, and `_resync` works it out again from what the kernel has.
- The base chains suit both the active bank and the one that is about to be, and the copies that
  their fast paths use are of the active bank, or empty.

If the active bank turns out to have been flushed, `resync` first puts the rules of
`rules.compiler.closed` in the base chains. They stay until `reopen`, which follows `switch`.
"""

from ripstop.host.marks import Marks
from ripstop.kernel.firewall.grace import GracePeriod
from ripstop.kernel.firewall.stamps import Stamps
from ripstop.kernel.firewall.tables import SET, Content, Part, Tables, Write
from ripstop.rules.bank_switch import SWITCHES, USE_B, Bank, Layout, base_chains
from ripstop.rules.compiler.closed import ClosedRules
from ripstop.rules.fast_path import copies
from ripstop.rules.form import Chain, Hook, Key, Set
from ripstop.rules.generations import STAMP
from ripstop.rules.optimiser.records import RECORD, Records
from ripstop.rules.ruleset import ABSENT, Changes, Ruleset

_BASE = ""
"""The prefix of the base chains and the switches, which are in neither bank."""
_MAX_NAMED = 3


def switched_on(found: dict[Part, Content]) -> set[str]:
    return {switch for switch in SWITCHES if found.get(Part(SET, switch))}


def active_bank(on: set[str]) -> Bank:
    if Bank.B.pin in on or Bank.A.pin in on:
        return Bank.B if Bank.B.pin in on else Bank.A
    return Bank.B if USE_B in on else Bank.A


def _prefix(name: str) -> str:
    return name[:2] if name[:2] in (Bank.A, Bank.B) else _BASE


def is_enforcing(tables: Tables) -> bool:
    """Whether rules of ours, of whatever age, filter forwarded packets."""
    found = tables.read()
    filled = {part.name for part, content in found.items() if part.kind != SET and content}
    return {Hook.FORWARD.value, active_bank(switched_on(found)) + Hook.FORWARD} <= filled


def search_records(tables: Tables) -> Records:
    """Of the active bank. They only save writes, so a failure is left for `resync` to meet."""
    try:
        found = tables.numbers((*SWITCHES, *(bank + RECORD for bank in Bank)))
    except OSError:
        return {}
    bank = active_bank({switch for switch in SWITCHES if found.get(switch)})
    return {name.removeprefix(bank): found[name] for name in found if name.startswith(bank)}


class Banks:
    def __init__(
        self, tables: Tables, ruleset: Ruleset, marks: Marks, grace: GracePeriod, stamps: Stamps
    ) -> None:
        self.stamps = stamps
        self._tables = tables
        self._ruleset = ruleset
        self._marks = marks
        self._grace = grace
        self._pending: dict[str, Changes] = {bank: Changes() for bank in Bank}
        self._on: set[str] = set()
        self._layout: Layout | None = None
        self._cheapest: Layout | None = None
        self._base = Ruleset(ruleset.family)
        self._base_pending = Changes()
        self._in_sync = False
        self._is_closed = False
        self.closed_rules: ClosedRules = {}
        self.drift: list[str] = []
        """What was found wrong in the kernel; for the caller to empty."""

    @property
    def unsettled(self) -> bool:
        is_pinning = bool(self._on - {USE_B})
        if is_pinning or self._tables.expiring.names != self._ruleset.expiring:
            return True
        return any(self._pending.values()) or self._layout != self._cheapest_layout()

    def add_changes(self, changes: Changes) -> None:
        for pending in self._pending.values():
            pending.extend(changes)
        if not changes.items.issubset(STAMP.values()):
            self._cheapest = None

    def invalidate(self) -> None:
        self._in_sync = False

    def check(self) -> None:
        if self._tables.may_be_disturbed():
            self.invalidate()

    def resync(self) -> None:
        """Comes before `prepare`. It reads the kernel only if that may not be as we left it."""
        if not self._in_sync:
            self._resync()

    def prepare(self) -> None:
        self._tables.expiring.ensure(self._ruleset.expiring)
        if self._pending[active_bank(self._on)]:
            self._grace.wait()
            self.stamps.advance()
            self.add_changes(self._ruleset.take_changes())
            self._end_pinning()
            if not self._is_written_with_switch():
                self._catch_up()
        layout = self._cheapest_layout()
        layout = layout.joined(self._layout or layout)
        self._lay_out(
            layout.pinning() if self._pending[active_bank(self._on)].spans_hooks else layout
        )
        self._write_base()

    def switch(self) -> None:
        active = active_bank(self._on)
        if not self._pending[active]:
            return
        if self._pending[active].spans_hooks:
            self._copy(None)
            self._set_switch(active.other.pin, True)
        else:
            self._copy(self._ruleset)
            rest = Write(active.other, self._ruleset, self._pending[active.other])
            self._set_switch(USE_B, active.other is Bank.B, *[rest] * bool(rest.changes))
            self._pending[active.other] = Changes()
        self.stamps.switched()
        self._grace.start()

    def reopen(self) -> None:
        if self._is_closed:
            self._grace.wait()
            self._base_pending.items.update(hook.value for hook in self.closed_rules)
            self._write_base(reopening=True)
            self._is_closed = False
        if self._tables.shield(self.closed_rules, self._marks, self._grace) and not self.drift:
            self._note_drift("the shield's witness")

    def settle(self) -> None:
        if self.unsettled:
            self._catch_up()
            self._lay_out(self._cheapest_layout())
            self._copy(self._ruleset)
            self._write_base()
            self._tables.expiring.keep_only(self._ruleset.expiring)

    def _is_written_with_switch(self) -> bool:
        """Each nftables transaction walks all chains, so a change of members takes only one.

        A packet that sees the switch sees the new elements too. It keeps the chains' rules that it
        began with, though, so no chain may change but those that stamp: an old stamp is only stale.
        """
        if not self._tables.is_nftables or any(each.spans_hooks for each in self._pending.values()):
            return False
        return self._pending[active_bank(self._on).other].items.issubset(STAMP.values())

    def _end_pinning(self) -> None:
        self._grace.wait()
        active = active_bank(self._on)
        self._set_switch(USE_B, active is Bank.B)
        for bank in (active.other, active):
            self._set_switch(bank.pin, False)

    def _catch_up(self) -> None:
        self._end_pinning()
        idle = active_bank(self._on).other
        if self._pending[idle]:
            self._tables.write(idle, self._ruleset, self._pending[idle])
        self._pending[idle] = Changes()

    def _set_switch(self, switch: str, on: bool, *first: Write) -> None:
        if on != (switch in self._on):
            self._base.assign(switch, True, None if on else ABSENT)
            self._tables.write_together(*first, Write(_BASE, self._base, self._base.take_changes()))
            self._on ^= {switch}

    def _cheapest_layout(self) -> Layout:
        """It follows from the chains and `pins_packets`, so new members do not change it."""
        if self._cheapest is None or self._cheapest.can_pin != self._ruleset.pins_packets:
            self._cheapest = Layout.of(self._ruleset, self._marks, self._tables.is_nftables)
        return self._cheapest

    def _lay_out(self, layout: Layout) -> None:
        if layout == self._layout:
            return
        self._layout = layout
        chains = base_chains(layout, self._marks, self._tables.is_nftables)
        for name, item in list(self._base.items.items()):
            if isinstance(item, Chain) and name not in chains:
                self._base.remove(name)
        for name, chain in chains.items():
            self._base.put(name, chain)

    def _copy(self, ruleset: Ruleset | None) -> None:
        """For the fast paths. The next write to the base takes it along."""
        if self._tables.is_nftables:
            for name, copy in copies(ruleset, self._marks).items():
                self._base.put(name, copy)

    def _write_base(self, reopening: bool = False) -> None:
        changes = self._base_pending
        changes.extend(self._base.take_changes())
        if self._is_closed and not reopening:
            changes.items -= {hook.value for hook in self.closed_rules}
        if not changes:
            return
        for bank in Bank:
            self._ensure_entry_chains(bank)
        self._tables.write(_BASE, self._base, changes)
        self._base_pending = Changes()
        if changes.items:
            self._grace.start()

    def _ensure_entry_chains(self, bank: Bank) -> None:
        """The base chains name both banks' chains, also when one bank is yet to be written."""
        empty = Ruleset(self._ruleset.family)
        for hook in Hook:
            if hook in self._base and bank + hook not in self._tables.present:
                empty.put(hook.value, Chain(hook.stage, ()))
        if empty.items:
            self._tables.write(bank, empty, empty.take_changes())

    def _resync(self) -> None:
        found = self._tables.read()
        if self._tables.prepare():
            self._note_drift("the tables or their counters")
        if self._is_closed or self._was_flushed(found):
            self._close(found)
        if self._tables.expiring.resync(self._tables.expiring_found):
            self._note_drift("the addresses that domains resolved to")
        self._on = switched_on(found)
        self.stamps.adopt(found, active_bank(self._on))
        self.add_changes(self._ruleset.take_changes())
        self._pending = {bank: self._compare(found, bank, self._ruleset) for bank in Bank}
        self._resync_base(found)
        # A switch may have been thrown just now, by the process before this one.
        self._grace.start()
        self._in_sync = True

    def _resync_base(self, found: dict[Part, Content]) -> None:
        layout = self._cheapest_layout()
        hooks = layout.hooks | {hook for hook in Hook if hook in self._tables.present}
        is_in_force = not self._pending[active_bank(self._on)] and self._on <= {USE_B}
        if is_in_force and hooks == layout.hooks:
            self._lay_out(layout)
        else:
            self._lay_out(Layout.for_any(hooks))
        self._copy(self._ruleset if is_in_force else None)
        for switch in SWITCHES:
            self._base.put(switch, Set(Key.SWITCH, {True: None} if switch in self._on else {}))
        self._base_pending.extend(self._base.take_changes())
        self._base_pending = self._compare(found, _BASE, self._base)

    def _was_flushed(self, found: dict[Part, Content]) -> bool:
        """Whether something that we had put in force is now empty or gone."""
        bank = active_bank(self._on)
        unwritten = self._pending[bank].items | self._pending[bank].elements.keys()
        filled = {part.owner for part, content in found.items() if content}
        return any(
            bank + name not in filled and (item.rules if isinstance(item, Chain) else item.elements)
            for name, item in self._ruleset.items.items()
            if name not in unwritten
        )

    def _close(self, found: dict[Part, Content]) -> None:
        self._is_closed = True
        closed = Ruleset(self._ruleset.family)
        for hook, rules in self.closed_rules.items():
            closed.put(hook.value, Chain(hook.stage, rules, hook))
        self._tables.write(_BASE, closed, closed.take_changes())
        for name, chain in closed.items.items():
            found.update(self._tables.expected(_BASE, name, chain))

    def _note_drift(self, what: str) -> None:
        if (finding := f"IPv{self._ruleset.family}: {what}") not in self.drift:
            self.drift.append(finding)

    def _compare(self, found: dict[Part, Content], prefix: str, ruleset: Ruleset) -> Changes:
        present = self._tables.present
        wrong = {owner.removeprefix(prefix) for owner in present if _prefix(owner) == prefix}
        wrong -= ruleset.items.keys()
        for name, item in ruleset.items.items():
            parts = {part: found[part] for part in present.get(prefix + name, ())}
            if not parts or parts != dict(self._tables.expected(prefix, name, item)):
                wrong.add(name)
        unwritten = self._pending.get(prefix, self._base_pending)
        if drifted := sorted(wrong - unwritten.items - unwritten.elements.keys()):
            names = ", ".join(prefix + name for name in drifted[:_MAX_NAMED])
            more = len(drifted) - _MAX_NAMED
            self._note_drift(names + f" and {more} more" * (more > 0))
        return Changes(wrong, spans_hooks=bool(wrong))
