"""Simulated hosts: the agent's own membership, follower and reporter, with no disk or kernel."""

import asyncio

from ripstop import rpc
from ripstop.agent.sync.follower import FeedFollower
from ripstop.agent.sync.host_state import FeedBatch
from ripstop.agent.sync.reporter import Reporter
from ripstop.hadoop import NodeId, NodeStatusUpdater, RMProxy
from ripstop.messages.feed_pb2 import Cursor, PollResponse
from ripstop.protocols.feed import FeedProtocol


class SimulatedHost:
    def __init__(self, name: str, address: str) -> None:
        self.cursor = Cursor()
        self.needs_snapshot = True
        self.disk_problem = ""
        self.updates = 0
        self._client = rpc.Client()
        feed = rpc.get_proxy(FeedProtocol, address, client=self._client)
        self._follower = FeedFollower(feed, name, self, self, can_fail_over=False)
        self._reporter = Reporter(feed, name, self, is_protected=lambda: False)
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

    async def applied(self) -> Cursor:
        return self.cursor

    async def run(self) -> None:
        try:
            await asyncio.gather(self._follower.run(), self._reporter.run(), self._membership.run())
        finally:
            self._client.close()
