"""Who may reach whom, with exactly which traffic."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from ripstop.analysis.addresses import merged
from ripstop.analysis.bitsets import members, union
from ripstop.analysis.equivalence import EquivalenceClass, Partition
from ripstop.analysis.possible.examples import examples, has_pods
from ripstop.analysis.reach import reach
from ripstop.analysis.scope import Scope
from ripstop.analysis.traffic import Ranges, Traffic
from ripstop.policy.cluster import Cluster
from ripstop.policy.flow import End
from ripstop.policy.inventory import POSSIBLE_POD, WORKLOAD_KINDS

_REPLICATED = {*WORKLOAD_KINDS, POSSIBLE_POD} - {"Pod", "WorkloadEndpoint"}


def has_replicas(end: End) -> bool:
    """Whether the end stands for several pods, so that it has traffic with itself."""
    return end.entity is not None and not end.is_host and end.entity.key.kind in _REPLICATED


def is_pair(source: End, destination: End) -> bool:
    """False for a single pod or host and itself, under any of its addresses."""
    is_same = source.name == destination.name or (
        not source.is_host and source.entity is not None and source.entity is destination.entity
    )
    return not is_same or has_replicas(source)


@dataclass(frozen=True, slots=True)
class Side:
    """Workloads, hosts and domains; or possible pods; or addresses that none of them has."""

    ends: tuple[End, ...] = ()
    outside: Ranges = ()


@dataclass(frozen=True, slots=True)
class Edge:
    """Each source may send this traffic, and no other, to each destination.

    An end that is on both sides is paired with itself only if it has replicas.
    """

    sources: Side
    destinations: Side
    traffic: Traffic

    @property
    def is_possible(self) -> bool:
        return any(end.is_possible for end in (*self.sources.ends[:1], *self.destinations.ends[:1]))


class Matrix:
    """The traffic between each two classes of a partition. Two outside ones never have any."""

    def __init__(
        self,
        partition: Partition,
        masks: Iterable[Sequence[int]],
        cluster: int = 0,
        hidden: Collection[int] = (),
    ) -> None:
        """`masks` has a row for each class; `cluster` says whose view of the ends to take.

        The `hidden` classes are possible pods that would add nothing.
        """
        self.partition = partition
        self._cluster = cluster
        ends = (end for eq_class in partition.classes for end in eq_class.ends[cluster])
        self.ends = sorted((end for end in ends if not end.is_possible), key=_by_name)
        self.possible = {pod.name: pod for i, pod in partition.possible.items() if i not in hidden}
        self._possible = union(1 << index for index in partition.possible)
        self._outside = union(
            1 << i for i, eq_class in enumerate(partition.classes) if eq_class.outside
        )
        self._domains = union(
            1 << i for i, eq_class in enumerate(partition.classes) if eq_class.is_domain
        )
        self._targets: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for index, eq_class in enumerate(partition.classes):
            if eq_class.is_destination and index not in hidden:
                self._targets[eq_class.versions[cluster]].append(index)
        self.rows = [
            {} if index in hidden else self._row(*pair)
            for index, pair in enumerate(zip(partition.classes, masks, strict=True))
        ]
        """For each source class, the set of destination classes by their traffic."""

    def _row(self, source: EquivalenceClass, masks: Sequence[int]) -> dict[Traffic, int]:
        row: dict[Traffic, int] = defaultdict(int)
        for versions, targets in self._targets.items() if source.is_source else ():
            common = tuple(each for each in versions if each in source.versions[self._cluster])
            by_mask: dict[int, int] = defaultdict(int)
            for target in targets[: bisect_left(targets, len(masks))]:
                if mask := masks[target]:
                    by_mask[mask] |= 1 << target
            for mask, found in by_mask.items():
                if found := found & ~self._domains if source.outside else found:
                    row[self.partition.space.describe(mask, common)] |= found
        return dict(row)

    def traffic(self, source: int, destination: int) -> Traffic | None:
        """Between two classes, which `partition.class_of` finds."""
        row = self.rows[source]
        return next((traffic for traffic, found in row.items() if found >> destination & 1), None)

    def pair_count(self) -> int:
        """How many pairs have traffic. All outside addresses together count as one end."""
        inside = 0
        entering: set[str] = set()
        leaving: set[str] = set()
        for edge in self.edges:
            sources, destinations = edge.sources.ends, edge.destinations.ends
            if not sources:
                entering.update(end.name for end in destinations)
            elif not destinations:
                leaving.update(end.name for end in sources)
            single = {end.name for end in sources if not has_replicas(end)}
            inside += len(sources) * len(destinations)
            inside -= sum(end.name in single for end in destinations)
        return inside + len(entering) + len(leaving)

    def side(self, classes: int) -> Side:
        chosen = [self.partition.classes[index] for index in members(classes)]
        ends = (end for eq_class in chosen for end in eq_class.ends[self._cluster])
        return Side(
            tuple(sorted(ends, key=_by_name)),
            merged(piece for eq_class in chosen for piece in eq_class.outside),
        )

    @cached_property
    def edges(self) -> list[Edge]:
        """Every pair of the files' ends that has any traffic is in exactly one edge."""
        return [edge for edge in self._all_edges if not edge.is_possible]

    @cached_property
    def possible_edges(self) -> list[Edge]:
        """Those from or to pods that are not in the files."""
        return [edge for edge in self._all_edges if edge.is_possible]

    @cached_property
    def _all_edges(self) -> list[Edge]:
        edges = (
            _trimmed(Edge(self.side(sources), self.side(destinations), traffic))
            for sources, destinations, traffic in self._blocks()
        )
        return sorted((edge for edge in edges if edge), key=_sort_key)

    def _blocks(self) -> Iterator[tuple[int, int, Traffic]]:
        senders: dict[tuple[int, Traffic, int], int] = defaultdict(int)
        entering: dict[tuple[int, Traffic], int] = defaultdict(int)
        others = self._domains, self._outside, self._possible
        for source, row in enumerate(self.rows):
            for traffic, found in row.items():
                if self._outside >> source & 1:
                    for destination in members(found):
                        entering[destination, traffic] |= 1 << source
                    continue
                for part in filter(None, (found & kind for kind in (~union(others), *others))):
                    senders[part, traffic, self._possible >> source & 1] |= 1 << source
        # Grouped by destination, so that all the addresses that reach one are written together.
        receivers: dict[tuple[int, Traffic, int], int] = defaultdict(int)
        for (destination, traffic), sources in entering.items():
            receivers[sources, traffic, self._possible >> destination & 1] |= 1 << destination
        yield from ((sources, found, traffic) for (found, traffic, _), sources in senders.items())
        yield from ((sources, found, traffic) for (sources, traffic, _), found in receivers.items())


def _trimmed(edge: Edge) -> Edge | None:
    """Without a lone end's meaningless pairing with itself."""
    sources, destinations = edge.sources, edge.destinations

    def without(side: Side, other: Side) -> Side:
        if len(other.ends) != 1 or has_replicas(lone := other.ends[0]):
            return side
        return Side(tuple(end for end in side.ends if end.name != lone.name), side.outside)

    destinations = without(destinations, sources)
    sources = without(sources, destinations)
    is_empty = Side() in (sources, destinations)
    return None if is_empty else Edge(sources, destinations, edge.traffic)


def _by_name(end: End) -> tuple[bool, str]:
    return "/" not in end.name, end.name


def _sort_key(edge: Edge) -> tuple[object, ...]:
    def order(side: Side) -> tuple[object, ...]:
        return side.outside, [end.name for end in side.ends]

    return order(edge.sources), order(edge.destinations)


def matrix(cluster: Cluster, scope: Scope | None = None, *, possible: bool = False) -> Matrix:
    """With `possible`, also for examples of the pods that are not in the files."""
    pods = examples([cluster]) if possible and has_pods([cluster]) else ()
    partition = Partition([cluster], scope or Scope(), pods)
    return Matrix(partition, reach(partition, 0))
