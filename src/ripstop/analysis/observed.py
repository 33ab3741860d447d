"""The flow log's records as the analysis reads them, and which flows were delivered."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Generic, Protocol, TypeVar

_BUCKET_MS = 15_000
"""Two hosts' records of one packet are at most about this far apart."""


class FlowEnd(Protocol):
    @property
    def address(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def kind(self) -> str: ...
    @property
    def node(self) -> str: ...
    @property
    def labels(self) -> Mapping[str, str]: ...
    @property
    def profiles(self) -> Sequence[str]: ...
    @property
    def is_workload(self) -> bool: ...
    @property
    def is_host(self) -> bool: ...


class Record(Protocol):
    @property
    def source(self) -> FlowEnd: ...
    @property
    def destination(self) -> FlowEnd: ...
    @property
    def protocol(self) -> int: ...
    @property
    def port(self) -> int: ...
    @property
    def port_name(self) -> str: ...
    @property
    def verdict(self) -> str: ...
    @property
    def cause(self) -> str: ...
    @property
    def direction(self) -> str: ...
    @property
    def last(self) -> int: ...
    @property
    def connections(self) -> int: ...


R = TypeVar("R", bound=Record)


class _Evidence(Generic[R]):
    def __init__(self) -> None:
        self.latest: R | None = None
        self.is_answered = False
        self.allowed: set[int] = set()
        self.denied: set[int] = set()

    def add(self, record: R) -> None:
        if record.verdict == "deny":
            # A late packet of a closed connection says nothing about the flow.
            if record.cause != "invalid":
                self.denied.add(record.last // _BUCKET_MS)
            return
        self.latest = record
        self.is_answered |= record.connections > 0
        # The rate limit may have left out a workload's deny, so its allow has to be there.
        if record.direction == "ingress" or not record.destination.is_workload:
            self.allowed.add(record.last // _BUCKET_MS)

    @property
    def got_through(self) -> bool:
        clear = (t for t in self.allowed if self.denied.isdisjoint((t - 1, t, t + 1)))
        return self.is_answered or next(clear, None) is not None


def passed(records: Iterable[R]) -> list[R]:
    """One record for each flow that was answered, or that no host on its way dropped."""
    flows: defaultdict[Hashable, _Evidence[R]] = defaultdict(_Evidence)
    for record in records:
        if record.verdict != "skipped":
            ends = ((end.address, end.name) for end in (record.source, record.destination))
            flows[*ends, record.protocol, record.port].add(record)
    return [flow.latest for flow in flows.values() if flow.latest and flow.got_through]
