"""Rules that can never decide anything, whatever workloads come later."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations, groupby
from typing import NamedTuple

from ripstop.analysis.bitsets import union
from ripstop.analysis.rule_matching import port_cells, protocol_cells
from ripstop.analysis.traffic import VERSIONS, TrafficSpace
from ripstop.analysis.vocabulary import space_for
from ripstop.analysis.warnings.context import (
    CheckContext,
    conjuncts,
    is_ordinary,
    matches_everything,
)
from ripstop.analysis.warnings.findings import Code, Finding
from ripstop.policy.interfaces import is_among
from ripstop.policy.network import Network
from ripstop.policy.policies import Action, Direction, Peer, Policy, Rule, RuleHolder
from ripstop.policy.selector import In, Or, Selector

# Bounds on the work for one policy; beyond them a finding is missed, never invented.
_MAX_RULES = 200
_MAX_TERMS = 8


class _CatchAll(NamedTuple):
    """A rule that matches every packet, and where it stands among all the policies."""

    place: int
    policy: Policy
    rule: Rule


def unreachable_rules(context: CheckContext) -> Iterator[Finding]:
    for direction in Direction:
        for holder in context.holders:
            # Kubernetes' own rules only ever add, so one that repeats another does no harm.
            if holder.key.kind != "KubernetesNetworkPolicy" and len(holder.rules(direction)) > 1:
                yield from _within(holder, direction)
        yield from _across(context, direction)


def _within(holder: RuleHolder, direction: Direction) -> Iterator[Finding]:
    rules = holder.rules(direction)
    space = space_for(rules)
    earlier: list[tuple[Rule, int]] = []
    for number, group in groupby(rules, key=lambda rule: rule.number):
        parts = list(group)
        covers = [_covering(space, part, earlier) for part in parts]
        if all(covers):
            numbers = sorted({rule.number for cover in covers for rule in cover})
            cause = f"rule {numbers[0]} already decides"
            if len(numbers) > 1:
                cause = f"rules {', '.join(map(str, numbers))} already decide"
            yield Finding(
                parts[0].origin,
                Code.UNREACHABLE,
                f"{direction} rule {number} of {holder.key} can never be reached: {cause} "
                "everything that it matches",
                "the first rule that matches wins, so move it up or remove it",
            )
        if len(earlier) < _MAX_RULES:
            deciding = (part for part in parts if part.action is not Action.LOG)
            earlier += [(part, _traffic(space, part, surely=True)) for part in deciding]


def _covering(space: TrafficSpace, rule: Rule, earlier: list[tuple[Rule, int]]) -> list[Rule]:
    """The earlier rules that together match all that this one does, if there are such."""
    wider = [
        (other, traffic)
        for other, traffic in earlier
        if _includes(other.source, rule.source) and _includes(other.destination, rule.destination)
        if _on_more_interfaces(other, rule)
    ]
    wanted = _traffic(space, rule, surely=False) if wider else 0
    if wanted & ~union(traffic for _, traffic in wider):
        return []
    alone = [other for other, traffic in wider if wanted and not wanted & ~traffic]
    return alone[:1] or [other for other, traffic in wider if traffic & wanted]


def _traffic(space: TrafficSpace, rule: Rule, *, surely: bool) -> int:
    """What a rule surely, or else possibly, matches: a port's name may stand for any number."""
    cells = protocol_cells(space, rule)
    for peer, at_source in ((rule.source, True), (rule.destination, False)):
        if surely and any(isinstance(item, str) for item in peer.not_ports):
            return 0
        if peer.ports and (surely or not any(isinstance(item, str) for item in peer.ports)):
            cells &= port_cells(space, peer.ports, at_source=at_source)
        cells &= ~port_cells(space, peer.not_ports, at_source=at_source)
    return space.over((rule.ip_version,) if rule.ip_version else VERSIONS, cells)


def _on_more_interfaces(wide: Rule, narrow: Rule) -> bool:
    is_listed = bool(narrow.interfaces) and all(
        is_among(name, wide.interfaces) for name in narrow.interfaces
    )
    is_excluded = all(is_among(name, narrow.not_interfaces) for name in wide.not_interfaces)
    return (is_listed or not wide.interfaces) and is_excluded


def _includes(wide: Peer, narrow: Peer) -> bool:
    everywhere = not wide.nets or any(net.prefixlen == 0 for net in wide.nets)
    return (
        (not wide.selector or _implies(narrow.selector, wide.selector))
        and wide.not_selector in (None, narrow.not_selector)
        and (everywhere or (bool(narrow.nets) and _inside(narrow.nets, wide.nets)))
        and _inside(wide.not_nets, narrow.not_nets)
        and wide.domains in ((), narrow.domains)
        and wide.service in (None, narrow.service)
    )


def _inside(nets: tuple[Network, ...], wider: tuple[Network, ...]) -> bool:
    return all(
        any(net.network_address in other and net.prefixlen >= other.prefixlen for other in wider)
        for net in nets
    )


def _implies(narrow: Selector | None, wide: Selector) -> bool:
    if narrow is None:
        return False
    known = conjuncts(narrow)

    def follows(term: Selector) -> bool:
        if term in known:
            return True
        if isinstance(term, Or):
            return any(_implies(narrow, option) for option in term.operands)
        return any(
            isinstance(fact, In)
            and fact.key == getattr(term, "key", None)
            and all(term.matches({fact.key: value}) for value in fact.values)
            for fact in known
        )

    return all(map(follows, conjuncts(wide)))


def _across(context: CheckContext, direction: Direction) -> Iterator[Finding]:
    """Finds policies that an earlier one shadows with a catch-all rule of another action."""
    stops: dict[frozenset[Selector], list[_CatchAll]] = defaultdict(list)
    for place, policy in enumerate(context.cluster.policies):
        rules = policy.rules(direction)
        if not rules or not is_ordinary(policy):
            continue
        terms = conjuncts(policy.selector)
        sizes = range(min(len(terms), _MAX_TERMS) + 1) if stops else ()
        subsets = (part for size in sizes for part in combinations(terms[:_MAX_TERMS], size))
        ahead = (stop for part in subsets for stop in stops.get(frozenset(part), ()))
        stop = min((each for each in ahead if _shadows(each, policy)), default=None)
        if stop and (finding := _shadowed(stop, policy, direction)):
            yield finding
        final = (rule for rule in rules if rule.action is not Action.LOG)
        if not stop and (rule := next(filter(matches_everything, final), None)):
            stops[frozenset(terms)].append(_CatchAll(place, policy, rule))


def _shadows(stop: _CatchAll, policy: Policy) -> bool:
    """Only within a tier: a Pass in another file could skip an earlier tier's catch-all."""
    also_forwards = stop.policy.apply_on_forward or not policy.apply_on_forward
    return also_forwards and stop.policy.tier == policy.tier


def _shadowed(stop: _CatchAll, policy: Policy, direction: Direction) -> Finding | None:
    rules = policy.rules(direction)
    # A final Deny of everything is a safety net, and is meant to be passed by.
    lost = [r for r in rules if r.action is not stop.rule.action and not matches_everything(r)]
    if stop.rule.action is Action.DENY:
        lost = [rule for rule in rules if rule.action in (Action.ALLOW, Action.PASS)]
    if not lost or (stop.rule.action is Action.ALLOW and policy.key.kind.startswith("Kubernetes")):
        return None
    return Finding(
        lost[0].origin,
        Code.UNREACHABLE,
        f"the {direction} rules of {policy.key} can never be reached: {stop.policy.key} comes "
        f"first, selects the same endpoints, and its rule {stop.rule.number} ({stop.rule.origin}) "
        f"says {stop.rule.written_action} to everything",
        "change the `order` of one of them; the lower comes first",
    )
