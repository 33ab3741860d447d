"""The checks that a packet meets between two ends, in order."""

from typing import NamedTuple

from ripstop.policy.cluster import Cluster
from ripstop.policy.entities import Entity
from ripstop.policy.flow import End, Stage
from ripstop.policy.inventory import ALL_INTERFACES, HostEndpoint
from ripstop.policy.policies import Direction

IN, OUT = Direction.INGRESS, Direction.EGRESS


class Checkpoint(NamedTuple):
    entity: Entity
    direction: Direction
    stage: Stage


def checkpoints(cluster: Cluster, source: End, destination: End) -> list[Checkpoint]:
    """A stage other than the normal one is listed only where a policy governs it."""
    if _is_one_workload(source, destination):
        return []
    if source.node and source.node == destination.node:
        passed = _within_a_host(cluster, source, destination)
    else:
        passed = _leaving(cluster, source) + _arriving(cluster, destination)
    return [
        point
        for point in passed
        if point.stage is Stage.NORMAL or cluster.tiers_for(*point, with_staged=True)
    ]


def _is_one_workload(source: End, destination: End) -> bool:
    """A pod reaches itself by loopback. A controller stands for replicas, which are policed."""
    entity = source.entity
    if entity is None or entity is not destination.entity:
        return False
    return entity.key.kind in ("Pod", "WorkloadEndpoint")


def _within_a_host(cluster: Cluster, source: End, destination: End) -> list[Checkpoint]:
    wildcard = cluster.directory.wildcard(source.node)
    if source.is_host and destination.is_host:
        if wildcard and isinstance(own := wildcard.endpoint, HostEndpoint) and own.open_loopback:
            return []
        return _at(wildcard, OUT, Stage.NORMAL) + _at(wildcard, IN, Stage.PRE_DNAT, Stage.NORMAL)
    if source.is_host:
        return []
    egress = _at(source.entity, OUT, Stage.NORMAL)
    if destination.is_host:
        return _at(wildcard, IN, Stage.PRE_DNAT) + egress
    return [
        *_at(wildcard, IN, Stage.PRE_DNAT, Stage.FORWARD),
        *egress,
        *_at(destination.entity, IN, Stage.NORMAL),
        *_at(wildcard, OUT, Stage.FORWARD),
    ]


def _leaving(cluster: Cluster, end: End) -> list[Checkpoint]:
    if end.is_host:
        return _at(end.entity, OUT, Stage.UNTRACKED, Stage.NORMAL)
    return [
        *_at(cluster.directory.wildcard(end.node), IN, Stage.PRE_DNAT, Stage.FORWARD),
        *_at(end.entity, OUT, Stage.NORMAL),
        *_at(cluster.directory.uplink(end.node), OUT, Stage.FORWARD),
    ]


def _arriving(cluster: Cluster, end: End) -> list[Checkpoint]:
    if end.is_host:
        return _at(end.entity, IN, Stage.UNTRACKED, Stage.PRE_DNAT, Stage.NORMAL)
    uplink = cluster.directory.uplink(end.node)
    return [
        *_at(uplink, IN, Stage.UNTRACKED, Stage.PRE_DNAT, Stage.FORWARD),
        *_at(end.entity, IN, Stage.NORMAL),
        *_at(cluster.directory.wildcard(end.node), OUT, Stage.FORWARD),
    ]


def _at(entity: Entity | None, direction: Direction, *stages: Stage) -> list[Checkpoint]:
    if entity is None or entity.endpoint is None:
        return []
    # Untracked policy does nothing on the endpoint for all interfaces.
    absent = Stage.UNTRACKED if entity.endpoint.interface_name == ALL_INTERFACES else None
    return [Checkpoint(entity, direction, stage) for stage in stages if stage is not absent]
