"""Writes the small programs that runtimes start for every call."""

import shlex
import sys
import tempfile
from pathlib import Path

import ripstop

_MAX_FIRST_LINE = 127


def write_launcher(path: Path, module: str) -> None:
    """It runs `main()` of a module that needs only the standard library.

    Python is told to ignore its caller's environment, and to skip its slow search for packages.
    """
    python, packages = lasting(sys.executable), lasting(str(Path(ripstop.__file__).parents[1]))
    first = f"#!{python} -IS"
    if len(first.encode()) > _MAX_FIRST_LINE or len(first.split()) != 2:
        # To Python the second line is a string; to the shell, a command.
        first = f"#!/bin/sh\n''':'\nexec {shlex.quote(python)} -IS \"$0\" \"$@\"\n'''"
    text = (
        f"{first}\n# Written by `ripstop install`.\nimport sys\nsys.path.append({packages!r})\n"
        f"from {module} import main\nmain()\n"
    )
    replace_file(path, text.encode(), 0o755)


def lasting(path: str) -> str:
    """By way of the installer's link to the release in use, which an upgrade moves."""
    release = Path(sys.prefix).resolve()
    current = release.parent.with_name("current") if release.parent.name else release
    if current.resolve() == release and Path(path).is_relative_to(release):
        return str(current / Path(path).relative_to(release))
    return path


def replace_file(path: Path, content: bytes, mode: int) -> None:
    """At once, since a runtime may be reading it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as folder:
        draft = Path(folder, "draft")
        draft.write_bytes(content)
        draft.chmod(mode)
        draft.replace(path)
