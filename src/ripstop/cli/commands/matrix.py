"""`ripstop matrix`"""

import sys

import click

from ripstop.analysis.groups import TooManyGroups
from ripstop.analysis.matrix import matrix
from ripstop.analysis.possible.examples import has_pods
from ripstop.analysis.scope import Scope
from ripstop.cli.inputs import (
    files_option,
    populated_cluster,
    read_options,
    read_or_fetch,
)
from ripstop.cli.options.common import choice_option
from ripstop.cli.options.scope import check_scope, interface_option, scope_options
from ripstop.cli.options.target import ControllerTarget, controller_options
from ripstop.cli.output import as_bad_input, json_option, print_notes
from ripstop.cli.progress import progress
from ripstop.cli.reports import dot, edges, svg, unjudged
from ripstop.cli.reports import matrix as report
from ripstop.cli.reports import notes as caveats
from ripstop.manifests import ReadOptions


@click.command()
@files_option(required=False)
@choice_option(
    "-o",
    "--output",
    "form",
    choices=["table", "json", "tsv", "svg", "dot"],
    help_text="The form of the result; tsv is what `ripstop test` reads.",
)
@interface_option
@scope_options
@read_options()
@controller_options
@json_option
def command(
    paths: tuple[str, ...],
    form: str,
    interface: str | None,
    scope: Scope,
    how: ReadOptions,
    controller: ControllerTarget,
    as_json: bool,
) -> None:
    """Show who may reach whom, on exactly which ports.

    Without -f, it asks the live cluster.

    \b
    Examples:
      ripstop matrix -f manifests/ --to shop/db
      ripstop matrix -f manifests/ -o svg > matrix.svg
    """
    manifests = read_or_fetch(paths, how, controller)
    cluster = populated_cluster(manifests, paths).on_interface(interface)
    check_scope(scope, [cluster])
    with progress(f"judging every pair of {len(cluster.workloads)} workloads"):
        # A block list would fill a table or a picture, so these only name it.
        is_exact = as_json or form in ("json", "tsv")
        shown = cluster if is_exact else cluster.without_bans()
        result = matrix(shown, scope, possible=as_json or form in ("table", "json"))
    notes = caveats.about_input(manifests, cluster) + caveats.about_addresses([cluster])
    notes += caveats.about_bans(cluster)
    if as_json or form == "json":
        click.echo(edges.json_text(report.as_json(result) | {"notes": notes}))
        return
    limits = [] if manifests.is_complete else [f"incomplete: {unjudged.lacking(manifests)}"]
    if form != "table" and has_pods([cluster]):
        limits.append("without pods that are not in the files")
        notes.append(f"-o {form} leaves out pods that are not in the files; the table has them")
    if form == "tsv":
        sys.stdout.writelines(report.as_tsv(result))
        sys.stdout.writelines(f"# {limit}\n" for limit in limits)
        sys.stdout.flush()
    elif form == "table":
        click.echo(report.as_text(result))
    else:
        title = "Who may reach whom" + (f" ({'; '.join(limits)})" if limits else "")
        with as_bad_input(TooManyGroups):
            click.echo((svg.as_svg if form == "svg" else dot.as_dot)(result, title).encode())
    print_notes(notes)
