"""What the web page takes from the command line, so that both say the same."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import click

from ripstop.analysis.diff import Diff, diff
from ripstop.analysis.matrix import matrix
from ripstop.analysis.scope import Scope
from ripstop.cli.reports import notes, unjudged
from ripstop.cli.reports.diff import as_text, undrawn
from ripstop.cli.reports.explain import sections
from ripstop.cli.reports.exposed import as_rows
from ripstop.manifests import Manifests
from ripstop.policy.cluster import Cluster
from ripstop.web.explanation import Wording
from ripstop.web.graph import Graph

WORDING = Wording(
    sections, notes.about_answer, lambda change: click.unstyle(as_text(change)), as_rows
)


def wording_for(sides: Sequence[Sequence[str]], options: Mapping[str, object]) -> Wording:
    """With commands that read each side's paths, and take these options by their names."""
    words = []
    for name, given in options.items():
        for value in filter(None, given if isinstance(given, tuple) else [given]):
            words += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
    files = ([word for path in paths for word in ("-f", path)] for paths in sides)
    return WORDING._replace(inputs=[[*each, *words] for each in files])


def compare(
    sides: Sequence[tuple[Manifests, Cluster]], scope: Scope | None = None
) -> tuple[Diff, list[str]]:
    """The change from an old side to a new one, and the notes on it."""
    (old, before), (new, after) = sides
    change = diff(before, after, scope)
    found = notes.about_whole(sides) + notes.about_search(change)
    # What changed and could not be judged must not pass for no change.
    if not change.unjudged and unjudged.about_changes(old, new):
        change = replace(change, unjudged="the notes name a change that could not be judged")
    return change, found


def graph_of_change(change: Diff, found: Sequence[str]) -> Graph:
    return Graph(change, found, undrawn(change))


def graph_of(read: Sequence[Manifests]) -> Graph:
    """Of one cluster, or of the change from an old one to a new one."""
    sides = [(manifests, manifests.cluster()) for manifests in read]
    if sides[1:]:
        return graph_of_change(*compare(sides))
    return Graph(matrix(sides[0][1]), notes.about_whole(sides))
