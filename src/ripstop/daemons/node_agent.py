"""An agent in a Kubernetes pod: it joins by itself, and is ready only when the node can be used."""

import asyncio
from dataclasses import replace
from pathlib import Path

from ripstop import rpc
from ripstop.agent.sync.agent import Agent
from ripstop.daemons.agent import AGENT_ERRORS, AgentOptions, running_agent
from ripstop.daemons.monitor.monitor import Monitor
from ripstop.daemons.node_join import NodeJoin
from ripstop.daemons.process import MonitorOptions, run_daemon
from ripstop.host.failsafes import Failsafe, on_ports
from ripstop.host.settings import DataplaneSettings
from ripstop.protocols.target import Target

_PROBED_PORTS = (9643, 9644)
"""Where ripstop.yaml has the kubelet probe the agent and the controller."""
_LOOK_SECONDS = 0.2


def run_node_agent(options: AgentOptions, folder: Path, monitoring: MonitorOptions) -> None:
    join = NodeJoin(folder, options.name, options.data)
    options = replace(options, dataplane=_for_node(options.dataplane, join))
    join.join_if_new()

    async def main(monitor: Monitor) -> None:
        target = Target.secured([join.controller], join.credentials)
        await join.join_if_refused(target)
        async with running_agent(options, target) as agent:
            readiness = _Readiness(agent, join)
            with monitor.watching(agent=agent, target=target), monitor.awaiting(readiness.why_not):
                await asyncio.gather(readiness.run(), join.keep(target, lambda: agent.is_connected))

    run_daemon(main, AGENT_ERRORS, monitoring)


def _for_node(settings: DataplaneSettings, join: NodeJoin) -> DataplaneSettings:
    both = tuple(Failsafe("tcp", port, "127.0.0.1") for port in _PROBED_PORTS)
    # Policy sees the address behind the Service, and the controller may move to any node.
    controller = on_ports("tcp", rpc.Address.parse(join.controller).port)
    return replace(
        settings,
        failsafe_inbound=settings.failsafe_inbound + both,
        failsafe_outbound=settings.failsafe_outbound + both + controller,
        cluster_dns=settings.cluster_dns or join.cluster_dns,
    )


class _Readiness:
    """A new agent must reach the controller once, so that an update which cannot goes no further.

    Losing it later does not count: Kubernetes would replace all unready agents at once.
    """

    def __init__(self, agent: Agent, join: NodeJoin) -> None:
        self._agent = agent
        self._join = join
        self._has_connected = False

    async def run(self) -> None:
        while not self._agent.is_connected:
            await asyncio.sleep(_LOOK_SECONDS)
        self._has_connected = True

    def why_not(self) -> str:
        if self._join.problem:
            return self._join.problem
        if not self._has_connected:
            return f"the controller at {self._join.controller} has not answered yet"
        health = self._agent.health()
        return "" if health.healthy else health.report
