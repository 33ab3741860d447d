"""A matrix as a grid in SVG, which stays readable where a graph would be a tangle."""

from collections import Counter
from html import escape

from ripstop.analysis.groups import Group, axes, is_drawn
from ripstop.analysis.matrix import Matrix

_CHARACTER, _ROW, _MARGIN = 7.3, 24, 20
_MAX_WIDE_COLUMNS, _MAX_CELL_TEXT = 16, 14
_ALL, _SOME, _DENIED, _NO_PAIR = "#f4b860", "#b5dcf0", "#f1f2f4", "#ffffff"


def as_svg(matrix: Matrix, title: str) -> str:
    sources, destinations = axes(matrix)
    cells = {
        (row, column): matrix.traffic(source.end_class, destination.end_class)
        for row, source in enumerate(sources)
        for column, destination in enumerate(destinations)
        if is_drawn(source, destination)
    }
    texts = Counter(traffic.text for traffic in cells.values() if traffic)
    room = _MAX_CELL_TEXT if len(destinations) <= _MAX_WIDE_COLUMNS else len("all")
    too_long = [text for text, _ in texts.most_common() if len(text) > room]
    keys = {text: str(number) for number, text in enumerate(too_long, start=1)}
    width = round(12 + _CHARACTER * max((len(keys.get(t, t)) for t in texts), default=2))

    # The destinations' names slant up and to the right at 45 degrees.
    slant = round(0.71 * _CHARACTER * max((len(g.label) for g in destinations), default=0))
    left = round(_MARGIN + 8 + _CHARACTER * max((len(g.label) for g in sources), default=0))
    top = _MARGIN + 56 + slant
    xs, ys = _places(destinations, left, width), _places(sources, top, _ROW)
    parts = [
        _text(_MARGIN, _MARGIN + 12, title, 'font-size="17" font-weight="bold"'),
        _text(_MARGIN, _MARGIN + 32, "Rows are sources, columns are destinations.", 'fill="#555"'),
    ]
    for group, y in zip(sources, ys, strict=False):
        parts.append(_text(left - 8, y + 16, group.label, 'text-anchor="end"', group.title))
    for group, x in zip(destinations, xs, strict=False):
        turn = f'transform="rotate(-45 {x + width // 2} {top - 8})"'
        parts.append(_text(x + width // 2, top - 8, group.label, turn, group.title))
    for (row, column), traffic in cells.items():
        text = traffic.text if traffic else ""
        tip = f"{sources[row].label} → {destinations[column].label}: {text or 'denied'}"
        parts.append(_cell(xs[column], ys[row], width, _colour(text), keys.get(text, text), tip))

    legend = [(_ALL, "", "all, or nearly all, traffic"), (_SOME, "", "only the traffic named")]
    legend += [(_DENIED, "", "denied"), *((_colour(text), key, text) for text, key in keys.items())]
    for line, (colour, key, text) in enumerate(legend, start=1):
        y = ys[-1] + line * _ROW
        parts += [_cell(_MARGIN, y, 36, colour, key, text), _text(_MARGIN + 44, y + 16, text)]
    legend_width = 44 + _CHARACTER * max(
        44, len(title) * 3 // 2, *(len(text) for _, _, text in legend)
    )
    size = (
        round(max(xs[-1] + slant, _MARGIN + legend_width)) + _MARGIN,
        ys[-1] + (len(legend) + 1) * _ROW + _MARGIN,
    )
    opening = (
        '<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}" '
        'font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="12" fill="#1c2128">'
    ).format(*size)
    backdrop = f'<rect width="{size[0]}" height="{size[1]}" fill="{_NO_PAIR}"/>'
    return "\n".join([opening, backdrop, *parts, "</svg>"])


def _places(groups: list[Group], start: int, size: int) -> list[int]:
    """Where each begins, with a gap between namespaces, and where the last one ends."""
    places = [start]
    for group, following in zip(groups, [*groups[1:], None], strict=False):
        gap = 8 if following and following.section != group.section else 0
        places.append(places[-1] + size + gap)
    return places


def _colour(traffic: str) -> str:
    return _ALL if traffic.startswith("all") else _SOME if traffic else _DENIED


def _cell(x: int, y: int, width: int, colour: str, text: str, tip: str) -> str:
    box = f'<rect x="{x}" y="{y}" width="{width - 2}" height="{_ROW - 2}" rx="3" fill="{colour}"/>'
    label = _text(x + width // 2 - 1, y + 15, text, 'text-anchor="middle"') if text else ""
    return f"<g><title>{escape(tip)}</title>{box}{label}</g>"


def _text(x: int, y: int, text: str, attributes: str = "", tip: str = "") -> str:
    element = f'<text x="{x}" y="{y}" {attributes}>{escape(text)}</text>'
    return f"<g><title>{escape(tip)}</title>{element}</g>" if tip else element
