"""Joins the flow log's recorder to an agent."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path

from ripstop.agent.flows.recorder import Recorder, open_decision_log
from ripstop.agent.sync.agent import Agent
from ripstop.daemons.defaults import HOST_FOLDER
from ripstop.flows.writer import FlowWriter, Retention
from ripstop.host.settings import DataplaneSettings
from ripstop.protocols.target import Target

log = logging.getLogger(__name__)


class HostFlowLog:
    """Made before the agent, whose rules must not log where the kernel cannot."""

    def __init__(self, stack: AsyncExitStack, settings: DataplaneSettings) -> None:
        self._notices: list[Callable[[], str]] = []
        self._socket = None
        if settings.audit:
            log.warning("audit mode: policy denies nothing on this host")
            self._notices.append(lambda: "audit mode: policy denies nothing")
            settings = replace(settings, flow_log="all")
        if settings.flow_log != "off":
            try:
                self._socket = stack.enter_context(open_decision_log())
            except OSError as error:
                problem = f"no flow log ({error.strerror}); try: modprobe nfnetlink_log"
                log.error("%s", problem)
                self._notices.append(lambda: problem)
                settings = replace(settings, flow_log="off")
        self.settings = settings

    def start(
        self,
        agent: Agent,
        tasks: asyncio.TaskGroup,
        target: Target,
        data: Path,
        retention: Retention,
    ) -> None:
        agent.notices += self._notices
        if self._socket:
            writer = FlowWriter(data / HOST_FOLDER, retention)
            recorder = Recorder(
                self.settings, self._socket, writer, target, agent.dataplane.answers
            )
            agent.dataplane.listeners.append(recorder.lookups.on_updates)
            agent.notices.append(lambda: recorder.problem)
            tasks.create_task(recorder.run(lambda: agent.dataplane.health.backend))
