"""How a command finds this host's agent."""

import click

from ripstop.agent.local.call import DEFAULT_SOCKET, SOCKET_VARIABLE
from ripstop.cli.options.common import FILE

socket_option = click.option(
    "--socket",
    type=FILE,
    envvar=SOCKET_VARIABLE,
    default=DEFAULT_SOCKET,
    callback=lambda _, __, path: path.absolute(),
    show_default=True,
    show_envvar=True,
    help="The agent's socket.",
)
