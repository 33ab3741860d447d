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


def checkpoints(
    cluster: Cluster, source: End, destination: End, tunnelled: bool = False
) -> list[Checkpoint]:
    """A stage other than the normal one is listed only where a policy governs it."""
    if _is_one_workload(source, destination):
        return []
    if _share_a_host(source, destination):
        return _governed(cluster, _within_a_host(cluster, source, destination))
    passed = _leaving(cluster, source, tunnelled) + _arriving(cluster, destination, tunnelled)
    return _governed(cluster, passed)


def around_dnat(
    cluster: Cluster, source: End, host: End, workload: End, tunnelled: bool
) -> tuple[list[Checkpoint], list[Checkpoint]]:
    """For a published port: the checks that see the host's port, and those that see the other."""
    wildcard = cluster.directory.wildcard(host.node)
    if not _share_a_host(source, host):
        before = _leaving(cluster, source, tunnelled)
        before += _at(host.entity, IN, Stage.UNTRACKED, Stage.PRE_DNAT)
        after = _at(wildcard if tunnelled else host.entity, IN, Stage.FORWARD)
    elif source.is_host:
        return [], []
    else:
        before = _at(wildcard, IN, Stage.PRE_DNAT)
        after = _at(wildcard, IN, Stage.FORWARD) + _at(source.entity, OUT, Stage.NORMAL)
    after += _at(workload.entity, IN, Stage.NORMAL) + _at(wildcard, OUT, Stage.FORWARD)
    return _governed(cluster, before), _governed(cluster, after)


def in_transit(cluster: Cluster, host: End) -> list[Checkpoint]:
    """In by the host's endpoint, and out by some interface with none of its own."""
    passed = _at(host.entity, IN, Stage.UNTRACKED, Stage.PRE_DNAT, Stage.FORWARD)
    passed += _at(cluster.directory.wildcard(host.node), OUT, Stage.FORWARD)
    return _governed(cluster, passed)


def _governed(cluster: Cluster, points: list[Checkpoint]) -> list[Checkpoint]:
    return [
        point
        for point in points
        if point.stage is Stage.NORMAL or cluster.tiers_for(*point, with_staged=True)
    ]


def _share_a_host(source: End, destination: End) -> bool:
    return bool(source.node) and source.node == destination.node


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
        own_port = _at(destination.entity, IN, Stage.NORMAL) if source.is_container else []
        return _at(wildcard, IN, Stage.PRE_DNAT) + egress + own_port
    return [
        *_at(wildcard, IN, Stage.PRE_DNAT, Stage.FORWARD),
        *egress,
        *_at(destination.entity, IN, Stage.NORMAL),
        *_at(wildcard, OUT, Stage.FORWARD),
    ]


def _way_out(cluster: Cluster, node: str, tunnelled: bool) -> Entity | None:
    """The VXLAN device is an interface with no endpoint of its own."""
    return cluster.directory.wildcard(node) if tunnelled else cluster.directory.uplink(node)


def _leaving(cluster: Cluster, end: End, tunnelled: bool) -> list[Checkpoint]:
    if end.is_host:
        return _at(end.entity, OUT, Stage.UNTRACKED, Stage.NORMAL)
    return [
        *_at(cluster.directory.wildcard(end.node), IN, Stage.PRE_DNAT, Stage.FORWARD),
        *_at(end.entity, OUT, Stage.NORMAL),
        *_at(_way_out(cluster, end.node, tunnelled), OUT, Stage.FORWARD),
    ]


def _arriving(cluster: Cluster, end: End, tunnelled: bool) -> list[Checkpoint]:
    if end.is_host:
        return _at(end.entity, IN, Stage.UNTRACKED, Stage.PRE_DNAT, Stage.NORMAL)
    uplink = _way_out(cluster, end.node, tunnelled)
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
