"""A diff for a terminal, for programs, and for a pull request."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import click

from ripstop.analysis.diff import Diff
from ripstop.analysis.wording import count, some_of
from ripstop.cli.reports import edges
from ripstop.plumbing.text import printable

NO_CHANGE = "No connection opens or closes."
# Of all the tables. A comment on GitHub holds 65,536 characters.
_MAX_MARKDOWN_CHARACTERS = 50_000
_MAX_MARKDOWN_CELL_CHARACTERS = 1_000

_Section = tuple[str, str, list[tuple[str, str, str]]]
"""A title, its colour, and rows."""


def _summary(diff: Diff) -> str:
    if not diff:
        return f"No difference was found, but {diff.unjudged}." if diff.unjudged else NO_CHANGE
    if not diff.has_edges:
        if diff.by_interface:
            return "Nothing changes by the usual interfaces."
        return "Only rate limits or Rejects change."
    if not diff.opened.edges and not diff.closed.edges:
        return "Traffic changes only for pods that are not in the files."
    opened, closed = diff.opened.pair_count(), diff.closed.pair_count()
    return f"Traffic opens for {count(opened, 'pair')} and closes for {count(closed, 'pair')}."


def _comings_and_goings(diff: Diff) -> list[str]:
    changes = (("Added", diff.added), ("Removed", diff.removed))
    return [f"{verb}: {some_of(names, 10)}" for verb, names in changes if names] + _limits(diff)


def _limits(diff: Diff) -> list[str]:
    lines = [f"Before: {text}" for text in diff.limits_removed]
    return lines + [f"After: {text}" for text in diff.limits_added]


def _sections(diff: Diff, where: str = "") -> Iterator[_Section]:
    for title, colour, matrix in (("Opens", "yellow", diff.opened), ("Closes", "red", diff.closed)):
        if matrix.edges:
            yield title + where, colour, edges.word_rows(matrix, matrix.edges)
        if matrix.possible_edges:
            rows = edges.word_rows(matrix, matrix.possible_edges)
            yield f"{title}{where} for pods that are not in the files", colour, rows
    yield from _interface_sections(diff)


def _interface_sections(diff: Diff) -> Iterator[_Section]:
    for name, other in diff.by_interface.items():
        yield from _sections(other, f" on {name or 'an interface that no rule names'}")


def _tables(sections: Iterable[_Section]) -> Iterator[str]:
    for title, colour, rows in sections:
        yield click.style(title, fg=colour, bold=True)
        yield from (f"  {line}" for line in edges.table(rows))
        yield ""


def as_text(diff: Diff) -> str:
    others = map(printable, _comings_and_goings(diff))
    return "\n".join([*_tables(_sections(diff)), *others, _summary(diff)])


def undrawn(diff: Diff) -> list[str]:
    """The lines for what a map of the usual interfaces cannot show."""
    lines = [f"More may differ: {diff.unjudged}."] if diff.unjudged else []
    lines += map(printable, _limits(diff))
    return lines + list(map(click.unstyle, _tables(_interface_sections(diff))))


def as_json(diff: Diff) -> dict[str, Any]:
    extensions = {
        "possible_opened": list(edges.as_json(diff.opened.possible_edges)),
        "possible_closed": list(edges.as_json(diff.closed.possible_edges)),
        "by_interface": {name: as_json(other) for name, other in diff.by_interface.items()},
        "limits_added": diff.limits_added,
        "limits_removed": diff.limits_removed,
    }
    return {
        "opened": list(edges.as_json(diff.opened.edges)),
        "closed": list(edges.as_json(diff.closed.edges)),
        "added": diff.added,
        "removed": diff.removed,
        **{name: value for name, value in extensions.items() if value},
    }


def as_markdown(diff: Diff, notes: Sequence[str] = ()) -> str:
    parts = ["### Network policy", _summary(diff), *map(_plain, _comings_and_goings(diff))]
    sections = list(_sections(diff))
    for title, _, rows in sections:
        room = _MAX_MARKDOWN_CHARACTERS // max(len(sections), 2)
        parts += [f"#### {_plain(title)}", _markdown_table(rows, room=room)]
    return "\n\n".join(parts + [f"> **Note:** {_plain(note)}" for note in notes])


def breaks_as_markdown(
    summary: str, header: Sequence[str], rows: Sequence[Sequence[str]], notes: Sequence[str]
) -> str:
    parts = ["### Recorded traffic", summary, *([_markdown_table(rows, header)] if rows else [])]
    return "\n\n".join(parts + [f"> **Note:** {_plain(note)}" for note in notes])


def _markdown_table(
    rows: Sequence[Sequence[str]],
    header: Sequence[str] = ("source", "destination", "traffic"),
    room: int = _MAX_MARKDOWN_CHARACTERS // 2,
) -> str:
    lines = [f"| {' | '.join(map(str.capitalize, header))} |", "| --- " * len(header) + "|"]
    for shown, row in enumerate(rows):
        line = f"| {' | '.join(map(_code, row))} |"
        if (room := room - len(line)) < 0:
            lines += ["", f"And {count(len(rows) - shown, 'more row')}: run `ripstop diff`."]
            break
        lines.append(line)
    return "\n".join(lines)


def _code(text: str) -> str:
    if len(text) > _MAX_MARKDOWN_CELL_CHARACTERS:
        return _code(text[:_MAX_MARKDOWN_CELL_CHARACTERS].rpartition(" ")[0]) + " and more"
    return "`" + printable(text).replace("`", "'").replace("|", "\\|") + "`"


def _plain(text: str) -> str:
    """Whoever writes a manifest must not get to write links, markup or mentions."""
    return "".join(
        "@&#8203;" if char == "@" else f"\\{char}" if char in "\\`*_[]<>|#&~!" else char
        for char in printable(text)
    )
