"""A whole agent: the dataplane, fed by a controller."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from ripstop import __version__, rpc
from ripstop.agent.attach.attacher import Attacher
from ripstop.agent.dataplane import Dataplane
from ripstop.agent.sync.announcer import Announcer
from ripstop.agent.sync.follower import FeedFollower
from ripstop.agent.sync.host_state import HostState
from ripstop.agent.sync.reporter import Reporter
from ripstop.agent.sync.saved_state import SavedState
from ripstop.hadoop import NodeHealth, NodeId, NodeStatusUpdater, RMProxy
from ripstop.host.settings import DataplaneSettings
from ripstop.messages.dataplane_pb2 import FromDataplane, ToDataplane
from ripstop.messages.feed_pb2 import EndpointReport
from ripstop.protocols.feed import FeedProtocol
from ripstop.protocols.hosts import HostsProtocol
from ripstop.protocols.target import Target
from ripstop.rpc.server.metrics import Timing

log = logging.getLogger(__name__)

STATE_FILE = "agent.db"
_HEARTBEAT_RETRY = rpc.RetryPolicy(attempts=1, attempt_timeout=3.0)


class ShutdownOrdered(Exception):
    """The controller told this host to shut down. Its rules stay in force."""


class Agent:
    def __init__(self, node: str, target: Target, data: Path, settings: DataplaneSettings) -> None:
        addresses = list(target.addresses)
        saved = SavedState(data / STATE_FILE)
        self._feed = rpc.get_proxy(FeedProtocol, addresses, **target.proxy_options)
        self._tracker = RMProxy(addresses, retry=_HEARTBEAT_RETRY, **target.proxy_options)
        self._hosts = rpc.get_proxy(HostsProtocol, addresses, **target.proxy_options)
        self._announcer = Announcer(self._hosts, node)
        settings = replace(settings, node=node)
        self.dataplane = Dataplane(settings, self._on_status, self._announcer.on_host_network)
        self.apply_time = Timing()
        self._state = HostState(saved, self._submit)
        self._reporter = Reporter(self._feed, node, self._state)
        self._state.on_applied = self._reporter.report_soon
        self._follower = FeedFollower(
            self._feed, node, self._state, can_fail_over=len(addresses) > 1
        )
        self.attacher = Attacher(
            node,
            self._hosts,
            settings.interface_prefixes[0],
            self._state.enforced,
            self._workload_mtu,
        )
        self.notices: list[Callable[[], str]] = [lambda: self._follower.notice]
        """Each adds its text, if it has one, to the host's line in `ripstop status`."""
        self.restored = asyncio.Event()
        """Set once the state that was on disk, if any, is in force again."""
        self._shutdown_order = ""
        self._membership = NodeStatusUpdater(
            self._tracker,
            NodeId(node),
            version=__version__,
            health=self.health,
            on_registered=self._on_registered,
            on_shutdown=self._on_shutdown,
        )

    @property
    def revision(self) -> int:
        return self._state.applied_revision

    @property
    def is_connected(self) -> bool:
        return self._follower.is_connected

    @property
    def endpoints(self) -> Iterable[EndpointReport]:
        return self._reporter.endpoints.values()

    async def run(self) -> None:
        """Until cancelled or dismissed. The kernel is left enforcing either way."""
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.dataplane.run())
                await self._state.restore()
                tasks.create_task(self._note_restored())
                tasks.create_task(self._state.end_unconfirmed_trials())
                tasks.create_task(self._follower.run())
                tasks.create_task(self._reporter.run())
                tasks.create_task(self._announcer.run())
                tasks.create_task(self.attacher.run())
                await self._membership.run()
                raise ShutdownOrdered(f"the controller dismissed this host: {self._shutdown_order}")
        finally:
            await self._membership.unregister()
            await self._state.close()
            self._tracker.close()
            rpc.stop_proxy(self._feed)
            rpc.stop_proxy(self._hosts)

    def _submit(self, messages: list[ToDataplane]) -> asyncio.Future[None]:
        started, enforced = time.monotonic(), self.dataplane.submit(messages)
        if messages:
            enforced.add_done_callback(lambda _: self.apply_time.add(time.monotonic() - started))
        return enforced

    async def _workload_mtu(self) -> int:
        if not self.dataplane.health.in_sync:
            await self._state.enforced(0)
        return self.dataplane.host_network.workload_mtu

    def _on_registered(self, _: object) -> None:
        self._reporter.report_soon()
        self._announcer.announce_again()

    def _on_status(self, message: FromDataplane) -> None:
        self._reporter.on_status(message)
        self.attacher.on_status(message)

    async def _note_restored(self) -> None:
        if self._state.cursor.revision:
            await self.dataplane.submit([])
        self.restored.set()

    def _on_shutdown(self, diagnostics: str) -> None:
        self._shutdown_order = diagnostics

    def health(self) -> NodeHealth:
        health = self.dataplane.health
        problems = [
            health.problem,
            self._state.disk_problem,
            self._announcer.problem,
            self.dataplane.host_network.problem,
        ]
        repaired = f"repaired {health.repairs} times, last: {health.last_repair}"
        notices = [repaired if health.repairs else "", *(notice() for notice in self.notices)]
        return NodeHealth(not any(problems), "; ".join(filter(None, problems + notices)))
