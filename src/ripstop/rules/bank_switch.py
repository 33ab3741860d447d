"""The few chains that hand a packet to one of two banks, each a whole copy of the ruleset.

No kernel changes rules and sets together at one instant, as a packet sees it. So a change is
written to the idle bank, at leisure, and then switched on by one set element, which each hook
looks up once.

If a packet could meet the change at several hooks, the switch is made by stamping instead: its
first hook marks it with the new bank, the later ones obey the mark, and when the last unmarked
packet has left, the ordinary switch follows and the stamping ends.
"""

from collections.abc import Iterable, Iterator
from enum import StrEnum

from ripstop.host.addresses import Family
from ripstop.host.marks import Marks
from ripstop.rules.form import Chain, Goto, Hook, InSet, Key, Mark, Rule, Set, SetMark, rule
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
    def stamp(self) -> str:
        """The switch that has packets stamped with this bank."""
        return f"stamp-{self[0]}"


SWITCHES = (USE_B, Bank.A.stamp, Bank.B.stamp)


def hooks_in_use(ruleset: Ruleset) -> set[Hook]:
    """Each hook costs every packet a little, and those for NAT more than that."""
    chains = {hook: ruleset.items[hook] for hook in Hook}
    return {hook for hook, chain in chains.items() if isinstance(chain, Chain) and chain.rules}


def frame(family: Family, marks: Marks, hooks: Iterable[Hook], on: Iterable[str]) -> Ruleset:
    ruleset = Ruleset(family)
    for switch in SWITCHES:
        ruleset.put(switch, Set(Key.SWITCH, {True: None} if switch in on else {}))
    for hook in {*FIRST_HOOKS, *hooks}:
        ruleset.put(hook.value, Chain(hook.stage, tuple(_rules(hook, marks)), hook))
    return ruleset


def _rules(hook: Hook, marks: Marks) -> Iterator[Rule]:
    stamps = dict(zip(Bank, marks.stamps, strict=True))
    if hook in FIRST_HOOKS:
        # What IPVS forwards comes here from INPUT, and has to keep its stamp.
        fresh = (Mark(0, marks.endpoint),) if hook is Hook.RAW_OUTPUT and marks.endpoint else ()
        if fresh:
            yield rule(SetMark(0, marks.admitted))
        yield rule(*fresh, SetMark(0, marks.flags))
        for bank, stamp in stamps.items():
            yield rule(*fresh, InSet(bank.stamp, Key.SWITCH), SetMark(stamp, marks.flags))
    for bank, stamp in stamps.items():
        yield rule(Mark(stamp, stamp), Goto(bank + hook))
    yield rule(InSet(USE_B, Key.SWITCH), Goto(Bank.B + hook))
    yield rule(Goto(Bank.A + hook))
