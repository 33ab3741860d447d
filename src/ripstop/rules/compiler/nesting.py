"""The kernel refuses chains that nest more than 15 deep, by jumps and gotos alike.

The chains that only choose an endpoint's chain are therefore merged into their callers.
"""

from collections.abc import Iterable, Iterator

from ripstop.rules.form import Chain, Goto, Interface, Match, Net, Rule, Statement
from ripstop.rules.ruleset import Ruleset

MAX_INLINED_RULES = 32


def flattened(ruleset: Ruleset, rules: Iterable[Rule]) -> tuple[Rule, ...]:
    """With the rules of each goto's target in its place, where one kernel rule can hold both.

    The caller must be put again whenever a target is, and no target may change what the goto's
    own matches see.
    """
    return tuple(each for caller in rules for each in _inlined(ruleset, caller))


def _inlined(ruleset: Ruleset, caller: Rule) -> Iterator[Rule]:
    name = caller.action.target if isinstance(caller.action, Goto) else ""
    target = ruleset.items.get(name)
    # An endpoint's own chain is shared, and merging it would repeat it for each interface.
    if (
        not isinstance(target, Chain)
        or name.startswith("judge-")
        or len(target.rules) > MAX_INLINED_RULES
        or any(_clash(caller.matches, each.matches) for each in target.rules)
    ):
        yield caller
        return
    for each in target.rules:
        yield Rule((*caller.matches, *each.matches), each.action, each.note)
    last = target.rules[-1] if target.rules else None
    if last is None or last.matches or not isinstance(last.action, Goto):
        yield Rule(caller.matches, Statement.RETURN)


def _clash(first: tuple[Match, ...], second: tuple[Match, ...]) -> bool:
    """An iptables rule tests an interface or an address only once."""
    return not _fields(first).isdisjoint(_fields(second))


def _fields(matches: tuple[Match, ...]) -> set[tuple[type, object]]:
    return {(type(each), each.side) for each in matches if isinstance(each, Interface | Net)}
