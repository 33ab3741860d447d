"""`ripstop restore-rules`"""

import os
from dataclasses import asdict
from pathlib import Path

import click

from ripstop.cli.options.daemon import data_option
from ripstop.cli.output import json_option, print_json
from ripstop.cli.restoring import data_in_settings
from ripstop.daemons.defaults import DEFAULT_DATA
from ripstop.daemons.restore import find_state, restore_rules
from ripstop.plumbing.text import printable


@click.command()
@data_option
@click.option(
    "--at-boot", is_flag=True, help="Replace the rules too, if no daemon has run since the boot."
)
@json_option
def command(data: Path, at_boot: bool, as_json: bool) -> None:
    """Put this host's saved rules back, as ripstop-rules.service does at boot.

    It needs nothing but the saved state, and leaves rules that are in force alone. The exit status
    is 1 if the saved rules cannot be used; a protected host then has only its failsafes open.

    \b
    Example:
      sudo ripstop restore-rules
    """
    restored = restore_rules(find_state(data), at_boot=at_boot)
    if restored.outcome == "none" and data == DEFAULT_DATA:
        # An agent that the units did not start has left no word of its folder.
        named = data_in_settings(os.environ.get("RIPSTOP_CONFIG", ""), ["agent", "up"])
        restored = restore_rules(find_state(named), at_boot=at_boot)
    if as_json:
        print_json(asdict(restored))
    else:
        click.echo("\n".join(map(printable, restored.lines())))
    if restored.outcome in ("closed", "failed"):
        raise SystemExit(1)
