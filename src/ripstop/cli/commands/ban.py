"""`ripstop ban`"""

import math
import time
from typing import Any

import click

from ripstop.cli import bans
from ripstop.cli.changes import ChangeOptions, change_options, make_change
from ripstop.cli.inputs import files_option
from ripstop.cli.options.common import duration
from ripstop.cli.output import BadInput
from ripstop.manifests import Document, to_yaml
from ripstop.messages.admin_pb2 import ApplyResponse
from ripstop.plumbing.clock import timestamp
from ripstop.protocols.admin import AdminClient

_MAX_DAYS = 36_500


@click.command()
@click.argument("words", metavar="[ADDRESS]...", nargs=-1)
@click.option("--for", "seconds", type=duration, metavar="DURATION", help="End it after so long.")
@click.option("--list", "name", metavar="NAME", help="Make or refresh the block list of this name.")
@files_option(required=False, help_text="The list as plain text, or - for standard input.")
@click.option("--reason", default="", metavar="TEXT", help="For `get` and `explain` to show.")
@click.option(
    "--by", default="", metavar="NAME", help="Keep it apart from other bans of the address."
)
@click.option("--force", is_flag=True, help="Even if somebody else is logged in from there.")
@click.option(
    "-o", "--output", type=click.Choice(["yaml"]), help="Change nothing; print the objects."
)
@change_options
def command(
    words: tuple[str, ...],
    seconds: float | None,
    name: str | None,
    paths: tuple[str, ...],
    reason: str,
    by: str,
    force: bool,
    output: str | None,
    options: ChangeOptions,
) -> None:
    """Shut addresses, networks or ranges out of every host, and cut their connections.

    \b
    Examples:
      ripstop ban 203.0.113.9 --for 1h
      ripstop ban --list spamhaus -f drop.txt
    """
    if bool(words) == bool(paths) or bool(paths) != bool(name):
        raise click.UsageError("give either an ADDRESS, or both --list NAME and -f PATH")
    if name and (seconds or by):
        raise click.UsageError(
            "--for and --by are for an ADDRESS; a list lasts until it is deleted"
        )
    if name:
        text = bans.read_lists(paths).text
        documents = [bans.document("BlockList", name, addresses=text, reason=reason)]
    else:
        documents = _bans(words, seconds, reason, by)
    if output:
        click.echo(to_yaml(each.body for each in documents), nl=False)
        return

    def send(client: AdminClient, **how: Any) -> ApplyResponse:
        bans.refuse_lock_outs(client, documents, force)
        return client.apply([each.to_json() for each in documents], **how)

    make_change(options, send)


def _bans(words: tuple[str, ...], seconds: float | None, reason: str, by: str) -> list[Document]:
    if seconds and seconds > _MAX_DAYS * 86_400:
        raise BadInput(f"--for can be at most {_MAX_DAYS}d; without it, a ban has no end")
    until = seconds and timestamp(math.ceil(time.time() + seconds) * 1000)
    return [
        bans.document("Ban", bans.ban_name(net, by), address=net, until=until, reason=reason)
        for net in bans.read_arguments(words)
    ]
