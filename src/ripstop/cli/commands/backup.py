"""`ripstop backup`"""

import os
from pathlib import Path
from typing import Any

import click

from ripstop.cli.backups import describe, run_on_store, store_errors, summary
from ripstop.cli.connection import connect
from ripstop.cli.options.common import FILE, each_of, pick
from ripstop.cli.options.daemon import data_option
from ripstop.cli.options.store import LOCATION_KEYS, LOCATION_OPTIONS
from ripstop.cli.options.target import ControllerTarget, controller_options
from ripstop.cli.output import BadInput, json_option, print_json
from ripstop.cli.progress import progress
from ripstop.cli.settings import ConfigurableCommand
from ripstop.controller.store.backup import decode_backup, encode_backup
from ripstop.daemons.store import StoreOptions
from ripstop.plumbing.files import replace_file
from ripstop.plumbing.text import printable


@click.command(cls=ConfigurableCommand, table="controller", borrowed=LOCATION_KEYS)
@click.argument("file", type=FILE)
@click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")
@controller_options
@click.option("--offline", is_flag=True, help="Ask no controller: read --data or --etcd itself.")
@data_option
@each_of(LOCATION_OPTIONS)
@json_option
def command(
    file: Path,
    overwrite: bool,
    controller: ControllerTarget,
    offline: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Save the whole cluster, as of one revision. FILE holds the CA's key: keep it secret.

    \b
    Examples:
      ripstop backup cluster.backup
      ripstop backup cluster.backup --offline --data /var/lib/ripstop
    """
    if file == Path("-"):
        raise BadInput("a backup is a secret, and goes only to a file; give its name")
    if os.path.lexists(file) and not (overwrite and file.is_file()):
        raise BadInput(f"{file} exists; choose another name, or replace a file with --overwrite")
    if offline:
        data = _from_store(pick(StoreOptions, given))
    else:
        _refuse_store_flags(given)
        with connect(controller) as client, progress("fetching the backup"):
            data = client.backup()
    with store_errors():
        facts = describe(decode_backup(data, "the controller's backup"))
    try:
        replace_file(file.resolve(), data)
    except OSError as error:
        raise BadInput(f"cannot write {file}: {error.strerror}") from None
    if as_json:
        print_json({"file": str(file), **facts})
    else:
        click.echo(printable(f"saved {summary(facts)} to {file}"))


def _from_store(options: StoreOptions) -> bytes:
    if not options.is_file or os.path.lexists(options.file):
        snapshot = run_on_store(options, lambda store: store.snapshot())
        if snapshot.revision:
            return encode_backup(snapshot)
    raise BadInput(f"there is no cluster at {options}; check --data, or --etcd and --etcd-prefix")


def _refuse_store_flags(given: dict[str, Any]) -> None:
    source = click.get_current_context().get_parameter_source
    for name in given:
        if source(name) is click.core.ParameterSource.COMMANDLINE:
            raise BadInput(f"--{name.replace('_', '-')} names a store to read; add --offline")
