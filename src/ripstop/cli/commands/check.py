"""`ripstop check`"""

import json
from pathlib import Path

import click

from ripstop.analysis.warnings import find_warnings
from ripstop.analysis.warnings.findings import Code
from ripstop.cli.inputs import complete_path, files_option, read_options, reading, refuse
from ripstop.cli.output import BadInput, json_option, print_json, write_report
from ripstop.cli.progress import progress
from ripstop.cli.reports import check as report
from ripstop.cli.reports import unjudged
from ripstop.cli.reports.check import Diagnostic, from_finding, from_problem
from ripstop.manifests import ManifestError, Manifests, ReadOptions, load, missing_references


@click.command()
@click.argument("arguments", metavar="PATH...", nargs=-1, shell_complete=complete_path)
@files_option(required=False, help_text="The same as PATH.")
@click.option("--strict", is_flag=True, help="Exit 1 if there are warnings.")
@click.option("--ignore", metavar="CODE", multiple=True, help="Drop these warnings. May repeat.")
@click.option(
    "--sarif",
    metavar="FILE",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    help="Also write the errors and warnings as SARIF; - prints only that.",
)
@read_options()
@json_option
def command(
    arguments: tuple[str, ...],
    paths: tuple[str, ...],
    strict: bool,
    ignore: tuple[str, ...],
    sarif: Path | None,
    how: ReadOptions,
    as_json: bool,
) -> None:
    """Validate manifests, and warn of likely mistakes.

    PATH is a file, a folder, or - for standard input. Exit 2 if anything is invalid.

    \b
    Examples:
      ripstop check policies/ workloads/
      helm template chart | ripstop check --strict -
    """
    if not (paths := arguments + paths):
        raise click.UsageError("name a file or a folder, or - for standard input")
    _check_codes(ignore)
    errors = []
    try:
        with reading(paths):
            manifests = load(*paths, **how)
        with progress("looking for mistakes"):
            diagnostics = [each for each in _warnings(manifests) if each.code not in ignore]
    except ManifestError as error:
        manifests, errors = Manifests(), error.problems
        diagnostics = [report.from_problem(problem, "error") for problem in errors]

    if not (
        sarif and write_report(sarif, json.dumps(report.as_sarif(diagnostics), indent=2).encode())
    ):
        if as_json:
            print_json(report.as_json(manifests, diagnostics))
        elif not errors:
            click.echo(report.as_text(manifests, diagnostics))
    if errors:
        refuse(errors)
    raise SystemExit(1 if strict and diagnostics else 0)


def _check_codes(codes: tuple[str, ...]) -> None:
    if unknown := [code for code in codes if code not in list(Code)]:
        raise BadInput(f"no warning has the code {unknown[0]!r}; there are: {', '.join(Code)}")


def _warnings(manifests: Manifests) -> list[Diagnostic]:
    cluster = manifests.cluster()
    absent = missing_references(cluster.objects.values(), cluster.objects.get)
    return sorted(
        [
            *(from_problem(problem, "warning") for problem in unjudged.skipped(manifests)),
            *(from_problem(each, "warning", Code.UNJUDGED) for each in unjudged.others(manifests)),
            *(from_problem(problem, "warning", Code.REJECTED) for problem in manifests.rejected),
            *(from_problem(problem, "warning", Code.UNREAD) for problem in manifests.unread),
            *(from_problem(problem, "warning", Code.MISSING) for problem in absent),
            *map(from_finding, find_warnings(cluster, is_partial=bool(manifests.unrendered))),
        ]
    )
