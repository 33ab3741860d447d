"""How the traffic of two one-line rules compares, whatever endpoints exist."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import product

from ripstop.manifests.calico_inventory import HOST_LABEL
from ripstop.manifests.one_line import OneLineRule
from ripstop.manifests.one_line_words import End, Ports
from ripstop.policy.network import Network, PortRange
from ripstop.policy.selector import And, Has, In, Selector


def covers(wide: OneLineRule, narrow: OneLineRule) -> bool:
    """True only if the first is sure to match all that the second does."""
    return (
        wide.out == narrow.out
        and fnmatchcase(narrow.interface, wide.interface or "*")
        and _ports_cover(wide.ports, narrow.ports)
        and applies_where(wide, narrow)
        and _end_covers(wide.peer, narrow.peer)
    )


def applies_where(wide: OneLineRule, narrow: OneLineRule) -> bool:
    is_selected = _implies(narrow.selector, wide.selector)
    return is_selected and _nets_cover(wide.local.nets, narrow.local.nets)


def may_overlap(one: OneLineRule, other: OneLineRule) -> bool:
    names = one.interface or "*", other.interface or "*"
    return (
        one.out == other.out
        and (fnmatchcase(*names) or fnmatchcase(*names[::-1]))
        and ports_overlap(one.ports, other.ports)
        and nets_overlap(one.local.nets, other.local.nets)
        and nets_overlap(one.peer.nets, other.peer.nets)
    )


def ports_overlap(one: Sequence[Ports], other: Sequence[Ports]) -> bool:
    return not (one and other) or bool(common_ports(one, other))


def common_ports(one: Sequence[Ports], other: Sequence[Ports]) -> tuple[Ports, ...]:
    """Either may be empty, for all traffic, but not both."""
    common = set() if one and other else {*one, *other}
    for a, b in product(one, other):
        if a.protocol != b.protocol:
            continue
        if not (a.range and b.range):
            common.add(a if a.range else b)
        elif (first := max(a.range.first, b.range.first)) <= (
            last := min(a.range.last, b.range.last)
        ):
            common.add(Ports(a.protocol, PortRange(first, last)))
    return tuple(sorted(common))


def nets_overlap(one: Sequence[Network], other: Sequence[Network]) -> bool:
    pairs = product(one, other)
    return not (one and other) or any(a.version == b.version and a.overlaps(b) for a, b in pairs)


def _ports_cover(wide: Sequence[Ports], narrow: Sequence[Ports]) -> bool:
    def holds(a: Ports, b: Ports) -> bool:
        if a.protocol != b.protocol or a.range is None:
            return a.protocol == b.protocol
        return (
            b.range is not None and a.range.first <= b.range.first <= b.range.last <= a.range.last
        )

    return not wide or (bool(narrow) and all(any(holds(a, b) for a in wide) for b in narrow))


def _nets_cover(wide: Sequence[Network], narrow: Sequence[Network]) -> bool:
    def holds(a: Network, b: Network) -> bool:
        return a.version == b.version and a.prefixlen <= b.prefixlen and b.network_address in a

    return not wide or (bool(narrow) and all(any(holds(a, b) for a in wide) for b in narrow))


def _end_covers(wide: End, narrow: End) -> bool:
    if wide.selector:
        return narrow.selector is not None and _implies(narrow.selector, wide.selector)
    return _nets_cover(wide.nets, narrow.nets)


def _implies(narrow: Selector, wide: Selector) -> bool:
    known = set(_conjuncts(narrow))
    if any(isinstance(each, In) and each.key == HOST_LABEL for each in known):
        known.add(Has(HOST_LABEL))
    return known.issuperset(_conjuncts(wide))


def _conjuncts(selector: Selector) -> Sequence[Selector]:
    return selector.operands if isinstance(selector, And) else (selector,)
