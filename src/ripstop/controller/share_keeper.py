"""Decides when a host's share is worked out, and when what it remembers is let go.

A controller that starts serves as soon as it has indexed the cluster. Shares follow one at a time,
for those hosts first that ask, so that writes and heartbeats are answered in between.
"""

import asyncio
from contextlib import suppress

from ripstop.calc.calculation import Calculation
from ripstop.controller.nodes import PREFIX as NODES
from ripstop.controller.nodes import Nodes
from ripstop.controller.replica import Replica
from ripstop.controller.store import Batch, Unavailable
from ripstop.plumbing.waiting import wait_at_most

_TRIM_SECONDS = 5.0


class ShareKeeper:
    def __init__(self, replica: Replica, calculation: Calculation, nodes: Nodes) -> None:
        self._replica = replica
        self._calculation = calculation
        self._nodes = nodes
        self._turn = asyncio.Lock()
        self._has_new_members = asyncio.Event()

    def on_batch(self, batch: Batch, *, reloaded: bool) -> None:
        for key, value in batch.changes.items():
            if not key.startswith(NODES):
                continue
            if value is None:
                self._calculation.drop(key.removeprefix(NODES))
            elif reloaded:
                self._has_new_members.set()
            else:
                self._calculation.work_out(key.removeprefix(NODES))

    async def work_out(self, host: str) -> None:
        """The share exists afterwards, until the caller's next `await`."""
        if host not in self._calculation.shares:
            async with self._turn:
                await asyncio.sleep(0)
                self._replica.require_available()
                with self._replica.deriving(f"work out the share of {host}"):
                    self._calculation.work_out(host)

    async def run(self) -> None:
        """Also for the hosts of other controllers, which may come here at any time."""
        shares = self._calculation.shares
        while True:
            self._has_new_members.clear()
            with suppress(Unavailable):
                for host in list(self._nodes.members):
                    await self.work_out(host)
                    if host not in self._nodes.members:  # it was removed meanwhile
                        self._calculation.drop(host)
                    elif shares.remembers_changes(host):
                        shares.forget_until(host, self._nodes.applied_revision(host))
            await wait_at_most(self._has_new_members, _TRIM_SECONDS)
