"""`ripstop reject`"""

from typing import Any

import click

from ripstop.cli.one_line import add_rule, rule_options


@click.command()
@rule_options
def command(**given: Any) -> None:
    """Refuse connections, in one line.

    It is `ripstop deny`, but the sender is told at once.

    \b
    Example:
      ripstop reject 113/tcp
    """
    add_rule("reject", given)
