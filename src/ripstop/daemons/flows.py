"""The flow log in the daemons: its options, and a host's recorder."""

import asyncio
import logging
import re
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ripstop.cli.changes import duration
from ripstop.flows.writer import Retention
from ripstop.host.settings import FLOW_LOGS, DataplaneSettings

if TYPE_CHECKING:
    from ripstop.agent.sync.agent import Agent
    from ripstop.protocols.target import Target

log = logging.getLogger(__name__)

HOST_FOLDER, CLUSTER_FOLDER = "flows", "cluster-flows"
_MIN_BYTES = 1 << 20


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d{1,9}) ?([mg])(i?b)?", text.strip().lower())
    if not match or not int(match[1]):
        raise ValueError(f"{text!r} is not a size; write one such as 256M or 2G")
    return int(match[1]) * _MIN_BYTES * (1024 if match[2] == "g" else 1)


RETENTION_OPTIONS = (
    click.option(
        "--flow-log-size",
        metavar="SIZE",
        type=_size,
        default="256M",
        help="The most that the flow log may take on disk; its oldest files are deleted.",
    ),
    click.option(
        "--flow-log-age",
        metavar="DURATION",
        type=duration,
        default="14d",
        help="How long flows are kept.",
    ),
)
FLOW_OPTIONS = (
    click.option(
        "--flow-log",
        type=click.Choice(FLOW_LOGS),
        default="off",
        help="Which flows to record, for `ripstop flows` and `ripstop learn`.",
    ),
    click.option(
        "--flow-log-rate",
        metavar="N",
        type=click.IntRange(1, 10_000),
        default=DataplaneSettings.flow_log_rate,
        help="The most allowed, and denied, packets a second that the kernel logs.",
    ),
    click.option("--audit", is_flag=True, help="Log what policy would deny, and let it through."),
)


def read_retention(given: Mapping[str, Any]) -> Retention:
    return Retention(given["flow_log_size"], given["flow_log_age"])


class HostFlowLog:
    """Made before the agent, whose rules must not log where the kernel cannot."""

    def __init__(self, stack: AsyncExitStack, settings: DataplaneSettings) -> None:
        self._notices: list[Callable[[], str]] = []
        self._socket = None
        if settings.audit:
            log.warning("audit mode: policy denies nothing on this host")
            self._notices.append(lambda: "audit mode: policy denies nothing")
            if settings.flow_log == "off":
                settings = replace(settings, flow_log="all")
        if settings.flow_log != "off":
            from ripstop.agent.flows.recorder import open_decision_log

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
        agent: "Agent",
        tasks: asyncio.TaskGroup,
        target: "Target",
        data: Path,
        retention: Retention,
    ) -> None:
        agent.notices += self._notices
        if self._socket:
            from ripstop.agent.flows.recorder import Recorder
            from ripstop.flows.writer import FlowWriter

            writer = FlowWriter(data / HOST_FOLDER, retention)
            recorder = Recorder(self.settings, self._socket, writer, target)
            agent.listeners.append(recorder.lookups.on_messages)
            agent.notices.append(lambda: recorder.problem)
            tasks.create_task(recorder.run(lambda: agent.dataplane.health.backend))
