"""`ripstop remove-host`"""

import click

from ripstop.cli.changes import describe, print_changes
from ripstop.cli.connection import connect
from ripstop.cli.options.target import ControllerTarget, controller_options
from ripstop.cli.output import json_option, print_json


@click.command("remove-host")
@click.argument("name")
@controller_options
@json_option
def command(name: str, controller: ControllerTarget, as_json: bool) -> None:
    """Forget a host that is gone for good, and free its workloads' addresses and its blocks.

    \b
    Example:
      ripstop remove-host web-3
    """
    with connect(controller) as client:
        response = client.remove_host(name)
    if as_json:
        print_json(describe(response))
    else:
        print_changes(response, f"removed {name} in revision {response.revision}")
