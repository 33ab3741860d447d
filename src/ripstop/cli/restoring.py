"""Has a daemon put the saved rules back before its options, settings or files can stop it."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import click

from ripstop.cli.output import BadInput
from ripstop.cli.settings import DEFAULT_FILE, TABLES, ConfigurableCommand
from ripstop.cli.settings_file import SettingsFile
from ripstop.daemons.defaults import DEFAULT_DATA
from ripstop.daemons.restore import find_state, restore_rules
from ripstop.plumbing.text import printable


class RestoringCommand(ConfigurableCommand):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing and not set(args) & set(ctx.help_option_names):
            lenient = click.Context(self, resilient_parsing=True, ignore_unknown_options=True)
            given = self.make_parser(lenient).parse_args(list(args))[0]
            data, config = (_text(given.get(name), name) for name in ("data", "config"))
            folder = Path(data) if data else data_in_settings(config, [self._table])
            restored = restore_rules(find_state(folder))
            # Nothing is logged yet, and a line in another format would trouble a JSON log.
            for line in restored.lines() if restored.faults else ():
                click.echo(printable(line), err=True)
        return super().parse_args(ctx, args)


def data_in_settings(config: str, tables: Iterable[str]) -> Path:
    """The data folder, whatever else is wrong with the settings."""
    with suppress(BadInput):
        file = SettingsFile(Path(config or DEFAULT_FILE), TABLES)
        for table in tables:
            for key, _, value in file.entries(table):
                if key == "data" and isinstance(value, str) and value.strip():
                    return file.path.parent / os.path.expanduser(value.strip())  # noqa: PTH111
    return DEFAULT_DATA


def _text(flag: object, name: str) -> str:
    return flag if isinstance(flag, str) else os.environ.get(f"RIPSTOP_{name.upper()}", "")
