"""A diff for a terminal, for programs, and for a pull request."""

from collections.abc import Iterator, Sequence
from typing import Any

import click

from ripstop.analysis.diff import Diff
from ripstop.analysis.matrix import Matrix
from ripstop.analysis.wording import count, some_of
from ripstop.cli.reports import edges
from ripstop.plumbing.text import printable

NO_CHANGE = "No connection opens or closes."
# Two tables of this size still fit a comment on GitHub, which holds 65,536 characters.
_MAX_MARKDOWN_TABLE_CHARACTERS = 25_000
_MAX_MARKDOWN_CELL_CHARACTERS = 1_000


def _summary(diff: Diff) -> str:
    if not diff.has_edges:
        return "Nothing changes by the usual interfaces." if diff.by_interface else NO_CHANGE
    opened, closed = diff.opened.pair_count(), diff.closed.pair_count()
    return f"Traffic opens for {count(opened, 'pair')} and closes for {count(closed, 'pair')}."


def _comings_and_goings(diff: Diff) -> list[str]:
    changes = (("Added", diff.added), ("Removed", diff.removed))
    lines = [f"{verb}: {some_of(names, 10)}" for verb, names in changes if names]
    lines += (f"Before: {text}" for text in diff.limits_removed)
    return lines + [f"After: {text}" for text in diff.limits_added]


def _sections(diff: Diff, where: str = "") -> Iterator[tuple[str, str, Matrix]]:
    """Each with its title and colour."""
    for title, colour, matrix in (("Opens", "yellow", diff.opened), ("Closes", "red", diff.closed)):
        if matrix.edges:
            yield title + where, colour, matrix
    for name, other in diff.by_interface.items():
        yield from _sections(other, f" on {name or 'an interface that no rule names'}")


def as_text(diff: Diff) -> str:
    lines = []
    for title, colour, matrix in _sections(diff):
        lines.append(click.style(title, fg=colour, bold=True))
        lines += [*(f"  {line}" for line in edges.table(edges.word_rows(matrix))), ""]
    return "\n".join([*lines, *map(printable, _comings_and_goings(diff)), _summary(diff)])


def as_json(diff: Diff) -> dict[str, Any]:
    extensions = {
        "by_interface": {name: as_json(other) for name, other in diff.by_interface.items()},
        "limits_added": diff.limits_added,
        "limits_removed": diff.limits_removed,
    }
    return {
        "opened": list(edges.as_json(diff.opened)),
        "closed": list(edges.as_json(diff.closed)),
        "added": diff.added,
        "removed": diff.removed,
        **{name: value for name, value in extensions.items() if value},
    }


def as_markdown(diff: Diff, notes: Sequence[str] = ()) -> str:
    parts = ["### Network policy", _summary(diff), *map(_plain, _comings_and_goings(diff))]
    for title, _, matrix in _sections(diff):
        parts += [f"#### {_plain(title)}", _markdown_table(edges.word_rows(matrix))]
    return "\n\n".join(parts + [f"> **Note:** {_plain(note)}" for note in notes])


def breaks_as_markdown(
    summary: str, header: Sequence[str], rows: Sequence[Sequence[str]], notes: Sequence[str]
) -> str:
    parts = ["### Recorded traffic", summary, *([_markdown_table(rows, header)] if rows else [])]
    return "\n\n".join(parts + [f"> **Note:** {_plain(note)}" for note in notes])


def _markdown_table(
    rows: Sequence[Sequence[str]], header: Sequence[str] = ("source", "destination", "traffic")
) -> str:
    lines = [f"| {' | '.join(map(str.capitalize, header))} |", "| --- " * len(header) + "|"]
    room = _MAX_MARKDOWN_TABLE_CHARACTERS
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
