"""The connections that a change opens and closes."""

from dataclasses import dataclass

from ripstop.analysis.equivalence import Partition
from ripstop.analysis.matrix import Matrix
from ripstop.analysis.reach import reach
from ripstop.analysis.scope import Scope
from ripstop.policy.cluster import Cluster


@dataclass(frozen=True, slots=True)
class Diff:
    """Ends are matched by name. All of a new end's traffic is opened, a removed end's closed."""

    opened: Matrix
    closed: Matrix
    added: list[str]
    removed: list[str]

    def __bool__(self) -> bool:
        return bool(self.opened.edges or self.closed.edges)


def diff(old: Cluster, new: Cluster, scope: Scope | None = None) -> Diff:
    partition = Partition([old, new], scope or Scope())
    before, after = list(reach(partition, 0)), list(reach(partition, 1))
    old_names, new_names = (ends.keys() for ends in partition.ends)
    return Diff(
        opened=Matrix(partition, map(_only_in, after, before), cluster=1),
        closed=Matrix(partition, map(_only_in, before, after), cluster=0),
        added=sorted(new_names - old_names),
        removed=sorted(old_names - new_names),
    )


def _only_in(row: list[int], other: list[int]) -> list[int]:
    if row == other:
        return [0] * len(row)
    return [mask & ~excluded for mask, excluded in zip(row, other, strict=True)]
