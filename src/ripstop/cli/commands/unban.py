"""`ripstop unban`"""

from ipaddress import ip_network
from typing import Any

import click

from ripstop.cli import bans
from ripstop.cli.changes import ChangeOptions, change_options, make_change
from ripstop.cli.output import BadInput
from ripstop.messages.admin_pb2 import ApplyResponse, Key
from ripstop.plumbing.text import printable
from ripstop.policy.bans import Ban, find_ban
from ripstop.protocols.admin import AdminClient


@click.command()
@click.argument("words", metavar="[ADDRESS]...", nargs=-1)
@click.option("--list", "name", metavar="NAME", help="Delete the block list of this name.")
@click.option("--by", default="", metavar="NAME", help="Only the ban that was made with this --by.")
@click.option("--missing-ok", is_flag=True, help="Succeed even if there is no such ban.")
@change_options
def command(
    words: tuple[str, ...], name: str | None, by: str, missing_ok: bool, options: ChangeOptions
) -> None:
    """End bans, or delete a block list.

    \b
    Examples:
      ripstop unban 203.0.113.9
      ripstop unban --list spamhaus
    """
    if bool(words) == bool(name):
        raise click.UsageError("give either an ADDRESS, or --list NAME")
    networks = bans.read_arguments(words)

    def send(client: AdminClient, **how: Any) -> ApplyResponse:
        if name:
            keys = [each.key for each in client.get("BlockList", "", name).objects]
            if not keys and not missing_ok:
                raise BadInput(f"there is no list {name!r}; `ripstop get blocklists` shows them")
        else:
            keys = _bans_of(client, networks, by, missing_ok)
        return client.apply([], delete=keys, **how)

    make_change(options, send)


def _bans_of(client: AdminClient, networks: list[str], by: str, missing_ok: bool) -> list[Key]:
    stored = bans.stored_bans(client, "Ban") + bans.stored_bans(client, "BlockList")
    ending = [b for b in stored if b.key.kind == "Ban" and set(b.networks) <= set(networks)]
    if by:
        ending = [b for b in ending if b.key.name in {bans.ban_name(n, by) for n in networks}]
    staying = [ban for ban in stored if ban not in ending]
    for network in networks:
        other = find_ban(staying, ip_network(network).network_address)
        if not missing_ok and not any(network in ban.networks for ban in ending):
            cure = _cure(other) if other else "`ripstop get bans` lists them"
            raise BadInput(f"there is no ban of {network}; {cure}")
        if other:
            click.echo(printable(f"warning: {network} stays banned; {_cure(other)}"), err=True)
    return [Key(**ban.key._asdict()) for ban in ending]


def _cure(ban: Ban) -> str:
    if ban.key.kind == "Ban":
        return f"it is in {ban.key}, so unban {' '.join(ban.networks)}"
    return f"it is in {ban.key}, so refresh that list without it"
