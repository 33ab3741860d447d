"""Has each open connection judged once more after every change, and not at every packet.

A connection that passes is stamped, in its mark, with the ruleset's generation, and packets of a
connection with that stamp skip policy. Every change starts a new generation, so it makes all stamps
stale at the instant at which it takes effect. The generation is a part of the bank, so a packet is
never judged by one ruleset and stamped by another.

A mark in which another program has set bits is left without a stamp, because that program may
compare all of it. Such a connection is judged at every packet.
"""

import re
from collections.abc import Iterable

from ripstop.host.marks import ConnectionMarks, Marks
from ripstop.rules.form import (
    Chain,
    ConnectionMark,
    Key,
    Set,
    SetConnectionMark,
    SetMark,
    Stage,
    rule,
)
from ripstop.rules.ruleset import Ruleset

STAMP = {stage: f"judged-{stage}" for stage in (Stage.FILTER, Stage.MANGLE)}
"""The chains that stamp a connection."""
CURRENT = "generation"
"""On nftables: the set of the marks that are not stale. Unlike a jump, it is cheap to change."""
IS_CURRENT = {stage: f"is-judged-{stage}" for stage in STAMP}
"""On iptables: the chains that set both verdict marks if the connection's mark is not stale."""

_WHOLE = 0xFFFFFFFF
_NOTE = re.compile(r"generation (\d+)")


def generation_item(name: str, marks: Marks, generation: int) -> Chain | Set:
    bits = marks.connection
    stamp = bits.stamp(generation)
    current = stamp, stamp | bits.reversed
    if name == CURRENT:
        return Set(Key.CONNECTION_MARK, dict.fromkeys(current))
    stage = Stage(name.rpartition("-")[2])
    if name == STAMP[stage]:
        return _stamp_chain(stage, bits, generation)
    yes = SetMark(marks.verdict, marks.verdict)
    tests = (rule(ConnectionMark(mark, _WHOLE), yes) for mark in current)
    return Chain(stage, (rule(SetMark(0, marks.verdict)), *tests))


def _stamp_chain(stage: Stage, bits: ConnectionMarks, generation: int) -> Chain:
    stamp = SetConnectionMark(bits.stamp(generation), bits.stamp_mask)
    is_unused = ConnectionMark(0, _WHOLE & ~bits.reversed)
    others = _WHOLE & ~(bits.stamp_mask | bits.reversed)
    is_ours = ConnectionMark(bits.stamped, bits.stamped | others)
    note = f"generation {generation}"
    return Chain(stage, (rule(is_ours, stamp, note=note), rule(is_unused, stamp, note=note)))


def set_generation(ruleset: Ruleset, marks: Marks, generation: int) -> None:
    ruleset.generation = generation
    for name in (CURRENT, *STAMP.values(), *IS_CURRENT.values()):
        if name in ruleset:
            ruleset.put(name, generation_item(name, marks, generation))


def read_generation(comments: Iterable[object]) -> int | None:
    """From what the kernel has of a chain that stamps."""
    found = (_NOTE.search(str(comment)) for comment in comments)
    return next((int(each[1]) for each in found if each), None)
