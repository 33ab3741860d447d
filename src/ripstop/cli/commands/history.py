"""`ripstop history`"""

from collections.abc import Iterable

import click

from ripstop.cli.changes import change_as_json, change_as_text
from ripstop.cli.connection import connect
from ripstop.cli.options.target import ControllerTarget, controller_options
from ripstop.cli.output import BadInput, json_option, print_json, print_table
from ripstop.flows.avro import history_container
from ripstop.messages.admin_pb2 import HistoryEntry
from ripstop.plumbing.clock import timestamp
from ripstop.plumbing.text import printable

_MAX_CHANGES_IN_A_ROW = 2
_USUAL_LIMIT = 20


@click.command()
@click.argument("revision", type=click.IntRange(0), required=False)
@click.option(
    "--limit", type=click.IntRange(0, 2**31), help="0 for all.  [default: 20; with --avro, all]"
)
@click.option(
    "--avro",
    type=click.Path(dir_okay=False, allow_dash=True),
    metavar="FILE",
    help="Write the history to an Avro file; - for standard output.",
)
@controller_options
@json_option
def command(
    revision: int | None,
    limit: int | None,
    avro: str | None,
    controller: ControllerTarget,
    as_json: bool,
) -> None:
    """Show who changed what; with a REVISION, all that it changed.

    \b
    Examples:
      ripstop history --limit 5
      ripstop history --avro history.avro
    """
    if avro and as_json:
        raise click.UsageError("give --avro or --json, not both")
    if limit is None:
        limit = 0 if avro else _USUAL_LIMIT
    with connect(controller) as client:
        entries = client.history(limit if revision is None else 0)
    if revision is not None:
        entries = [entry for entry in entries if entry.revision == revision]
        if not entries:
            raise BadInput(f"the history has no revision {revision}; `ripstop history` lists it")
    if avro:
        _export(entries, avro)
        return
    if as_json:
        print_json([_as_json(entry) for entry in entries])
        return
    print_table(("REVISION", "TIME", "BY", "ACTION", "CHANGES"), map(_as_row, entries))
    if revision is not None:
        click.echo("\n".join(["", *map(change_as_text, entries[0].changes)]))


def _export(entries: Iterable[HistoryEntry], path: str) -> None:
    try:
        with click.open_file(path, "wb") as file:
            file.write(history_container(entries))
    except OSError as error:
        raise BadInput(printable(f"cannot write {path}: {error.strerror}")) from None


def _as_row(entry: HistoryEntry) -> tuple[object, ...]:
    changes = [change_as_text(change) for change in entry.changes[:_MAX_CHANGES_IN_A_ROW]]
    if more := len(entry.changes) - len(changes):
        changes.append(f"and {more} more")
    author = f"{entry.user} ({entry.caller})" if entry.user else entry.caller
    return entry.revision, timestamp(entry.time_ms), author, entry.action, ", ".join(changes)


def _as_json(entry: HistoryEntry) -> dict[str, object]:
    return {
        "revision": entry.revision,
        "time": timestamp(entry.time_ms),
        "caller": entry.caller,
        "user": entry.user,
        "action": entry.action,
        "changes": [change_as_json(change) for change in entry.changes],
    }
