"""The connections that a change opens and closes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from ripstop.analysis.bitsets import LabelIndex, members
from ripstop.analysis.equivalence import Partition
from ripstop.analysis.matrix import Matrix, has_replicas
from ripstop.analysis.possible.examples import examples, has_pods
from ripstop.analysis.possible.search import TooHard
from ripstop.analysis.possible.witnesses import witnesses
from ripstop.analysis.reach import reach
from ripstop.analysis.scope import Scope
from ripstop.analysis.vocabulary import interface_cases, rule_holders
from ripstop.policy import labels
from ripstop.policy.cluster import Cluster
from ripstop.policy.policies import Direction, Policy
from ripstop.policy.possible import OTHER, PossiblePod
from ripstop.policy.selector import all_of, equals
from ripstop.policy.stateful_sets import with_pods_apart

_Masks = list[list[int]]


@dataclass(frozen=True, slots=True)
class Diff:
    """Ends are matched by name. All of a new end's traffic is opened, a removed end's closed."""

    opened: Matrix
    closed: Matrix
    added: list[str]
    removed: list[str]
    unjudged: str = ""
    """Why there may be more differences."""
    by_interface: "dict[str, Diff]" = field(default_factory=dict)
    """For each interface by which other connections open or close than by the usual one."""
    limits_added: list[str] = field(default_factory=list)
    """Rate limits and Rejects, which change a connection's fate but not its verdict."""
    limits_removed: list[str] = field(default_factory=list)

    @property
    def has_edges(self) -> bool:
        return any(each.edges or each.possible_edges for each in (self.opened, self.closed))

    def __bool__(self) -> bool:
        return self.has_edges or bool(self.by_interface or self.limits_added or self.limits_removed)


def diff(old: Cluster, new: Cluster, scope: Scope | None = None) -> Diff:
    """If one more pod could make the two differ, they differ."""
    clusters, scope = with_pods_apart(old, new), scope or Scope()
    usual = _with_possible_pods(clusters, scope)
    by_interface = {}
    for name in interface_cases(clusters):
        other = _with_possible_pods([each.on_interface(name) for each in clusters], scope)
        usual = replace(usual, unjudged=usual.unjudged or other.unjudged)
        if other.has_edges and _edges(other) != _edges(usual):
            by_interface[name] = other
    before, after = _limits(old), _limits(new)
    return replace(
        usual,
        by_interface=by_interface,
        limits_added=[text for key, text in after.items() if key not in before],
        limits_removed=[text for key, text in before.items() if key not in after],
    )


def _edges(change: Diff) -> object:
    return [(each.edges, each.possible_edges) for each in (change.opened, change.closed)]


def _limits(cluster: Cluster) -> dict[object, str]:
    return {
        (holder.key, getattr(holder, "selector", None), direction, rule): (
            f"{direction} rule {rule.number} of {holder.key} "
            + ("rejects" if rule.rejects else f"allows each source {rule.rate_limit}")
        )
        for holder in rule_holders(cluster)
        if not (isinstance(holder, Policy) and holder.staged)
        for direction in Direction
        for rule in holder.rules(direction)
        if rule.rejects or rule.rate_limit
    }


def _with_possible_pods(clusters: Sequence[Cluster], scope: Scope) -> Diff:
    known = Partition(clusters, scope)
    if clusters[0].objects == clusters[1].objects:
        return _compare(known)
    # Those who only firewall hosts hear of pods only if nothing else changes.
    if not has_pods(clusters) and (result := _compare(known)):
        return result
    pods = set(examples(clusters))
    unjudged = _collect(pods, witnesses(known, scope))
    result = _compare(Partition(clusters, scope, pods))
    if not result and not unjudged:
        # Most addresses will never be a pod's, so they are the last resort.
        before = len(pods)
        unjudged = _collect(pods, witnesses(known, scope, with_addresses=True))
        if len(pods) > before:
            result = _compare(Partition(clusters, scope, pods))
    return replace(result, unjudged=unjudged)


def _collect(pods: set[PossiblePod], more: Iterable[PossiblePod]) -> str:
    try:
        pods.update(more)
    except TooHard as error:
        return str(error)
    return ""


def _compare(partition: Partition) -> Diff:
    before, after = list(reach(partition, 0)), list(reach(partition, 1))
    opened, closed = list(map(_only_in, after, before)), list(map(_only_in, before, after))
    hidden = frozenset(_repeating(partition, (opened, closed)))
    old_names, new_names = (ends.keys() for ends in partition.ends)
    return Diff(
        opened=Matrix(partition, opened, cluster=1, hidden=hidden),
        closed=Matrix(partition, closed, cluster=0, hidden=hidden),
        added=sorted(new_names - old_names),
        removed=sorted(old_names - new_names),
    )


def _only_in(row: list[int], other: list[int]) -> list[int]:
    if row == other:
        return [0] * len(row)
    return [mask & ~excluded for mask, excluded in zip(row, other, strict=True)]


def _repeating(partition: Partition, changes: Sequence[_Masks]) -> Iterator[int]:
    """The possible pods whose changes are all shown by a workload with the same labels."""
    classes = partition.classes
    ends = [each.examples[1] or each.examples[0] for each in classes]
    index = LabelIndex(
        [e.entity.labels if e and e.entity and not e.is_possible else {} for e in ends]
    )
    anywhere = {pod.labels for pod in partition.possible.values() if pod.namespace == OTHER}

    def shows(workload: int, pod: int) -> bool:
        end = ends[workload]
        # A single pod's traffic with itself is not listed, so that shows nothing.
        is_listed = end and (has_replicas(end) or not any(m[workload][workload] for m in changes))
        return bool(is_listed) and not any(
            masks[pod][other] & ~masks[workload][other] or row[pod] & ~row[workload]
            for masks in changes
            for other, row in enumerate(masks)
        )

    for number, pod in partition.possible.items():
        if pod.labels and pod.labels not in anywhere:
            own = (equals(*item) for item in pod.labels.items() if ":" not in item[0])
            alike = index.select(all_of(equals(labels.NAMESPACE, pod.namespace), *own))
            if any(shows(workload, number) for workload in members(alike)):
                yield number
