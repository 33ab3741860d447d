"""Workloads that last as long as a process.

The namespace's end would come too late: half-closed connections and stray children put it off.
"""

import asyncio
import logging
import os
import re
from collections.abc import Callable, Coroutine
from pathlib import Path

from ripstop.plumbing.waiting import readable

log = logging.getLogger(__name__)

_OWNER_ALIAS = re.compile(r"ripstop1 pid=([0-9]{1,9}) pidns=[0-9]+")


def owner_alias(pid: int) -> str:
    """The link's alias names its owner, so that a restarted agent can watch the process again."""
    return f"ripstop1 pid={pid} pidns={Path('/proc/self/ns/pid').stat().st_ino}"


class OwnerProcesses:
    def __init__(self, on_end: Callable[[str, str], Coroutine[object, object, None]]) -> None:
        """`on_end` is given the interface and the alias."""
        self._on_end = on_end
        self._watching: set[asyncio.Task[None]] = set()
        self._leaving: set[asyncio.Task[None]] = set()

    def watch(self, interface: str, alias: str) -> None:
        """Ignores an alias that names no owner, or one from another PID namespace."""
        found = _OWNER_ALIAS.fullmatch(alias)
        if found and alias == owner_alias(pid := int(found[1])):
            task = asyncio.create_task(self._follow(interface, alias, pid))
            self._watching.add(task)
            task.add_done_callback(self._watching.discard)

    async def settled(self) -> None:
        """Returns once every workload whose owner is known to have ended is detached."""
        if self._leaving:
            await asyncio.wait(self._leaving)

    async def stop(self) -> None:
        for task in self._watching:
            task.cancel()
        await asyncio.gather(*self._watching, return_exceptions=True)

    async def _follow(self, interface: str, alias: str, pid: int) -> None:
        try:
            await _ended(pid)
            leaving = asyncio.create_task(self._on_end(interface, alias))
            self._leaving.add(leaving)
            leaving.add_done_callback(self._leaving.discard)
            await leaving
        except OSError as error:
            log.warning("%s stays until its namespace ends: %s", interface, error)


async def _ended(pid: int) -> None:
    try:
        process = os.pidfd_open(pid)
    except ProcessLookupError:
        return
    try:
        await readable(process)
    finally:
        os.close(process)
