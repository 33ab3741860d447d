"""A whole agent: the dataplane, fed by a controller."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import replace

from ripstop import __version__, rpc
from ripstop.agent.attach.attacher import Attacher
from ripstop.agent.attach.kept_claims import KeptClaims
from ripstop.agent.attach.offline import OfflineEndpoints
from ripstop.agent.dataplane import Dataplane
from ripstop.agent.encryption.keys import Keys
from ripstop.agent.facts import FactFinder
from ripstop.agent.other_firewalls import OtherFirewalls
from ripstop.agent.sync.announcer import Announcer
from ripstop.agent.sync.failsafe_script import FailsafeScript
from ripstop.agent.sync.follower import FeedFollower
from ripstop.agent.sync.host_state import HostState
from ripstop.agent.sync.reporter import Reporter
from ripstop.agent.sync.saved_state import SavedState
from ripstop.agent.sync.state_folder import StateFolder
from ripstop.agent.sync.takeover import Takeover
from ripstop.hadoop import NodeHealth, NodeId, NodeStatusUpdater, RMProxy
from ripstop.host.settings import DataplaneSettings
from ripstop.kernel import failsafe_table
from ripstop.messages.dataplane_pb2 import FromDataplane, ToDataplane
from ripstop.messages.facts import HOLDS_POLICY
from ripstop.messages.feed_pb2 import EndpointReport, HostFacts
from ripstop.protocols.feed import FeedProtocol
from ripstop.protocols.hosts import HostsProtocol
from ripstop.protocols.target import Target
from ripstop.rpc.server.metrics import Timing

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.1
_DISK_RETRY_SECONDS = 1.0
_HEARTBEAT_RETRY = rpc.RetryPolicy(attempts=1, attempt_timeout=3.0)


class ShutdownOrdered(Exception):
    """The controller told this host to shut down. Its rules stay in force."""


class Agent:
    def __init__(
        self, node: str, target: Target, folder: StateFolder, settings: DataplaneSettings
    ) -> None:
        addresses = list(target.addresses)
        saved = self._saved = SavedState(folder)
        self._folder = folder
        saved_addresses = {
            address
            for host in (message.host_update for message in saved.messages())
            for address in (host.ipv4_addr, host.ipv6_addr)
            if address and host.hostname == node
        }
        self._has_saved_rules = saved.position() is not None
        self._feed = rpc.get_proxy(FeedProtocol, addresses, **target.proxy_options)
        self._tracker = RMProxy(addresses, retry=_HEARTBEAT_RETRY, **target.proxy_options)
        self._hosts = rpc.get_proxy(HostsProtocol, addresses, **target.proxy_options)
        self._announcer = Announcer(self._hosts, node, saved_addresses)
        settings = self._settings = replace(settings, node=node)
        self.dataplane = Dataplane(
            settings, self._on_status, self._announcer.on_host_network, Keys(folder.keys)
        )
        self.apply_time = Timing()
        self._state = HostState(saved, self._submit)
        self._reporter = Reporter(self._feed, node, self._state, self.is_protected)
        self._facts = FactFinder(
            settings, lambda: self.dataplane.facts, lambda: self.dataplane.health.backend
        )
        self.other_firewalls = OtherFirewalls(settings)
        self._reporter.facts = self._current_facts
        self._state.on_applied = self._reporter.report_soon
        self._claims = KeptClaims(folder.claims)
        self._offline = OfflineEndpoints(node, self._claims)
        self.attacher = Attacher(
            node,
            self._hosts,
            settings.interface_prefixes[0],
            self._claim_enforced,
            self._workload_mtu,
            self._claims,
            self._offline,
        )
        self._takeover = Takeover(self._state, saved, self.attacher.claim_again)
        self._follower = FeedFollower(
            self._feed, node, self._state, self._takeover, can_fail_over=len(addresses) > 1
        )
        self._follower.on_connection = self._on_connection
        self._settings_problem = ""
        self.notices: list[Callable[[], str]] = [
            self._takeover.notice,
            self._takeover.workloads.notice,
            self._takeover.encryption.notice,
            self._encryption_notice,
            lambda: self.other_firewalls.notice,
            lambda: self._follower.notice,
        ]
        """Each adds its text, if it has one, to the host's line in `ripstop status`."""
        self._in_force = asyncio.Event()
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
    def feed_failure(self) -> str:
        return self._follower.failure

    @property
    def endpoints(self) -> Iterable[EndpointReport]:
        return self._reporter.endpoints.values()

    def _current_facts(self) -> HostFacts | None:
        facts = self._facts.current()
        if facts and self._takeover.notice():
            facts.problem = HOLDS_POLICY
        return facts

    def _encryption_notice(self) -> str:
        report = (self.dataplane.facts or HostFacts()).encryption
        if report.problem and not report.is_required:
            return f"this host cannot encrypt: {report.problem}"
        hosts = report.unreached
        others = f" and {len(hosts) - 1} more" * (len(hosts) > 1)
        return f"no WireGuard tunnel to {hosts[0]}{others}" if hosts else ""

    async def started(self) -> None:
        """Returns once the saved rules are in force, or else those of a controller that answers.

        With neither it returns too, since at boot the network waits for this.
        """
        events = [self._in_force] + [self._follower.has_failed] * (not self._has_saved_rules)
        waits = [asyncio.create_task(event.wait()) for event in events]
        try:
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()

    async def enforced(self, revision: int) -> None:
        await self._state.enforced(revision)
        await self._in_force.wait()

    async def run(self) -> None:
        """Until cancelled or dismissed. The kernel is left enforcing either way."""
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.dataplane.run())
                await self._state.restore()
                tasks.create_task(self._prepare_next_boot())
                tasks.create_task(self._close_if_rules_vanish())
                tasks.create_task(self._state.end_unconfirmed_trials())
                tasks.create_task(self._follower.run())
                tasks.create_task(self._reporter.run())
                tasks.create_task(self._facts.run(self._reporter.report_soon))
                tasks.create_task(self.other_firewalls.run())
                tasks.create_task(self._announce())
                tasks.create_task(self._claims.run())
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
        started = time.monotonic()
        enforced = self.dataplane.submit(self._offline.rewrite(messages))
        if messages:
            enforced.add_done_callback(lambda _: self.apply_time.add(time.monotonic() - started))
        return enforced

    async def _claim_enforced(self, revision: int) -> None:
        """An offline claim has no revision, and the saved rules will do for it."""
        await (self._state.enforced(revision) if revision else self._submit([]))

    def _on_connection(self) -> None:
        self._offline.is_connected = self._follower.is_connected
        self._submit([])

    async def _workload_mtu(self) -> int:
        if not self.dataplane.health.in_sync:
            await self._submit([])
        return self.dataplane.host_network.workload_mtu

    def _on_registered(self, _: object) -> None:
        self._reporter.report_soon()
        self._announcer.announce_again()

    def _on_status(self, message: FromDataplane) -> None:
        self._reporter.on_status(message)
        self.attacher.on_status(message)
        if message.HasField("host_endpoint_status_update"):
            self._membership.heartbeat_now()

    async def _announce(self) -> None:
        """Not before running workloads are claimed again: the tunnel might get one's address."""
        await self._takeover.has_batch.wait()
        await self._announcer.run()

    async def _close_if_rules_vanish(self) -> None:
        """With its state lost, the agent leaves the kernel's rules alone, but cannot mend them.

        Rules that a boot made without this agent's failsafes may be what keeps it from its
        controller, so those are made again.
        """
        saved = await asyncio.to_thread(self._folder.read_settings)
        is_same = saved and saved.dataplane.failsafe_outbound == self._settings.failsafe_outbound
        may_be_shut_in = not is_same and self._folder.is_marked_protected()
        while self._saved.is_lost and not self.dataplane.health.in_sync:
            is_shut_in = may_be_shut_in and self._follower.has_failed.is_set()
            if self.dataplane.health.repairs or is_shut_in:
                await self._state.enforce_stand_in()
                return
            await asyncio.sleep(_LOOK_SECONDS)

    async def _prepare_next_boot(self) -> None:
        """Only settings with which the kernel took the rules are fit for the next boot."""
        await self.dataplane.submit([])
        self._membership.heartbeat_now()
        await asyncio.to_thread(failsafe_table.remove)
        script = FailsafeScript(
            self._folder, lambda: self.dataplane.failsafes, self._settings.audit
        )
        await asyncio.to_thread(script.update)
        await asyncio.gather(script.run(), self._save_settings())

    async def _save_settings(self) -> None:
        while True:
            try:
                await asyncio.to_thread(self._folder.write_settings, self._settings)
                self._settings_problem = ""
                return
            except OSError as error:
                self._settings_problem = f"cannot save the settings for the next boot: {error}"
            finally:
                self._in_force.set()
            await asyncio.sleep(_DISK_RETRY_SECONDS)

    def _broken_host_endpoints(self) -> list[str]:
        return [
            f"the host endpoint {endpoint.name} is in error"
            for endpoint in self.endpoints
            if (endpoint.kind, endpoint.status) == ("host", "error")
        ]

    def is_protected(self) -> bool:
        is_enforced = self.dataplane.health.in_sync and not self._settings.audit
        return is_enforced and self._saved.is_protecting and not self._broken_host_endpoints()

    def _on_shutdown(self, diagnostics: str) -> None:
        self._shutdown_order = diagnostics

    def health(self) -> NodeHealth:
        health = self.dataplane.health
        problems = [
            health.problem,
            "" if health.in_sync else "no policy is enforced yet",
            *self._broken_host_endpoints(),
            self._state.disk_problem,
            self._saved.problem,
            self._settings_problem,
            self.attacher.problem,
            self._announcer.problem,
            self.other_firewalls.problem,
            self.dataplane.host_network.problem,
        ]
        repaired = f"repaired {health.repairs} times, last: {health.last_repair}"
        notices = [repaired if health.repairs else "", *(notice() for notice in self.notices)]
        return NodeHealth(not any(problems), "; ".join(filter(None, problems + notices)))
