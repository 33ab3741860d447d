"""Listing a ResourceManager's applications, containers, nodes and queues."""

from collections.abc import Iterable
from datetime import datetime

from ripstop.hadoop.conf.services import RESOURCE_MANAGER
from ripstop.hadoop.delegation import DelegationTokenClient
from ripstop.hadoop.yarn import client_pb2 as pb
from ripstop.hadoop.yarn import translate
from ripstop.hadoop.yarn.filters import (
    Period,
    is_in_queues,
    queue_paths,
    read_names,
    read_states,
    state_names,
)
from ripstop.hadoop.yarn.protocol import ApplicationClientProtocolPB
from ripstop.hadoop.yarn.read_reports import (
    read_application,
    read_attempt,
    read_container,
    read_node,
    read_queues,
)
from ripstop.hadoop.yarn.records import ApplicationId, AttemptId, ContainerId
from ripstop.hadoop.yarn.reports import (
    ApplicationReport,
    ApplicationState,
    AttemptReport,
    ContainerReport,
    NodeReport,
    NodeState,
    QueueReport,
)

LOWER_CASE_TAGS = "yarn.resourcemanager.application-tag-based-placement.force-lowercase"


class YarnQueries(DelegationTokenClient[ApplicationClientProtocolPB]):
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
        names: str | Iterable[str] | None = None,
        started_after: datetime | None = None,
        started_before: datetime | None = None,
        finished_after: datetime | None = None,
        finished_before: datetime | None = None,
        limit: int | None = None,
    ) -> list[ApplicationReport]:
        """Those that pass every filter given, by matching any of its values; so none if empty."""
        if limit is not None and limit < 0:
            raise ValueError(f"limit cannot be negative, as {limit} is; leave it out to get all")
        wanted = read_states(ApplicationState, states)
        users, queues, types, tags, names = map(read_names, (users, queues, types, tags, names))
        started = Period(started_after, started_before)
        finished = Period(finished_after, finished_before)
        if [] in (wanted, users, queues, types, tags, names):
            return []
        if tags and self._conf.get_bool(LOWER_CASE_TAGS):
            # Java's client lowers the tags that it submits. Others, and the server, do not.
            tags = [*tags, *(tag.lower() for tag in tags)]
        if queues and not all(name.startswith("root.") for name in queues):
            queues = queue_paths(queues, [queue.path for queue in await self.queues()])
        start_begin, start_end = started.milliseconds()
        finish_begin, finish_end = finished.milliseconds()
        # Hadoop 2 has no filter by name, and the one by queue leaves out what has ended. So those
        # are applied here, and then YARN may not cut the list short.
        unknown = ApplicationState.UNKNOWN in (wanted or ())
        inexact = names or queues or start_end or finish_end or unknown
        request = pb.GetApplicationsRequest(
            application_states=map(pb.ApplicationReport.State.Value, state_names(wanted)),
            users=users,
            application_types=types,
            application_tags=tags,
            start_begin=start_begin,
            start_end=start_end,
            finish_begin=finish_begin,
            finish_end=finish_end,
            limit=None if inexact else limit,
        )
        reply = await self._call(self._proxy.get_applications, request)
        return [
            report
            for report in map(read_application, reply.applications)
            if (wanted is None or report.state in wanted)
            and (names is None or report.name in names)
            and (queues is None or is_in_queues(report.queue, queues))
            and started.holds(report.started)
            and finished.holds(report.finished)
        ][:limit]

    async def application(self, application: ApplicationId | str) -> ApplicationReport:
        request = pb.GetApplicationReportRequest(
            application_id=translate.write_application_id(application_id(application))
        )
        reply = await self._call(self._proxy.get_application_report, request)
        return read_application(reply.application_report)

    async def attempts(self, application: ApplicationId | str) -> list[AttemptReport]:
        request = pb.GetApplicationAttemptsRequest(
            application_id=translate.write_application_id(application_id(application))
        )
        reply = await self._call(self._proxy.get_application_attempts, request)
        return [*map(read_attempt, reply.application_attempts)]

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
        return [*map(read_container, reply.containers)]

    async def container(self, container: ContainerId | str) -> ContainerReport:
        if isinstance(container, str):
            container = ContainerId.parse(container)
        request = pb.GetContainerReportRequest(container_id=translate.write_container_id(container))
        reply = await self._call(self._proxy.get_container_report, request)
        return read_container(reply.container_report)

    async def nodes(
        self, *, states: NodeState | str | Iterable[NodeState | str] | None = None
    ) -> list[NodeReport]:
        wanted = read_states(NodeState, states)
        request = pb.GetClusterNodesRequest(
            node_states=map(pb.NodeReport.State.Value, state_names(wanted))
        )
        reply = await self._call(self._proxy.get_cluster_nodes, request)
        reports = map(read_node, reply.node_reports)
        return [report for report in reports if wanted is None or report.state in wanted]

    async def queues(self) -> list[QueueReport]:
        """Every queue, each before its children."""
        request = pb.GetQueueInfoRequest(
            queue_name="root", include_child_queues=True, recursive=True
        )
        reply = await self._call(self._proxy.get_queue_info, request)
        return list(read_queues(reply.queue_info)) if reply.HasField("queue_info") else []


def application_id(application: ApplicationId | str) -> ApplicationId:
    if isinstance(application, str):
        return ApplicationId.parse(application)
    if not isinstance(application, ApplicationId):
        kind = type(application).__name__
        raise TypeError(f"{kind} is not an application's id; give a report's application_id")
    return application
