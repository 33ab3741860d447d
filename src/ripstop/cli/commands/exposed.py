"""`ripstop exposed`"""

import click

from ripstop.analysis.exposure import exposed
from ripstop.cli.inputs import fetch
from ripstop.cli.options.target import ControllerTarget, controller_options
from ripstop.cli.output import BadInput, json_option, print_json, print_notes, print_table
from ripstop.cli.progress import progress
from ripstop.cli.reports import exposed as report
from ripstop.manifests.rule_list.listing import listed_rules
from ripstop.plumbing.text import printable
from ripstop.policy.spelling import did_you_mean


@click.command()
@click.argument("names", metavar="[HOST]...", nargs=-1)
@controller_options
@json_option
def command(names: tuple[str, ...], controller: ControllerTarget, as_json: bool) -> None:
    """Show each listening socket and published port, who can reach it, and why.

    Without HOST, it shows every host of the cluster. Exit 1 if the answer for a host may be
    incomplete or out of date.

    \b
    Examples:
      ripstop exposed
      ripstop exposed web-1 --json
    """
    present = fetch(controller)
    cluster = present.cluster()
    if not cluster.facts:
        raise BadInput("no host has joined yet, so there is nothing to judge")
    hosts = sorted({name.removeprefix("host:") for name in names} or cluster.facts)
    for name in (name for name in hosts if name not in cluster.facts):
        hint = did_you_mean(name, list(cluster.facts)) or "`ripstop status` lists them"
        raise BadInput(printable(f"there is no host {name!r}; {hint}"))
    with progress("judging every port"):
        exposures = exposed(cluster, hosts)
    problems = {name: problem for name in hosts if (problem := cluster.facts[name].problem)}
    if as_json:
        print_json({"exposed": list(map(report.as_json, exposures)), "problems": problems})
    else:
        if exposures:
            print_table(report.HEADER, report.as_rows(exposures, listed_rules(present.documents)))
        elif not problems:
            click.echo("nothing listens, and no port is published")
        print_notes(f"{name}: {problem}" for name, problem in problems.items())
    raise SystemExit(1 if problems else 0)
