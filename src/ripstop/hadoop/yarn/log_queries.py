"""Finding a container's log, which is on its node at first, and may move to HDFS at the end."""

import time
from contextlib import suppress
from functools import partial

from ripstop.hadoop.errors import AttemptNotFoundError, LogsUnavailableError
from ripstop.hadoop.yarn.logs.aggregated import read_aggregated
from ripstop.hadoop.yarn.queries import YarnQueries, application_id
from ripstop.hadoop.yarn.records import ApplicationId, ContainerId
from ripstop.hadoop.yarn.reports import ApplicationReport, LogAggregationStatus, NodeState

_PAUSE = 0.2
_UPLOADING = (
    LogAggregationStatus.NOT_START,
    LogAggregationStatus.RUNNING,
    LogAggregationStatus.RUNNING_WITH_FAILURE,
)
_STAY_ON_NODES = LogAggregationStatus.DISABLED, LogAggregationStatus.UNKNOWN


class LogQueries(YarnQueries):
    async def logs(
        self, owner: ApplicationId | ContainerId | str, name: str = "stdout", *, timeout: float = 60
    ) -> dict[ContainerId, str]:
        """The log file `name` of one container, or of an application's, in the order of their ids.

        Until logs are aggregated, YARN can list only the masters and the live containers.

        :param timeout: how long to wait for the aggregation that follows an application's end.
        """
        if isinstance(owner, str) and owner.startswith("container"):
            owner = ContainerId.parse(owner)
        only = owner if isinstance(owner, ContainerId) else None
        application = owner.application if isinstance(owner, ContainerId) else application_id(owner)
        report = await self._after_aggregation(application, timeout)
        if report.current_attempt is None:
            raise LogsUnavailableError(f"{application} has not started, or you may not view it")
        if report.has_ended and report.log_aggregation not in _STAY_ON_NODES:
            logs = await self._in_thread(
                lambda: read_aggregated(self._conf, self._login, report, name)
            )
        else:
            logs = await self._from_nodes(application, only, name)
        if (only and only not in logs) or (report.has_ended and not logs):
            raise LogsUnavailableError(f"{only or application} has no log called {name}")
        wanted = [only] if only else sorted(logs, key=lambda c: (c.attempt, c.epoch, c.number))
        return {container: logs[container].decode(errors="replace") for container in wanted}

    async def _after_aggregation(
        self, application: ApplicationId, timeout: float
    ) -> ApplicationReport:
        deadline = time.monotonic() + timeout
        while True:
            report = await self.application(application)
            if not (report.has_ended and report.log_aggregation in _UPLOADING):
                return report
            if not any(attempt.master_container for attempt in await self.attempts(application)):
                raise LogsUnavailableError(f"{application} ended before it had any container")
            if time.monotonic() >= deadline:
                raise LogsUnavailableError(
                    f"the logs of {application} are not all in HDFS after {timeout} s; try again"
                )
            await self._sleep(_PAUSE)

    async def _from_nodes(
        self, application: ApplicationId, only: ContainerId | None, name: str
    ) -> dict[ContainerId, bytes]:
        live = {}
        with suppress(AttemptNotFoundError):
            live = {c.container_id: c.node_http_address for c in await self.containers(application)}
        masters = (attempt.master_container for attempt in await self.attempts(application))
        logs = {}
        for container in [only] if only else {*live, *filter(None, masters)}:
            # YARN forgets where a container ran once it has ended.
            places = [live[container]] if container in live else await self._web_addresses()
            content = await self._in_thread(partial(self._ask, places, container, name))
            if content is not None:
                logs[container] = content
        return logs

    async def _web_addresses(self) -> list[str]:
        states = NodeState.RUNNING, NodeState.UNHEALTHY, NodeState.DECOMMISSIONING
        return [node.http_address for node in await self.nodes(states=states)]

    def _ask(self, places: list[str], container: ContainerId, name: str) -> bytes | None:
        """A node that fails matters only if no other has the file."""
        from ripstop.hadoop.yarn.logs.node_web import read_from_node

        failure = None
        for place in places:
            try:
                content = read_from_node(self._conf, self._login, place, container, name)
            except LogsUnavailableError as error:
                failure = error
            else:
                if content is not None:
                    return content
        if failure:
            raise failure
        return None
