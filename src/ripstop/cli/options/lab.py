"""What the commands that build a lab share."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

from ripstop.cli.output import BadInput, as_bad_input
from ripstop.lab import LabError

hosts_option = click.option(
    "--hosts",
    type=click.IntRange(min=1),
    default=2,
    show_default=True,
    help="How many hosts the lab spreads the workloads over.",
)
backend_option = click.option(
    "--backend",
    type=click.Choice(["nftables", "iptables"]),
    default="nftables",
    show_default=True,
    help="What the lab's hosts filter with.",
)


@contextmanager
def lab_errors() -> Iterator[None]:
    """Import the lab inside this block: it loads only on Linux."""
    if sys.platform != "linux":
        raise BadInput("a lab needs Linux; check, explain, matrix and diff work everywhere")
    with as_bad_input(LabError):
        yield
