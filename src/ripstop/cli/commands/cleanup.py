"""`ripstop cleanup`"""

from pathlib import Path

import click

from ripstop.agent.names.sockets import end_leftover_resolver
from ripstop.agent.sync.state_folder import StateFolder
from ripstop.cli import units
from ripstop.cli.options.daemon import data_option
from ripstop.cli.options.host import interface_prefix_option
from ripstop.cli.output import BadInput, as_bad_input, json_option, print_json
from ripstop.cli.settings import ConfigurableCommand
from ripstop.daemons.defaults import DEFAULT_DATA
from ripstop.daemons.restore import find_state
from ripstop.integrations.cni.node import uninstall_node
from ripstop.kernel import failsafe_table
from ripstop.kernel.cleanup import remove_everything
from ripstop.kernel.lock import LockHeld
from ripstop.kernel.other_firewalls.cures import withdraw_cures
from ripstop.plumbing.text import printable


@click.command(
    cls=ConfigurableCommand, table="agent", borrowed=("data", "interface-prefix"), or_up=True
)
@data_option
@interface_prefix_option
@json_option
def command(data: Path, interface_prefixes: tuple[str, ...], as_json: bool) -> None:
    """End this host's protection: remove Ripstop's rules, routes and saved state.

    It also disables ripstop-up and ripstop-agent, so the host stays open after a reboot. Its
    workloads lose their routes, and other firewalls what `doctor --fix` gave them. The store and
    the credentials stay. Stop the agent first.

    \b
    Example:
      sudo ripstop cleanup
    """
    try:
        folders = [find_state(data), StateFolder(data, data)]
        if units.has_usual_files():
            folders.append(find_state(DEFAULT_DATA))
        saved = filter(None, (folder.read_settings() for folder in folders))
        prefixes = (prefix for each in saved for prefix in each.dataplane.interface_prefixes)
        removed = remove_everything((*interface_prefixes, *prefixes))
        removed += [f"the table {failsafe_table.TABLE}"] * failsafe_table.remove()
        end_leftover_resolver()
        removed += (f"the file {file}" for folder in folders for file in folder.forget())
    except LockHeld as error:
        raise BadInput(f"{error.strerror}, and would put everything back; stop it first") from error
    except OSError as error:
        raise BadInput(f"cannot clean up: {error}; `ripstop doctor` may say why") from error
    for unit in (units.UP, units.AGENT):
        if units.ask("is-enabled", unit):
            units.tell("disable", unit, "removed the rules")
            removed.append(f"{unit} from what starts at boot")
    steps = list(withdraw_cures())
    removed += (step.text for step in steps if not step.has_failed)
    with as_bad_input(OSError):
        removed += uninstall_node()
    if as_json:
        print_json({"removed": removed})
    else:
        lines = [printable(f"removed {thing}") for thing in removed]
        click.echo("\n".join(lines) or "nothing of Ripstop's is on this host")
    if failures := [step.text for step in steps if step.has_failed]:
        raise BadInput("\n".join(failures))
