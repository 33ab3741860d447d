"""The map of a change as one HTML file that needs no server.

The file is the page itself, with its scripts inlined and with the answers that it would ask for.
"""

import base64
import hashlib
import html
import json
from collections.abc import Iterator
from contextlib import suppress
from importlib.resources import files
from itertools import chain, islice
from typing import Any

from ripstop.web.details import edge_details
from ripstop.web.explanation import FIELDS, Wording, explanation
from ripstop.web.graph import Graph
from ripstop.web.layout import Layout, ViewOptions
from ripstop.web.recent_flows import RecentFlows

MAX_EXPLANATIONS = 500
_STATIC = files("ripstop.web") / "static"


def as_html(graph: Graph, title: str, wording: Wording) -> str:
    """Raises ValueError."""
    if graph.change is None:
        raise ValueError("only a change can be saved; start the page with --diff OLD NEW")
    # A module in a data: address can import only by a bare name.
    modules = {
        file.name: _data("text/javascript", file.read_text("utf-8").replace('from "./', 'from "'))
        for file in sorted(_STATIC.iterdir(), key=lambda file: file.name)
        if file.name.endswith(".js")
    }
    import_map, style = json.dumps({"imports": modules}), _static("style.css")
    policy = (
        f"default-src 'none'; script-src data: {_hash(import_map)}; style-src {_hash(style)}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    answers = json.dumps(dict(_answers(graph, title, wording))).replace("<", "\\u003c")
    head = (
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        f"<style>{style}</style>"
        f'<script type="importmap">{import_map}</script>'
        f'<script type="application/json" id="saved">{answers}</script>'
    )
    page = _static("index.html").replace("icon.svg", _data("image/svg+xml", _static("icon.svg")))
    page = page.replace('src="main.js"', f'src="{modules["main.js"]}"')
    # The change in words is whole, and needs no script.
    notes = (f"Note: {note}" for note in graph.notes)
    words = html.escape("\n".join([wording.change(graph.change), *notes]))
    page = page.replace('<pre id="report" hidden>', f'<pre id="report" class="panel">{words}')
    return page.replace('<link rel="stylesheet" href="style.css">', head, 1)


def _answers(graph: Graph, title: str, wording: Wording) -> Iterator[tuple[str, Any]]:
    """Each is under its route and the values of its query, as `api.js` looks it up."""
    layout = Layout(graph, RecentFlows(), ViewOptions())
    drawing = layout.as_json()
    yield "status", graph.summary() | {"source": title, "edition": "saved", "notes": graph.notes}
    yield "map", drawing
    firsts, others = [], []
    for edge in drawing["edges"]:
        details = edge_details(layout, edge["from"], edge["to"])
        yield _key("edge", edge["from"], edge["to"]), details
        pairs = (pair for traffic in details["traffic"] for pair in traffic["pairs"])
        questions = [question for pair in pairs for question in pair["questions"]]
        firsts += questions[:1]
        others += questions[1:]
    for question in islice(chain(firsts, others), MAX_EXPLANATIONS):
        with suppress(ValueError):
            answer = explanation(graph.clusters, question, wording)
            yield _key("explain", *filter(None, map(question.get, FIELDS))), answer


def _key(*parts: str) -> str:
    return "\n".join(parts)


def _static(name: str) -> str:
    return (_STATIC / name).read_text("utf-8")


def _data(kind: str, text: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(text.encode()).decode()}"


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
