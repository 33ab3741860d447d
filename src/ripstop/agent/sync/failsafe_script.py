"""Keeps on disk the scripts that `nft` alone can load, in line with the rules in force."""

import asyncio
import logging
from collections.abc import Callable

from ripstop.agent.sync.state_folder import StateFolder
from ripstop.host.ssh_sources import Failsafes
from ripstop.kernel import cleartext_table, failsafe_table
from ripstop.plumbing.files import replace_file

log = logging.getLogger(__name__)

_LOOK_SECONDS = 1.0


class FailsafeScript:
    def __init__(
        self, folder: StateFolder, in_force: Callable[[], Failsafes | None], audit: bool
    ) -> None:
        self._folder = folder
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
            replace_file(self._folder.failsafe_script, text.encode())
            if failsafes.encryption and failsafes.encryption.is_required:
                guards = cleartext_table.script(failsafes.encryption)
                replace_file(self._folder.cleartext_script, guards.encode())
            else:
                self._folder.cleartext_script.unlink(missing_ok=True)
            self._written = failsafes
        except OSError as error:
            log.debug("cannot write the scripts for nft: %s", error)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            await asyncio.to_thread(self.update)
