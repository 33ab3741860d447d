"""`ripstop controller`"""

from typing import Any

import click

from ripstop.cli.options.common import each_of, pick
from ripstop.cli.options.controller import CONTROLLER_OPTIONS, read_controller_options
from ripstop.cli.options.daemon import MONITOR_OPTIONS, RETENTION_OPTIONS, data_option
from ripstop.cli.settings import ConfigurableCommand
from ripstop.daemons.controller import run_controller
from ripstop.daemons.process import MonitorOptions


@click.command(cls=ConfigurableCommand, table="controller")
@data_option
@each_of([*CONTROLLER_OPTIONS, *RETENTION_OPTIONS, *MONITOR_OPTIONS])
def command(**given: Any) -> None:
    """Keep the cluster's manifests, and feed each host its share.

    \b
    Examples:
      ripstop controller --listen 0.0.0.0:7643
      ripstop controller --data ./data
    """
    run_controller(read_controller_options(given), pick(MonitorOptions, given))
