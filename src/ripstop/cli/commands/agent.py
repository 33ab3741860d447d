"""`ripstop agent`"""

import os
from pathlib import Path
from typing import Any

import click

from ripstop.cli.connection import find_target
from ripstop.cli.options.agent import AGENT_OPTIONS, read_agent_options
from ripstop.cli.options.common import FILE, each_of, pick
from ripstop.cli.options.daemon import MONITOR_OPTIONS, RETENTION_OPTIONS, data_option
from ripstop.cli.options.target import address_list
from ripstop.cli.output import BadInput
from ripstop.cli.restoring import RestoringCommand
from ripstop.daemons.agent import run_agent
from ripstop.daemons.defaults import DEFAULT_ADDRESS, NODE_CREDENTIALS
from ripstop.daemons.node_agent import run_node_agent
from ripstop.daemons.process import MonitorOptions
from ripstop.protocols.trust.files import CredentialsFile


@click.command(cls=RestoringCommand, table="agent")
@click.option(
    "--controller",
    metavar="ADDRESS[,…]",
    type=address_list,
    show_default=f"those that the host joined, else {DEFAULT_ADDRESS}",
    help="Where the controllers listen.",
)
@click.option(
    "--credentials",
    type=FILE,
    show_default=f"{NODE_CREDENTIALS} in --data",
    help="This host's key and certificate, for HOST:PORT.",
)
@click.option(
    "--join-from",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="In a Kubernetes pod: join with the token, the CA and the address in this folder.",
)
@data_option
@each_of([*AGENT_OPTIONS, *RETENTION_OPTIONS, *MONITOR_OPTIONS])
def command(
    controller: str | None, credentials: Path | None, join_from: Path | None, **given: Any
) -> None:
    """Enforce this host's share of the policy. When it stops, the rules stay in force.

    \b
    Examples:
      ripstop agent
      ripstop agent --controller unix:/run/ripstop/controller.sock --name web-1
    """
    if join_from:
        if controller or credentials:
            raise BadInput("--join-from gives the controller and the credentials; leave those out")
        source = click.get_current_context().get_parameter_source("workload_to_host")
        if source is click.core.ParameterSource.DEFAULT:
            given["workload_to_host"] = "return"  # Kubernetes has pods reach their node.
        run_node_agent(read_agent_options(given), join_from, pick(MonitorOptions, given))
        return
    joined = given["data"] / NODE_CREDENTIALS
    target = find_target(controller, credentials or (joined if os.path.lexists(joined) else None))
    if target.credentials:
        given["name"] = _certified_name(target.credentials, given["name"])
    run_agent(read_agent_options(given), target, pick(MonitorOptions, given))


def _certified_name(path: Path, given: str | None) -> str | None:
    name = CredentialsFile.read(path).name
    if name and given and name != given:
        raise BadInput(f"{path} is for {name}, not {given}; leave out --name")
    return name or given
