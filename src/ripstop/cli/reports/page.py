"""What the web page takes from the command line, so that both say the same."""

from collections.abc import Sequence

import click

from ripstop.analysis.diff import Diff, diff
from ripstop.analysis.matrix import matrix
from ripstop.cli.reports import notes
from ripstop.cli.reports.diff import as_text
from ripstop.cli.reports.explain import sections
from ripstop.cli.reports.exposed import as_rows
from ripstop.manifests import Manifests
from ripstop.web.explanation import Wording
from ripstop.web.graph import Graph

WORDING = Wording(sections, lambda change: click.unstyle(as_text(change)), as_rows)


def graph_of(sides: Sequence[Manifests]) -> Graph:
    """Of one cluster, or of the change from an old one to a new one."""
    clusters = [manifests.cluster() for manifests in sides]
    result = diff(clusters[0], clusters[1]) if clusters[1:] else matrix(clusters[0])
    found = notes.about_whole(list(zip(sides, clusters, strict=True)))
    return Graph(result, found + (notes.about_search(result) if isinstance(result, Diff) else []))
