"""`ripstop restore`"""

from functools import partial
from pathlib import Path
from typing import Any

import click

from ripstop.cli.backups import describe, read_backup, run_on_store, summary
from ripstop.cli.options.common import FILE, each_of, pick, unprotect_option
from ripstop.cli.options.daemon import data_option
from ripstop.cli.options.store import LOCATION_KEYS, LOCATION_OPTIONS
from ripstop.cli.output import BadInput, json_option, print_json
from ripstop.cli.settings import ConfigurableCommand
from ripstop.controller.protection import losses_by_restore, refusal, with_marks
from ripstop.controller.store import Conflict, Snapshot, Store
from ripstop.daemons.store import StoreOptions
from ripstop.plumbing.text import printable


@click.command(cls=ConfigurableCommand, table="controller", borrowed=LOCATION_KEYS)
@click.argument("file", type=FILE)
@click.option("--replace", is_flag=True, help="Discard all that the store holds now.")
@click.option("--check", is_flag=True, help="Only verify FILE, and say what it holds.")
@unprotect_option
@data_option
@each_of(LOCATION_OPTIONS)
@json_option
def command(
    file: Path, replace: bool, check: bool, unprotect: tuple[str, ...], as_json: bool, **given: Any
) -> None:
    """Fill a store from a backup, whichever kind of store that was taken from.

    Stop the controllers first. The hosts go on enforcing, and then follow the restored state.

    \b
    Examples:
      ripstop restore cluster.backup --data /var/lib/ripstop
      ripstop restore cluster.backup --etcd https://10.0.0.1:2379 --etcd-ca etcd-ca.pem
    """
    backup, options = read_backup(file), pick(StoreOptions, given)
    facts = describe(backup)
    if check:
        outcome = f"{file} is sound: {summary(facts)}, taken at {facts['taken']}"
    else:
        run_on_store(options, partial(_restore, backup.snapshot, options, replace, unprotect))
        outcome = f"restored {summary(facts)}, taken at {facts['taken']}, to {options}"
    if as_json:
        print_json({"file": str(file), **facts, "store": None if check else str(options)})
    else:
        click.echo(printable(outcome))


async def _restore(
    snapshot: Snapshot, where: StoreOptions, replace: bool, unprotect: tuple[str, ...], store: Store
) -> None:
    present = await store.snapshot()
    newest = present.revision
    if newest and not replace:
        raise BadInput(
            f"{where} already holds a cluster, at revision {newest}; nothing was changed.\n"
            "To discard it, save it with `ripstop backup` and then add --replace."
        )
    if newest and (lost := losses_by_restore(present, snapshot, unprotect)):
        raise BadInput(refusal(lost))
    try:
        await store.replace(with_marks(snapshot, unprotect), newest)
    except Conflict:
        raise BadInput(
            f"a controller is writing to {where}; nothing was changed. Stop the controllers first."
        ) from None
