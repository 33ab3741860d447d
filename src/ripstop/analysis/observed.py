"""Which of the flow log's flows were delivered."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace

from ripstop.flows.record import DENY, SKIPPED, FlowRecord

_BUCKET_MS = 15_000
"""Two hosts' records of one packet are at most about this far apart."""


class _Evidence:
    def __init__(self) -> None:
        self.latest: FlowRecord | None = None
        self.connections = 0
        self.allowed: set[int] = set()
        self.denied: set[int] = set()

    def add(self, record: FlowRecord) -> None:
        if record.verdict == DENY:
            # A late packet of a closed connection says nothing about the flow.
            if record.cause != "invalid":
                self.denied.add(record.last // _BUCKET_MS)
            return
        self.latest = record
        self.connections = max(self.connections, record.connections)
        # The rate limit may have left out a workload's deny, so its allow has to be there.
        if record.direction == "ingress" or not record.destination.is_workload:
            self.allowed.add(record.last // _BUCKET_MS)

    @property
    def got_through(self) -> bool:
        clear = (t for t in self.allowed if self.denied.isdisjoint((t - 1, t, t + 1)))
        return self.connections > 0 or next(clear, None) is not None


def passed(records: Iterable[FlowRecord]) -> list[FlowRecord]:
    """One record for each flow that was answered, or that no host on its way dropped.

    It has `connections` if the flow was ever answered.
    """
    flows: defaultdict[Hashable, _Evidence] = defaultdict(_Evidence)
    for record in records:
        if record.verdict != SKIPPED:
            ends = ((end.address, end.name) for end in (record.source, record.destination))
            flows[*ends, record.protocol, record.port, record.domains].add(record)
    return [
        replace(flow.latest, connections=flow.connections)
        for flow in flows.values()
        if flow.latest and flow.got_through
    ]
