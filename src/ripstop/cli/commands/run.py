"""`ripstop run`"""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from ripstop.agent.local.call import AgentError
from ripstop.agent.local.client import AgentClient
from ripstop.cli.options.agent_socket import socket_option
from ripstop.cli.output import BadInput
from ripstop.integrations.run.account import Account
from ripstop.integrations.run.enter import enter_workload, execute, given_environment
from ripstop.integrations.run.ports import named_port, published_port, socket_on
from ripstop.messages.names import NAMES_ANNOTATION
from ripstop.plumbing.text import printable

_CANNOT_RUN, _NOT_FOUND = 126, 127


def _labels(_: click.Context, __: click.Parameter, texts: Sequence[str]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not equals or "=" in value:
            raise click.BadParameter(f"{text!r} is not one label; write KEY=VALUE for each")
        if labels.setdefault(key, value) != value:
            raise click.BadParameter(f"{key!r} has two values; keep one")
    return labels


def _require_free(publish: Sequence[dict[str, Any]]) -> None:
    """A published port binds nothing, so the kernel would not refuse even SSH's."""
    for port in publish:
        if held := socket_on(port):
            raise BadInput(
                f"cannot publish {held.port}/{port['protocol']}: a program of this host listens on "
                f"it, at {held.address}; stop that, or take another port, as with "
                f"-p HOSTPORT:{port['port']}/{port['protocol']}"
            )


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "-l",
    "--label",
    "labels",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_labels,
    help="A label that selects policy; may be repeated.",
)
@click.option("--name", help="The workload's name.  [default: the program's]")
@click.option("-n", "--namespace", default="default", show_default=True, help="Its namespace.")
@click.option(
    "-p",
    "--publish",
    metavar="[[IP:]HOSTPORT:]PORT[/udp]",
    type=published_port,
    multiple=True,
    help="Lead a port of this host to the workload, under its policy; may be repeated.",
)
@click.option(
    "--port",
    "named",
    metavar="NAME=PORT[/udp]",
    type=named_port,
    multiple=True,
    help="Name a port, for rules that use the name; may be repeated.",
)
@click.option("--ip", "addresses", metavar="IP", multiple=True, help="A fixed address in a pool.")
@click.option("--pool", "pools", metavar="NAME", multiple=True, help="The IPPool to use.")
@click.option(
    "-u", "--user", metavar="USER[:GROUP]", type=Account.parse, help="Run it as this user."
)
@socket_option
@click.argument("program", nargs=-1, required=True, metavar="COMMAND…")
def command(
    program: Sequence[str],
    name: str | None,
    publish: Sequence[dict[str, Any]],
    named: Sequence[dict[str, Any]],
    user: Account | None,
    socket: Path,
    **fields: Any,
) -> None:
    """Run a command as a workload, with its own address and the policy of its labels.

    The command takes this process's place, so signals, terminal and exit status are its own.

    \b
    Example:
      sudo ripstop run --label app=web --publish 8080:8000 --user nobody -- python3 -m http.server
    """
    name = name or re.sub(r"[^A-Za-z0-9]+", "-", Path(program[0]).name)[:63].strip("-") or "run"
    workload = {
        **fields,
        "id": f"run/{os.urandom(8).hex()}",
        "runtime": "run",
        "name": name,
        "ports": [*publish, *named],
        "annotations": {NAMES_ANNOTATION: name},
    }
    try:
        _require_free(publish)
        environment = given_environment() | (user.environment if user else {})
        enter_workload(AgentClient(socket), workload)
        if user:
            user.become()
    except AgentError as error:
        raise BadInput("\n".join(map(printable, str(error).splitlines()))) from None
    except PermissionError as error:
        raise BadInput(f"{error.strerror}; run it as root, and see --user") from None
    except OSError as error:
        raise BadInput(f"cannot prepare the workload: {error}") from None
    try:
        execute(program, environment)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        click.echo(printable(f"Error: cannot run {program[0]!r}: {reason}"), err=True)
        raise SystemExit(
            _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
        ) from None
