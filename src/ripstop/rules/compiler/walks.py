"""The chain that calls a tier's policies in order, until one of them decides."""

import zlib
from collections.abc import Iterable, Iterator, Sequence

from ripstop.host.marks import Marks
from ripstop.rules.form import Chain, Jump, Mark, Stage, Statement, rule
from ripstop.rules.names import name_for
from ripstop.rules.ruleset import Ruleset

MAX_UNDIVIDED = 128
"""A walk through more policies may be in parts, so that a change to the list writes only one."""
POLICIES_A_PART = 32
"""On average."""


def walk(
    ruleset: Ruleset, policies: Sequence[str], stage: Stage, marks: Marks, in_parts: bool
) -> Chain:
    """Parts nest one chain deeper."""
    called = policies
    if in_parts and len(policies) > MAX_UNDIVIDED:
        called = [_part(ruleset, some, stage, marks) for some in _divided(policies)]
    decided = rule(Mark(0, marks.verdict, negated=True), Statement.RETURN)
    calls = [step for name in called for step in (rule(Jump(name)), decided)]
    return Chain(stage, tuple(calls[:-1]))


def _divided(policies: Iterable[str]) -> Iterator[list[str]]:
    """A policy's name says whether it ends a part, so the other parts are the same without it."""
    part = []
    for name in policies:
        part.append(name)
        if zlib.crc32(name.encode()) % POLICIES_A_PART == 0:
            yield part
            part = []
    if part:
        yield part


def _part(ruleset: Ruleset, policies: list[str], stage: Stage, marks: Marks) -> str:
    name = name_for("part", policies)
    if name not in ruleset:
        undecided = Mark(0, marks.verdict)
        ruleset.put(name, Chain(stage, tuple(rule(undecided, Jump(each)) for each in policies)))
    return name
