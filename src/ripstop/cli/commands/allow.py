"""`ripstop allow`"""

from typing import Any

import click

from ripstop.cli.one_line import add_rule, rule_options


@click.command()
@rule_options
def command(**given: Any) -> None:
    """Allow connections, in one line.

    With --from or --on, the ports close to everybody else. No other port closes until you run
    `ripstop protect`.

    \b
    Examples:
      ripstop allow 80,443/tcp
      ripstop allow ssh --from 198.51.100.0/24
      ripstop allow 5432/tcp --from app=api --to app=db
    """
    add_rule("allow", given)
