"""`ripstop invite`"""

import shlex
from dataclasses import replace

import click

from ripstop.cli.connection import connect_for_credentials
from ripstop.cli.options.common import duration
from ripstop.cli.options.target import ControllerTarget, controller_options
from ripstop.cli.output import json_option, print_json
from ripstop.messages.trust_pb2 import InviteRequest
from ripstop.plumbing.clock import timestamp
from ripstop.protocols.admin import write_options
from ripstop.protocols.trust.tokens import JoinToken, digest, pin_of


@click.command()
@click.option(
    "--valid-for",
    type=duration,
    metavar="DURATION",
    default="1h",
    show_default=True,
    help="How long hosts can join with it.",
)
@click.option(
    "--name",
    default="",
    help="For this one host, once. It replaces any earlier host of that name.",
)
@controller_options
@json_option
def command(valid_for: float, name: str, controller: ControllerTarget, as_json: bool) -> None:
    """Print the line that joins a host to this cluster. It holds a secret.

    \b
    Examples:
      ripstop invite
      ripstop invite --name db-1 --valid-for 10m
    """
    token = JoinToken.new()
    request = InviteRequest(
        options=write_options(),
        token_id=token.id,
        secret_hash=digest(token.secret),
        name=name,
        valid_ms=round(valid_for * 1000),
    )
    with connect_for_credentials(controller) as client:
        response = client.invite(request)
    text = replace(token, pin=pin_of(response.authority)).reveal()
    join = ["ripstop", "join", ",".join(response.controllers), *(["--name", name] if name else [])]
    # The shell's own echo starts no process, so the token is in nobody's arguments.
    line, expires = f"echo {text} | {shlex.join(join)}", timestamp(response.expires_ms)
    if as_json:
        controllers = list(response.controllers)
        print_json(
            {"line": line, "token": text, "id": token.id, "controllers": controllers}
            | {"expires": expires}
        )
        return
    click.echo(f"As root on {name or 'each host'}, before {expires}:", err=True)
    click.echo(line)
