"""Processes and the sockets that they hold, from /proc. One that has ended has nothing."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_CONTAINER_ID = re.compile(r"[/-]([0-9a-f]{12})[0-9a-f]{52}\b")


class Process(NamedTuple):
    pid: int

    @property
    def name(self) -> str:
        return self._read("comm").strip()

    @property
    def arguments(self) -> list[str]:
        """Or the title that it has written over them."""
        return self._read("cmdline").rstrip("\0").split("\0")

    @property
    def is_roots(self) -> bool:
        # Not the owner of the folder: that is root for any process that made itself undumpable.
        return "\nUid:\t0\t" in self._read("status")

    @property
    def container(self) -> str:
        """The short ID of the container that it is in, if it is in one."""
        found = _CONTAINER_ID.search(self._read("cgroup"))
        return found[1] if found else ""

    def sockets(self) -> set[int]:
        """Their inodes."""
        inodes = set()
        with suppress(OSError), os.scandir(f"/proc/{self.pid}/fd") as descriptors:
            for descriptor in descriptors:
                with suppress(OSError):
                    target = os.readlink(descriptor)  # noqa: PTH115 - a Path is five times slower
                    if target.startswith("socket:["):
                        inodes.add(int(target[len("socket:[") : -1]))
        return inodes

    def _read(self, file: str) -> str:
        try:
            return Path(f"/proc/{self.pid}/{file}").read_bytes().decode(errors="replace")
        except OSError:
            return ""


def processes() -> Iterator[Process]:
    """By rising ID."""
    names = (entry.name for entry in Path("/proc").iterdir())
    return map(Process, sorted(int(name) for name in names if name.isdigit()))


def servers(*names: str) -> Iterator[Process]:
    """Any user can give a process any name, so only root's are believed."""
    return (each for each in processes() if each.name in names and each.is_roots)
