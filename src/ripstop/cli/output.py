"""What every command shares when it prints or fails."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click

from ripstop.plumbing.text import printable

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


class BadInput(click.ClickException):
    """Ends the command with its message and exit status 2."""

    exit_code = 2


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    click.echo("\n".join(aligned(lines)))


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


@contextmanager
def as_bad_input(*kinds: type[Exception]) -> Iterator[None]:
    try:
        yield
    except kinds as error:
        raise BadInput(str(error)) from None


def write_report(path: Path, content: bytes) -> bool:
    """True if it went to standard output, which then has no room for anything else."""
    if str(path) == "-":
        click.echo(content)
        return True
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content + b"\n")
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from None
    return False


def print_notes(notes: Iterable[str]) -> None:
    for note in dict.fromkeys(notes):
        click.echo(f"{click.style('note:', fg='yellow')} {printable(note)}", err=True)
