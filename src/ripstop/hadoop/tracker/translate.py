"""ResourceTracker's records, to and from protobuf."""

from ripstop.hadoop.fields import read_text, write_text
from ripstop.hadoop.tracker import tracker_pb2 as pb
from ripstop.hadoop.tracker.records import (
    ContainerStatus,
    MasterKey,
    NodeAction,
    NodeHealth,
    NodeHeartbeatRequest,
    NodeHeartbeatResponse,
    RegisterNodeManagerRequest,
    RegisterNodeManagerResponse,
)
from ripstop.hadoop.yarn import translate as yarn
from ripstop.hadoop.yarn.records import ContainerState, NodeId
from ripstop.hadoop.yarn.records_pb2 import Container
from ripstop.plumbing.clock import now_ms


def write_register_request(request: RegisterNodeManagerRequest) -> pb.RegisterNodeManagerRequest:
    message = pb.RegisterNodeManagerRequest(
        node_id=yarn.write_node_id(request.node_id),
        http_port=request.http_port,
        resource=yarn.write_resource(request.resource),
        nm_version=request.version,
        node_status=_write_status(request.node_id, 0, request.health),
    )
    for container in request.containers:
        recovered = message.container_statuses.add()
        _write_container(container, recovered)
        recovered.priority.priority = 0  # YARN's scheduler expects one
    return message


def read_register_request(message: pb.RegisterNodeManagerRequest) -> RegisterNodeManagerRequest:
    return RegisterNodeManagerRequest(
        node_id=yarn.read_node_id(message.node_id),
        resource=yarn.read_resource(message.resource),
        http_port=message.http_port,
        version=read_text(message.nm_version),
        health=_read_health(message.node_status),
        containers=tuple(map(_read_container, message.container_statuses)),
    )


def write_register_response(
    response: RegisterNodeManagerResponse,
) -> pb.RegisterNodeManagerResponse:
    return pb.RegisterNodeManagerResponse(
        node_action=pb.NodeAction.Value(response.action.name),
        diagnostics=response.diagnostics or None,
        rm_identifier=response.rm_identifier,
        rm_version=response.rm_version,
        resource=yarn.write_resource(response.resource) if response.resource else None,
        container_token_key=_write_key(response.container_token_key),
        node_token_key=_write_key(response.node_token_key),
    )


def read_register_response(message: pb.RegisterNodeManagerResponse) -> RegisterNodeManagerResponse:
    return RegisterNodeManagerResponse(
        action=NodeAction(message.node_action),
        diagnostics=read_text(message.diagnostics),
        rm_identifier=message.rm_identifier,
        rm_version=read_text(message.rm_version),
        resource=yarn.read_resource(message.resource) if message.HasField("resource") else None,
        container_token_key=_read_key(message.container_token_key),
        node_token_key=_read_key(message.node_token_key),
    )


def write_heartbeat_request(request: NodeHeartbeatRequest) -> pb.NodeHeartbeatRequest:
    message = pb.NodeHeartbeatRequest(
        node_status=_write_status(request.node_id, request.response_id, request.health),
        container_token_key=_write_key(request.container_token_key),
        node_token_key=_write_key(request.node_token_key),
        token_sequence_number=request.token_sequence_number or None,
    )
    for container in request.containers:
        _write_container(container, message.node_status.container_statuses.add())
    return message


def read_heartbeat_request(message: pb.NodeHeartbeatRequest) -> NodeHeartbeatRequest:
    status = message.node_status
    return NodeHeartbeatRequest(
        node_id=yarn.read_node_id(status.node_id),
        response_id=status.response_id,
        health=_read_health(status),
        containers=tuple(map(_read_container, status.container_statuses)),
        token_sequence_number=message.token_sequence_number,
        container_token_key=_read_key(message.container_token_key),
        node_token_key=_read_key(message.node_token_key),
    )


def write_heartbeat_response(response: NodeHeartbeatResponse) -> pb.NodeHeartbeatResponse:
    return pb.NodeHeartbeatResponse(
        node_action=pb.NodeAction.Value(response.action.name),
        diagnostics=response.diagnostics or None,
        response_id=response.response_id,
        resource=yarn.write_resource(response.resource) if response.resource else None,
        token_sequence_number=response.token_sequence_number or None,
        next_heartbeat_ms=round(response.next_heartbeat * 1000),
        containers_to_kill=map(yarn.write_container_id, response.containers_to_kill),
        containers_to_forget=map(yarn.write_container_id, response.containers_to_forget),
        applications_to_clean_up=map(yarn.write_application_id, response.applications_to_clean_up),
        container_token_key=_write_key(response.container_token_key),
        node_token_key=_write_key(response.node_token_key),
    )


def read_heartbeat_response(message: pb.NodeHeartbeatResponse) -> NodeHeartbeatResponse:
    return NodeHeartbeatResponse(
        action=NodeAction(message.node_action),
        diagnostics=read_text(message.diagnostics),
        response_id=message.response_id,
        resource=yarn.read_resource(message.resource) if message.HasField("resource") else None,
        token_sequence_number=message.token_sequence_number,
        next_heartbeat=max(message.next_heartbeat_ms, 0) / 1000,
        containers_to_kill=tuple(map(yarn.read_container_id, message.containers_to_kill)),
        containers_to_forget=tuple(map(yarn.read_container_id, message.containers_to_forget)),
        applications_to_clean_up=tuple(
            map(yarn.read_application_id, message.applications_to_clean_up)
        ),
        container_token_key=_read_key(message.container_token_key),
        node_token_key=_read_key(message.node_token_key),
    )


def _write_status(node_id: NodeId, response_id: int, health: NodeHealth) -> pb.NodeStatus:
    report = write_text(health.report)
    return pb.NodeStatus(
        node_id=yarn.write_node_id(node_id),
        response_id=response_id,
        health=pb.NodeHealth(healthy=health.healthy, report=report, report_time=now_ms()),
    )


def _read_health(status: pb.NodeStatus) -> NodeHealth:
    if not status.HasField("health"):  # older NodeManagers register without it
        return NodeHealth()
    health = status.health
    return NodeHealth(health.healthy, read_text(health.report))


def _write_container(
    container: ContainerStatus, message: pb.ContainerStatus | pb.RecoveredContainer
) -> None:
    message.container_id.CopyFrom(yarn.write_container_id(container.container_id))
    message.state = Container.State.Value(container.state.name)
    message.resource.CopyFrom(yarn.write_resource(container.resource))
    message.exit_status = container.exit_status
    message.diagnostics = container.diagnostics


def _read_container(message: pb.ContainerStatus | pb.RecoveredContainer) -> ContainerStatus:
    return ContainerStatus(
        container_id=yarn.read_container_id(message.container_id),
        state=ContainerState(message.state),
        resource=yarn.read_resource(message.resource),
        exit_status=message.exit_status,
        diagnostics=read_text(message.diagnostics),
    )


def _write_key(key: MasterKey | None) -> pb.MasterKey | None:
    return pb.MasterKey(key_id=key.key_id, secret=key.secret) if key else None


def _read_key(message: pb.MasterKey) -> MasterKey | None:
    return MasterKey(message.key_id, message.secret) if message.HasField("key_id") else None
