"""The traffic that gets through every checkpoint on the path between two classes.

Between hosts, a path is an egress half that depends on the source's checkpoints and an ingress half
that depends on the destination's. Each half is walked once for a class, and a pair's traffic is the
intersection. Only some pairs are taken one by one: those on one host with a host endpoint, those
whose checks VXLAN changes, and those with a published port. TCP also needs its reply to pass, which
only untracked policy can prevent.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from operator import and_, itemgetter

from ripstop.analysis.bitsets import union
from ripstop.analysis.equivalence import Partition
from ripstop.analysis.traffic import VERSIONS
from ripstop.analysis.walk import EARLY_STAGES, Outcome, Walker
from ripstop.policy.checkpoints import Checkpoint, around_dnat, checkpoints
from ripstop.policy.flow import End, Stage
from ripstop.policy.inventory import HostEndpoint, PublishedPort
from ripstop.policy.network import ICMP_VERSIONS, TCP, Icmp
from ripstop.policy.policies import Direction

_ELSEWHERE = End("")


def reach(partition: Partition, view: int) -> Iterator[list[int]]:
    """For each source class, a mask for each destination class.

    An outside class's row ends before the outside classes, which may be as many as the rules.
    """
    return _Paths(partition, view).rows()


class _Paths:
    def __init__(self, partition: Partition, view: int) -> None:
        self._cluster, self._space = partition.clusters[view], partition.space
        self._partition, self._view, self._routing = partition, view, self._cluster.routing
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
        self._local_paths: dict[object, list[Checkpoint]] = {}
        self._rows: dict[object, list[Outcome]] = {}
        wanted = [
            (index, end, self._classes[index].versions[view])
            for index, end in enumerate(self._ends)
            if end and self._classes[index].is_destination
        ]
        self._in_tunnels = [index for index, end, _ in wanted if self._routing.has_tunnel(end)]
        self._changed_by_tunnel = {
            index for index, end in enumerate(self._ends) if end and self._tunnel_matters(end)
        }
        self._banned = [
            (index, version)
            for index, end, versions in wanted
            for version in versions
            if self._cluster.ban_on(end, version)
        ]
        self._published = [
            (index, version, port, workload, partition.stand_in(view, workload))
            for index, end, versions in wanted
            for version in versions
            for port, workload in self._routing.published(end, version)
        ]

    def rows(self) -> Iterator[list[int]]:
        arriving = [self._half(index, Direction.INGRESS) for index in range(len(self._ends))]
        for source in range(len(self._ends)):
            sent = self._half(source, Direction.EGRESS)
            row = list(map(and_, sent, map(itemgetter(source), arriving)))
            if (end := self._ends[source]) and self._classes[source].is_source:
                self._correct(row, source, end)
                self._ban_replies(row, source, end)
                for version in self._classes[source].versions[self._view]:
                    if self._cluster.ban_on(end, version):
                        self._ban(row, end, version)
            yield row

    def _ban(self, row: list[int], sender: End, version: int) -> None:
        space, address = self._space, sender.address(version)
        family = space.over([version], space.any_protocol)
        for index, end in enumerate(self._ends[: self._partition.named_count]):
            if not (row[index] and end and (end.entity or end.is_host)):
                continue
            if sender.node and sender.node == end.node:
                continue
            spared = union(
                space.message(Icmp(port)) & space.protocol(protocol)
                if protocol in ICMP_VERSIONS
                else space.to_ports(protocol, [(port, port)])
                for _, protocol, port, net, _ in self._cluster.failsafes_before_bans(end)
                if net is None or (address and address in net)
            )
            row[index] &= ~family | space.over([version], spared)

    def _ban_replies(self, row: list[int], source: int, sender: End) -> None:
        """A reply that is not tracked cannot be told from a request."""
        back = checkpoints(self._cluster, _ELSEWHERE, sender) if self._banned else []
        for index, version in self._banned if back and back[0].stage is Stage.UNTRACKED else ():
            is_outside = self._routing.is_outside(self._end(index), version)
            if not (is_outside and self._routing.masquerader(sender, version)):
                tcp = self._space.over([version], self._space.protocol(TCP))
                row[index] &= ~(tcp & self._outcome(back[0], source, index, reply=True).allowed)

    def _correct(self, row: list[int], source: int, sender: End) -> None:
        for destination in self._neighbours.get(sender.node, ()):
            row[destination] = self._within_a_host(source, destination)
        versions = self._classes[source].versions[self._view]
        for version in versions if self._routing.pools else ():
            self._correct_for_nat(row, source, version)
        changed = self._changed_by_tunnel
        for destination in self._in_tunnels if changed and self._routing.has_tunnel(sender) else ():
            for version in versions if source in changed or destination in changed else ():
                if self._routing.is_tunnelled(sender, self._end(destination), version):
                    family = self._space.over([version], self._space.any_protocol)
                    passing = self._through_tunnel(source, destination, version)
                    row[destination] = row[destination] & ~family | passing & family
        for host, version, port, workload, behind in self._published:
            if version in versions:
                cells, passing = self._to_published(source, host, version, port, workload, behind)
                row[host] = row[host] & ~cells | passing & cells

    def _correct_for_nat(self, row: list[int], source: int, version: int) -> None:
        """Untracked policy sees a reply before outgoing NAT is undone, and keeps it from that."""
        sender = self._end(source)
        back = checkpoints(self._cluster, _ELSEWHERE, sender)
        is_seen = back and back[0].stage is Stage.UNTRACKED
        if not is_seen or not (host := self._routing.masquerader(sender, version)):
            return
        stand_in = self._partition.stand_in(self._view, host)
        path = checkpoints(self._cluster, sender, _ELSEWHERE)
        tcp = self._space.over([version], self._space.protocol(TCP))
        for index, end in enumerate(self._ends):
            if (
                end
                and self._classes[index].is_destination
                and self._routing.is_outside(end, version)
            ):
                there = [self._outcome(point, source, index) for point in path]
                lost = union(self._outcome(back[0], stand_in, index, reply=True))
                passing = self._families[index] & ~_denied(path, there) & ~lost
                row[index] = row[index] & ~tcp | passing & tcp

    def _end(self, index: int) -> End:
        end = self._partition.all_classes[index].examples[self._view]
        assert end
        return end

    def _tunnel_matters(self, end: End) -> bool:
        if not self._routing.has_tunnel(end):
            return False
        if end.is_host:
            return not self._partition.are_alike(self._view, end, self._routing.through_tunnel(end))
        ways = (end, _ELSEWHERE), (_ELSEWHERE, end)
        cluster = self._cluster
        return any(checkpoints(cluster, *way) != checkpoints(cluster, *way, True) for way in ways)

    def _half(self, index: int, direction: Direction) -> list[int]:
        end, eq_class = self._ends[index], self._classes[index]
        outward = direction is Direction.EGRESS
        count = self._partition.named_count if eq_class.outside else len(self._ends)
        if end is None or not (eq_class.is_source if outward else eq_class.is_destination):
            return [0] * count
        family = self._families[index]
        ends = (end, _ELSEWHERE) if outward else (_ELSEWHERE, end)
        path = checkpoints(self._cluster, *ends)
        walked = [self._walker.outcomes(point, index, outward) for point in path]
        back = checkpoints(self._cluster, ends[1], ends[0])
        replies = []
        if back and back[0].stage is Stage.UNTRACKED:
            replies = [self._walker.outcomes(point, index, outward, reply=True) for point in back]

        def passing(outcomes: Sequence[Outcome]) -> int:
            there, answered = outcomes[: len(path)], outcomes[len(path) :]
            unanswered = self._tcp & _unanswered(path, there, back, answered)
            return family & ~_denied(path, there) & ~unanswered

        return _by_peer(walked + replies, passing)[:count] or [family] * count

    def _within_a_host(self, source: int, destination: int) -> int:
        sender, receiver = self._end(source), self._end(destination)
        if self._cluster.is_dropped_by_own_host(sender, receiver):
            return 0
        shape = sender.node, sender.is_host, sender.is_container, receiver.is_host and destination
        if (key := (*shape, receiver.is_host)) not in self._local_paths:
            # A copy, or a class's pair with itself would be taken for one pod's loopback.
            other = replace(receiver, entity=receiver.entity and replace(receiver.entity))
            self._local_paths[key] = checkpoints(self._cluster, sender, other)
        path = self._local_paths[key]
        outcomes = [self._outcome(point, source, destination) for point in path]
        return self._families[source] & self._families[destination] & ~_denied(path, outcomes)

    def _through_tunnel(self, source: int, destination: int, version: int) -> int:
        family = self._families[source] & self._families[destination]
        sender, receiver = self._end(source), self._end(destination)
        if sender.is_host:
            sender = self._routing.through_tunnel(sender)
            source = self._partition.stand_in(self._view, sender)
        path = checkpoints(self._cluster, sender, receiver, tunnelled=True)
        there = [self._outcome(point, source, destination) for point in path]
        unanswered = union(
            self._unanswered_at(node, source, destination, version, path, there)
            for node in (sender.node, receiver.node)
        )
        return family & ~_denied(path, there) & ~unanswered

    def _to_published(
        self, source: int, host: int, version: int, port: PublishedPort, workload: End, behind: int
    ) -> tuple[int, int]:
        """The traffic that is translated, and what of it gets through."""
        sender, receiver, space = self._end(source), self._end(host), self._space
        tunnelled = self._routing.is_tunnelled(sender, receiver, version)
        before, after = around_dnat(self._cluster, sender, receiver, workload, tunnelled)
        outer, inner = (
            space.over([version], space.to_ports(port.protocol, [(number, number)]))
            for number in (port.host_port, port.port)
        )
        distance = outer.bit_length() - inner.bit_length()

        def moved(outcome: Outcome) -> Outcome:
            masks = (mask & inner for mask in outcome)
            return Outcome(*(m << distance if distance > 0 else m >> -distance for m in masks))

        early = [self._outcome(point, source, host) for point in before]

        def denied(shut_out: int) -> int:
            late = (self._outcome(point, source, behind, shut_out=shut_out) for point in after)
            return _denied(before + after, [*early, *map(moved, late)])

        passing = ~denied(0)
        arriving = [
            pair for pair in zip(before, early, strict=True) if _node(pair[0]) == receiver.node
        ]
        if workload.is_container and receiver.entity and after:
            own_port = Checkpoint(receiver.entity, Direction.INGRESS, Stage.NORMAL)
            admitted = union(outcome.allowed for _, outcome in arriving)
            passing &= admitted | self._outcome(own_port, source, host).allowed | ~denied(-1)
        if sender.node != receiver.node:
            passing &= ~self._unanswered_at(sender.node, source, host, version, before, early)
        untracked = union(
            seen.allowed for point, seen in arriving if point.stage is Stage.UNTRACKED
        )
        return outer & ~untracked, passing

    def _unanswered_at(
        self,
        node: str,
        source: int,
        destination: int,
        version: int,
        path: Sequence[Checkpoint],
        there: Sequence[Outcome],
    ) -> int:
        ends = self._end(destination), self._end(source)
        back = checkpoints(self._cluster, *ends, self._routing.is_tunnelled(*ends, version))
        back = [point for point in back if _node(point) == node]
        answered = []
        if back and back[0].stage is Stage.UNTRACKED:
            answered = [self._outcome(point, source, destination, reply=True) for point in back]
        here = [index for index, point in enumerate(path) if _node(point) == node]
        asked = [path[index] for index in here], [there[index] for index in here]
        return self._tcp & _unanswered(*asked, back, answered)

    def _outcome(
        self,
        point: Checkpoint,
        source: int,
        destination: int,
        reply: bool = False,
        shut_out: int | None = None,
    ) -> Outcome:
        """A workload's checkpoint stands for that of the class at its end of the packet."""
        outward = (point.direction is Direction.EGRESS) != reply
        near, far = (source, destination) if outward else (destination, source)
        is_hosts = isinstance(point.entity.endpoint, HostEndpoint)
        key = is_hosts and point.entity.key, point.direction, point.stage, near, reply, shut_out
        if key not in self._rows:
            entity = point.entity if is_hosts else self._end(near).entity
            assert entity
            self._rows[key] = self._walker.outcomes(
                point._replace(entity=entity), near, outward, reply=reply, shut_out=shut_out
            )
        return self._rows[key][far]


def _node(point: Checkpoint) -> str:
    return point.entity.endpoint.node if point.entity.endpoint else ""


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
    """An Allow at an early stage skips that host's later checks in the same direction."""
    result = 0
    skipped: dict[object, int] = defaultdict(int)
    for point, (allowed, denied) in zip(path, outcomes, strict=True):
        key = isinstance(point.entity.endpoint, HostEndpoint) and (_node(point), point.direction)
        result |= denied & ~skipped[key]
        if point.stage in EARLY_STAGES:
            skipped[key] |= allowed
    return result
