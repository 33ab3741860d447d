"""An agent process: its options, and its parts in the order they start."""

import asyncio
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import click

from ripstop.agent.local.call import DEFAULT_SOCKET
from ripstop.cli.output import BadInput
from ripstop.daemons.flows import FLOW_OPTIONS, HostFlowLog, read_retention
from ripstop.daemons.options import DEFAULT_DATA, pick
from ripstop.daemons.transport import with_link
from ripstop.flows.writer import Retention
from ripstop.host.failsafes import Failsafe
from ripstop.host.settings import BACKENDS, FAILSAFE_PRESETS, DataplaneSettings
from ripstop.protocols.trust.identity import NAME

if TYPE_CHECKING:
    from ripstop.agent.sync.agent import Agent
    from ripstop.protocols.target import Target

_DEFAULTS = DataplaneSettings()
_RESTORE_SECONDS = 30


def _host_name(text: str) -> str:
    if not NAME.fullmatch(text):
        raise ValueError(f"{text!r} is not a name; use at most 253 letters, digits and '-_.'")
    return text


def _checked(_: click.Context, option: click.Parameter, value: Any) -> Any:
    """Here, and not later, so that the error can say where the value was written."""
    alone: dict[str, Any] = {str(option.name): value}
    try:
        DataplaneSettings(**alone)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    return value


# Each fills the field of its name in AgentOptions or DataplaneSettings.
OPTIONS = (
    click.option(
        "--name",
        type=_host_name,
        show_default="the host's name",
        help="This host's name in the cluster.",
    ),
    click.option(
        "--address",
        "addresses",
        metavar="IP",
        callback=_checked,
        multiple=True,
        show_default="found by the routes",
        help="Where the other hosts reach this one; once for each IP family.",
    ),
    click.option(
        "--socket",
        "--agent-socket",
        "agent_socket",
        type=click.Path(dir_okay=False, path_type=Path),
        show_default=f"{DEFAULT_SOCKET}; with another --data, agent.sock in there",
        help="Where `ripstop run` and the container plugins reach the agent.",
    ),
    click.option("--backend", type=click.Choice(BACKENDS), default="auto"),
    click.option(
        "--interface-prefix",
        "interface_prefixes",
        metavar="TEXT",
        multiple=True,
        default=_DEFAULTS.interface_prefixes,
        callback=_checked,
        help="How workload interfaces' names start; may be repeated.",
    ),
    click.option(
        "--workload-to-host",
        type=click.Choice(["drop", "accept", "return"]),
        default=_DEFAULTS.workload_to_host,
        help="What becomes of a workload's packet to this host, once its egress policy allows it.",
    ),
    click.option(
        "--failsafe-preset",
        type=click.Choice(FAILSAFE_PRESETS),
        default=_DEFAULTS.failsafe_preset,
        help="The ports that no host policy can close.",
    ),
    click.option(
        "--failsafe-inbound",
        metavar="PROTOCOL[:CIDR]:PORT",
        type=Failsafe.parse,
        multiple=True,
        help="One more such port; may be repeated.",
    ),
    click.option(
        "--failsafe-outbound",
        metavar="PROTOCOL[:CIDR]:PORT",
        type=Failsafe.parse,
        multiple=True,
        help="The same, going out.",
    ),
    click.option(
        "--mark-mask",
        metavar="HEX",
        type=lambda text: int(text, 16),
        default=hex(_DEFAULTS.mark_mask),
        callback=_checked,
        help="The bits of the packet mark that Ripstop may use.",
    ),
    click.option(
        "--cut-established", is_flag=True, help="Cut open connections that a new policy denies."
    ),
    click.option(
        "--dns-upstream",
        "dns_upstreams",
        metavar="IP",
        multiple=True,
        callback=_checked,
        show_default="those in /etc/resolv.conf",
        help="A DNS server for the workloads' resolver to ask; may be repeated.",
    ),
    click.option(
        "--cluster-dns",
        metavar="IP",
        multiple=True,
        callback=_checked,
        help="The DNS server that pods ask, whose answers domain rules believe; may be repeated.",
    ),
    click.option(
        "--dns-grace",
        metavar="SECONDS",
        type=float,
        default=_DEFAULTS.dns_grace,
        callback=_checked,
        help="How long a domain's address stays open beyond its TTL.",
    ),
    click.option(
        "--dns-strict", is_flag=True, help="Resolve only workloads and the domains of their rules."
    ),
    click.option(
        "--optimiser/--no-optimiser", "optimise", default=True, help="Share chains and use lookups."
    ),
    *FLOW_OPTIONS,
)


@dataclass(frozen=True)
class AgentOptions:
    data: Path
    name: str
    dataplane: DataplaneSettings
    agent_socket: Path | None = None
    retention: Retention = field(default_factory=Retention)

    @property
    def socket_path(self) -> Path:
        usual = Path(DEFAULT_SOCKET) if self.data == DEFAULT_DATA else self.data / "agent.sock"
        return self.agent_socket or usual

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> Self:
        try:
            name = given["name"] or _host_name(socket.gethostname())
            parts = {
                "dataplane": pick(DataplaneSettings, given),
                "retention": read_retention(given),
            }
            return pick(cls, {**given, "name": name, **parts})
        except ValueError as error:
            raise BadInput(str(error)) from error


@asynccontextmanager
async def running_agent(options: AgentOptions, target: "Target") -> AsyncIterator["Agent"]:
    """It enforces until the block is cancelled or fails, and leaves the rules in force."""
    from ripstop.agent.local.server import listening, serve
    from ripstop.agent.sync.agent import Agent
    from ripstop.daemons.verbs import local_verbs
    from ripstop.protocols.trust.renewal import Renewer

    async with AsyncExitStack() as stack:
        listener = stack.enter_context(listening(options.socket_path))
        settings = replace(with_link(options.dataplane, target), node=options.name)
        flow_log = HostFlowLog(stack, settings)
        agent = Agent(options.name, target, options.data, flow_log.settings)
        tasks = await stack.enter_async_context(asyncio.TaskGroup())
        flow_log.start(agent, tasks, target, options.data, options.retention)
        tasks.create_task(agent.run())
        tasks.create_task(serve(listener, local_verbs(agent)))
        if target.credentials:
            renewer = Renewer(target, target.credentials)
            agent.notices.append(lambda: renewer.problem)
            tasks.create_task(renewer.run())
        # The boot waits for this, so a kernel that refuses the rules must not hold it for ever.
        with suppress(TimeoutError):
            async with asyncio.timeout(_RESTORE_SECONDS):
                await agent.restored.wait()
        yield agent


def agent_errors() -> tuple[type[Exception], ...]:
    """Those that end the process with a message, not a trace."""
    from ripstop.agent.dataplane import DataplaneError
    from ripstop.agent.local.server import SocketError
    from ripstop.agent.sync.agent import ShutdownOrdered
    from ripstop.database import DatabaseError

    return DataplaneError, DatabaseError, ShutdownOrdered, SocketError, BadInput
