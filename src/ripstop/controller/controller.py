"""A controller: its parts, joined around one replica of the store."""

import asyncio
from functools import partial

from ripstop import rpc
from ripstop.calc.calculation import Calculation
from ripstop.controller.admin_service import AdminService
from ripstop.controller.bans import BanDeadlines, idle_bans
from ripstop.controller.catalog import Catalog, ObjectChanges
from ripstop.controller.claims import Claims
from ripstop.controller.encryption import Encryption
from ripstop.controller.excerpts import Excerpts
from ripstop.controller.feed_service import FeedService
from ripstop.controller.flows.service import FlowsService
from ripstop.controller.history import History
from ripstop.controller.host_addresses import HostAddresses
from ripstop.controller.hosts_service import HostsService
from ripstop.controller.ipam.allocator import Allocator
from ripstop.controller.ipam.conflicts import address_conflicts
from ripstop.controller.ipam.default_pool import DefaultPool
from ripstop.controller.ipam.quarantine import Quarantine
from ripstop.controller.ipam.reservations import Reservations
from ripstop.controller.ipam.state import IpamState
from ripstop.controller.lock_outs import LockOutGuard
from ripstop.controller.mirror.mirror import Mirror
from ripstop.controller.node_join_service import NodeDirectory, NodeJoinService
from ripstop.controller.nodes import LIVE_SECONDS, Nodes
from ripstop.controller.policy_tests import broken_expectations
from ripstop.controller.protection import Protection
from ripstop.controller.removal import HostRemoval
from ripstop.controller.replica import Replica
from ripstop.controller.revoked_hosts import RevokedHosts
from ripstop.controller.rollout import Rollout
from ripstop.controller.share_keeper import ShareKeeper
from ripstop.controller.ssh_rules import reopened_ssh
from ripstop.controller.store import Batch, Store
from ripstop.controller.trials import Trials
from ripstop.controller.trust.access import Access
from ripstop.controller.trust.authority import Authority, TrustSettings
from ripstop.controller.trust.credentials import Credentials
from ripstop.controller.trust.credentials_service import CredentialsService
from ripstop.controller.trust.join_service import JoinService
from ripstop.flows.writer import FlowWriter
from ripstop.hadoop import NodeId, ResourceTrackerService
from ripstop.protocols.admin import AdminProtocol
from ripstop.protocols.feed import FeedProtocol
from ripstop.protocols.flows import FlowsProtocol
from ripstop.protocols.hosts import HostsProtocol
from ripstop.protocols.trust.protocol import CredentialsProtocol, JoinProtocol, NodeJoinProtocol

_HEARTBEAT_SECONDS = 2.0
_BUILT_IN_CA = TrustSettings()


class Controller:
    """Call `load`, then `add_to` a server on the same loop, and keep `run` running."""

    def __init__(
        self,
        store: Store,
        trust: TrustSettings = _BUILT_IN_CA,
        flow_log: FlowWriter | None = None,
        kubernetes_nodes: NodeDirectory | None = None,
    ) -> None:
        self.server: rpc.Server | None = None
        """The server that it was added to, once that runs."""
        self.replica = replica = Replica(store)
        self.authority = authority = Authority(replica, trust)
        credentials = Credentials(replica, issued_outside=bool(trust.server_certificate))
        self._access = access = Access(credentials, admits_nodes=bool(kubernetes_nodes))
        self.catalog = catalog = Catalog(replica)
        self._bans = bans = BanDeadlines(replica, catalog)
        replica.add_precommit_hook(bans.before_commit)
        self._calculation = calculation = Calculation(bans.remaining_ms)
        catalog.add_listener(self._calculate)
        self.history = history = History(replica)
        self.trials = trials = Trials()
        addresses = HostAddresses(catalog)
        self.nodes = nodes = Nodes(
            replica, calculation.shares, calculation.broadcast, addresses, credentials.revoked_hosts
        )
        protection = Protection(replica, catalog, nodes.members)
        self.ipam = ipam = IpamState(catalog, calculation.broadcast)
        excerpts = Excerpts(catalog, ipam)
        lock_outs = LockOutGuard(excerpts, nodes)
        self.rollout = rollout = Rollout(replica, catalog, history, trials, protection, lock_outs)
        self.default_pool = default_pool = DefaultPool(catalog, ipam)
        self.mirror = mirror = Mirror(replica, catalog, trials, protection, default_pool)
        rollout.add_check(mirror.check_edit)
        rollout.add_check(partial(idle_bans, excerpts, nodes))
        rollout.add_check(partial(reopened_ssh, catalog, nodes))

        quarantine = Quarantine(catalog, ipam, nodes, trials)
        replica.add_precommit_hook(quarantine.before_commit)
        rollout.add_check(partial(address_conflicts, ipam))
        self._reservations = reservations = Reservations(
            catalog, ipam, nodes, credentials.revoked_hosts_after
        )
        replica.add_precommit_hook(reservations.before_commit)
        rollout.add_check(reservations.check_edit)
        claims = Claims(catalog, Allocator(catalog, ipam, quarantine, default_pool), reservations)
        removal = HostRemoval(replica, catalog, history, nodes, ipam, credentials)
        self._revoked = revoked = RevokedHosts(replica, catalog, nodes, credentials, lock_outs)
        replica.add_precommit_hook(revoked.before_commit)
        rollout.add_check(revoked.check_edit)
        rollout.add_check(partial(broken_expectations, catalog, nodes))
        replica.add_precommit_hook(history.before_commit)

        self._encryption = encryption = Encryption(
            replica, calculation.broadcast, history, trials, nodes, addresses, credentials
        )

        self._tracker = ResourceTrackerService(
            admit=self._admit,
            listener=nodes,
            heartbeat_interval=_HEARTBEAT_SECONDS,
            expiry=LIVE_SECONDS,
        )
        self._keeper = keeper = ShareKeeper(replica, calculation, nodes)
        self._feed = FeedService(replica, calculation.shares, keeper, claims, trials, nodes, access)
        replica.on_store_lost = self._feed.end_polls
        self._hosts = HostsService(replica, nodes, addresses, ipam, claims, credentials, access)
        self._admin = AdminService(
            replica, catalog, history, trials, rollout, nodes, removal, mirror, encryption, access
        )
        self._credentials = CredentialsService(
            replica, history, authority, credentials, revoked, access
        )
        self._join = JoinService(replica, catalog, nodes, addresses, authority, credentials)
        self._node_join = kubernetes_nodes and NodeJoinService(
            kubernetes_nodes, replica, catalog, nodes, authority, credentials, removal
        )
        self._flows = FlowsService(flow_log, catalog, nodes, access) if flow_log else None
        # The feed comes last: it wakes the hosts whose shares the others changed.
        listeners = authority, credentials, reservations, catalog, history, trials, nodes, ipam
        for listener in (*listeners, bans, encryption, self, keeper, self._feed):
            replica.add_listener(listener)

    def _calculate(self, revision: int, changes: ObjectChanges) -> None:
        self._calculation.apply(revision, self._reservations.added_to(changes))

    def on_batch(self, batch: Batch, *, reloaded: bool) -> None:
        if reloaded:
            self._calculation.forget_changes()

    async def load(self) -> None:
        await self.replica.reload()
        await self.nodes.read_notes()

    def add_to(self, builder: rpc.ServerBuilder) -> None:
        builder.add(AdminProtocol, self._admin).add(FeedProtocol, self._feed)
        builder.add(HostsProtocol, self._hosts)
        builder.add(CredentialsProtocol, self._credentials).add(JoinProtocol, self._join)
        if self._flows:
            builder.add(FlowsProtocol, self._flows)
        if self._node_join:
            builder.add(NodeJoinProtocol, self._node_join)
        builder.security(self._access)
        self._tracker.add_to(builder)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.replica.follow())
            tasks.create_task(self._tracker.run())
            tasks.create_task(self._keeper.run())
            tasks.create_task(self.history.shorten())
            tasks.create_task(self.nodes.write_notes())
            tasks.create_task(self.nodes.watch_notes())
            tasks.create_task(self.rollout.undo_expired_trials())
            tasks.create_task(self._bans.remove_ended())
            tasks.create_task(self.mirror.run())
            tasks.create_task(self._encryption.run())
            tasks.create_task(self._revoked.deny_earlier())
            if self._node_join:
                tasks.create_task(self._node_join.remove_deleted())
            if self._flows:
                tasks.create_task(self._flows.keep_pruning())

    def _admit(self, node: NodeId, caller: rpc.Caller) -> str | None:
        if not node.host:
            return "a host needs a name"
        try:
            # A heartbeat that cannot be passed on would leave the host dead to the others.
            with self.replica.standby_if_unavailable():
                self._access.require_node(node.host, caller)
        except rpc.AccessControlError as error:
            return error.message
        return None
