"""Reads a table of expected verdicts, as typed by hand or as a spreadsheet saves it."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator

from ripstop.plumbing.text import decode_text
from ripstop.policy.policy_tests import Row

COLUMNS = ("source", "destination", "protocol", "port", "verdict")
MAX_BYTES = 64 * 2**20
MAX_TITLE_LINES = 100

_SEPARATORS = "\t,;|"
_HEADINGS = {name: name for name in COLUMNS} | {
    "src": "source",
    "from": "source",
    "dst": "destination",
    "dest": "destination",
    "to": "destination",
    "proto": "protocol",
    "destination port": "port",
    "ports": "port",
    "expected": "verdict",
    "source port": "source port",
    "src port": "source port",
}
_VERDICTS = {"allow": True, "allowed": True, "deny": False, "denied": False}
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060\x1a"))
_DASHES = dict.fromkeys(range(0x2010, 0x2016), "-")
_WITH_DECIMALS = re.compile(r"(\d+)[.,]0{1,2}")
_WITH_THOUSANDS = re.compile(r"[1-9]\d?(?:[ '\u2019]|[.,](?!000))\d{3}(?:[.,]0{1,2})?")
# `22,443` looks like thousands, but starts with a port that people list.
_SEVERAL_PORTS = re.compile(r"(?:2[0-35]|53|6[7-9]|8[018]|\d{3,5})(?:[,; ]+[1-9]\d{1,4})+")
_FORMULA_ERROR = re.compile(r"#(N/?[AV]|[A-Z/0]+[!?])")


class TableError(Exception):
    """Everything that is wrong with a table, as (line, message)."""

    def __init__(self, problems: list[tuple[int, str]]) -> None:
        super().__init__("\n".join(f"line {line}: {message}" for line, message in problems))
        self.problems = problems


def read_rows(data: bytes) -> list[Row]:
    """Returns at least one row, or raises TableError."""
    if len(data) > MAX_BYTES:
        raise TableError([(1, f"larger than {MAX_BYTES // 2**20} MiB; split the table")])
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise TableError([(1, "this is a workbook; save the sheet as CSV or tab-separated text")])
    lines = io.StringIO(decode_text(data), newline=None).readlines()
    header_line, separator, headings = _find_header(lines)
    rows, problems = [], []
    above = _rows_above(lines[: header_line - 1], separator, headings)
    for line, cells in (*above, *_records(lines, header_line, separator)):
        is_blank = not "".join(cells).strip("-:")  # or a Markdown table's ruler
        if is_blank or _is_comment(cells, headings) or _headings(cells) == headings:
            continue
        try:
            rows.append(_row(line, dict(zip(headings, cells, strict=False))))
        except ValueError as error:
            problems.append((line, str(error)))
    if not rows and not problems:
        problems.append((header_line, "no rows under the header, so nothing would be tested"))
    if problems:
        raise TableError(problems)
    return rows


def _find_header(lines: list[str]) -> tuple[int, str, list[str]]:
    nearest: tuple[int, list[str]] = (1, list(COLUMNS))
    for number, line in enumerate(lines[:MAX_TITLE_LINES], start=1):
        for separator in (*_SEPARATORS, " "):
            headings = _headings(_cells(line.lstrip("\ufeff#"), separator))
            absent = [name for name in COLUMNS if name not in headings]
            if not absent:
                for name in COLUMNS:
                    if headings.count(name) > 1:
                        raise TableError([(number, f"two columns are the {name}; rename one")])
                return number, separator, headings
            if len(absent) < len(nearest[1]):
                nearest = (number, absent)
    number, absent = nearest
    fault = "no header" if len(absent) > 2 else f"the header lacks {' and '.join(absent)}"
    raise TableError([(number, f"{fault}; the columns are {', '.join(COLUMNS)}")])


def _reader(lines: list[str], separator: str) -> Iterator[list[str]]:
    # Strict about quotes, since one left open would swallow the rows after it unseen.
    trimmed = (line.strip(" \n") + "\n" if separator == " " else line for line in lines)
    tidied = (re.sub(rf'" +(?=[{separator}\n]|$)', '"', line) for line in trimmed)
    return csv.reader(tidied, delimiter=separator, skipinitialspace=True, strict=True)


def _rows_above(
    lines: list[str], separator: str, headings: list[str]
) -> Iterator[tuple[int, list[str]]]:
    """Sorting a whole sheet moves its header down among the rows. Titles have no verdict."""
    for number, line in enumerate(lines, start=1):
        cells = _cells(line, separator)
        if dict(zip(headings, cells, strict=False)).get("verdict", "").lower() in _VERDICTS:
            yield number, cells


def _cells(line: str, separator: str) -> list[str]:
    try:
        return [_clean(cell) for cell in next(_reader([line], separator), [])]
    except csv.Error:
        return []


def _records(lines: list[str], after: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each record with the line that it starts on; a quoted note may span several."""
    line = after + 1
    try:
        for cells in _reader(lines[after:], separator):
            yield line, [_clean(cell) for cell in cells]
            line += 1 + sum(cell.count("\n") for cell in cells)
    except csv.Error as error:
        raise TableError([(line, f"cannot read this row ({error}); check its quotes")]) from None


def _clean(cell: str) -> str:
    if not cell.isascii() or "\x1a" in cell:
        cell = unicodedata.normalize("NFKC", cell).translate(_INVISIBLE | _DASHES)
    cell = cell.strip()
    # Two ways in which a spreadsheet marks a cell as text.
    if cell.startswith('="') and cell.endswith('"'):
        return cell[2:-1]
    return cell.strip("'")


def _headings(cells: list[str]) -> list[str]:
    names = (cell.lower().replace("_", " ").strip(" :*") for cell in cells)
    return [_HEADINGS.get(name, "") for name in names]


def _is_comment(cells: list[str], headings: list[str]) -> bool:
    """Not a whole row that merely has `#12` in a column of its own, or `#REF!` in any."""
    named = dict(zip(headings, cells, strict=False))
    first = next(index for index, cell in enumerate(cells) if cell)
    is_data = not any(headings[first : first + 1]) or _FORMULA_ERROR.fullmatch(cells[first])
    return cells[first].startswith("#") and not (is_data and named.get("verdict"))


def _row(line: int, cells: dict[str, str]) -> Row:
    empty = [name for name in COLUMNS if name != "port" and not cells.get(name)]
    if empty:
        raise ValueError(f"no {' or '.join(empty)}; fill in the row, or start it with # to skip it")
    allowed = _VERDICTS.get(cells["verdict"].lower())
    if allowed is None:
        raise ValueError(f"verdict {cells['verdict']!r}: write allow or deny")
    if _SEVERAL_PORTS.fullmatch(cells.get("port", "")):
        raise ValueError(f"port {cells['port']!r}: give each port a row, and write only its digits")
    if re.fullmatch(r"[\d.,]+", cells.get("source port", "")):
        raise ValueError("a row cannot set the source port; use `ripstop explain --source-port`")
    protocol = _plain_number(cells["protocol"].lower())
    port = _plain_number(cells.get("port", ""))
    return Row(line, cells["source"], cells["destination"], protocol, port, allowed)


def _plain_number(text: str) -> str:
    """Undoes a spreadsheet's number format. `8.000` stays, to be refused: it is 8 or 8000."""
    if match := _WITH_DECIMALS.fullmatch(text):
        return match[1]
    if _WITH_THOUSANDS.fullmatch(text):
        return re.sub(r"[.,]0{1,2}$|\D", "", text)
    return text
