"""The base chains, which send each packet to one of two banks. A bank is a whole ruleset.

No kernel changes rules and sets together at one instant, as a packet sees it. Adding one element
to one set is atomic, though. So a switch is a set that every packet matches while it has its
element, and each base chain looks up the switch `use-b` to choose a bank.

That is enough if a change shows at only one hook. Otherwise a packet could meet the old bank at
one hook and the new bank at the next. For such a change, a second switch makes the first hook pin
each packet to the new bank with a bit of its mark, and the later hooks follow the mark. When the
last unpinned packet has left, `use-b` is set to agree and the pinning ends.

So a packet's verdict never depends on both banks. `kernel.firewall.banks` works the switches.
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
    def pin(self) -> str:
        """The switch that pins packets to this bank. Running hosts have a set of this name."""
        return f"stamp-{self[0]}"


SWITCHES = (USE_B, Bank.A.pin, Bank.B.pin)


def hooks_in_use(ruleset: Ruleset) -> set[Hook]:
    """Each hook costs every packet a little, and those for NAT more than that."""
    chains = {hook: ruleset.items[hook] for hook in Hook}
    return {hook for hook, chain in chains.items() if isinstance(chain, Chain) and chain.rules}


def base_chains(family: Family, marks: Marks, hooks: Iterable[Hook], on: Iterable[str]) -> Ruleset:
    ruleset = Ruleset(family)
    for switch in SWITCHES:
        ruleset.put(switch, Set(Key.SWITCH, {True: None} if switch in on else {}))
    for hook in {*FIRST_HOOKS, *hooks}:
        ruleset.put(hook.value, Chain(hook.stage, tuple(_rules(hook, marks)), hook))
    return ruleset


def _rules(hook: Hook, marks: Marks) -> Iterator[Rule]:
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
    yield rule(InSet(USE_B, Key.SWITCH), Goto(Bank.B + hook))
    yield rule(Goto(Bank.A + hook))
