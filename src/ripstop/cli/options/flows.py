"""The options by which a command is given a flow log."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ripstop.cli.options.common import duration

log_option = click.option(
    "--log",
    type=click.Path(exists=True, path_type=Path),
    metavar="PATH",
    help="Read this flow file or folder, and not the controller's log.",
)


def since_option(default: str) -> Callable[[Any], Any]:
    return click.option(
        "--since",
        type=duration,
        metavar="DURATION",
        help=f"How far back to read, such as 10m or 7d.  [default: {default}]",
    )
