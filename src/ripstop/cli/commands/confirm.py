"""`ripstop confirm`"""

import click

from ripstop.cli.changes import describe, print_changes
from ripstop.cli.connection import connect
from ripstop.cli.options.target import ControllerTarget, controller_options
from ripstop.cli.output import BadInput, json_option, print_json
from ripstop.protocols.admin import AdminClient

_SECONDS_FOR_REPORTS = 2.0


@click.command()
@click.argument("revision", type=click.IntRange(0, 2**63), default=0)
@click.option("--undo", is_flag=True, help="Take the change back now instead.")
@click.option("--force", is_flag=True, help="Confirm although some hosts have not reported it.")
@controller_options
@json_option
def command(
    revision: int, undo: bool, force: bool, controller: ControllerTarget, as_json: bool
) -> None:
    """Keep the change that was made with --confirm-within, or that shuts SSH's users out.

    \b
    Example:
      ripstop apply -f policies/ --confirm-within 60s
      ripstop confirm
    """
    with connect(controller) as client:
        if not undo and not force:
            _require_reports(client)
        response = client.settle(revision, keep=not undo)
    if as_json:
        print_json(describe(response))
    elif undo:
        print_changes(response)
    else:
        click.echo(f"confirmed, as revision {response.revision}")


def _require_reports(client: AdminClient) -> None:
    """A host that the change cut off would go back to it, for good, once it is confirmed."""
    revision = client.status().trial.revision
    if revision and (behind := client.wait(revision, _SECONDS_FOR_REPORTS)):
        raise BadInput(
            f"no word from {', '.join(behind)} since revision {revision}, which may have cut them "
            "off. Take it back with --undo, or keep it all the same with --force."
        )
