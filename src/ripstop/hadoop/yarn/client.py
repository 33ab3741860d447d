"""Listing a ResourceManager's applications, containers and nodes."""

from collections.abc import Iterable

from ripstop import rpc
from ripstop.hadoop.conf.services import RESOURCE_MANAGER
from ripstop.hadoop.fields import read_text, read_time
from ripstop.hadoop.service_client import ServiceClient
from ripstop.hadoop.yarn import client_pb2 as pb
from ripstop.hadoop.yarn import translate
from ripstop.hadoop.yarn.records import ApplicationId, AttemptId, ContainerId, ContainerState
from ripstop.hadoop.yarn.reports import (
    ApplicationReport,
    ApplicationState,
    AttemptReport,
    AttemptState,
    ContainerReport,
    FinalStatus,
    NodeReport,
    NodeState,
)


class ApplicationClientProtocolPB(
    rpc.Protocol, name="org.apache.hadoop.yarn.api.ApplicationClientProtocolPB", version=1
):
    """The reading half of YARN's ApplicationClientProtocol, on the wire."""

    @rpc.method(idempotent=True)
    def get_applications(self, request: pb.GetApplicationsRequest) -> pb.GetApplicationsResponse:
        raise NotImplementedError

    @rpc.method(idempotent=True)
    def get_application_report(
        self, request: pb.GetApplicationReportRequest
    ) -> pb.GetApplicationReportResponse:
        raise NotImplementedError

    @rpc.method(idempotent=True)
    def get_application_attempts(
        self, request: pb.GetApplicationAttemptsRequest
    ) -> pb.GetApplicationAttemptsResponse:
        raise NotImplementedError

    @rpc.method(idempotent=True)
    def get_containers(self, request: pb.GetContainersRequest) -> pb.GetContainersResponse:
        raise NotImplementedError

    @rpc.method(idempotent=True)
    def get_container_report(
        self, request: pb.GetContainerReportRequest
    ) -> pb.GetContainerReportResponse:
        raise NotImplementedError

    @rpc.method(idempotent=True)
    def get_cluster_nodes(self, request: pb.GetClusterNodesRequest) -> pb.GetClusterNodesResponse:
        raise NotImplementedError


class YarnClient(ServiceClient[ApplicationClientProtocolPB]):
    """Blocking and read-only; safe to share among threads. An id may be given as its text."""

    _protocol = ApplicationClientProtocolPB
    _service = RESOURCE_MANAGER

    def applications(
        self,
        *,
        states: Iterable[ApplicationState] = (),
        users: str | Iterable[str] = (),
        queues: str | Iterable[str] = (),
        types: str | Iterable[str] = (),
        tags: str | Iterable[str] = (),
        limit: int | None = None,
    ) -> list[ApplicationReport]:
        """Those that pass every filter given, by matching any of its values."""
        request = pb.GetApplicationsRequest(
            application_states=[pb.ApplicationReport.State.Value(state.name) for state in states],
            users=_as_iterable(users),
            queues=_as_iterable(queues),
            application_types=_as_iterable(types),
            application_tags=_as_iterable(tags),
            limit=limit,
        )
        return [*map(_read_application, self._proxy.get_applications(request).applications)]

    def application(self, application: ApplicationId | str) -> ApplicationReport:
        request = pb.GetApplicationReportRequest(
            application_id=translate.write_application_id(_application_id(application))
        )
        return _read_application(self._proxy.get_application_report(request).application_report)

    def attempts(self, application: ApplicationId | str) -> list[AttemptReport]:
        request = pb.GetApplicationAttemptsRequest(
            application_id=translate.write_application_id(_application_id(application))
        )
        reply = self._proxy.get_application_attempts(request)
        return [*map(_read_attempt, reply.application_attempts)]

    def containers(self, owner: ApplicationId | AttemptId | str) -> list[ContainerReport]:
        """The live containers of an attempt, or of an application's current attempt."""
        if isinstance(owner, str) and owner.startswith("appattempt"):
            owner = AttemptId.parse(owner)
        attempt = owner if isinstance(owner, AttemptId) else self.application(owner).current_attempt
        if attempt is None:
            return []
        request = pb.GetContainersRequest(
            application_attempt_id=translate.write_attempt_id(attempt)
        )
        return [*map(_read_container, self._proxy.get_containers(request).containers)]

    def container(self, container: ContainerId | str) -> ContainerReport:
        if isinstance(container, str):
            container = ContainerId.parse(container)
        request = pb.GetContainerReportRequest(container_id=translate.write_container_id(container))
        return _read_container(self._proxy.get_container_report(request).container_report)

    def nodes(self, *, states: Iterable[NodeState] = ()) -> list[NodeReport]:
        request = pb.GetClusterNodesRequest(
            node_states=[pb.NodeReport.State.Value(state.name) for state in states]
        )
        return [*map(_read_node, self._proxy.get_cluster_nodes(request).node_reports)]


def _as_iterable(values: str | Iterable[str]) -> Iterable[str]:
    return [values] if isinstance(values, str) else values


def _application_id(application: ApplicationId | str) -> ApplicationId:
    return ApplicationId.parse(application) if isinstance(application, str) else application


def _read_application(report: pb.ApplicationReport) -> ApplicationReport:
    attempt = translate.read_attempt_id(report.current_attempt_id)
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
        # YARN gives the number -1 to a caller who may not view the application.
        current_attempt=attempt if attempt.number > 0 else None,
        tracking_url=read_text(report.tracking_url),
        diagnostics=read_text(report.diagnostics),
    )


def _read_attempt(report: pb.AttemptReport) -> AttemptReport:
    master = translate.read_container_id(report.am_container_id)
    return AttemptReport(
        attempt_id=translate.read_attempt_id(report.application_attempt_id),
        state=AttemptState(report.state),
        host=read_text(report.host),
        rpc_port=report.rpc_port,
        master_container=master if report.HasField("am_container_id") else None,
        diagnostics=read_text(report.diagnostics),
    )


def _read_container(report: pb.ContainerReport) -> ContainerReport:
    return ContainerReport(
        container_id=translate.read_container_id(report.container_id),
        node_id=translate.read_node_id(report.node_id),
        state=ContainerState(report.state),
        resource=translate.read_resource(report.resource),
        created=read_time(report.creation_time),
        finished=read_time(report.finish_time),
        exit_status=report.exit_status,
        log_url=read_text(report.log_url),
        diagnostics=read_text(report.diagnostics),
    )


def _read_node(report: pb.NodeReport) -> NodeReport:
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
