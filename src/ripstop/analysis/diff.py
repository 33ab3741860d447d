"""The connections that a change opens and closes."""

from dataclasses import dataclass, field, replace

from ripstop.analysis.equivalence import Partition
from ripstop.analysis.matrix import Matrix
from ripstop.analysis.reach import reach
from ripstop.analysis.scope import Scope
from ripstop.analysis.vocabulary import interface_cases, rule_holders
from ripstop.policy.cluster import Cluster
from ripstop.policy.policies import Direction, Policy


@dataclass(frozen=True, slots=True)
class Diff:
    """Ends are matched by name. All of a new end's traffic is opened, a removed end's closed."""

    opened: Matrix
    closed: Matrix
    added: list[str]
    removed: list[str]
    by_interface: "dict[str, Diff]" = field(default_factory=dict)
    """For each interface by which other connections open or close than by the usual one."""
    limits_added: list[str] = field(default_factory=list)
    """Rate limits and Rejects, which change a connection's fate but not its verdict."""
    limits_removed: list[str] = field(default_factory=list)

    @property
    def has_edges(self) -> bool:
        return bool(self.opened.edges or self.closed.edges)

    def __bool__(self) -> bool:
        return self.has_edges or bool(self.by_interface or self.limits_added or self.limits_removed)


def diff(old: Cluster, new: Cluster, scope: Scope | None = None) -> Diff:
    usual, rows = _compare(old, new, scope)
    by_interface = {}
    for name in interface_cases([old, new]):
        other, other_rows = _compare(old.on_interface(name), new.on_interface(name), scope)
        if other.has_edges and other_rows != rows:
            by_interface[name] = other
    before, after = _limits(old), _limits(new)
    return replace(
        usual,
        by_interface=by_interface,
        limits_added=[text for key, text in after.items() if key not in before],
        limits_removed=[text for key, text in before.items() if key not in after],
    )


def _compare(old: Cluster, new: Cluster, scope: Scope | None) -> tuple[Diff, object]:
    """With the rows of its matrices, for telling it from another."""
    partition = Partition([old, new], scope or Scope())
    before, after = list(reach(partition, 0)), list(reach(partition, 1))
    opened, closed = list(map(_only_in, after, before)), list(map(_only_in, before, after))
    old_names, new_names = (ends.keys() for ends in partition.ends)
    result = Diff(
        opened=Matrix(partition, opened, cluster=1),
        closed=Matrix(partition, closed, cluster=0),
        added=sorted(new_names - old_names),
        removed=sorted(old_names - new_names),
    )
    return result, (opened, closed)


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


def _only_in(row: list[int], other: list[int]) -> list[int]:
    if row == other:
        return [0] * len(row)
    return [mask & ~excluded for mask, excluded in zip(row, other, strict=True)]
