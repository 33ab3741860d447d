"""`ripstop agent`"""

import os
from pathlib import Path
from typing import Any

import click

from ripstop.cli.connection import DEFAULT_ADDRESS, address_list, find_target
from ripstop.cli.output import BadInput
from ripstop.cli.settings import ConfigurableCommand
from ripstop.cli.this_host import NODE_CREDENTIALS
from ripstop.daemons.agent import OPTIONS, AgentOptions, agent_errors, running_agent
from ripstop.daemons.flows import RETENTION_OPTIONS
from ripstop.daemons.monitor import options as monitoring
from ripstop.daemons.options import data_option, each_of, pick


@click.command(cls=ConfigurableCommand, table="agent")
@click.option(
    "--controller",
    metavar="ADDRESS[,…]",
    type=address_list,
    show_default=f"those that the host joined, else {DEFAULT_ADDRESS}",
    help="Where the controllers listen.",
)
@click.option(
    "--credentials",
    type=click.Path(dir_okay=False, path_type=Path),
    show_default=f"{NODE_CREDENTIALS} in --data",
    help="This host's key and certificate, for HOST:PORT.",
)
@data_option
@each_of([*OPTIONS, *RETENTION_OPTIONS, *monitoring.OPTIONS])
def command(controller: str | None, credentials: Path | None, **given: Any) -> None:
    """Enforce this host's share of the policy. When it stops, the rules stay in force.

    \b
    Examples:
      ripstop agent
      ripstop agent --controller unix:/run/ripstop/controller.sock --name web-1
    """
    from ripstop.daemons.monitor.monitor import Monitor
    from ripstop.daemons.process import forever, run_daemon

    joined = given["data"] / NODE_CREDENTIALS
    target = find_target(controller, credentials or (joined if os.path.lexists(joined) else None))
    if target.credentials:
        given["name"] = _certified_name(target.credentials, given["name"])
    options = AgentOptions.read(given)

    async def main(monitor: Monitor) -> None:
        async with running_agent(options, target) as agent:
            with monitor.watching(agent=agent, target=target):
                await forever()

    run_daemon(main, agent_errors(), pick(monitoring.MonitorOptions, given))


def _certified_name(path: Path, given: str | None) -> str | None:
    from ripstop.protocols.trust.files import CredentialsFile

    name = CredentialsFile.read(path).name
    if name and given and name != given:
        raise BadInput(f"{path} is for {name}, not {given}; leave out --name")
    return name or given
