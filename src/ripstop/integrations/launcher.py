"""Writes the small programs that runtimes start for every call."""

import shlex
import sys
from pathlib import Path

import ripstop
from ripstop.plumbing.files import replace_file

_MAX_FIRST_LINE = 127


def write_launcher(path: Path, module: str) -> None:
    """It runs `main()` of a module that needs only the standard library.

    Python is told to ignore its caller's environment, and to skip its slow search for packages.
    """
    python, packages = (
        stable_path(sys.executable),
        stable_path(str(Path(ripstop.__file__).parents[1])),
    )
    first = f"#!{python} -IS"
    if len(first.encode()) > _MAX_FIRST_LINE or len(first.split()) != 2:
        # To Python the second line is a string; to the shell, a command.
        first = f"#!/bin/sh\n''':'\nexec {shlex.quote(python)} -IS \"$0\" \"$@\"\n'''"
    text = (
        f"{first}\n# Written by `ripstop install`.\nimport sys\nsys.path.append({packages!r})\n"
        f"from {module} import main\nmain()\n"
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, text.encode(), 0o755)


def stable_path(path: str) -> str:
    """The same path through the installer's `current` symlink, so that it survives an upgrade."""
    release = Path(sys.prefix).resolve()
    current = release.parent.with_name("current") if release.parent.name else release
    if current.resolve() == release and Path(path).is_relative_to(release):
        return str(current / Path(path).relative_to(release))
    return path
