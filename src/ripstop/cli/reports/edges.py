"""The edges of a matrix, in words and as JSON."""

import json
import textwrap
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import Any

from ripstop.analysis import addresses
from ripstop.analysis.groups import Namer
from ripstop.analysis.matrix import Edge, Matrix, Side
from ripstop.analysis.traffic import Span
from ripstop.cli.output import aligned
from ripstop.plumbing.text import printable
from ripstop.policy.network import PORT_PROTOCOLS, protocol_name

_WIDTHS = (34, 38, 36)


def word_rows(matrix: Matrix, edges: Iterable[Edge]) -> list[tuple[str, str, str]]:
    namer = Namer(matrix)
    return [
        (namer.text(edge.sources), namer.text(edge.destinations), edge.traffic.text)
        for edge in edges
    ]


def table(rows: list[tuple[str, str, str]]) -> list[str]:
    """An arrow marks the first line of each row; long cells go on below it."""
    lines = [("SOURCE", "", "DESTINATION", "TRAFFIC")]
    for row in rows:
        source, destination, traffic = map(_wrap, map(printable, row), _WIDTHS)
        lines += zip_longest(source, ["->"], destination, traffic, fillvalue="")
    return aligned(lines)


def _wrap(text: str, width: int) -> list[str]:
    if len(text) <= width:
        return [text]
    return textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)


def as_json(edges: Iterable[Edge]) -> Iterator[dict[str, Any]]:
    for edge in edges:
        yield {
            "sources": _names(edge.sources),
            "destinations": _names(edge.destinations),
            "summary": edge.traffic.text,
            "traffic": [_span(span) for span in edge.traffic.spans],
        }


def json_text(fields: dict[str, Any]) -> str:
    """A line for each item of each list: indenting every port would take ten times the room."""

    def listing(items: object) -> str:
        if not isinstance(items, list):
            return json.dumps(items)
        lines = ",\n".join(f"    {json.dumps(item)}" for item in items)
        return f"[\n{lines}\n  ]" if items else "[]"

    members = (f"  {json.dumps(name)}: {listing(items)}" for name, items in fields.items())
    return "{\n" + ",\n".join(members) + "\n}"


def _names(side: Side) -> list[str]:
    return [end.name for end in side.ends] or list(map(str, addresses.cidrs(side.outside)))


def _span(span: Span) -> dict[str, Any]:
    if span.protocol is None:
        fields = {"protocol": "other", "numbers": span.values}
    else:
        values, only = ("ports", "source_ports")
        if span.protocol not in PORT_PROTOCOLS:
            values, only = ("types", "codes")
        fields = {"protocol": protocol_name(span.protocol), values: span.values}
        fields |= {only: span.only} if span.only else {}
    return {**fields, "ip_version": span.ip_version} if span.ip_version else fields
