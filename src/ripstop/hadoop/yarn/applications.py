"""Submitting an application, waiting for it and killing it."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from ripstop import rpc
from ripstop.hadoop.errors import ApplicationNotFoundError, YarnError
from ripstop.hadoop.proxy import MAX_OUTAGE, OUTAGE_ERRORS
from ripstop.hadoop.yarn import client_pb2 as pb
from ripstop.hadoop.yarn import launch, records_pb2, translate
from ripstop.hadoop.yarn.filters import read_names
from ripstop.hadoop.yarn.queries import LOWER_CASE_TAGS, YarnQueries, application_id
from ripstop.hadoop.yarn.read_reports import read_application
from ripstop.hadoop.yarn.records import ApplicationId, Resource
from ripstop.hadoop.yarn.reports import ApplicationReport, ApplicationState, FinalStatus
from ripstop.hadoop.yarn.staging import Files, Staging, plan_shipments
from ripstop.plumbing.backoff import Backoff

if TYPE_CHECKING:
    from ripstop.rpc.security import Token

log = logging.getLogger(__name__)

STAGED_TAG = "ripstop-staged"
"""Marks an application that has files to be removed after its end."""

POLLING = 0.05, 1.0
"""The first pause between two looks at an application, and the longest."""

_UNDECIDED = ApplicationState.NEW, ApplicationState.NEW_SAVING, ApplicationState.SUBMITTED


class ApplicationFailedError(YarnError):
    """The application was refused, failed or was killed. `report` has YARN's diagnostics."""

    def __init__(self, report: ApplicationReport) -> None:
        verdict = report.final_status.name
        diagnostics = report.diagnostics.strip() or "it gave no reason"
        super().__init__(f"{report.application_id} ended as {verdict}: {diagnostics}")
        self.args = (report,)  # for pickle
        self.report = report

    def __str__(self) -> str:
        return self.message


class ApplicationKilledError(ApplicationFailedError):
    """Somebody killed the application."""


class YarnApplications(YarnQueries):
    async def submit(
        self,
        command: launch.Command,
        *,
        name: str = "ripstop",
        queue: str = "default",
        resource: Resource = launch.DEFAULT_RESOURCE,
        files: Files = (),
        archives: Files = (),
        env: Mapping[str, str] | None = None,
        tokens: Iterable[Token] = (),
        tags: str | Iterable[str] = (),
        type: str = "YARN",
        priority: int | None = None,
        node_label: str | None = None,
        max_attempts: int = 1,
    ) -> ApplicationId:
        """Returns once YARN has accepted the application. If it raises, none is left running.

        :param command: starts the ApplicationMaster, in a container of the size `resource`.
        :param files: local paths or ``hdfs://`` URIs, or a dictionary from names to those. Every
            container finds them in its working directory, and `archives` unpacked there.
        :param tokens: for the containers, beside those for HDFS, which are fetched here.
        """
        if max_attempts < 1:
            raise ValueError(f"max_attempts must be at least 1, not {max_attempts}")
        launch.check_resource(resource)
        shipments = plan_shipments(files, archives)
        labels = read_names(tags) or []
        if self._conf.get_bool(LOWER_CASE_TAGS):
            labels = [tag.lower() for tag in labels]
        uploads = any(each.is_local for each in shipments)
        context = pb.SubmitApplicationRequest.Context(
            application_name=name,
            queue=queue,
            priority=None if priority is None else records_pb2.Priority(priority=priority),
            am_container_spec=launch.launch_context(command, env or {}),
            max_app_attempts=max_attempts,
            resource=translate.write_resource(resource),
            application_type=type,
            application_tags=[*labels, *[STAGED_TAG] * uploads],
            node_label_expression=node_label,
        )
        reply = await self._call(self._proxy.get_new_application, pb.GetNewApplicationRequest())
        context.application_id.CopyFrom(reply.application_id)
        application = translate.read_application_id(reply.application_id)
        staging = Staging(self._conf, self._login)
        sent = False
        try:
            resources = await self._in_thread(
                lambda: staging.ship(application, shipments, self._has_ended)
            )
            fetched, borrowed = await self._in_thread(
                lambda: staging.tokens(shipments, self.address.host)
            )
            borrowed += tokens
            # YARN would cancel them all, also those that the caller goes on using.
            context.cancel_tokens_when_complete = not borrowed
            launch.add_files_and_tokens(context.am_container_spec, resources, fetched + borrowed)
            launch.pass_on_files(context.am_container_spec)
            sent = True
            await self._hand_in(application, context)
        except BaseException as error:
            if sent:
                settled = isinstance(error, rpc.RemoteError | rpc.ConnectError)
                await self._withdraw(application, None if settled else context)
            if uploads:
                await self._in_thread(lambda: staging.remove(application))
            raise
        return application

    async def wait(
        self, application: ApplicationId | str, *, timeout: float | None = None, check: bool = True
    ) -> ApplicationReport:
        """Returns the last report. With `check`, any end but success raises ApplicationFailedError.

        After `timeout` seconds it raises TimeoutError, and the application goes on.
        """
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        backoff = Backoff(*POLLING)
        report, heard = await self.application(application), time.monotonic()
        while not report.has_ended:
            if (left := deadline - time.monotonic()) <= 0:
                state = f"{application} is still {report.state.name} after {timeout} s"
                raise TimeoutError(f"{state}. {report.diagnostics}".strip())
            await self._sleep(min(backoff.next_pause(), left))
            try:
                report, heard = await self.application(application), time.monotonic()
            except OUTAGE_ERRORS as error:  # the application outlives a restart
                if time.monotonic() >= heard + MAX_OUTAGE:
                    raise
                log.warning("no ResourceManager answers; still waiting: %s", error)
        if STAGED_TAG in report.tags:
            staging = Staging(self._conf, self._login)
            await self._in_thread(lambda: staging.remove(report.application_id))
        if check:
            _check_success(report)
        return report

    async def kill(self, application: ApplicationId | str, reason: str = "") -> ApplicationReport:
        """Returns the last report. An application that has already ended stays as it is."""
        await self._kill(application_id(application), reason)
        return await self.wait(application, check=False)

    async def _kill(self, application: ApplicationId, reason: str) -> None:
        request = pb.KillApplicationRequest(
            application_id=translate.write_application_id(application), diagnostics=reason or None
        )
        backoff = Backoff(*POLLING)
        # Until the kill is stored, a failover would forget it.
        while not (await self._call(self._proxy.force_kill_application, request)).is_kill_completed:
            await self._sleep(backoff.next_pause())

    async def _hand_in(
        self, application: ApplicationId, context: pb.SubmitApplicationRequest.Context
    ) -> None:
        request = pb.SubmitApplicationRequest(context=context)
        await self._call(self._proxy.submit_application, request)
        backoff = Backoff(*POLLING)
        while True:
            try:
                report = await self.application(application)
            except ApplicationNotFoundError:  # a failover came before it was stored
                await self._call(self._proxy.submit_application, request)
            else:
                if report.has_ended:
                    _check_success(report)
                if report.state not in _UNDECIDED:
                    return
            await self._sleep(backoff.next_pause())

    async def _withdraw(
        self, application: ApplicationId, in_flight: pb.SubmitApplicationRequest.Context | None
    ) -> None:
        """:param in_flight: a submission with no answer, which a kill could overtake."""
        try:
            if in_flight is not None:
                # Of two submissions with one id, YARN keeps the first and ignores the second.
                in_flight.am_container_spec.command[:] = ["exit 1"]
                request = pb.SubmitApplicationRequest(context=in_flight)
                with suppress(YarnError):
                    await self._call(self._proxy.submit_application, request)
            await self._kill(application, "Its submission failed or was interrupted.")
        except ApplicationNotFoundError:
            pass
        except rpc.RpcError as error:
            log.warning("%s may be running, and could not be killed: %s", application, error)

    def _has_ended(self, application: ApplicationId) -> bool:
        """Blocks. One that YARN does not know may be another cluster's, or about to be sent."""
        request = pb.GetApplicationReportRequest(
            application_id=translate.write_application_id(application)
        )
        try:
            reply = self._proxy.get_application_report(request)
        except ApplicationNotFoundError:
            return False
        return read_application(reply.application_report).has_ended


def _check_success(report: ApplicationReport) -> None:
    if report.final_status is FinalStatus.KILLED:
        raise ApplicationKilledError(report)
    if report.final_status not in (FinalStatus.SUCCEEDED, FinalStatus.ENDED):
        raise ApplicationFailedError(report)
