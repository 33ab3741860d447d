"""Finds the manifest files under some paths, and reads them as text."""

import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ripstop.manifests.problems import ManifestError, Problem
from ripstop.plumbing.text import decode_text
from ripstop.policy.base import Origin

MAX_FILE_BYTES = 64 << 20
SUFFIXES = (".yaml", ".yml", ".json")


class Source(NamedTuple):
    name: str
    path: Path | None
    """None is standard input."""
    asked_for: bool
    """It was named, and not just found in a folder."""

    @property
    def is_pipe(self) -> bool:
        return self.path is None or self.path.is_fifo()

    def read(self) -> bytes:
        try:
            if self.path is None:
                return sys.stdin.buffer.read(MAX_FILE_BYTES + 1)
            with self.path.open("rb") as file:
                return file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise _unreadable(self.name, error) from None


def find_sources(path: str | os.PathLike[str]) -> list[Source]:
    name = os.fspath(path)
    if name == "-":
        return [Source("<stdin>", None, asked_for=True)]
    try:
        if not name or not Path(name).is_dir():
            return [Source(name, Path(name), asked_for=True)]
        found = [Source(str(file), file, asked_for=False) for file in search(Path(name))]
    except OSError as error:
        raise _unreadable(str(error.filename or name), error) from None
    if not found:
        raise _refusal(name, "this folder has no .yaml, .yml or .json file", "check the path")
    return found


def version_of_files(
    paths: Iterable[str | os.PathLike[str]], included: Iterable[Path] = ()
) -> object:
    """A value that changes when the files do. `included` is from `Manifests`."""
    try:
        sources = [source for path in paths for source in find_sources(path)]
        stats = [(source.name, source.path.stat()) for source in sources if source.path]
        stats += [(str(path), path.stat()) for path in included if path.exists()]
    except (ManifestError, OSError) as error:
        return str(error)
    return [(name, stat.st_ino, stat.st_size, stat.st_ctime_ns) for name, stat in stats]


def search(folder: Path, also: Collection[str] = ()) -> list[Path]:
    """The files with a manifest's suffix, or with one of these names."""
    try:
        return list(_search(folder, also, set()))
    except OSError as error:
        raise _unreadable(str(error.filename or folder), error) from None


def _search(folder: Path, also: Collection[str], seen: set[Path]) -> Iterator[Path]:
    """Hidden entries are passed over. Links are followed, to each folder once."""
    if folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith("."):
            continue
        if entry.is_dir():
            yield from _search(entry, also, seen)
        elif entry.suffix.lower() in SUFFIXES or entry.name in also:
            yield from [entry] if entry.is_file() or not entry.exists() else []


def decode(data: str | bytes, file: str) -> str:
    if len(data) > MAX_FILE_BYTES:
        raise _refusal(file, f"larger than {MAX_FILE_BYTES >> 20} MiB", "split it into several")
    text = data if isinstance(data, str) else decode_text(data)
    text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\0\x1a")
    # Joined files have a byte order mark at the start of each.
    return re.sub("(?m)^\ufeff+", "", text) if "\ufeff" in text else text


def _unreadable(name: str, error: OSError) -> ManifestError:
    return _refusal(name, f"cannot be read: {error.strerror}", "check the path and its permissions")


def _refusal(file: str, message: str, cure: str) -> ManifestError:
    return ManifestError([Problem(Origin(file), "", message, cure)])
