"""What options are built from, and the small ones that several commands take."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Decorator = Callable[[Any], Any]
Options = TypeVar("Options", bound="DataclassInstance")


FILE = click.Path(dir_okay=False, path_type=Path)
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "": 1, "m": 60, "h": 3600, "d": 86400}


def duration(text: str) -> float:
    """Seconds, from a text such as 90s or 5m."""
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?(ms|[smhd]?)", text.strip().lower())
    if not match or not float(match[1]):
        raise ValueError(f"{text!r} is not a duration; write one such as 60s, 5m or 1h")
    return float(match[1]) * _UNIT_SECONDS[match[2]]


def each_of(options: Iterable[Decorator]) -> Decorator:
    def decorate(command: Any) -> Any:
        for option in reversed(list(options)):
            command = option(command)
        return command

    return decorate


def pick(kind: type[Options], given: Mapping[str, Any]) -> Options:
    """Fills a dataclass from the command's options that are named as its fields."""
    return kind(**{field.name: given[field.name] for field in fields(kind) if field.name in given})


log_option = click.option(
    "--log",
    type=click.Path(exists=True, path_type=Path),
    metavar="PATH",
    help="Read this flow file or folder, and not the controller's log.",
)


def since_option(default: str) -> Decorator:
    return click.option(
        "--since",
        type=duration,
        metavar="DURATION",
        help=f"How far back to read, such as 10m or 7d.  [default: {default}]",
    )


def choice_option(*names: str, choices: Sequence[str], help_text: str) -> Decorator:
    """Takes any letter case. The first choice is the default."""
    kind = click.Choice(choices, case_sensitive=False)
    return click.option(*names, type=kind, default=choices[0], show_default=True, help=help_text)


unprotect_option = click.option(
    "--unprotect",
    metavar="HOST",
    multiple=True,
    help="It is meant to leave this host unpoliced. May repeat; '*' is every host.",
)
