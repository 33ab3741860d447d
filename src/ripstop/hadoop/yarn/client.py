"""Listing a ResourceManager's applications, containers and nodes."""

from collections.abc import Iterable

from ripstop import rpc
from ripstop.hadoop.conf.services import RESOURCE_MANAGER
from ripstop.hadoop.delegation import DelegationTokenClient, DelegationTokenProtocol
from ripstop.hadoop.fields import read_text, read_time
from ripstop.hadoop.service_client import BlockingClient, blocking
from ripstop.hadoop.yarn import client_pb2 as pb
from ripstop.hadoop.yarn import translate
from ripstop.hadoop.yarn.filters import read_names, read_states, state_names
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

_LOWER_CASE_TAGS = "yarn.resourcemanager.application-tag-based-placement.force-lowercase"


class ApplicationClientProtocolPB(
    DelegationTokenProtocol,
    name="org.apache.hadoop.yarn.api.ApplicationClientProtocolPB",
    version=1,
):
    """YARN's ApplicationClientProtocol, on the wire."""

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


class AsyncYarnClient(DelegationTokenClient[ApplicationClientProtocolPB]):
    """An id may be given as its text, and so may a state."""

    _protocol = ApplicationClientProtocolPB
    _service = RESOURCE_MANAGER

    async def applications(
        self,
        *,
        states: ApplicationState | str | Iterable[ApplicationState | str] | None = None,
        users: str | Iterable[str] | None = None,
        queues: str | Iterable[str] | None = None,
        types: str | Iterable[str] | None = None,
        tags: str | Iterable[str] | None = None,
        limit: int | None = None,
    ) -> list[ApplicationReport]:
        """Those that pass every filter given, by matching any of its values; so none if empty."""
        if limit is not None and limit < 0:
            raise ValueError(f"limit cannot be negative, as {limit} is; leave it out to get all")
        wanted = read_states(ApplicationState, states)
        users, queues, types, tags = map(read_names, (users, queues, types, tags))
        if [] in (wanted, users, queues, types, tags):
            return []
        if tags and self._conf.get_bool(_LOWER_CASE_TAGS):
            # Java's client lowers the tags that it submits. Others, and the server, do not.
            tags = [*tags, *(tag.lower() for tag in tags)]
        request = pb.GetApplicationsRequest(
            application_states=map(pb.ApplicationReport.State.Value, state_names(wanted)),
            users=users,
            queues=queues,
            application_types=types,
            application_tags=tags,
            limit=None if ApplicationState.UNKNOWN in (wanted or ()) else limit,
        )
        reply = await self._call(self._proxy.get_applications, request)
        reports = map(_read_application, reply.applications)
        return [report for report in reports if wanted is None or report.state in wanted][:limit]

    async def application(self, application: ApplicationId | str) -> ApplicationReport:
        request = pb.GetApplicationReportRequest(
            application_id=translate.write_application_id(_application_id(application))
        )
        reply = await self._call(self._proxy.get_application_report, request)
        return _read_application(reply.application_report)

    async def attempts(self, application: ApplicationId | str) -> list[AttemptReport]:
        request = pb.GetApplicationAttemptsRequest(
            application_id=translate.write_application_id(_application_id(application))
        )
        reply = await self._call(self._proxy.get_application_attempts, request)
        return [*map(_read_attempt, reply.application_attempts)]

    async def containers(self, owner: ApplicationId | AttemptId | str) -> list[ContainerReport]:
        """The live containers of an attempt, or of an application's current attempt."""
        if isinstance(owner, str) and owner.startswith("appattempt"):
            owner = AttemptId.parse(owner)
        attempt = (
            owner
            if isinstance(owner, AttemptId)
            else (await self.application(owner)).current_attempt
        )
        if attempt is None:
            return []
        request = pb.GetContainersRequest(
            application_attempt_id=translate.write_attempt_id(attempt)
        )
        reply = await self._call(self._proxy.get_containers, request)
        return [*map(_read_container, reply.containers)]

    async def container(self, container: ContainerId | str) -> ContainerReport:
        if isinstance(container, str):
            container = ContainerId.parse(container)
        request = pb.GetContainerReportRequest(container_id=translate.write_container_id(container))
        reply = await self._call(self._proxy.get_container_report, request)
        return _read_container(reply.container_report)

    async def nodes(
        self, *, states: NodeState | str | Iterable[NodeState | str] | None = None
    ) -> list[NodeReport]:
        wanted = read_states(NodeState, states)
        request = pb.GetClusterNodesRequest(
            node_states=map(pb.NodeReport.State.Value, state_names(wanted))
        )
        reply = await self._call(self._proxy.get_cluster_nodes, request)
        reports = map(_read_node, reply.node_reports)
        return [report for report in reports if wanted is None or report.state in wanted]


class YarnClient(BlockingClient[ApplicationClientProtocolPB], of=AsyncYarnClient):
    """The blocking form of `AsyncYarnClient`; safe to share among threads."""

    applications = blocking(AsyncYarnClient.applications)
    application = blocking(AsyncYarnClient.application)
    attempts = blocking(AsyncYarnClient.attempts)
    containers = blocking(AsyncYarnClient.containers)
    container = blocking(AsyncYarnClient.container)
    nodes = blocking(AsyncYarnClient.nodes)
    get_delegation_token = blocking(AsyncYarnClient.get_delegation_token)
    renew_delegation_token = blocking(AsyncYarnClient.renew_delegation_token)
    cancel_delegation_token = blocking(AsyncYarnClient.cancel_delegation_token)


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
