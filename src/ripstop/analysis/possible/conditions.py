"""Conditions on the two pods of a flow, when their labels are not known yet.

A condition is a selector whose keys are variables: a label's key after the digit of its side. One
that is given no value is absent, or has its default.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain, combinations, product

from ripstop.analysis.bitsets import LabelIndex, members
from ripstop.policy import labels
from ripstop.policy.cluster import Cluster
from ripstop.policy.inventory import ServiceAccount, Workload
from ripstop.policy.labels import Labels
from ripstop.policy.possible import ADDRESS, OTHER, PossiblePod
from ripstop.policy.profiles import namespace_profile, service_account_profile
from ripstop.policy.selector import (
    ALL,
    NOTHING,
    And,
    Has,
    In,
    Not,
    Or,
    Selector,
    Substring,
    all_of,
    any_of,
    equals,
    negate,
    terms,
)

SOURCE, DESTINATION = "0", "1"
Term = Has | In | Substring
Values = Mapping[str, str]

_DEFAULTS = {
    labels.NAMESPACE: OTHER,
    labels.SERVICE_ACCOUNT: OTHER,
    labels.ORCHESTRATOR: labels.KUBERNETES,
}
_ALIASES = {
    labels.NAMESPACE_PREFIX + labels.NAME: labels.NAMESPACE,
    labels.NAMESPACE_PREFIX + labels.NAMESPACE_NAME: labels.NAMESPACE,
    labels.SERVICE_ACCOUNT_PREFIX + labels.NAME: labels.SERVICE_ACCOUNT,
}
_VALUE = re.compile(r"[\w.-]*", re.ASCII)
_CACHED = 1 << 16


def both(*conditions: Selector) -> Selector:
    return NOTHING if NOTHING in conditions else all_of(*conditions)


def either(*conditions: Selector) -> Selector:
    return ALL if ALL in conditions else any_of(*conditions)


def one_of(variable: str, values: Iterable[str]) -> Selector:
    term = In(variable, values)
    return term if term.values else NOTHING


@lru_cache(_CACHED)
def terms_of(condition: Selector) -> dict[str, list[Term]]:
    """By variable."""
    found: dict[str, list[Term]] = {}
    for term in terms(condition):
        if isinstance(term, Term):
            found.setdefault(term.key, []).append(term)
    return found


def assume(condition: Selector, variable: str, value: str | None) -> Selector:
    return _assume(condition, variable, value) if variable in terms_of(condition) else condition


@lru_cache(_CACHED)
def _assume(condition: Selector, variable: str, value: str | None) -> Selector:
    if isinstance(condition, Not):
        return negate(assume(condition.operand, variable, value))
    if isinstance(condition, And | Or):
        join = both if isinstance(condition, And) else either
        return join(*(assume(each, variable, value) for each in condition.operands))
    value = _DEFAULTS.get(variable[1:]) if value is None else value
    return ALL if value is not None and condition.matches({variable: value}) else NOTHING


def next_variable(condition: Selector) -> str:
    """A namespace comes first, as it rules out most policies."""
    return min(terms_of(condition), key=lambda each: (each[1:] != labels.NAMESPACE, each))


def values_of(variable: str, conditions: Iterable[Selector]) -> Iterator[str | None]:
    """One for each way in which the conditions can see the variable, starting with none."""
    yield None
    found = {term for each in conditions for term in terms_of(each).get(variable, ())}
    named = {value for term in found if isinstance(term, In) for value in term.values}
    is_address = variable[1:].startswith(ADDRESS)
    yield from sorted(value for value in named if is_address or _can_have(variable, value))
    if all(isinstance(term, In) for term in found):
        return
    starts, ends, parts = (
        sorted(t.value for t in found if isinstance(t, Substring) and t.operator == operator)
        for operator in ("starts with", "ends with", "contains")
    )
    filler = "any"
    while any(filler in text for text in (*named, *starts, *ends, *parts)):
        filler += "0"
    for some in chain.from_iterable(combinations(parts, n) for n in range(len(parts) + 1)):
        for start, end in product(["", *starts], ["", *ends]):
            if _can_have(variable, value := filler.join((start, *some, end))):
                yield value


def _can_have(variable: str, value: str) -> bool:
    return bool(_VALUE.fullmatch(value) and (value or variable[1:] not in _DEFAULTS))


def solutions(condition: Selector) -> Iterator[Values]:
    """The values that make it hold, with the fewest labels first."""
    if condition == ALL:
        yield {}
    elif condition != NOTHING:
        variable = next_variable(condition)
        for value in values_of(variable, [condition]):
            own = {} if value is None else {variable: value}
            yield from ({**own, **rest} for rest in solutions(assume(condition, variable, value)))


def pod_of(values: Values, side: str) -> PossiblePod:
    own = {key[1:]: value for key, value in values.items() if key[0] == side}
    own = {key: value for key, value in own.items() if value != _DEFAULTS.get(key)}
    return PossiblePod(own.pop(labels.NAMESPACE, OTHER), Labels(own))


class Translator:
    """Turns the selectors of one cluster into conditions.

    The namespaces and the labelled service accounts of all the `clusters` have the labels that the
    files give them. Any other may have any.
    """

    def __init__(self, cluster: Cluster, clusters: Sequence[Cluster]) -> None:
        objects = [item for each in clusters for item in each.objects.values()]
        names = {o.key.name if o.key.kind == "Namespace" else o.key.namespace for o in objects}
        self.namespaces = sorted(names - {""})
        self._accounts = sorted(
            {o.key for o in objects if isinstance(o, ServiceAccount) and o.labels}
        )
        self._orchestrators = {o.orchestrator for o in objects if isinstance(o, Workload)}
        self._orchestrators -= {"", labels.KUBERNETES}

        def index(profiles: Iterable[str]) -> LabelIndex:
            return LabelIndex(
                [each.labels for each in filter(None, map(cluster.profile, profiles))]
            )

        self._namespace_index = index(map(namespace_profile, self.namespaces))
        self._account_index = index(service_account_profile(*key[1:]) for key in self._accounts)
        self._cache: dict[tuple[Selector, str], Selector] = {}

    def __call__(self, selector: Selector, side: str) -> Selector:
        if (found := self._cache.get((selector, side))) is None:
            found = self._cache[selector, side] = self._translate(selector, side)
        return found

    def _translate(self, selector: Selector, side: str) -> Selector:
        if isinstance(selector, Not):
            return negate(self(selector.operand, side))
        if isinstance(selector, And | Or):
            join = both if isinstance(selector, And) else either
            return join(*(self(each, side) for each in selector.operands))
        if not isinstance(selector, Term):
            return ALL
        key = _ALIASES.get(selector.key, selector.key)
        if ":" in key:  # Only nodes and listed backends have these.
            return NOTHING
        if key in _DEFAULTS and isinstance(selector, Has):
            return ALL
        if key == labels.ORCHESTRATOR:
            is_pod = selector.matches({key: labels.KUBERNETES})
            unlike = (
                each for each in self._orchestrators if selector.matches({key: each}) != is_pod
            )
            differs = one_of(side + key, unlike)
            return negate(differs) if is_pod else differs
        free = _with_key(selector, side + key)
        if key.startswith(labels.NAMESPACE_PREFIX):
            having = (self.namespaces[i] for i in members(self._namespace_index.select(selector)))
            known = one_of(side + labels.NAMESPACE, self.namespaces)
            return either(one_of(side + labels.NAMESPACE, having), both(negate(known), free))
        if key.startswith(labels.SERVICE_ACCOUNT_PREFIX):
            known = self._among_accounts(self._account_index.everything, side)
            matching = self._among_accounts(self._account_index.select(selector), side)
            return either(matching, both(negate(known), free))
        return free

    def _among_accounts(self, chosen: int, side: str) -> Selector:
        keys = (self._accounts[index] for index in members(chosen))
        each = (
            both(
                equals(side + labels.NAMESPACE, space), equals(side + labels.SERVICE_ACCOUNT, name)
            )
            for _, space, name in keys
        )
        return either(*each)


def _with_key(term: Term, key: str) -> Selector:
    if isinstance(term, In):
        return one_of(key, term.values)
    return Has(key) if isinstance(term, Has) else Substring(key, term.operator, term.value)
