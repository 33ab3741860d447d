"""`ripstop explain`"""

import click

from ripstop.analysis.questions import Questions
from ripstop.cli.inputs import (
    complete_end,
    files_option,
    read_options,
    read_or_fetch,
)
from ripstop.cli.options.scope import interface_option, ip_version_option
from ripstop.cli.options.target import ControllerTarget, controller_options
from ripstop.cli.output import BadInput, json_option, print_json, print_notes
from ripstop.cli.reports import explain as report
from ripstop.cli.reports import notes as caveats
from ripstop.manifests import ReadOptions
from ripstop.plumbing.text import printable
from ripstop.policy.verdict import verdict


@click.command()
@files_option(required=False)
@click.argument("source", metavar="SRC", shell_complete=complete_end)
@click.argument("destination", metavar="DST", shell_complete=complete_end)
@click.argument("traffic")
@click.option(
    "--source-port",
    type=click.IntRange(1, 65535),
    metavar="PORT",
    help="For rules that match on it.  [default: 49152]",
)
@click.option(
    "--via",
    metavar="HOST",
    default="",
    shell_complete=complete_end,
    help="Ask whether this host routes between two outside addresses.",
)
@interface_option
@ip_version_option
@read_options()
@controller_options
@json_option
def command(
    paths: tuple[str, ...],
    source: str,
    destination: str,
    traffic: str,
    source_port: int | None,
    via: str,
    interface: str | None,
    ip_version: int | None,
    how: ReadOptions,
    controller: ControllerTarget,
    as_json: bool,
) -> None:
    """Say whether SRC may reach DST, and which rule decides.

    SRC and DST are namespace/name, host:NAME or an IP address. TRAFFIC is like tcp/80, udp/dns,
    icmp, icmp/3/4 or protocol/47. Without -f, it asks the live cluster. Exit 0 for allow, 1 for
    deny.

    \b
    Example:
      ripstop explain -f manifests/ shop/web shop/db tcp/5432
    """
    manifests = read_or_fetch(paths, how, controller)
    cluster = manifests.cluster().on_interface(interface)
    try:
        questions = Questions(cluster, ip_version, via)
        flow = questions.typed(source, destination, traffic, source_port)
    except ValueError as error:
        raise BadInput(printable(str(error))) from None
    answer = verdict(cluster, flow)
    notes = caveats.about_input(manifests, cluster)
    notes += caveats.about_answer(
        cluster, answer, questions.each_typed(source, destination, traffic, source_port)
    )
    if as_json:
        print_json(report.as_json(cluster, answer) | {"notes": notes})
    else:
        click.echo(report.as_text(cluster, answer))
        print_notes(notes)
    raise SystemExit(0 if answer.allowed else 1)
