"""Gives every option of a daemon an environment variable and a key in the settings file."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import click

from ripstop.cli.output import BadInput, as_bad_input
from ripstop.cli.settings_file import SettingsFile
from ripstop.daemons.errors import DaemonError
from ripstop.plumbing.text import printable

DEFAULT_FILE = Path("/etc/ripstop/ripstop.toml")
CONFIG = "ripstop.config"
"""The key of the settings file's path in a context's `meta`."""
TABLES = ("controller", "agent", "up")

_EPILOG = (
    "Each option --some-name can also be set as RIPSTOP_SOME_NAME, or as some-name under "
    "[{table}] in the settings file. A flag beats the environment, which beats the file."
)


class ConfigurableCommand(click.Command):
    """`borrowed`: the table is another command's, and only these of its keys count here.

    Those keys of `[up]` count too, where the table lacks them, if `or_up` is set.
    """

    def __init__(
        self,
        *args: Any,
        table: str,
        borrowed: Collection[str] = (),
        or_up: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(*args, **options)
        self._table = table
        self._tables = ("up", table) if or_up else (table,)
        self._borrowed = borrowed
        # A command that runs both daemons may be given one option by each.
        self.params = list({tuple(param.opts): param for param in self.params}.values())
        self._settings = {
            _key_of(param): param
            for param in self.params
            if isinstance(param, click.Option) and (not borrowed or _key_of(param) in borrowed)
        }
        for key, option in self._settings.items():
            option.envvar = f"RIPSTOP_{key.upper().replace('-', '_')}"
        self.params.append(
            click.Option(
                ["--config"],
                metavar="FILE",
                type=click.Path(path_type=Path),
                envvar="RIPSTOP_CONFIG",
                is_eager=True,
                expose_value=False,
                callback=self._load,
                help=f"The settings file.  [default: {DEFAULT_FILE}, if it exists]",
            )
        )
        self.context_settings = {"show_default": True, **self.context_settings}
        self.epilog = None if borrowed else _EPILOG.format(table=table)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        flags = {argument.partition("=")[0] for argument in args}
        try:
            return super().parse_args(ctx, args)
        except click.BadParameter as error:
            param = error.param
            if param and flags.isdisjoint(param.opts) and os.environ.get(str(param.envvar)):
                error.param_hint = f"the environment variable {param.envvar}"
            raise

    @property
    def keys(self) -> Collection[str]:
        return self._settings.keys()

    def check_file(self, path: Path) -> None:
        """Raises BadInput if this command would refuse that settings file."""
        self._load(click.Context(self), self.params[-1], path)

    def invoke(self, ctx: click.Context) -> Any:
        with as_bad_input(DaemonError):
            return super().invoke(ctx)

    def _load(self, ctx: click.Context, _: click.Parameter, path: Path | None) -> None:
        ctx.meta[CONFIG] = path or DEFAULT_FILE
        if ctx.resilient_parsing or (path is None and not os.path.lexists(DEFAULT_FILE)):
            return
        file = SettingsFile(path or DEFAULT_FILE, TABLES)
        defaults = {}
        entries = ((table, *entry) for table in self._tables for entry in file.entries(table))
        for table, key, written, value in entries:
            if option := self._settings.get(key):
                try:
                    given = defaults[str(option.name)] = _as_given(option, value, file.path.parent)
                    option.process_value(ctx, given)
                except click.BadParameter as error:
                    file.complain(table, written, error.message)
            elif not self._borrowed:
                file.unknown(table, written, self._settings)
        if file.problems:
            raise BadInput("\n".join(map(printable, file.problems)))
        ctx.default_map = defaults


def _key_of(option: click.Parameter) -> str:
    return max(option.opts, key=len).lstrip("-")


def _as_given(option: click.Option, value: object, folder: Path) -> object:
    """The value as a flag would have given it."""
    if option.is_flag:
        if not isinstance(value, bool):
            raise click.BadParameter("it is a switch; write true or false, without quotes")
        return value
    if option.multiple and isinstance(value, dict):
        return [f"{key}={_label_text(each)}" for key, each in value.items()]
    values = value if isinstance(value, list) else [value]
    texts = [_as_text(option, each, folder) for each in values]
    if option.multiple:
        return texts
    if len(texts) != 1 and "," not in (option.metavar or ""):
        raise click.BadParameter("it takes one value; remove the brackets")
    return ",".join(texts)


def _as_text(option: click.Option, value: object, folder: Path) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise click.BadParameter("it takes a text or a number; put the value in quotes")
    if isinstance(value, int) and option.metavar == "HEX":
        return hex(value)
    text = str(value).strip()
    if not text.isprintable():
        raise click.BadParameter("it has a control character; remove it")
    if isinstance(option.type, click.Choice) and text.lower() in option.type.choices:
        return text.lower()
    if isinstance(option.type, click.Path):
        if not text:
            raise click.BadParameter("it is empty; give a path, or remove the line")
        return str(folder / os.path.expanduser(text))  # noqa: PTH111 - this one never raises
    return text


def _label_text(value: object) -> str:
    if not isinstance(value, str):
        raise click.BadParameter("its values are texts; put each in quotes")
    return value
