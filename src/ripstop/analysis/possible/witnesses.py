"""Pods for which two clusters give different verdicts."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

from ripstop.analysis.equivalence import Partition
from ripstop.analysis.possible.checks import Checks, Pair, pairs, pods_of
from ripstop.analysis.possible.conditions import DESTINATION, SOURCE, both, either, one_of
from ripstop.analysis.possible.packets import packet_in
from ripstop.analysis.possible.search import ALLOW_ALL, Check, Search, Step
from ripstop.analysis.scope import Scope
from ripstop.policy import labels
from ripstop.policy.policies import Action
from ripstop.policy.possible import PossiblePod
from ripstop.policy.selector import ALL, Or, Selector

MAX_STEPS_FOR_MORE = 100_000
"""Once there is a difference, the search only adds to what is shown."""
_EVERY_STEP = Step(None)


def witnesses(
    partition: Partition, scope: Scope, *, with_addresses: bool = False
) -> Iterator[PossiblePod]:
    """Some, if there are any; and for each changed rule that has an effect, some that show it.

    Raises TooHard.
    """
    views = [Checks(partition, view, with_addresses=with_addresses) for view in (0, 1)]
    namespaces, space, search = views[0].translate.namespaces, partition.space, Search()
    in_scope = (
        _in_scope(scope.sources, SOURCE, namespaces),
        _in_scope(scope.destinations, DESTINATION, namespaces),
    )
    traffic = space.over(scope.versions, space.any_protocol)
    shown: set[tuple[str, Step, int]] = set()

    def find(pair: Pair, step: Step, denying: Check, allowing: list[Check]) -> list[PossiblePod]:
        free = [side for side in (0, 1) if pair[side] is None]
        required = both(step.condition, *(in_scope[side] for side in free))
        if found := search.find(required, traffic & step.traffic, denying, allowing):
            search.limit = min(search.limit, search.work + MAX_STEPS_FOR_MORE)
            pods = pods_of(found, packet_in(space, found.traffic))
            return [pods[side] for side in free]
        return []

    for pair in pairs(partition):
        sides = [view.between(pair) for view in views]
        for place in sides[0] | sides[1]:
            checks = [side.get(place, ALLOW_ALL) for side in sides]
            for allows in (0, 1) if checks[0] != checks[1] else ():
                denying = checks[1 - allows]
                others = (check for name, check in sides[allows].items() if name != place)
                allowing = [checks[allows], *others]
                if not (pods := find(pair, _EVERY_STEP, denying, allowing)):
                    continue
                yield from pods
                for step in _causes(allowing, denying, is_whole=place == "families"):
                    # A rule of a pod's own is met again with every class that it is about.
                    goal = place, step, allows
                    if goal not in shown and (pods := find(pair, step, denying, allowing)):
                        shown.update([goal] if place in ("ingress", "egress") else [])
                        yield from pods


def _causes(allowing: list[Check], denying: Check, *, is_whole: bool) -> list[Step]:
    """The steps that can make the difference. With `is_whole`, an end has come or gone."""
    if is_whole:
        return [step for check in allowing for step in check if step.action is Action.ALLOW]
    one, other = (frozenset().union(*map(_parts, check)) for check in (allowing[0], denying))
    causes = {step for step in one - other if step.action is not Action.DENY}
    causes |= {step for step in other - one if step.action is not Action.ALLOW}
    return sorted(causes, key=lambda step: (step.condition.text, step.traffic))


@lru_cache(4096)
def _parts(step: Step) -> frozenset[Step]:
    parts = step.condition.operands if isinstance(step.condition, Or) else (step.condition,)
    return frozenset(step._replace(condition=part) for part in parts)


def _in_scope(patterns: Sequence[str], side: str, namespaces: list[str]) -> Selector:
    places = [pattern.removesuffix("/*") for pattern in patterns if pattern.endswith("/*")]
    if not patterns or "*" in (*patterns, *places):
        return ALL
    matching = ([name for name in namespaces if fnmatchcase(name, place)] for place in places)
    return either(*(one_of(side + labels.NAMESPACE, names) for names in matching))
