"""`ripstop cleanup`"""

import click

from ripstop.cli.options.host import interface_prefix_option
from ripstop.cli.output import BadInput, json_option, print_json
from ripstop.kernel.cleanup import remove_everything
from ripstop.kernel.lock import LockHeld
from ripstop.plumbing.text import printable


@click.command()
@interface_prefix_option
@json_option
def command(interface_prefixes: tuple[str, ...], as_json: bool) -> None:
    """Remove Ripstop's rules, sets, routes and neighbour entries from this host.

    The host is then no longer protected, and its workloads lose their routes. Stop the agent first.

    \b
    Example:
      sudo ripstop cleanup
    """
    try:
        removed = remove_everything(interface_prefixes)
    except LockHeld as error:
        raise BadInput(f"{error.strerror}, and would put everything back; stop it first") from error
    except OSError as error:
        raise BadInput(f"cannot clean up: {error}; `ripstop doctor` may say why") from error
    if as_json:
        print_json({"removed": removed})
    else:
        lines = [printable(f"removed {thing}") for thing in removed]
        click.echo("\n".join(lines) or "nothing of Ripstop's is on this host")
