"""`ripstop join`"""

import asyncio
import os
import socket
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from ripstop import rpc
from ripstop.agent.sync.handover import hand_over_workloads
from ripstop.cli import units
from ripstop.cli.commands import agent
from ripstop.cli.connection import as_messages
from ripstop.cli.options.daemon import data_option
from ripstop.cli.options.host import name_option
from ripstop.cli.options.labels import label_option
from ripstop.cli.options.target import address_list
from ripstop.cli.output import BadInput, json_option, print_json
from ripstop.cli.settings import CONFIG, TABLES, ConfigurableCommand
from ripstop.cli.settings_file import SettingsFile
from ripstop.daemons.defaults import NODE_CREDENTIALS, is_local
from ripstop.daemons.host_addresses import uplink_addresses
from ripstop.daemons.restore import find_state
from ripstop.kernel.lock import running_agent
from ripstop.plumbing.text import printable
from ripstop.protocols.renewal import renew
from ripstop.protocols.target import Target
from ripstop.protocols.trust.files import CredentialsError, CredentialsFile
from ripstop.protocols.trust.joining import join
from ripstop.protocols.trust.tokens import JoinToken, pin_of

_MAX_TOKEN = 4096


@click.command(cls=ConfigurableCommand, table="agent", borrowed=("data", "name"))
@click.argument("controllers", metavar="HOST:PORT[,…]", type=address_list)
@name_option
@label_option
@click.option(
    "--address",
    "addresses",
    metavar="IP",
    multiple=True,
    show_default="those of the interface toward the controller",
    help="An address for the HostEndpoint; may be repeated.",
)
@data_option
@click.option(
    "--start/--no-start",
    default=True,
    help=f"Enable and start {units.AGENT} in place of {units.UP}, if installed.",
)
@json_option
def command(
    controllers: str,
    name: str | None,
    labels: Mapping[str, str],
    addresses: Sequence[str],
    data: Path,
    start: bool,
    as_json: bool,
) -> None:
    """Make this host a member of a cluster, with a token from `ripstop invite`.

    The token is read from standard input, or from RIPSTOP_TOKEN. With --label, the host also
    proposes a HostEndpoint, which changes nothing until an admin runs `ripstop enforce`.

    \b
    Example:
      ripstop join 192.0.2.10:7643 --label role=web < token.txt
    """
    if is_local(controllers):
        raise BadInput("an agent on the controller's Unix socket need not join; give HOST:PORT")
    if addresses and not labels:
        raise click.UsageError("--address is for the HostEndpoint, so it needs a --label")
    servers, path = controllers.split(","), data / NODE_CREDENTIALS
    if units.ask("is-active", units.UP) or units.ask("is-enabled", units.UP):
        _require_settings_carried_over()
    with as_messages(servers):
        token = _read_token()
        member = _present_name(path, servers, token)
        name = name or member or socket.gethostname()
        if member and member != name:
            raise BadInput(f"this host has joined as {member}; to join anew, first remove {path}")
        if not member:
            if labels and not addresses:
                addresses = uplink_addresses(rpc.Address.parse(servers[0]).host)
            join(servers, token, name, path, labels, addresses)
        _hand_over_workloads(data, Target.secured(servers, path), name)
    is_staged = bool(labels) and not member
    started = start and _start_agent(restart=not member)
    if as_json:
        print_json({"name": name, "new": not member, "staged": is_staged, "started": started})
        return
    stop = (
        "stop `ripstop up` or the agent that runs, and " if not member and running_agent() else ""
    )
    click.echo(f"already a member as {name}; nothing changed" if member else f"joined as {name}")
    click.echo(f"{units.AGENT} runs" if started else f"now {stop}run: ripstop agent --data {data}")
    if is_staged:
        click.echo(
            f"its HostEndpoint is staged; if none is in force, as an admin: ripstop enforce {name} "
            "--dry-run"
        )


def _read_token() -> JoinToken:
    text = os.environ.pop("RIPSTOP_TOKEN", "")
    if not text and sys.stdin.isatty():
        text = click.prompt("Join token", hide_input=True, err=True)
    return JoinToken.parse(text or sys.stdin.buffer.read(_MAX_TOKEN).decode(errors="replace"))


def _present_name(path: Path, servers: Sequence[str], token: JoinToken) -> str:
    """Empty unless the host has credentials that this cluster still accepts."""
    if not os.path.lexists(path):
        return ""
    file = CredentialsFile.read(path)
    if token.pin not in map(pin_of, file.pem.certificates[1:]):
        raise BadInput(
            f"this host belongs to another cluster, or to a CA that was replaced; to leave that, "
            f"first remove {path}"
        )
    try:
        asyncio.run(renew(Target.secured(servers, path), file))
    except (CredentialsError, rpc.AccessControlError):
        return ""
    return file.name


def _require_settings_carried_over() -> None:
    """The agent reads its own table. Without a failsafe of `[up]` it might lock somebody out."""
    path = click.get_current_context().meta[CONFIG]
    if not path.exists():
        return
    file = SettingsFile(path, TABLES)
    up, own = ({key for key, *_ in file.entries(table)} for table in ("up", "agent"))
    if lacking := sorted(up.intersection(agent.command.keys) - own - {"name"}):
        raise BadInput(
            f"{path}: the agent that takes over from `ripstop up` does not read [up]; "
            f"first give [agent] these settings too: {', '.join(lacking)}"
        )


def _hand_over_workloads(data: Path, target: Target, name: str) -> None:
    if obstacles := asyncio.run(hand_over_workloads(find_state(data), target, name)):
        lines = [
            f"joined as {name}, but left the host as it was: the cluster cannot take over",
            *(f"  {obstacle}" for obstacle in obstacles),
            "Correct that or stop those workloads, then run this command again.",
        ]
        raise BadInput("\n".join(map(printable, lines)))


def _start_agent(*, restart: bool) -> bool:
    """Only where systemd runs and its agent would read these very credentials."""
    if not units.ask("cat", units.AGENT):
        return False
    units.tell("enable", units.AGENT, "joined")
    # The rules stay in force between the two.
    for action in ("disable", "stop") if units.ask("cat", units.UP) else ():
        units.tell(action, units.UP, "joined")
    units.tell("restart" if restart else "start", units.AGENT, "joined")
    return True
