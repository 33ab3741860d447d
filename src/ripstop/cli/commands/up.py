"""`ripstop up`"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from ripstop.cli.options.agent import AGENT_OPTIONS, read_agent_options
from ripstop.cli.options.common import each_of, pick
from ripstop.cli.options.controller import CONTROLLER_OPTIONS, read_controller_options
from ripstop.cli.options.daemon import MONITOR_OPTIONS, RETENTION_OPTIONS, data_option
from ripstop.cli.options.labels import label_option
from ripstop.cli.output import BadInput
from ripstop.cli.restoring import RestoringCommand
from ripstop.daemons.process import MonitorOptions
from ripstop.daemons.up import UpOptions, run_up


@click.command(cls=RestoringCommand, table="up")
@click.option(
    "-f",
    "--file",
    "paths",
    type=click.Path(path_type=Path),
    multiple=True,
    help="The manifests to follow: a file or a folder. May repeat.",
)
@label_option
@click.option(
    "--host-endpoint/--no-host-endpoint",
    default=True,
    help="Police the host's own traffic also if the files have no HostEndpoint for it.",
)
@data_option
@each_of([*CONTROLLER_OPTIONS, *AGENT_OPTIONS, *RETENTION_OPTIONS, *MONITOR_OPTIONS])
def command(
    paths: Sequence[Path], labels: Mapping[str, str], host_endpoint: bool, **given: Any
) -> None:
    """Protect this one host: a controller and an agent together, following the files.

    A broken edit keeps the last good policy, and what you apply stays until you delete it.
    SSH stays open unless a rule names its port, or denies the address.

    \b
    Example:
      ripstop up -f /etc/ripstop/policies --label role=web
    """
    if Path("-") in paths:
        raise BadInput("standard input cannot be followed; give a file or a folder")
    options = UpOptions(
        read_controller_options(given), read_agent_options(given), paths, labels, host_endpoint
    )
    run_up(options, pick(MonitorOptions, given))
