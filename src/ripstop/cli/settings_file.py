"""Reading the TOML file, and finding the line of what is wrong in it."""

import difflib
import re
import tomllib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from ripstop.cli.output import BadInput, as_bad_input
from ripstop.manifests import ManifestError
from ripstop.manifests.files import decode
from ripstop.plumbing.text import printable

_MAX_FILE = 1 << 20
_NAME = r"""\s*["']?([\w-]+)["']?\s*"""
_HEADER = re.compile(rf"\s*\[+{_NAME}(?:\.{_NAME})?[].]")
_ASSIGNMENT = re.compile(rf"{_NAME}(?:\.{_NAME})?[=.]")
_POSITION = re.compile(r"(.*) \(at (?:line (\d+), column \d+|end of document)\)", re.DOTALL)


def _plain(name: str) -> str:
    return name.strip().lower().replace("_", "-").lstrip("-")


class SettingsFile:
    """Names may be written in any letter case, and with `_` for `-`."""

    def __init__(self, path: Path, tables: Collection[str]) -> None:
        self.path = path
        self.problems: list[str] = []
        text = _read(path)
        self._lines = _index_lines(text)
        self._tables: dict[str, list[tuple[str, Any]]] = {}
        choices = ", ".join(f"[{table}]" for table in tables)
        for name, content in _parse(path, text).items():
            if not isinstance(content, dict):
                self.complain("", name, f"it is not in a table; put it under one of {choices}")
            elif _plain(name) not in tables:
                self.complain("", name, f"there is no such table; use {choices}")
            else:
                self._tables.setdefault(_plain(name), []).extend(content.items())

    def entries(self, table: str) -> Iterator[tuple[str, str, Any]]:
        """Each key in its plain spelling and as written, and its value."""
        seen = set()
        for written, value in self._tables.get(table, ()):
            if _plain(written) in seen:
                self.complain(table, written, "it is given twice; keep one")
            seen.add(_plain(written))
            yield _plain(written), written, value

    def unknown(self, table: str, key: str, known: Collection[str]) -> None:
        near = difflib.get_close_matches(_plain(key)[:100], known, n=1)
        cure = f"did you mean {near[0]}?" if near else f"`ripstop {table} --help` lists them"
        self.complain(table, key, f"there is no such setting; {cure}")

    def complain(self, table: str, key: str, message: str) -> None:
        line = self._lines.get((table, key)) or self._lines.get(("", table), 1)
        field = f"{table}.{key}" if table else key
        self.problems.append(f"{self.path}:{line}: {field[:100]}: {message}")


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FILE + 1)
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}; check --config") from None
    if len(data) > _MAX_FILE:
        raise BadInput(f"{path}: over 1 MiB, too large for settings; check --config")
    with as_bad_input(ManifestError):
        return decode(data, str(path))


def _parse(path: Path, text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise BadInput(f"{path}: nested too deeply; settings are values and lists") from None
    except ValueError as error:
        lines, found = text.split("\n"), _POSITION.fullmatch(str(error))
        number = int(found[2]) if found and found[2] else len(lines)
        assignment = _ASSIGNMENT.match(lines[number - 1])
        field = f"{assignment[1][:100]}: " if assignment else ""
        reason = found[1] if found else str(error)
        cure = 'give each key once, as key = "text", key = true or key = ["a", "b"]'
        raise BadInput(printable(f"{path}:{number}: {field}not TOML ({reason}); {cure}")) from None


def _index_lines(text: str) -> dict[tuple[str, str], int]:
    """By table and key; the table is empty for a name at the top."""
    lines: dict[tuple[str, str], int] = {}
    table = ""
    for number, line in enumerate(text.split("\n"), 1):
        header = _HEADER.match(line)
        if not (found := header or _ASSIGNMENT.match(line)):
            continue
        if table and not header:
            lines.setdefault((table, found[1]), number)
            continue
        lines.setdefault(("", found[1]), number)
        if found[2]:
            lines.setdefault((_plain(found[1]), found[2]), number)
        if header:
            table = _plain(found[1])
    return lines
