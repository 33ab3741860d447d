"""An agent process: its options, and its parts in the order they start."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from ipaddress import ip_address
from pathlib import Path

from ripstop import rpc
from ripstop.agent.dataplane import DataplaneError
from ripstop.agent.local.call import DEFAULT_SOCKET
from ripstop.agent.local.server import Request, SocketError, Verb, listening, serve
from ripstop.agent.local.verbs import AttachVerbs
from ripstop.agent.sync.agent import Agent, ShutdownOrdered
from ripstop.daemons.defaults import DEFAULT_DATA, DEFAULT_PORT
from ripstop.daemons.flows import HostFlowLog
from ripstop.daemons.monitor.monitor import Monitor
from ripstop.daemons.process import MonitorOptions, forever, run_daemon
from ripstop.daemons.restore import state_folder
from ripstop.database import DatabaseError
from ripstop.flows.writer import Retention
from ripstop.host.failsafes import Failsafe
from ripstop.host.settings import DataplaneSettings
from ripstop.integrations.cni.commands import CniCommands
from ripstop.integrations.docker.plugin import run_plugin
from ripstop.integrations.docker.plugin_file import driver_socket
from ripstop.protocols.renewal import Renewer
from ripstop.protocols.target import Target

AGENT_ERRORS = (DataplaneError, DatabaseError, ShutdownOrdered, SocketError)


@dataclass(frozen=True)
class AgentOptions:
    data: Path
    name: str
    dataplane: DataplaneSettings
    agent_socket: Path | None = None
    retention: Retention = field(default_factory=Retention)

    @property
    def socket_path(self) -> Path:
        return self.agent_socket or usual_socket(self.data)


def usual_socket(data: Path) -> Path:
    return Path(DEFAULT_SOCKET) if data == DEFAULT_DATA else data / "agent.sock"


def run_agent(options: AgentOptions, target: Target, monitoring: MonitorOptions) -> None:
    async def main(monitor: Monitor) -> None:
        async with running_agent(options, target) as agent:
            with monitor.watching(agent=agent, target=target):
                await agent.started()
                await forever()

    run_daemon(main, AGENT_ERRORS, monitoring)


@asynccontextmanager
async def running_agent(options: AgentOptions, target: Target) -> AsyncIterator[Agent]:
    """It enforces until the block is cancelled or fails, and leaves the rules in force."""
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(listening(options.socket_path))
        docker_path = driver_socket(options.socket_path)
        docker_listener = stack.enter_context(listening(docker_path))
        settings = replace(_with_controller_failsafes(options.dataplane, target), node=options.name)
        flow_log = HostFlowLog(stack, settings)
        agent = Agent(options.name, target, state_folder(options.data), flow_log.settings)
        tasks = await stack.enter_async_context(asyncio.TaskGroup())
        flow_log.start(agent, tasks, target, options.data, options.retention)
        tasks.create_task(agent.run())
        tasks.create_task(serve(listener, _local_verbs(agent)))
        tasks.create_task(run_plugin(agent.attacher, docker_listener, docker_path))
        if target.credentials:
            renewer = Renewer(target, target.credentials)
            agent.notices.append(lambda: renewer.problem)
            tasks.create_task(renewer.run())
        yield agent


def _local_verbs(agent: Agent) -> dict[str, Verb]:
    async def health(_: Request) -> bytes:
        if agent.other_firewalls.problem:  # `doctor` asks, and may just have cured it.
            await agent.other_firewalls.look()
        found = agent.health()
        answer = {"healthy": found.healthy, "report": found.report, "feed": agent.feed_failure}
        return json.dumps(answer | {"protected": agent.is_protected()}).encode()

    return {
        "health": health,
        **AttachVerbs(agent.attacher).by_name(),
        "cni": CniCommands(agent.attacher).perform,
    }


def _with_controller_failsafes(settings: DataplaneSettings, target: Target) -> DataplaneSettings:
    """Keeps the way to each controller open. A name may move, so its port is open to anywhere."""
    remote = [each for each in map(rpc.Address.parse, target.addresses) if each.port]
    link = tuple(Failsafe("tcp", each.port, _as_ip(each.host)) for each in remote)
    return replace(
        settings,
        failsafe_outbound=settings.failsafe_outbound + link,
        controller_links=tuple(_outside_the_tunnel(link)),
        controllers=tuple(filter(None, (_as_ip(each.host) for each in remote))),
    )


def _outside_the_tunnel(links: Iterable[Failsafe]) -> Iterator[Failsafe]:
    """A name or a Service may lead to any host, but a port such as 443 must not be clear to all."""
    for link in links:
        if link.port == DEFAULT_PORT:
            yield replace(link, net="")
        elif link.net:
            yield link


def _as_ip(host: str) -> str:
    try:
        return str(ip_address(host.partition("%")[0]))
    except ValueError:
        return ""
