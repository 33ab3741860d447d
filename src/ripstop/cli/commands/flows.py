"""`ripstop flows`"""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

import click

from ripstop.cli.flow_filter import FlowFilter, end_test, selector_test, traffic_test
from ripstop.cli.flow_sources import gaps, open_flows, start_of
from ripstop.cli.options.common import log_option, since_option
from ripstop.cli.options.target import ControllerTarget, controller_options
from ripstop.cli.output import BadInput, print_json, print_notes, print_table
from ripstop.cli.reports import flows as report
from ripstop.flows.reader import FlowReader
from ripstop.flows.record import FlowRecord
from ripstop.plumbing.text import printable

T = TypeVar("T")

_HOUR, _BEFORE_FOLLOWING, _POLL = 3600.0, 10.0, 5.0


@click.command()
@click.argument("source", metavar="[SRC", required=False)
@click.argument("destination", metavar="[DST", required=False)
@click.argument("traffic", metavar="[TRAFFIC]]]", required=False)
@click.option("--denied", is_flag=True, help="Only what was denied, or would be.")
@click.option(
    "--verdict",
    "verdicts",
    type=click.Choice(["allow", "deny", "would-deny"], case_sensitive=False),
    multiple=True,
    help="Only this verdict. May repeat.",
)
@click.option("-n", "--namespace", help="Only flows with an end in this namespace.")
@click.option("-l", "--selector", help="Only flows with an end that matches, as in app == 'db'.")
@click.option("--host", metavar="NAME", help="Only what this host saw.")
@click.option("--policy", metavar="NAME", help="Only what this policy decided.")
@since_option("1h; with --log, all")
@click.option("-f", "--follow", is_flag=True, help="Go on printing flows as they come.")
@click.option(
    "--limit",
    type=click.IntRange(0),
    default=100,
    show_default=True,
    help="Show only the latest rows; 0 for all.",
)
@log_option
@controller_options
@click.option(
    "--json", "as_json", is_flag=True, help="Print JSON; with --follow, one record a line."
)
def command(
    source: str | None,
    destination: str | None,
    traffic: str | None,
    denied: bool,
    verdicts: tuple[str, ...],
    namespace: str | None,
    selector: str | None,
    host: str | None,
    policy: str | None,
    since: float | None,
    follow: bool,
    limit: int,
    log: Path | None,
    controller: ControllerTarget,
    as_json: bool,
) -> None:
    """Show what the firewall allowed and denied, and which rule decided.

    SRC and DST are each [namespace/]name (with * for any text), host:NAME, an address, a network,
    or `any`. TRAFFIC is like tcp/80, udp or 443. Agents need --flow-log.

    \b
    Examples:
      ripstop flows shop/web shop/db          # why was this dropped?
      ripstop flows --denied -n shop --follow
      ripstop flows any 'shop/*' tcp/5432 --since 1d --json
    """
    verdicts += ("deny", "would-deny") if denied else ()
    wanted = FlowFilter(
        _read(end_test, source),
        _read(end_test, destination),
        _read(traffic_test, traffic),
        _read(selector_test, selector),
        namespace,
        host,
        policy,
        verdicts,
    )
    since = since or (_BEFORE_FOLLOWING if follow else None if log else _HOUR)
    with open_flows(log, controller) as log_source:
        reader = FlowReader(log_source, start_of(since))
        rows, is_cut = report.summed(filter(wanted, reader.read()), limit)
        notes = gaps(log_source, reader, need_allowed=set(verdicts) != {"deny"})
        if follow:
            print_notes(notes)
            if not as_json:
                click.echo(report.as_line(report.HEADER))
            _print_each(rows, as_json)
            while True:
                skipped = reader.skipped
                _print_each(filter(wanted, reader.read(_POLL)), as_json)
                if more := reader.skipped - skipped:
                    print_notes([f"{more:,} more packets were over the log's rate limit"])
    if is_cut:
        notes.append(f"these are the latest {limit} rows; --limit 0 shows all")
    if as_json:
        flows = [row.as_json() for row in rows]
        print_json({"flows": flows, "skipped": reader.skipped, "notes": notes})
        return
    if rows:
        print_table(report.HEADER, map(report.as_row, rows))
    else:
        click.echo("No flow matches." + (" --since looks further back." if since else ""))
    print_notes(notes)


def _read(parse: Callable[[str], T], text: str | None) -> T | None:
    try:
        return None if text is None else parse(text)
    except ValueError as error:
        raise BadInput(printable(str(error))) from None


def _print_each(records: Iterable[FlowRecord], as_json: bool) -> None:
    for record in records:
        click.echo(
            json.dumps(record.as_json()) if as_json else report.as_line(report.as_row(record))
        )
