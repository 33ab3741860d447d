"""The ResourceManager's reports, from protobuf."""

from collections.abc import Iterator

from ripstop.hadoop.fields import read_text, read_time
from ripstop.hadoop.yarn import client_pb2 as pb
from ripstop.hadoop.yarn import translate
from ripstop.hadoop.yarn.records import (
    ContainerState,
    Resource,
)
from ripstop.hadoop.yarn.reports import (
    ApplicationReport,
    ApplicationState,
    AttemptReport,
    AttemptState,
    ContainerReport,
    FinalStatus,
    LogAggregationStatus,
    NodeReport,
    NodeState,
    QueueReport,
    QueueState,
    ResourceUsage,
)


def read_application(report: pb.ApplicationReport) -> ApplicationReport:
    attempt = translate.read_attempt_id(report.current_attempt_id)
    # YARN gives the number -1 to a caller who may not view the application.
    hidden = attempt.number < 0
    return ApplicationReport(
        application_id=translate.read_application_id(report.application_id),
        name=read_text(report.name),
        type=read_text(report.application_type),
        user=read_text(report.user),
        queue=read_text(report.queue),
        tags=frozenset(map(read_text, report.application_tags)),
        state=ApplicationState(report.state),
        final_status=FinalStatus(report.final_status),
        progress=report.progress,
        started=read_time(report.start_time),
        finished=read_time(report.finish_time),
        current_attempt=attempt if attempt.number > 0 else None,
        tracking_url=read_text(report.tracking_url),
        diagnostics=read_text(report.diagnostics),
        usage=None if hidden else _read_usage(report.usage),
        log_aggregation=LogAggregationStatus(report.log_aggregation_status),
    )


def _read_usage(usage: pb.ApplicationReport.Usage) -> ResourceUsage:
    # An application that holds nothing may have -1 here, beside its true totals.
    idle = usage.num_used_containers < 0
    return ResourceUsage(
        containers=max(usage.num_used_containers, 0),
        used=Resource() if idle else translate.read_resource(usage.used_resources),
        reserved=Resource() if idle else translate.read_resource(usage.reserved_resources),
        memory_mb_seconds=max(usage.memory_seconds, 0),
        vcore_seconds=max(usage.vcore_seconds, 0),
    )


def read_attempt(report: pb.AttemptReport) -> AttemptReport:
    master = translate.read_container_id(report.am_container_id)
    return AttemptReport(
        attempt_id=translate.read_attempt_id(report.application_attempt_id),
        state=AttemptState(report.state),
        host=read_text(report.host),
        rpc_port=report.rpc_port,
        master_container=master if report.HasField("am_container_id") else None,
        diagnostics=read_text(report.diagnostics),
    )


def read_container(report: pb.ContainerReport) -> ContainerReport:
    return ContainerReport(
        container_id=translate.read_container_id(report.container_id),
        node_id=translate.read_node_id(report.node_id),
        state=ContainerState(report.state),
        resource=translate.read_resource(report.resource),
        created=read_time(report.creation_time),
        finished=read_time(report.finish_time),
        exit_status=report.exit_status,
        log_url=read_text(report.log_url),
        node_http_address=read_text(report.node_http_address).rpartition("://")[2],
        diagnostics=read_text(report.diagnostics),
    )


def read_node(report: pb.NodeReport) -> NodeReport:
    return NodeReport(
        node_id=translate.read_node_id(report.node_id),
        state=NodeState(report.state),
        http_address=read_text(report.http_address),
        rack=read_text(report.rack_name),
        labels=frozenset(map(read_text, report.node_labels)),
        capacity=translate.read_resource(report.capability),
        used=translate.read_resource(report.used),
        containers=report.num_containers,
        health_report=read_text(report.health_report),
    )


def read_queues(queue: pb.QueueInfo, parent: str = "") -> Iterator[QueueReport]:
    """The queue, and then all below it."""
    path = _queue_path(queue, parent)
    yield QueueReport(
        path=path,
        state=QueueState(queue.state),
        capacity=queue.capacity,
        maximum_capacity=queue.maximum_capacity,
        used_capacity=queue.current_capacity,
        node_labels=frozenset(map(read_text, queue.accessible_node_labels)),
        children=tuple(_queue_path(child, path) for child in queue.child_queues),
    )
    for child in queue.child_queues:
        yield from read_queues(child, path)


def _queue_path(queue: pb.QueueInfo, parent: str) -> str:
    """The fair scheduler gives a whole path, and the capacity scheduler its last part."""
    name = read_text(queue.queue_name).rpartition(".")[2]
    return f"{parent}.{name}" if parent else name
