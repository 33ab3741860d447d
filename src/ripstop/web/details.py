"""What lies behind an edge of the map: its flows, its traffic, and questions to ask of it."""

from collections import Counter, defaultdict
from itertools import islice
from typing import Any

from ripstop.analysis.bitsets import members
from ripstop.analysis.traffic import Ranges, Span, Traffic
from ripstop.flows.record import FlowRecord
from ripstop.policy.flow import EPHEMERAL_PORT
from ripstop.policy.network import ICMP_VERSIONS, PORT_PROTOCOLS, protocol_name
from ripstop.web.graph import CLOSES, Graph, Place
from ripstop.web.layout import Layout, Row, rows_of

_MAX_FLOWS, _MAX_KINDS_OF_TRAFFIC, _MAX_PAIRS, _MAX_SPANS = 30, 20, 5, 6
_USUAL_PORT, _ECHO_REQUESTS = 80, {4: 8, 6: 128}


def edge_details(layout: Layout, sender_id: str, receiver_id: str) -> dict[str, Any]:
    """Raises ValueError."""
    sender = next((row for row in rows_of(layout.senders) if row.id == sender_id), None)
    receiver = next((row for row in rows_of(layout.receivers) if row.id == receiver_id), None)
    if not sender or not receiver:
        raise ValueError("this edge is no longer on the map")
    flows = layout.flows_between(sender, receiver)
    traffic = [
        each
        for kind in reversed(layout.graph.reach)
        for each in _traffic(layout, kind, sender, receiver)
    ]
    return {
        "flows": [flow_as_json(flow.record, flow.kind) for flow in flows[:_MAX_FLOWS]],
        "more_flows": len(flows[_MAX_FLOWS:]),
        "traffic": traffic[:_MAX_KINDS_OF_TRAFFIC],
        "more_traffic": len(traffic[_MAX_KINDS_OF_TRAFFIC:]),
    }


def _traffic(layout: Layout, kind: str, sender: Row, receiver: Row) -> list[dict[str, Any]]:
    counts: Counter[Traffic] = Counter()
    examples: dict[Traffic, list[dict[str, Any]]] = defaultdict(list)
    for source, traffic, found in layout.traffic(kind, sender, receiver):
        counts[traffic] += found.bit_count()
        for destination in islice(members(found), _MAX_PAIRS - len(examples[traffic])):
            examples[traffic].append(_pair(layout.graph, kind, source, destination, traffic))
    return [
        {"kind": kind, "text": traffic.text, "count": count, "pairs": examples[traffic]}
        for traffic, count in counts.most_common()
    ]


def _pair(
    graph: Graph, kind: str, source: int, destination: int, traffic: Traffic
) -> dict[str, Any]:
    ends = graph.places[source], graph.places[destination]
    view = 0 if kind == CLOSES else -1
    sender, receiver = (graph.partition.classes[place.class_index].versions[view] for place in ends)
    common = [version for version in sender if version in receiver]
    spans = sorted(traffic.spans, key=lambda span: span.protocol not in PORT_PROTOCOLS)
    questions = (
        _question(ends, span, versions[0])
        | ({"ip_version": "6"} if versions[0] != common[0] else {})
        for span in spans
        if (versions := [version for version in common if _holds_for(span, version)])
    )
    return {
        "source": ends[0].name,
        "destination": ends[1].name,
        "questions": list(islice(questions, _MAX_SPANS)),
    }


def _holds_for(span: Span, version: int) -> bool:
    """Traffic that is "all" lists both families' ICMP, whichever families the ends have."""
    needed = span.ip_version, ICMP_VERSIONS.get(span.protocol or 0)
    return all(each in (None, version) for each in needed)


def _question(ends: tuple[Place, Place], span: Span, version: int) -> dict[str, str]:
    """One packet out of the span, as `explanation` takes it."""
    question = {"source": ends[0].end.name, "destination": ends[1].end.name}
    if span.protocol is None:
        return question | {"traffic": f"protocol/{span.values[0][0]}"}
    name = protocol_name(span.protocol)
    if span.protocol in ICMP_VERSIONS:
        code = f"/{span.only[0][0]}" if span.only else ""
        message = _one_of(span.values, _ECHO_REQUESTS[version])
        return question | {"traffic": f"{name}/{message}{code}"}
    if span.only and (port := _one_of(span.only, EPHEMERAL_PORT)) != EPHEMERAL_PORT:
        question["source_port"] = str(port)
    return question | {"traffic": f"{name}/{_one_of(span.values, _USUAL_PORT)}"}


def _one_of(ranges: Ranges, usual: int) -> int:
    return usual if any(first <= usual <= last for first, last in ranges) else ranges[0][0]


def flow_as_json(record: FlowRecord, kind: str) -> dict[str, Any]:
    return {
        "kind": kind,
        "source": record.source.title,
        "destination": record.destination.title,
        "traffic": record.traffic,
        "ip_version": "6" if ":" in record.destination.address else "",
        "count": record.count,
        "last": record.last,
        "host": record.host,
        "reason": record.reason,
    }
