"""Keeps the script of `kernel.failsafe_table` on disk, with the failsafes that are in force."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

from ripstop.host.ssh_sources import Failsafes
from ripstop.kernel import failsafe_table
from ripstop.plumbing.files import replace_file

log = logging.getLogger(__name__)

_LOOK_SECONDS = 1.0


class FailsafeScript:
    def __init__(self, path: Path, in_force: Callable[[], Failsafes | None], audit: bool) -> None:
        self._path = path
        self._in_force = in_force
        self._audit = audit
        self._written: Failsafes | None = None

    def update(self) -> None:
        """Blocks. A failure is tried again at the next call."""
        failsafes = self._in_force()
        if failsafes is None or failsafes == self._written:
            return
        text = "" if self._audit else failsafe_table.script(failsafes)
        try:
            replace_file(self._path, text.encode())
            self._written = failsafes
        except OSError as error:
            log.debug("cannot write %s: %s", self._path, error)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            await asyncio.to_thread(self.update)
