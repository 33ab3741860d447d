"""Decides the rows and edges of the map, so that its size does not follow the cluster's."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain, islice
from typing import Any, NamedTuple

from ripstop.analysis.bitsets import members, union
from ripstop.analysis.groups import OUTSIDE
from ripstop.analysis.traffic import Traffic
from ripstop.flows.record import FlowRecord
from ripstop.web.graph import Graph
from ripstop.web.recent_flows import RecentFlows

MAY, SEEN, DENIED, WOULD_DENY = KINDS = "may", "seen", "deny", "would-deny"
MAX_EDGES = 1500
MAX_GROUPS = 200
MAX_ROWS_IN_GROUP = 60
_OPEN_UP_TO = 30
_LABELLED_EDGES = 40


@dataclass(frozen=True)
class ViewOptions:
    """What the reader has asked to see."""

    focus: str = ""
    opened: frozenset[str] = frozenset()
    closed: frozenset[str] = frozenset()
    hidden: frozenset[str] = frozenset()
    """Kinds of edge."""


class Row(NamedTuple):
    id: str
    label: str
    places: int


class Card(NamedTuple):
    """One group in one column. Closed, it is a single row."""

    group: str
    rows: list[Row]
    is_open: bool


class Flow(NamedTuple):
    kind: str
    source: int
    destination: int
    record: FlowRecord


@lru_cache(maxsize=1)
def _located(graph: Graph, recent: RecentFlows) -> list[Flow]:
    kinds = [(each.verdict, each) for each in recent.denied]
    kinds += ((SEEN, each) for each in recent.passed)
    return [
        Flow(kind, graph.locate(record.source), graph.locate(record.destination), record)
        for kind, record in kinds
    ]


class Layout:
    """Senders are in one column and receivers in the other."""

    def __init__(self, graph: Graph, recent: RecentFlows, options: ViewOptions) -> None:
        self.graph, self._options = graph, options
        self._focus = focus = graph.find(options.focus) if options.focus else -1
        self.flows = [
            flow
            for flow in _located(graph, recent)
            if flow.kind not in options.hidden
            and (focus >> flow.source | focus >> flow.destination) & 1
        ]
        self.targets: dict[str, dict[int, int]] = {kind: defaultdict(int) for kind in KINDS}
        """For each kind of edge and each source, the destinations that are shown."""
        for source, reach in enumerate(() if MAY in options.hidden else graph.reach):
            if shown := reach if focus >> source & 1 else reach & focus:
                self.targets[MAY][source] = shown
        for flow in self.flows:
            self.targets[flow.kind][flow.source] |= 1 << flow.destination

    @cached_property
    def senders(self) -> list[Card]:
        busy = union(1 << source for targets in self.targets.values() for source in targets)
        domains = union(1 << i for i, place in enumerate(self.graph.places) if place.end.domain)
        return self._column(busy | self._always_shown() & ~domains)

    @cached_property
    def receivers(self) -> list[Card]:
        busy = union(found for targets in self.targets.values() for found in targets.values())
        return self._column(busy | self._always_shown())

    def _always_shown(self) -> int:
        """A row with no edge tells that it is cut off, unless the reader hid what is allowed."""
        is_quiet_hidden = MAY in self._options.hidden and not self._options.focus
        return 0 if is_quiet_hidden else self._focus & self.graph.existing

    def _column(self, shown: int) -> list[Card]:
        groups = [(name, each & shown) for name, each in self.graph.groups.items() if each & shown]
        groups.sort(key=lambda group: not self._focus & group[1])
        cards = [self._card(name, part, shown) for name, part in groups[:MAX_GROUPS]]
        if rest := groups[MAX_GROUPS:]:
            row = Row("rest", f"{len(rest)} more groups", union(part for _, part in rest))
            cards.append(Card("", [row], is_open=False))
        return cards

    def _card(self, group: str, places: int, column: int) -> Card:
        is_focus = self._focus > 0 and self._focus & places
        is_open = column.bit_count() <= _OPEN_UP_TO and group != OUTSIDE
        is_open |= group in self._options.opened
        is_open |= bool(is_focus) and self._focus.bit_count() <= MAX_ROWS_IN_GROUP
        if not is_open or group in self._options.closed:
            return Card(group, [Row(f"group:{group}", group, places)], is_open=False)
        rows = []
        focus_first = chain(members(places & self._focus), members(places & ~self._focus))
        for number in islice(focus_first, MAX_ROWS_IN_GROUP):
            name = self.graph.places[number].name
            rows.append(Row(f"place:{name}", name.removeprefix(f"{group}/"), 1 << number))
        if rest := places & ~union(row.places for row in rows):
            rows.append(Row(f"rest:{group}", f"{rest.bit_count()} more", rest))
        return Card(group, rows, is_open=True)

    def edges(self) -> Iterator[tuple[Row, Row, list[str]]]:
        receivers = list(rows_of(self.receivers))
        for sender in rows_of(self.senders):
            sources = list(members(sender.places))
            reached = [
                (kind, found)
                for kind, targets in self.targets.items()
                if (found := union(targets.get(source, 0) for source in sources))
            ]
            for receiver in receivers if reached else ():
                if kinds := [kind for kind, found in reached if found & receiver.places]:
                    yield sender, receiver, kinds

    def allowed(self, sender: Row, receiver: Row) -> Iterator[tuple[int, Traffic, int]]:
        """Each source, some traffic, and the destinations to which it may send just that."""
        for source in members(sender.places):
            if wanted := self.targets[MAY].get(source, 0) & receiver.places:
                for traffic, found in self.graph.allowed_from(source):
                    if found & wanted:
                        yield source, traffic, found & wanted

    def flows_between(self, sender: Row, receiver: Row) -> list[Flow]:
        return [
            flow
            for flow in self.flows
            if sender.places >> flow.source & receiver.places >> flow.destination & 1
        ]

    def as_json(self) -> dict[str, Any]:
        # What happened comes before what may happen, should there be no room for all.
        edges = sorted(self.edges(), key=lambda edge: -KINDS.index(edge[2][-1]))
        is_labelled = len(edges) <= _LABELLED_EDGES
        return {
            "senders": [self._card_as_json(card) for card in self.senders],
            "receivers": [self._card_as_json(card) for card in self.receivers],
            "edges": [
                {
                    "from": sender.id,
                    "to": receiver.id,
                    "kinds": kinds,
                    "label": self._label(sender, receiver) if is_labelled else "",
                }
                for sender, receiver, kinds in islice(edges, MAX_EDGES)
            ],
            "left_out": max(0, len(edges) - MAX_EDGES),
        }

    def _label(self, sender: Row, receiver: Row) -> str:
        texts = {traffic.text for _, traffic, _ in self.allowed(sender, receiver)}
        texts = texts or {flow.record.traffic for flow in self.flows_between(sender, receiver)}
        return min(texts) + (f" +{len(texts) - 1}" if len(texts) > 1 else "")

    def _card_as_json(self, card: Card) -> dict[str, Any]:
        rows = [
            {
                "id": row.id,
                "label": row.label,
                "count": row.places.bit_count(),
                "in_focus": self._focus > 0 and bool(self._focus & row.places),
            }
            for row in card.rows
        ]
        return {"group": card.group, "open": card.is_open, "rows": rows}


def rows_of(cards: list[Card]) -> Iterator[Row]:
    return (row for card in cards for row in card.rows)
