"""What the flow log has shown lately: one record for each flow, and only so many."""

from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from ripstop.analysis.observed import passed
from ripstop.flows.record import ALLOW, DENY, SKIPPED, WOULD_DENY, FlowRecord

MAX_FLOWS = 20_000


@dataclass(frozen=True, eq=False)
class RecentFlows:
    passed: tuple[FlowRecord, ...] = ()
    denied: tuple[FlowRecord, ...] = ()
    """The newest first. They include those that only a staged policy or audit mode denies."""
    is_partial: bool = False


class FlowBuffer:
    """Keeps `MAX_FLOWS` for each verdict, so that a scan cannot push the allowed flows out."""

    def __init__(self) -> None:
        self._flows: dict[str, OrderedDict[object, FlowRecord]] = {
            verdict: OrderedDict() for verdict in (ALLOW, DENY, WOULD_DENY)
        }
        self._last_loss = -1
        self._recent: RecentFlows | None = None

    def add(self, records: Iterable[FlowRecord]) -> None:
        for record in records:
            self._recent = None
            if record.verdict == SKIPPED:
                self._last_loss = max(self._last_loss, record.last)
            if (flows := self._flows.get(record.verdict)) is None:
                continue
            if record.verdict == ALLOW and _is_loopback(record.destination.address):
                continue  # It would be drawn from the outside to the outside.
            key = record.source.title, record.destination.title, record.traffic, record.direction
            if earlier := flows.pop(key, None):
                record = _merged(earlier, record)
            flows[key] = record
            if len(flows) > MAX_FLOWS:
                self._last_loss = max(self._last_loss, flows.popitem(last=False)[1].last)

    def forget_before(self, time_ms: int) -> None:
        for flows in self._flows.values():
            for key in [key for key, record in flows.items() if record.last < time_ms]:
                del flows[key]
                self._recent = None
        if 0 <= self._last_loss < time_ms:
            self._last_loss, self._recent = -1, None

    def recent(self) -> RecentFlows:
        """The same object until something changes."""
        if self._recent is None:
            records = [record for flows in self._flows.values() for record in flows.values()]
            denied = (record for record in records if record.verdict != ALLOW)
            self._recent = RecentFlows(
                tuple(passed(records)),
                tuple(sorted(denied, key=lambda record: -record.last)),
                self._last_loss >= 0,
            )
        return self._recent


def _is_loopback(address: str) -> bool:
    return address.startswith("127.") or address == "::1"


def _merged(one: FlowRecord, other: FlowRecord) -> FlowRecord:
    return replace(
        other if other.last >= one.last else one,
        first=min(one.first, other.first),
        count=one.count + other.count,
        connections=max(one.connections, other.connections),
    )
