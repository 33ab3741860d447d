"""Rules for nftables' base chains that let most packets through without entering a bank.

They look packets up in copies of two of the active bank's sets. A hit means that the bank would
have let the packet through at once; a miss decides nothing, so a copy may lack any element. The
copies change in the transaction that switches banks, and are empty while packets are pinned.

The rules are read off the bank's own. Where those do anything more, the hook has no fast path.
"""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from ripstop.host.marks import Marks
from ripstop.rules.compiler.workloads import CHECK_SOURCE, IS_OWN_SOURCE
from ripstop.rules.form import (
    Chain,
    Connection,
    ConnectionMark,
    Goto,
    Hook,
    InSet,
    Key,
    Rule,
    Set,
    SetMark,
    Stage,
    State,
    Statement,
    rule,
)
from ripstop.rules.generations import CURRENT
from ripstop.rules.ruleset import Ruleset

MAX_FAST_SOURCES = 1024
"""A set that has a size is quicker to look up. Further addresses are checked in the bank."""

WITNESS, WITNESS_MARK = "witness", "witness-mark"
"""Chains of `kernel.firewall.nftables.witness`: how a filter hook ends, for the shield's sake."""

_FILTER_HOOKS = [hook for hook in Hook if hook.stage is Stage.FILTER]
_SOURCES, _JUDGED = "fast-sources", "fast-judged"
_IS_JUDGED = Connection(State.KNOWN), InSet(CURRENT, Key.CONNECTION_MARK)


def chooser(hook: Hook) -> str:
    """The chain that chooses a bank, where the base chain does more than that."""
    return f"choose-{hook}"


def fast_paths(ruleset: Ruleset, marks: Marks) -> dict[Hook, tuple[Rule, ...]]:
    found = {hook: _open_connections(ruleset, hook, marks) for hook in _FILTER_HOOKS}
    found[Hook.RAW_PREROUTING] = tuple(_known_sources(ruleset))
    return {hook: rules for hook, rules in found.items() if rules}


def copies(ruleset: Ruleset | None, marks: Marks) -> dict[str, Set]:
    """Of this ruleset's sets, or else empty."""
    sources: list[Any] = []
    stamps = []
    if ruleset and IS_OWN_SOURCE.name in ruleset:
        sources = sorted(ruleset.elements(IS_OWN_SOURCE.name))[:MAX_FAST_SOURCES]
    if ruleset and CURRENT in ruleset:
        stamps = [marks.connection.stamp(ruleset.generation)]
    return {
        _SOURCES: Set(IS_OWN_SOURCE.key, dict.fromkeys(sources), size=MAX_FAST_SOURCES),
        _JUDGED: Set(Key.CONNECTION_MARK, dict.fromkeys(stamps), size=2),
    }


def _rules(ruleset: Ruleset, name: str) -> tuple[Rule, ...]:
    chain = ruleset.items[name]
    assert isinstance(chain, Chain)
    return chain.rules


def _open_connections(ruleset: Ruleset, hook: Hook, marks: Marks) -> tuple[Rule, ...]:
    # The copy has no stamp with this bit, and the witness clears the tunnel's mark.
    is_reversed = ConnectionMark(marks.connection.reversed, marks.connection.reversed)
    leaves_tunnel = rule(SetMark(0, marks.tunnel))
    for each in _rules(ruleset, hook):
        if (each.matches, each.action) == (_IS_JUDGED, Statement.RETURN):
            is_judged = Connection(State.KNOWN), InSet(_JUDGED, Key.CONNECTION_MARK)
            return (rule(*is_judged, Goto(WITNESS_MARK), note=each.note),)
        if is_reversed not in each.matches and each != leaves_tunnel:
            break
    return ()


def _known_sources(ruleset: Ruleset) -> Iterator[Rule]:
    callers = _rules(ruleset, Hook.RAW_PREROUTING)
    if any(each.action != Goto(CHECK_SOURCE) for each in callers):
        return
    to_a_bank = Goto(chooser(Hook.RAW_PREROUTING))
    passes = rule(IS_OWN_SOURCE, Statement.RETURN)
    for caller in callers:
        for earlier in takewhile(passes.__ne__, _rules(ruleset, CHECK_SOURCE)):
            yield rule(*earlier.matches, *caller.matches, to_a_bank)
        yield rule(*caller.matches, InSet(_SOURCES, IS_OWN_SOURCE.key, negated=True), to_a_bank)
