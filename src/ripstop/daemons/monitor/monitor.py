"""Runs the routes beside a daemon. Without --metrics it loads no Prometheus client."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ripstop.protocols.target import Target
from ripstop.rpc import Address

if TYPE_CHECKING:
    from ripstop.agent.sync.agent import Agent
    from ripstop.controller.controller import Controller
    from ripstop.daemons.monitor.routes import Part

log = logging.getLogger(__name__)

_RETRY_SECONDS = 1.0


class Monitor:
    def __init__(self, address: "Address | None") -> None:
        self._address = address
        self._parts: list[Part] = []
        self._conditions: list[Callable[[], str]] = []

    @contextmanager
    def awaiting(self, why_not_ready: Callable[[], str]) -> Iterator[None]:
        """One more condition of readiness, within the block."""
        self._conditions.append(why_not_ready)
        try:
            yield
        finally:
            self._conditions.remove(why_not_ready)

    @contextmanager
    def watching(
        self,
        controller: "Controller | None" = None,
        agent: "Agent | None" = None,
        target: "Target | None" = None,
    ) -> Iterator[None]:
        """Outside the block, the daemon is not ready."""
        if self._address and controller:
            from ripstop.controller.monitoring import ControllerMonitoring

            self._parts.append(ControllerMonitoring(controller))
        if self._address and agent:
            from ripstop.agent.sync.monitoring import AgentMonitoring

            self._parts.append(AgentMonitoring(agent, target.credentials if target else None))
        try:
            yield
        finally:
            self._parts.clear()

    async def run(self) -> None:
        """A taken port, or an address that is not up yet, must not keep the rules from loading."""
        if not (address := self._address):
            return
        from ripstop.daemons.monitor.routes import Routes
        from ripstop.daemons.monitor.server import serving

        routes, has_said = Routes(self._parts, self._conditions), False
        while True:
            try:
                with serving(routes, address.host, address.port) as port:
                    log.info("metrics are at http://%s/metrics", address._replace(port=port))
                    await asyncio.Event().wait()
            except OSError as error:
                if not has_said:
                    log.error("cannot serve metrics on %s yet: %s", address, error)
                has_said = True
                await asyncio.sleep(_RETRY_SECONDS)
