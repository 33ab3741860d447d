"""`ripstop up`"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ripstop.cli.output import BadInput
from ripstop.cli.settings import ConfigurableCommand
from ripstop.cli.this_host import label_option, own_addresses
from ripstop.daemons import agent, controller
from ripstop.daemons.flows import RETENTION_OPTIONS
from ripstop.daemons.monitor import options as monitoring
from ripstop.daemons.options import data_option, each_of, pick

if TYPE_CHECKING:
    from ripstop.manifests import Document


@click.command(cls=ConfigurableCommand, table="up")
@click.option(
    "-f",
    "--file",
    "paths",
    type=click.Path(path_type=Path),
    multiple=True,
    required=True,
    help="The manifests to follow: a file or a folder. May repeat.",
)
@label_option
@click.option(
    "--host-endpoint/--no-host-endpoint",
    default=True,
    help="Police the host's own traffic also if the files have no HostEndpoint for it.",
)
@data_option
@each_of([*controller.OPTIONS, *agent.OPTIONS, *RETENTION_OPTIONS, *monitoring.OPTIONS])
def command(
    paths: Sequence[Path], labels: Mapping[str, str], host_endpoint: bool, **given: Any
) -> None:
    """Protect this one host: a controller and an agent together, following the files.

    A broken edit keeps the last good policy. SSH stays open whatever the files say.

    \b
    Example:
      ripstop up -f /etc/ripstop/policies --label role=web
    """
    from ripstop.daemons.file_follower import FileFollower
    from ripstop.daemons.monitor.monitor import Monitor
    from ripstop.daemons.process import notify_ready, run_daemon
    from ripstop.manifests.hosts import wildcard_host_endpoint
    from ripstop.protocols.target import Target

    if Path("-") in paths:
        raise BadInput("standard input cannot be followed; give a file or a folder")
    serving, enforcing = controller.ControllerOptions.read(given), agent.AgentOptions.read(given)
    target = Target(serving.listen[:1])

    def endpoint() -> "Document | None":
        if not host_endpoint:
            return None
        addresses = own_addresses(enforcing.dataplane.interface_prefixes)
        return wildcard_host_endpoint(enforcing.name, labels, addresses, "(ripstop up)")

    async def main(monitor: Monitor) -> None:
        async with controller.running_controller(serving) as running:
            follower = FileFollower(running, paths, enforcing.name, endpoint)
            await follower.start()
            async with agent.running_agent(enforcing, target) as host:
                host.notices.append(follower.notice)
                with monitor.watching(running, host):
                    notify_ready()
                    await follower.run()

    errors = controller.controller_errors() + agent.agent_errors()
    run_daemon(main, errors, pick(monitoring.MonitorOptions, given))
