"""`ripstop deny`"""

from typing import Any

import click

from ripstop.cli.one_line import add_rule, rule_options


@click.command()
@rule_options
def command(**given: Any) -> None:
    """Drop connections, in one line.

    It closes only what it names, and goes before the rules that would allow that.

    \b
    Examples:
      ripstop deny 25/tcp --out
      ripstop deny --from 203.0.113.0/24
    """
    add_rule("deny", given)
