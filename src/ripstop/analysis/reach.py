"""The traffic that gets through every checkpoint on the path between two classes.

Between hosts, a path is an egress half that depends on the source's checkpoints and an ingress half
that depends on the destination's. Each half is walked once for a class, and a pair's traffic is the
intersection. Only pairs on one host with a host endpoint are taken one by one. TCP also needs its
reply to pass, which only untracked policy can prevent.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from operator import and_

from ripstop.analysis.equivalence import Partition
from ripstop.analysis.traffic import VERSIONS
from ripstop.analysis.walk import EARLY_STAGES, Outcome, Walker
from ripstop.policy.checkpoints import Checkpoint, checkpoints
from ripstop.policy.flow import End, Stage
from ripstop.policy.inventory import HostEndpoint
from ripstop.policy.network import TCP
from ripstop.policy.policies import Direction

_ELSEWHERE = End("")


def reach(partition: Partition, view: int) -> Iterator[list[int]]:
    """For each source class, a mask for each destination class."""
    return _Paths(partition, view).rows()


class _Paths:
    def __init__(self, partition: Partition, view: int) -> None:
        self._cluster, self._space = partition.clusters[view], partition.space
        self._classes = partition.classes
        self._walker = Walker(partition, view)
        self._ends = [eq_class.examples[view] for eq_class in self._classes]
        self._families = [
            self._space.over(eq_class.versions[view], self._space.any_protocol)
            for eq_class in self._classes
        ]
        self._tcp = self._space.over(VERSIONS, self._space.protocol(TCP))
        self._neighbours: dict[str, list[int]] = defaultdict(list)
        for index, end in enumerate(self._ends):
            if end and end.node in partition.policed_nodes[view]:
                self._neighbours[end.node].append(index)
        self._local_paths: dict[tuple[str, bool, bool], list[Checkpoint]] = {}
        self._local_rows: dict[object, list[Outcome]] = {}

    def rows(self) -> Iterator[list[int]]:
        arriving = (self._half(index, Direction.INGRESS) for index in range(len(self._ends)))
        for source, admitted in enumerate(zip(*arriving, strict=True)):
            row = list(map(and_, self._half(source, Direction.EGRESS), admitted))
            end = self._ends[source]
            for destination in self._neighbours.get(end.node, ()) if end else ():
                row[destination] = self._within_a_host(source, destination)
            yield row

    def _half(self, index: int, direction: Direction) -> list[int]:
        end, eq_class = self._ends[index], self._classes[index]
        outward = direction is Direction.EGRESS
        if end is None or not (eq_class.is_source if outward else eq_class.is_destination):
            return [0] * len(self._ends)
        family = self._families[index]
        ends = (end, _ELSEWHERE) if outward else (_ELSEWHERE, end)
        path = checkpoints(self._cluster, *ends)
        walked = [self._walker.outcomes(point, index, outward) for point in path]
        back = checkpoints(self._cluster, *reversed(ends))
        replies = []
        if back and back[0].stage is Stage.UNTRACKED:
            replies = [self._walker.outcomes(point, index, outward, reply=True) for point in back]

        def passing(outcomes: Sequence[Outcome]) -> int:
            there, answered = outcomes[: len(path)], outcomes[len(path) :]
            unanswered = self._tcp & _unanswered(path, there, back, answered)
            return family & ~_denied(path, there) & ~unanswered

        return _by_peer(walked + replies, passing) or [family] * len(self._ends)

    def _within_a_host(self, source: int, destination: int) -> int:
        sender, receiver = self._ends[source], self._ends[destination]
        assert sender and receiver
        shape = sender.node, sender.is_host, receiver.is_host
        if shape not in self._local_paths:
            # A copy, or a class's pair with itself would be taken for one pod's loopback.
            other = replace(receiver, entity=receiver.entity and replace(receiver.entity))
            self._local_paths[shape] = checkpoints(self._cluster, sender, other)
        path, outcomes = self._local_paths[shape], []
        for step, point in enumerate(path):
            is_own = not isinstance(point.entity.endpoint, HostEndpoint)
            outward = not is_own or point.direction is Direction.EGRESS
            near, far = (source, destination) if outward else (destination, source)
            if (key := (shape, step, near)) not in self._local_rows:
                entity = (sender if outward else receiver).entity if is_own else point.entity
                assert entity
                point = point._replace(entity=entity)
                self._local_rows[key] = self._walker.outcomes(point, near, outward)
            outcomes.append(self._local_rows[key][far])
        return self._families[source] & self._families[destination] & ~_denied(path, outcomes)


def _by_peer(walked: list[list[Outcome]], mask: Callable[[Sequence[Outcome]], int]) -> list[int]:
    """Most peers hold the very same outcomes, whose mask is then made once."""
    ids = list(zip(*(map(id, outcomes) for outcomes in walked), strict=True))
    distinct = dict(zip(ids, zip(*walked, strict=True), strict=True))
    masks = {key: mask(outcomes) for key, outcomes in distinct.items()}
    return list(map(masks.__getitem__, ids))


def _unanswered(
    path: Sequence[Checkpoint],
    there: Sequence[Outcome],
    back: Sequence[Checkpoint],
    answered: Sequence[Outcome],
) -> int:
    """The traffic whose replies a host stops, because untracked policy took one of the two."""
    untracked = there[0].allowed if path and path[0].stage is Stage.UNTRACKED else 0
    if not answered:
        return untracked
    allowed, denied = answered[0]
    return denied | allowed & _denied(back, answered) | untracked & ~allowed


def _denied(path: Sequence[Checkpoint], outcomes: Iterable[Outcome]) -> int:
    """An Allow at an early stage skips that endpoint's later checks in the same direction."""
    result = skipped = 0
    previous = None
    for (entity, direction, stage), (allowed, denied) in zip(path, outcomes, strict=True):
        if (entity.key, direction) != previous:
            previous, skipped = (entity.key, direction), 0
        result |= denied & ~skipped
        if stage in EARLY_STAGES:
            skipped |= allowed
    return result
