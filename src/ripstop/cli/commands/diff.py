"""`ripstop diff`"""

from pathlib import Path

import click

from ripstop.analysis.scope import Scope
from ripstop.cli.inputs import (
    complete_path,
    files_option,
    populated_cluster,
    read_options,
    read_sides,
)
from ripstop.cli.options.common import choice_option, log_option, since_option
from ripstop.cli.options.scope import check_scope, scope_options
from ripstop.cli.options.target import ControllerTarget, controller_options
from ripstop.cli.output import json_option, print_notes
from ripstop.cli.progress import progress
from ripstop.cli.reports import diff as report
from ripstop.cli.reports import edges
from ripstop.cli.reports import notes as caveats
from ripstop.cli.reports.page import compare, graph_of_change, wording_for
from ripstop.manifests import ReadOptions
from ripstop.web.export import as_html


@click.command()
@click.argument("old", shell_complete=complete_path)
@click.argument("new", required=False, shell_complete=complete_path)
@files_option(required=False, help_text="Manifests that belong to both sides. May repeat.")
@choice_option(
    "-o",
    "--output",
    "form",
    choices=["table", "json", "markdown", "html"],
    help_text="The form of the result.",
)
@click.option(
    "--flows", "replays", is_flag=True, help="List the recorded traffic that NEW would break."
)
@log_option
@since_option("all")
@controller_options
@scope_options
@read_options()
@json_option
def command(
    old: str,
    new: str | None,
    paths: tuple[str, ...],
    form: str,
    replays: bool,
    log: Path | None,
    since: float | None,
    controller: ControllerTarget,
    scope: Scope,
    how: ReadOptions,
    as_json: bool,
) -> None:
    """List the connections that a change opens and closes.

    OLD and NEW are each a file, a folder, or - for standard input. Exit 1 if any differ.
    With --flows, OLD may be left out.

    \b
    Examples:
      ripstop diff main/manifests branch/manifests -o markdown
      ripstop diff main/manifests branch/manifests -o html > change.html
      ripstop diff old-policy.yaml new-policy.yaml -f workloads/
      ripstop diff --flows --since 7d proposed/
    """
    if "-" in paths or old == new == "-":
        raise click.UsageError("standard input can be read once, so only OLD or NEW may be -")
    if not replays and (new is None or log or since):
        raise click.UsageError("give OLD and NEW; --log, --since or NEW alone need --flows")
    if replays and form == "html":
        raise click.UsageError("-o html draws the policy's change; with --flows, use -o markdown")
    sides = []
    given = [(each, *paths) for each in (old, new) if each is not None]
    read = read_sides(given, how)
    for side, manifests in zip(given, read, strict=True):
        # The flow log tells of the workloads that the files lack.
        cluster = manifests.cluster() if replays else populated_cluster(manifests, side, read)
        sides.append((manifests, cluster))
    clusters = [cluster for _, cluster in sides]
    if replays:
        # Without --flows, it loads no RPC.
        from ripstop.cli.flow_diff import diff_flows
        from ripstop.cli.flow_sources import passed_flows

        notes = caveats.about_sides(sides)
        flows, gaps = passed_flows(log, controller, since)
        earlier, form = clusters[0] if new else None, "json" if as_json else form
        raise SystemExit(int(diff_flows(flows, earlier, clusters[-1], scope, form, notes + gaps)))
    check_scope(scope, clusters)
    with progress("comparing every connection"):
        result, notes = compare(sides, scope)
    if as_json or form == "json":
        click.echo(edges.json_text(report.as_json(result) | {"notes": notes}))
    elif form == "markdown":
        click.echo(report.as_markdown(result, notes))
    elif form == "html":
        graph = graph_of_change(result, notes)
        click.echo(as_html(graph, f"{old} → {new}", wording_for(given, how)).encode())
        print_notes(notes)
    else:
        click.echo(report.as_text(result))
        print_notes(notes)
    raise SystemExit(1 if result or result.unjudged else 0)
