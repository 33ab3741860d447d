"""A controller and an agent in one process, which follows files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ripstop.daemons.agent import AGENT_ERRORS, AgentOptions, running_agent
from ripstop.daemons.controller import CONTROLLER_ERRORS, ControllerOptions, running_controller
from ripstop.daemons.file_follower import FileFollower
from ripstop.daemons.host_addresses import own_addresses
from ripstop.daemons.monitor.monitor import Monitor
from ripstop.daemons.process import MonitorOptions, notify_ready, run_daemon
from ripstop.manifests import Document
from ripstop.manifests.hosts import wildcard_host_endpoint
from ripstop.protocols.target import Target


@dataclass(frozen=True)
class UpOptions:
    controller: ControllerOptions
    agent: AgentOptions
    paths: Sequence[Path]
    labels: Mapping[str, str]
    host_endpoint: bool

    def own_endpoint(self) -> Document | None:
        if not self.host_endpoint:
            return None
        addresses = own_addresses(self.agent.dataplane.interface_prefixes)
        return wildcard_host_endpoint(self.agent.name, self.labels, addresses, "(ripstop up)")


def run_up(options: UpOptions, monitoring: MonitorOptions) -> None:
    async def main(monitor: Monitor) -> None:
        async with running_controller(options.controller) as controller:
            follower = FileFollower(
                controller, options.paths, options.agent.name, options.own_endpoint
            )
            await follower.start()
            async with running_agent(options.agent, Target(options.controller.listen[:1])) as agent:
                agent.notices.append(follower.notice)
                with monitor.watching(controller, agent):
                    notify_ready()
                    await follower.run()

    run_daemon(main, CONTROLLER_ERRORS + AGENT_ERRORS, monitoring)
