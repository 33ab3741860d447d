"""Decides the rows and edges of the map, so that its size does not follow the cluster's."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain, islice
from typing import Any, NamedTuple

from ripstop.analysis.bitsets import members, union
from ripstop.analysis.groups import OUTSIDE
from ripstop.analysis.traffic import Traffic
from ripstop.flows.record import FlowRecord
from ripstop.web.graph import CLOSES, MAY, OPENS, Graph
from ripstop.web.recent_flows import RecentFlows
from ripstop.web.search import find

SEEN, WOULD_DENY, DENIED = "seen", "would-deny", "deny"
KINDS = MAY, CLOSES, OPENS, SEEN, WOULD_DENY, DENIED
"""An edge of several kinds takes the colour of the last."""
MAX_EDGES = 2000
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
    more: tuple[str, ...] = ()
    """A group for each further page of its rows, and "" for each further page of groups."""


class Row(NamedTuple):
    id: str
    label: str
    places: int


class Card(NamedTuple):
    """One group in one column. Closed, it is a single row."""

    group: str
    rows: list[Row]
    is_open: bool


class Edge(NamedTuple):
    sender: Row
    receiver: Row
    kinds: list[str]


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
        self._focus = focus = find(graph, options.focus) if options.focus else -1
        self.flows = [
            flow
            for flow in _located(graph, recent)
            if flow.kind not in options.hidden
            and (focus >> flow.source | focus >> flow.destination) & 1
        ]
        self.targets: dict[str, dict[int, int]] = {kind: defaultdict(int) for kind in KINDS}
        """For each kind of edge and each source, the destinations that are shown."""
        for kind in graph.reach.keys() - options.hidden:
            for source, reach in enumerate(graph.reach[kind]):
                if shown := reach if focus >> source & 1 else reach & focus:
                    self.targets[kind][source] = shown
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
        """A row with no edge tells that it is cut off, but only on a map of what is allowed."""
        shows_allowed = MAY in self.graph.reach and MAY not in self._options.hidden
        return self._focus & self.graph.existing if shows_allowed or self._options.focus else 0

    def _pages(self, group: str) -> int:
        return 1 + self._options.more.count(group)

    def _column(self, shown: int) -> list[Card]:
        groups = [(name, each & shown) for name, each in self.graph.groups.items() if each & shown]
        groups.sort(key=lambda group: not self._focus & group[1])
        room = MAX_GROUPS * self._pages("")
        cards = [self._card(name, part, shown) for name, part in groups[:room]]
        if rest := groups[room:]:
            row = Row("rest:", f"{len(rest)} more groups", union(part for _, part in rest))
            cards.append(Card("", [row], is_open=False))
        return cards

    def _card(self, group: str, places: int, column: int) -> Card:
        focused = self._focus & places if self._focus > 0 else 0
        is_open = column.bit_count() <= _OPEN_UP_TO
        is_open &= group != OUTSIDE or self.graph.change is not None
        is_open |= group in self._options.opened
        is_open |= bool(focused) and (
            self._focus.bit_count() <= MAX_ROWS_IN_GROUP or focused == self._focus
        )
        if not is_open or group in self._options.closed:
            return Card(group, [Row(f"group:{group}", group, places)], is_open=False)
        rows = []
        focus_first = chain(members(places & self._focus), members(places & ~self._focus))
        for number in islice(focus_first, MAX_ROWS_IN_GROUP * self._pages(group)):
            name = self.graph.places[number].name
            label = name.removeprefix(f"{group}/").removeprefix("any pod with ")
            rows.append(Row(f"place:{name}", label, 1 << number))
        if rest := places & ~union(row.places for row in rows):
            rows.append(Row(f"rest:{group}", f"{rest.bit_count()} more", rest))
        return Card(group, rows, is_open=True)

    def edges(self) -> Iterator[Edge]:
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
                    yield Edge(sender, receiver, kinds)

    def traffic(self, kind: str, sender: Row, receiver: Row) -> Iterator[tuple[int, Traffic, int]]:
        """Each source, some traffic, and the destinations to which it has just that."""
        for source in members(sender.places):
            if wanted := self.targets[kind].get(source, 0) & receiver.places:
                for traffic, found in self.graph.traffic_from(kind, source):
                    if found & wanted:
                        yield source, traffic, found & wanted

    def flows_between(self, sender: Row, receiver: Row) -> list[Flow]:
        return [
            flow
            for flow in self.flows
            if sender.places >> flow.source & receiver.places >> flow.destination & 1
        ]

    def as_json(self) -> dict[str, Any]:
        edges = _most_telling_first(list(self.edges()))
        drawn, left_out = edges[:MAX_EDGES], edges[MAX_EDGES:]
        cut_from = Counter(edge.sender.id for edge in left_out)
        cut_to = Counter(edge.receiver.id for edge in left_out)
        return {
            "senders": [self._card_as_json(card, cut_from) for card in self.senders],
            "receivers": [self._card_as_json(card, cut_to) for card in self.receivers],
            "edges": [
                {
                    "from": edge.sender.id,
                    "to": edge.receiver.id,
                    "kinds": edge.kinds,
                    "labels": self._labels(edge) if len(edges) <= _LABELLED_EDGES else [],
                }
                for edge in drawn
            ],
            "left_out": len(left_out),
        }

    def _labels(self, edge: Edge) -> list[dict[str, str]]:
        """Each kind names its own traffic: what was denied is not what is allowed."""
        sender, receiver, kinds = edge
        flows = self.flows_between(sender, receiver)
        labels = {}
        for kind in reversed(kinds):
            if kind in self.graph.reach:
                texts = {traffic.text for _, traffic, _ in self.traffic(kind, sender, receiver)}
            else:
                texts = {flow.record.traffic for flow in flows if flow.kind == kind}
            labels[kind] = min(texts) + (f" +{len(texts) - 1}" if len(texts) > 1 else "")
        if labels.get(MAY) == labels.get(SEEN):
            labels.pop(MAY, None)
        return [{"kind": kind, "text": text} for kind, text in labels.items()]

    def _card_as_json(self, card: Card, left_out: Counter[str]) -> dict[str, Any]:
        rows = [
            {
                "id": row.id,
                "label": row.label,
                "end": self._end_of(row),
                "count": row.places.bit_count(),
                "in_focus": self._focus > 0 and bool(self._focus & row.places),
                "left_out": left_out[row.id],
            }
            for row in card.rows
        ]
        return {"group": card.group, "open": card.is_open, "rows": rows}

    def _end_of(self, row: Row) -> str:
        """What a question calls it, if it is one place."""
        is_one = row.id.startswith("place:") and row.places & self.graph.existing
        return self.graph.places[row.places.bit_length() - 1].end.name if is_one else ""


def _most_telling_first(edges: list[Edge]) -> list[Edge]:
    """What happened comes before what may, and the senders take turns, so a cut spares none."""
    turns: Counter[str] = Counter()

    def rank(edge: Edge) -> tuple[int, int]:
        turns[edge.sender.id] += 1
        return -KINDS.index(edge.kinds[-1]), turns[edge.sender.id]

    return sorted(edges, key=rank)


def rows_of(cards: list[Card]) -> Iterator[Row]:
    return (row for card in cards for row in card.rows)
