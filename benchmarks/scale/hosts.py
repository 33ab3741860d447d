"""Simulated hosts: the agent's own membership, follower and reporter, with no disk or kernel."""

import asyncio

from ripstop import rpc
from ripstop.agent.sync.follower import FeedFollower
from ripstop.agent.sync.host_state import FeedBatch
from ripstop.agent.sync.reporter import Reporter
from ripstop.hadoop import NodeId, NodeStatusUpdater, RMProxy
from ripstop.messages.feed_pb2 import Cursor, Failsafe, HostFacts, Listener, Login, PollResponse
from ripstop.protocols.feed import FeedProtocol

_TCP = 6


def _facts(has_login: bool) -> HostFacts:
    """With somebody logged in, the controller checks each change for a lock-out."""
    own = "192.0.2.1"
    login = Login(user="root", source="198.51.100.7", source_port=50_000, address=own, port=22)
    return HostFacts(
        failsafes=[Failsafe(is_inbound=True, protocol=_TCP, port=22, is_ssh=True)],
        interfaces={own: "eth0"},
        listeners=[Listener(protocol=_TCP, address=own, port=port) for port in range(22, 30)],
        logins=[login] * has_login,
    )


class SimulatedHost:
    def __init__(self, name: str, address: str, *, has_login: bool) -> None:
        self.cursor = Cursor()
        self.needs_snapshot = True
        self.disk_problem = ""
        self.updates = 0
        self._client = rpc.Client()
        feed = rpc.get_proxy(FeedProtocol, address, client=self._client)
        self._follower = FeedFollower(feed, name, self, self, can_fail_over=False)
        self._reporter = Reporter(feed, name, self, is_protected=lambda: False)
        facts = _facts(has_login)
        self._reporter.facts = lambda: facts
        self._membership = NodeStatusUpdater(
            RMProxy(address, client=self._client),
            NodeId(name),
            on_registered=lambda _: self._reporter.report_soon(),
        )

    async def take(self, batch: FeedBatch, _: PollResponse) -> None:
        self.updates += len(batch.updates)
        self.needs_snapshot = False
        if batch.cursor != self.cursor:
            self.cursor = batch.cursor
            self._reporter.report_soon()

    async def wait_for_dataplane(self, _: float) -> None:
        """There is none."""

    async def applied(self) -> Cursor:
        return self.cursor

    async def run(self) -> None:
        try:
            await asyncio.gather(self._follower.run(), self._reporter.run(), self._membership.run())
        finally:
            self._client.close()
