"""Finds labels and traffic that some checks allow and another denies.

It gives the variables values one by one. At each turn it bounds what each check may still do, and
gives up on the traffic for which the wanted outcome is out of reach. The search is exact. It can
take exponential time, so its work is limited.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, groupby
from typing import NamedTuple

from ripstop.analysis.bitsets import union
from ripstop.analysis.possible.conditions import Values, assume, next_variable, values_of
from ripstop.policy.policies import Action
from ripstop.policy.selector import ALL, NOTHING, Selector

MAX_STEPS = 1_000_000
MAX_STEPS_PER_RULE = 20
"""What each rule of each question adds to the limit, so that size alone does not reach it."""


class TooHard(ValueError):
    pass


class Step(NamedTuple):
    action: Action | None
    """None starts the next tier: what was passed is undecided again."""
    condition: Selector = ALL
    traffic: int = -1


Check = tuple[Step, ...]
"""The first step that matches decides. The last one matches everything."""
NEXT_TIER = Step(None)
ALLOW_ALL: Check = (Step(Action.ALLOW),)
DENY_ALL: Check = (Step(Action.DENY),)


class Found(NamedTuple):
    values: Values
    traffic: int


class _Bounds(NamedTuple):
    steps: Check
    may_allow: int
    may_deny: int


class _State(NamedTuple):
    values: Values
    required: Selector
    traffic: int
    checks: Sequence[Check]


class Search:
    def __init__(self) -> None:
        self.work = 0
        self.limit = MAX_STEPS

    def find(
        self, required: Selector, traffic: int, denying: Check, allowing: Sequence[Check]
    ) -> Found | None:
        """It is fastest if the first of `allowing` is the most like `denying`. Raises TooHard."""
        checks = (denying, *(allowing or [ALLOW_ALL]))
        self.limit += MAX_STEPS_PER_RULE * sum(map(len, checks))
        stack = [iter([_State({}, required, traffic, checks)])]
        while stack:
            state = next(stack[-1], None)
            if state is None:
                stack.pop()
                continue
            self.work += 1 + sum(map(len, state.checks))
            if self.work > self.limit:
                raise TooHard("the selectors combine in too many ways to try every possible pod")
            if state.required == NOTHING:
                continue
            denial, *rest = bounds = [_bounds(check, state.traffic) for check in state.checks]
            differing, telling = _differences(denial.steps, rest[0].steps)
            live = state.traffic & differing & denial.may_deny
            for each in rest:
                live &= each.may_allow
            sure = live & ~denial.may_allow & ~union(each.may_deny for each in rest)
            if sure and state.required == ALL:
                return Found(state.values, sure)
            if live:
                stack.append(_branches(state._replace(traffic=live), bounds, telling))
        return None


def _branches(state: _State, bounds: list[_Bounds], telling: list[Step]) -> Iterator[_State]:
    live = state.traffic
    checks = [_bounds(each.steps, live).steps for each in bounds]
    undecided = (
        step.condition
        for each in bounds
        for step in each.steps
        if step.traffic & live & each.may_allow & each.may_deny
    )
    first = (step.condition for step in telling if step.traffic & live)
    wanted = chain([state.required], first, undecided)
    variable = next_variable(next(each for each in wanted if each != ALL))
    conditions = [state.required, *(step.condition for check in checks for step in check)]
    for value in values_of(variable, conditions):
        values = state.values if value is None else {**state.values, variable: value}
        required = assume(state.required, variable, value)
        narrowed = (_assume(check, variable, value) for check in checks)
        yield _State(values, required, live, [] if required == NOTHING else list(narrowed))


def _assume(check: Check, variable: str, value: str | None) -> Check:
    return tuple(
        Step(action, narrowed, traffic)
        for action, condition, traffic in check
        if (narrowed := assume(condition, variable, value)) != NOTHING
    )


def _bounds(check: Check, traffic: int) -> _Bounds:
    """With the steps in a normal form, so that two checks that mean the same tend to look it."""
    steps: list[Step] = []
    reached: dict[Action, int] = defaultdict(int)
    for action, run in groupby(check, key=lambda step: step.action):
        if action is None:
            if passed := reached.pop(Action.PASS, 0):
                traffic |= passed
                steps.append(NEXT_TIER)
            continue
        # Among steps with one action, the order does not matter.
        masks: dict[Selector, int] = defaultdict(int)
        for _, condition, mask in run:
            masks[condition] |= mask
        for condition in sorted(masks, key=lambda each: (each != ALL, each.text)):
            if mask := masks[condition] & traffic:
                steps.append(Step(action, condition, mask))
                reached[action] |= mask
                traffic &= ~mask if condition == ALL else -1
    return _Bounds(tuple(steps), reached[Action.ALLOW], reached[Action.DENY])


def _differences(one: Check, other: Check) -> tuple[int, list[Step]]:
    """The traffic for which two checks are not the same steps, and the steps that differ."""
    first, second = _numbered(one), _numbered(other)
    if [key for key in first if key in second] != [key for key in second if key in first]:
        return -1, []
    steps = [
        Step(key[0], key[1], mask)
        for key in first | second
        if (mask := first.get(key, 0) ^ second.get(key, 0))
    ]
    return union(step.traffic for step in steps), steps


def _numbered(check: Check) -> dict[tuple[Action | None, Selector, int], int]:
    seen: Counter[object] = Counter()
    numbered = {}
    for action, condition, traffic in check:
        seen[action, condition] += 1
        numbered[action, condition, seen[action, condition]] = traffic
    return numbered
