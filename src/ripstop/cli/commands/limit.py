"""`ripstop limit`"""

from typing import Any

import click

from ripstop.cli.one_line import add_rule, rule_options


@click.command()
@click.option(
    "--rate",
    metavar="N/UNIT",
    help="New connections a second, minute, hour or day.  [default: 6 at once, then 12/minute]",
)
@rule_options
def command(**given: Any) -> None:
    """Allow connections up to a rate for each source, in one line.

    If rules open the ports only to some, it limits those and lets nobody else in.

    \b
    Examples:
      ripstop limit ssh
      ripstop limit 443/tcp --rate 100/second
    """
    add_rule("limit", given)
