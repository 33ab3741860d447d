"""`ripstop controller`"""

from typing import Any

import click

from ripstop.cli.settings import ConfigurableCommand
from ripstop.daemons.controller import (
    OPTIONS,
    ControllerOptions,
    controller_errors,
    running_controller,
)
from ripstop.daemons.flows import RETENTION_OPTIONS
from ripstop.daemons.monitor import options as monitoring
from ripstop.daemons.options import data_option, each_of, pick


@click.command(cls=ConfigurableCommand, table="controller")
@data_option
@each_of([*OPTIONS, *RETENTION_OPTIONS, *monitoring.OPTIONS])
def command(**given: Any) -> None:
    """Keep the cluster's manifests, and feed each host its share.

    \b
    Examples:
      ripstop controller --listen 0.0.0.0:7643
      ripstop controller --data ./data
    """
    from ripstop.daemons.monitor.monitor import Monitor
    from ripstop.daemons.process import forever, run_daemon

    options = ControllerOptions.read(given)

    async def main(monitor: Monitor) -> None:
        async with running_controller(options) as controller:
            with monitor.watching(controller):
                await forever()

    run_daemon(main, controller_errors(), pick(monitoring.MonitorOptions, given))
