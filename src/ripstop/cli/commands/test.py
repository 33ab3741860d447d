"""`ripstop test`"""

from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import click
from click.core import ParameterSource

from ripstop.analysis import expectations, results
from ripstop.analysis.counterexamples import is_over_sets
from ripstop.analysis.results import Answer
from ripstop.cli.inputs import (
    files_option,
    populated_cluster,
    read_options,
    read_or_fetch,
    refuse,
)
from ripstop.cli.options.lab import backend_option, hosts_option, lab_errors
from ripstop.cli.options.scope import ip_version_option
from ripstop.cli.options.target import ControllerTarget, controller_options
from ripstop.cli.output import BadInput, json_option, print_json, print_notes, write_report
from ripstop.cli.progress import progress
from ripstop.cli.reports import notes as caveats
from ripstop.cli.reports.results import ResultsReport
from ripstop.manifests import Document, ReadOptions
from ripstop.policy.cluster import Cluster
from ripstop.policy.flow import Flow
from ripstop.policy.policy_tests import PolicyTest, Row


@click.command()
@files_option(required=False)
@click.argument("table", metavar="[EXPECTED]", type=click.File("rb"), required=False)
@click.option("--packets", is_flag=True, help="Send real packets through a throw-away lab.")
@backend_option
@hosts_option
@click.option(
    "--junit",
    metavar="FILE",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    help="Also write the results as JUnit XML; - prints only that.",
)
@ip_version_option
@read_options()
@controller_options
@json_option
def command(
    paths: tuple[str, ...],
    table: BinaryIO | None,
    packets: bool,
    backend: str,
    hosts: int,
    junit: Path | None,
    ip_version: int | None,
    how: ReadOptions,
    controller: ControllerTarget,
    as_json: bool,
) -> None:
    """Check a table of expected verdicts.

    EXPECTED is tab- or comma-separated, with a header and the columns source, destination,
    protocol, port and verdict (allow or deny). An end may be a set, such as 'shop/*'. Without
    EXPECTED, it runs the PolicyTests among the manifests. Without -f, it asks the live cluster.
    Exit 1 if a row fails.

    \b
    Examples:
      ripstop test -f manifests/ expected.tsv
      ripstop test -f manifests/ expected.tsv --packets --hosts 2
    """
    _check_usage(packets, how)
    if packets and not paths:
        raise click.UsageError("--packets builds a lab from files; add -f PATH")
    name = getattr(table, "name", "<stdin>") if table else "PolicyTest"
    if name == "<stdin>" and "-" in paths:
        raise click.UsageError("standard input can be read once, so only -f or EXPECTED may be -")
    manifests = read_or_fetch(paths, how, controller)
    cluster = populated_cluster(manifests, paths)
    stored = [] if table else _stored_rows(cluster)

    def place_of(line: int) -> str:
        return stored[line - 1][0] if stored else f"{name}:{line}"

    try:
        rows = [row for _, row in stored]
        if table:
            rows = expectations.read_rows(table.read(expectations.MAX_BYTES + 1))
        asked = results.flows_of(rows, cluster, ip_version)
        if packets:
            _check_for_a_lab(asked, manifests.documents)
    except expectations.TableError as error:
        refuse(f"{place_of(line)}: {message}" for line, message in error.problems)
    flows = [flow for _, flow in asked]
    with progress(f"{'sending' if packets else 'judging'} {len(flows)} flows"):
        if packets:
            answers = _by_packets(manifests.documents, flows, hosts, backend)
        else:
            answers = results.evaluate(cluster, flows)
    report = ResultsReport(cluster, name, results.results(asked, answers), packets, place_of)
    notes = caveats.about_input(manifests, cluster) + caveats.about_rows(cluster, asked)
    notes += caveats.about_sets(asked, cluster)

    if not (junit and write_report(junit, report.as_junit(notes))):
        if as_json:
            print_json(report.as_json() | {"notes": notes})
        else:
            for line in report.failures_as_text():
                click.echo(line)
            print_notes(notes)
            click.echo(report.last_line())
    raise SystemExit(1 if report.failures else 0)


def _stored_rows(cluster: Cluster) -> list[tuple[str, Row]]:
    """Each after its place, and numbered through all the tests."""
    tests = [item for item in cluster.objects.values() if isinstance(item, PolicyTest)]
    if not tests:
        raise BadInput("the manifests hold no PolicyTest; give a table of expected verdicts")
    rows = ((f"{test.key}, expectation {row.line}", row) for test in tests for row in test.rows)
    return [(place, replace(row, line=line)) for line, (place, row) in enumerate(rows, start=1)]


def _check_for_a_lab(asked: list[tuple[Row, Flow]], documents: list[Document]) -> None:
    keys = {document.key for document in documents}
    message = "a lab has only the workloads in the files; name one, or leave out --packets"
    problems = {
        (row.line, message)
        for row, flow in asked
        for end in (flow.source, flow.destination)
        if is_over_sets(row) or (end.entity and end.entity.key not in keys)
    }
    if problems:
        raise expectations.TableError(sorted(problems))


def _check_usage(packets: bool, how: ReadOptions) -> None:
    context = click.get_current_context()
    for option in ("backend", "hosts"):
        if not packets and context.get_parameter_source(option) is ParameterSource.COMMANDLINE:
            raise click.UsageError(f"--{option} is about the lab; add --packets")
    if packets and how.get("skip_unsupported"):
        raise click.UsageError("a policy is never enforced in part: drop --skip-unsupported")


def _by_packets(
    documents: list[Document], flows: list[Flow], hosts: int, backend: str
) -> list[Answer]:
    with lab_errors():
        from ripstop.lab.one_shot import try_flows

        observations = try_flows(documents, flows, hosts=hosts, backend=backend)
    return [Answer(observation.allowed, observation.detail) for observation in observations]
