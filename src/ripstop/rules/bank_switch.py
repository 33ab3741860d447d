"""The base chains, which send each packet to one of two banks. A bank is a whole ruleset.

No kernel changes rules and sets together at one instant, as a packet sees it. Adding one element
to one set is atomic, though. So a switch is a set that every packet matches while it has its
element, and each base chain looks up the switch `use-b` to choose a bank.

That is enough if a change shows at only one hook. Otherwise a packet could meet the old bank at
one hook and the new bank at the next. For such a change, a second switch makes the first hook pin
each packet to the new bank with a bit of its mark, and the later hooks follow the mark. When the
last unpinned packet has left, `use-b` is set to agree and the pinning ends.

Pinning costs every packet some lookups. So on nftables, unless the ruleset often needs them, the
base chains have the rules for it only during such a change.

So a packet's verdict never depends on both banks. `kernel.firewall.banks` works the switches.
"""

from collections.abc import Iterable, Iterator, Mapping
from enum import StrEnum
from typing import NamedTuple

from ripstop.host.marks import Marks
from ripstop.rules.fast_path import WITNESS, chooser, fast_paths
from ripstop.rules.form import (
    Chain,
    Goto,
    Hook,
    InSet,
    Jump,
    Key,
    Mark,
    Rule,
    SetMark,
    Stage,
    rule,
)
from ripstop.rules.ruleset import Ruleset

USE_B = "use-b"
FIRST_HOOKS = (Hook.RAW_PREROUTING, Hook.RAW_OUTPUT)


class Bank(StrEnum):
    """The value is put before the names of its chains and sets."""

    A = "a-"
    B = "b-"

    @property
    def other(self) -> "Bank":
        return Bank.B if self is Bank.A else Bank.A

    @property
    def pin(self) -> str:
        """The switch that pins packets to this bank. Running hosts have a set of this name."""
        return f"stamp-{self[0]}"


SWITCHES = (USE_B, Bank.A.pin, Bank.B.pin)


class Layout(NamedTuple):
    """What the base chains are made from."""

    hooks: frozenset[Hook]
    can_pin: bool
    fast_paths: Mapping[Hook, tuple[Rule, ...]]

    @classmethod
    def of(cls, ruleset: Ruleset, marks: Marks, is_nftables: bool) -> "Layout":
        """The cheapest, for while the ruleset is in force."""
        chains = {hook: ruleset.items[hook] for hook in Hook}
        used = (hook for hook, chain in chains.items() if isinstance(chain, Chain) and chain.rules)
        layout = cls(frozenset(used), False, fast_paths(ruleset, marks) if is_nftables else {})
        return layout.pinning() if ruleset.pins_packets or not is_nftables else layout

    @classmethod
    def for_any(cls, hooks: Iterable[Hook]) -> "Layout":
        """Right for every ruleset that has these hooks."""
        return cls(frozenset(hooks), False, {}).pinning()

    def pinning(self) -> "Layout":
        later = {hook: rules for hook, rules in self.fast_paths.items() if hook not in FIRST_HOOKS}
        return Layout(self.hooks | set(FIRST_HOOKS), True, later)

    def joined(self, other: "Layout") -> "Layout":
        """Right for the rulesets of both."""
        shared = {
            h: rules for h, rules in self.fast_paths.items() if other.fast_paths.get(h) == rules
        }
        layout = Layout(self.hooks | other.hooks, False, shared)
        return layout.pinning() if self.can_pin or other.can_pin else layout


def base_chains(layout: Layout, marks: Marks, is_nftables: bool) -> dict[str, Chain]:
    chains = {}
    for hook in layout.hooks:
        rules = *(_pinned(hook, marks) if layout.can_pin else ()), *_unpinned(hook)
        is_witnessed = is_nftables and hook.stage is Stage.FILTER
        if is_witnessed or hook in layout.fast_paths:
            chains[chooser(hook)] = Chain(hook.stage, rules)
            rules = layout.fast_paths.get(hook, ())
        if is_witnessed:
            rules += rule(Jump(chooser(hook))), rule(Goto(WITNESS))
        chains[hook.value] = Chain(hook.stage, rules, hook)
    return chains


def _pinned(hook: Hook, marks: Marks) -> Iterator[Rule]:
    bits = dict(zip(Bank, marks.banks, strict=True))
    if hook in FIRST_HOOKS:
        # What IPVS forwards comes here from INPUT, and has to stay pinned.
        fresh = (Mark(0, marks.endpoint),) if hook is Hook.RAW_OUTPUT and marks.endpoint else ()
        if fresh:
            yield rule(SetMark(0, marks.admitted))
        yield rule(*fresh, SetMark(0, marks.flags))
        for bank, bit in bits.items():
            yield rule(*fresh, InSet(bank.pin, Key.SWITCH), SetMark(bit, marks.flags))
    for bank, bit in bits.items():
        yield rule(Mark(bit, bit), Goto(bank + hook))


def _unpinned(hook: Hook) -> Iterator[Rule]:
    yield rule(InSet(USE_B, Key.SWITCH), Goto(Bank.B + hook))
    yield rule(Goto(Bank.A + hook))
