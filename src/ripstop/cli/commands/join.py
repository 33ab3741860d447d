"""`ripstop join`"""

import asyncio
import os
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import click
from click.core import ParameterSource

from ripstop import rpc
from ripstop.cli.connection import as_messages
from ripstop.cli.options.daemon import data_option
from ripstop.cli.options.host import name_option
from ripstop.cli.options.labels import label_option
from ripstop.cli.options.target import address_list
from ripstop.cli.output import BadInput, json_option, print_json
from ripstop.cli.settings import ConfigurableCommand
from ripstop.daemons.defaults import NODE_CREDENTIALS, is_local
from ripstop.daemons.host_addresses import uplink_addresses
from ripstop.protocols.renewal import renew
from ripstop.protocols.target import Target
from ripstop.protocols.trust.files import CredentialsError, CredentialsFile
from ripstop.protocols.trust.joining import join
from ripstop.protocols.trust.tokens import JoinToken, pin_of

SYSTEMD_RUNS = Path("/run/systemd/system")
_UNIT = "ripstop-agent.service"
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
@click.option("--start/--no-start", default=True, help=f"Enable and start {_UNIT}, if installed.")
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
    is_staged = bool(labels) and not member
    started = start and _start_agent(restart=not member)
    if as_json:
        print_json({"name": name, "new": not member, "staged": is_staged, "started": started})
        return
    click.echo(f"already a member as {name}; nothing changed" if member else f"joined as {name}")
    click.echo(f"{_UNIT} runs" if started else f"now run: ripstop agent --data {data}")
    if is_staged:
        click.echo(
            f"its HostEndpoint is staged; next, as an admin: ripstop enforce {name} --dry-run"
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
    if pin_of(file.pem.certificates[-1]) != token.pin:
        raise BadInput(f"this host belongs to another cluster; to leave that, first remove {path}")
    try:
        asyncio.run(renew(Target.secured(servers, path), file))
    except (CredentialsError, rpc.AccessControlError):
        return ""
    return file.name


def _start_agent(*, restart: bool) -> bool:
    """Only where systemd runs and its agent would read these very credentials."""
    sources = map(click.get_current_context().get_parameter_source, ("config", "data"))
    is_usual = {ParameterSource.COMMANDLINE, ParameterSource.ENVIRONMENT}.isdisjoint(sources)
    if not (is_usual and SYSTEMD_RUNS.is_dir()) or _systemctl("cat").returncode:
        return False
    for action in ("enable", "restart" if restart else "start"):
        if (result := _systemctl(action)).returncode:
            raise BadInput(f"joined, but cannot {action} {_UNIT}: {result.stderr.strip()}")
    return True


def _systemctl(action: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(["systemctl", action, _UNIT], capture_output=True, text=True)
