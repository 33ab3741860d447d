"""Flow records as a table, and what a change would do to them."""

import time
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from ripstop.analysis.replay import Break
from ripstop.flows.record import FlowEnd, FlowRecord
from ripstop.plumbing.text import printable

HEADER = ("LAST SEEN", "VERDICT", "SOURCE", "DESTINATION", "TRAFFIC", "COUNT", "AT", "WHY")
_LIVE_WIDTHS = (15, 10, 22, 22, 9, 5, 18, 0)
_BREAK_HEADER = ("SOURCE", "DESTINATION", "TRAFFIC", "WHY")


def summed(records: Iterable[FlowRecord], limit: int) -> tuple[list[FlowRecord], bool]:
    """One for each flow and decision, oldest first; and whether older ones were left out."""
    rows: dict[Hashable, FlowRecord] = {}
    for record in records:
        ends = record.source.title, record.destination.title, record.domains
        key = *ends, record.traffic, record.host, record.direction, record.verdict, record.reason
        if earlier := rows.pop(key, None):
            record = replace(
                record,
                first=min(earlier.first, record.first),
                last=max(earlier.last, record.last),
                count=earlier.count + record.count,
                connections=max(earlier.connections, record.connections),
                packets=earlier.packets + record.packets,
                bytes=earlier.bytes + record.bytes,
            )
        rows[key] = record
        # Far more than are shown, so that their sums are whole unless there is a flood.
        if limit and len(rows) > max(limit, 100_000):
            del rows[next(iter(rows))]
    ordered = sorted(rows.values(), key=lambda record: record.last)
    is_cut = 0 < limit < len(ordered)
    return ordered[-limit:], is_cut


def as_row(record: FlowRecord) -> tuple[object, ...]:
    return (
        time.strftime("%b %d %H:%M:%S", time.localtime(record.last / 1000)),
        record.verdict,
        _shown(record.source),
        _destination(record),
        record.traffic,
        record.count or "-",
        f"{record.host} {record.direction}".rstrip(),
        _placed(record.reason, record.origin),
    )


def as_line(row: Sequence[object]) -> str:
    """For a table whose later rows are not known yet."""
    cells = (printable(str(cell)) for cell in row)
    return "  ".join(map(str.ljust, cells, _LIVE_WIDTHS))


def _destination(record: FlowRecord) -> str:
    domains = f" ({', '.join(record.domains)})" if record.domains else ""
    return _shown(record.destination) + domains


def _shown(flow_end: FlowEnd) -> str:
    return (
        flow_end.title
        if flow_end.name in ("", flow_end.title)
        else f"{flow_end.title} ({flow_end.name})"
    )


def _placed(reason: str, origin: object) -> str:
    return f"{reason} ({origin})" if origin else reason


def break_rows(breaks: Iterable[Break]) -> list[tuple[str, ...]]:
    """With a header."""
    rows = set()
    for found in breaks:
        record, check = found.record, found.check
        why = _placed(f"{check.direction}: {check.reason}", _origin(found))
        rows.add((_shown(record.source), _destination(record), record.traffic, why))
    return [_BREAK_HEADER, *sorted(rows)]


def break_as_json(found: Break) -> dict[str, Any]:
    record = found.record.as_json()
    seen = {name: record[name] for name in ("source", "destination", "domains", "traffic", "last")}
    why = {"direction": found.check.direction, "reason": found.check.reason}
    return seen | why | {"origin": _origin(found)}


def _origin(found: Break) -> str:
    origin = found.check.origin
    return str(origin) if origin and origin.line else ""
