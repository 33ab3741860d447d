"""Lists of options that several commands share."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Decorator = Callable[[Any], Any]
Options = TypeVar("Options", bound="DataclassInstance")

DEFAULT_DATA = Path("/var/lib/ripstop")

data_option = click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    default=DEFAULT_DATA,
    help="The folder for the store, the saved state and the host's credentials.",
)


def each_of(options: Iterable[Decorator]) -> Decorator:
    def decorate(command: Any) -> Any:
        for option in reversed(list(options)):
            command = option(command)
        return command

    return decorate


def pick(kind: type[Options], given: Mapping[str, Any]) -> Options:
    """Fills a dataclass from the command's options that are named as its fields."""
    return kind(**{field.name: given[field.name] for field in fields(kind) if field.name in given})
