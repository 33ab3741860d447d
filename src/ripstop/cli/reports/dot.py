"""A matrix as a graph for Graphviz."""

from collections import defaultdict
from collections.abc import Iterator

from ripstop.analysis.groups import OUTSIDE, Group, Namer, axes, group_of, is_drawn
from ripstop.analysis.matrix import Matrix
from ripstop.analysis.traffic import Traffic

_STYLE = (
    'rankdir=LR; labelloc=t; fontname="sans-serif"; color="#c8ccd2"; style=rounded;',
    'node [shape=box, style="rounded,filled", fillcolor="#f1f2f4", fontname="sans-serif"];',
    'edge [fontname="sans-serif", fontsize=10, color="#2b7bb0"];',
)


def as_dot(matrix: Matrix, title: str) -> str:
    sources, destinations = axes(matrix)
    inside = dict.fromkeys(group for group in sources + destinations if group.section != OUTSIDE)
    names = {group: f"n{number}" for number, group in enumerate(inside)}
    lines = [f"label={_quoted(title)};", *_STYLE]
    for number, section in enumerate(dict.fromkeys(group.section for group in inside)):
        lines += [f"subgraph cluster_{number} {{", f"  label={_quoted(section.strip('()'))};"]
        lines += [f"  {_node(names[group], group)}" for group in inside if group.section == section]
        lines.append("}")
    for source in (group for group in sources if group in inside):
        for destination in (group for group in destinations if group in inside):
            traffic = matrix.traffic(source.end_class, destination.end_class)
            if traffic and is_drawn(source, destination):
                lines.append(_edge(names[source], names[destination], traffic))
    lines += _outside(matrix, names, outward=False)
    lines += _outside(matrix, names, outward=True)
    return "\n".join(["digraph ripstop {", *(f"  {line}" for line in lines), "}"])


def _outside(matrix: Matrix, names: dict[Group, str], *, outward: bool) -> Iterator[str]:
    """Addresses are drawn apart as sources and as destinations, so that arrows run one way."""
    namer = Namer(matrix)
    outside = [
        index for index, end_class in enumerate(matrix.partition.classes) if end_class.outside
    ]
    nodes: dict[tuple[int, ...], str] = {}
    for group, name in names.items():
        peers: dict[Traffic, list[int]] = defaultdict(list)
        for peer in outside:
            if traffic := matrix.traffic(
                *((group.end_class, peer) if outward else (peer, group.end_class))
            ):
                peers[traffic].append(peer)
        for traffic, found in peers.items():
            if (node := nodes.get(tuple(found))) is None:
                node = nodes[tuple(found)] = f"{'to' if outward else 'from'}{len(nodes)}"
                yield _node(node, group_of(matrix, namer, OUTSIDE, found), 'style="rounded,dashed"')
            yield _edge(name, node, traffic) if outward else _edge(node, name, traffic)


def _node(name: str, group: Group, *style: str) -> str:
    attributes = f"label={_quoted(group.label)}", f"tooltip={_quoted(group.title)}", *style
    return f"{name} [{', '.join(attributes)}];"


def _edge(source: str, destination: str, traffic: Traffic) -> str:
    colour = ', color="#d98a1b"' if traffic.text.startswith("all") else ""
    return f"{source} -> {destination} [label={_quoted(traffic.text)}{colour}];"


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
