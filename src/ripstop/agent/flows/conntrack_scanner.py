"""Reads the kernel's table of connections, a little at a time.

It adds packets and bytes to the log, and the connections that the rules did not log: those that
are older than the log, and those that the rate limit left out.
"""

import asyncio
import time
from collections.abc import Callable, Iterator
from ipaddress import ip_address

from ripstop.agent.flows.aggregator import MAX_WAITING
from ripstop.agent.flows.lookups import LookupsCache
from ripstop.kernel.network import Network
from ripstop.kernel.traffic import Connection, Flow, answered_connections

MAX_TRACKED = 32_768
"""Connections whose packets and bytes are counted. Further ones only show that they are there."""
_BATCH = 256
_MAX_CPU_SHARE = 0.03

Sink = Callable[[Flow, str, int, int, int], None]
"""Takes a flow and a direction, with connections, packets and bytes."""


class ConntrackScanner:
    def __init__(self, lookups: LookupsCache, sink: Sink) -> None:
        self._lookups = lookups
        self._sink = sink
        self._counted: dict[bytes, tuple[int, int]] = {}

    async def once(self) -> None:
        workloads, has_policy = self._lookups.workloads, self._lookups.host_endpoints
        if not workloads and not has_policy:
            return
        with Network() as network:
            own = {ip_address(address.ip).packed for address in network.addresses.all()}
        policed = workloads.keys() | (own if has_policy else ())
        counted: dict[bytes, tuple[int, int]] = {}
        totals: dict[Flow, tuple[int, int, int]] = {}
        started = time.thread_time()
        for number, connection in enumerate(answered_connections(), 1):
            if connection and not policed.isdisjoint(connection.flow[:2]):
                is_over = connection.has_ended and connection.id in self._counted
                packets, size = self._deltas(connection, counted)
                if packets or not is_over:
                    so_far = totals.get(connection.flow, (0, 0, 0))
                    totals[connection.flow] = so_far[0] + 1, so_far[1] + packets, so_far[2] + size
                if len(totals) >= MAX_WAITING:
                    self._flush(totals, own)
            if number % _BATCH == 0:
                await asyncio.sleep((time.thread_time() - started) / _MAX_CPU_SHARE)
                started = time.thread_time()
        self._flush(totals, own)
        self._counted = counted

    def _deltas(
        self, connection: Connection, counted: dict[bytes, tuple[int, int]]
    ) -> tuple[int, int]:
        """Packets and bytes since the last scan. Dropping a tracked one would count it twice."""
        before = self._counted.pop(connection.id, None)
        if before is None and len(counted) + len(self._counted) >= MAX_TRACKED:
            return 0, 0
        counted[connection.id] = connection.packets, connection.bytes
        if before is None or before[0] > connection.packets:
            return connection.packets, connection.bytes
        return connection.packets - before[0], max(0, connection.bytes - before[1])

    def _flush(self, totals: dict[Flow, tuple[int, int, int]], own: set[bytes]) -> None:
        for flow, counts in totals.items():
            for direction in self._policed_directions(flow, own):
                self._sink(flow, direction, *counts)
        totals.clear()

    def _policed_directions(self, flow: Flow, own: set[bytes]) -> Iterator[str]:
        """Between a host and its own workloads, only the workload's egress is policed."""
        workloads, server = self._lookups.workloads, ip_address(flow.destination)
        if server.is_loopback or (server.version == 6 and server.is_link_local):
            return
        if flow.source in own:
            if flow.destination not in workloads and flow.destination not in own:
                yield "egress"
            return
        if flow.source in workloads:
            yield "egress"
        is_to_host = flow.destination in own and flow.source not in workloads
        if is_to_host or flow.destination in workloads:
            yield "ingress"
