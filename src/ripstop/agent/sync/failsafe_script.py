"""Keeps the script of `kernel.failsafe_table` on disk, with the ports that SSH uses now."""

import asyncio
import logging
from pathlib import Path

from ripstop.agent.ssh import SshPorts
from ripstop.host.failsafes import PRESETS, on_ports
from ripstop.host.settings import DataplaneSettings
from ripstop.kernel import failsafe_table
from ripstop.plumbing.files import replace_file

log = logging.getLogger(__name__)

_LOOK_SECONDS = 10.0


class FailsafeScript:
    def __init__(self, path: Path, settings: DataplaneSettings) -> None:
        self._path = path
        self._settings = settings
        self._ssh = SshPorts()
        self._written: str | None = None

    def update(self) -> None:
        """Blocks. A failure is tried again at the next call."""
        settings = self._settings
        ssh = settings.ssh_ports
        if not ssh and settings.failsafe_preset != "none":
            ssh = tuple(sorted(self._ssh.current()))
        preset = PRESETS[settings.failsafe_preset].inbound
        failsafes = on_ports("tcp", *ssh) + preset + settings.failsafe_inbound
        text = "" if settings.audit else failsafe_table.script(failsafes)
        if text != self._written:
            try:
                replace_file(self._path, text.encode())
                self._written = text
            except OSError as error:
                log.debug("cannot write %s: %s", self._path, error)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            await asyncio.to_thread(self.update)
