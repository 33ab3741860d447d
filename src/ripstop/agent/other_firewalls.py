"""Keeps looking for another firewall that drops what this host needs."""

import asyncio
import logging
import time

from ripstop.host.settings import DataplaneSettings
from ripstop.kernel.other_firewalls.blockages import by_firewall, find_blockages, traffic_names
from ripstop.kernel.other_firewalls.cures import can_cure

log = logging.getLogger(__name__)

LOOK_SECONDS = 5.0
_REST_PER_SECOND_OF_WORK = 20


class OtherFirewalls:
    def __init__(self, settings: DataplaneSettings) -> None:
        self._settings = settings
        self._looking = asyncio.Lock()
        self.problem = ""
        self.notice = ""

    async def run(self) -> None:
        while True:
            started = time.monotonic()
            await self.look()
            work = time.monotonic() - started
            await asyncio.sleep(max(LOOK_SECONDS, work * _REST_PER_SECOND_OF_WORK))

    async def look(self) -> None:
        async with self._looking:
            try:
                problem, notice = await asyncio.to_thread(self._find_problem), ""
            except OSError as error:
                problem, notice = self.problem, f"cannot check the other firewalls: {error}"
            if notice and notice != self.notice:
                log.warning("%s", notice)
            if problem != self.problem:
                level = logging.ERROR if problem else logging.INFO
                log.log(level, "%s", problem or "no other firewall is in the way any more")
            self.problem, self.notice = problem, notice

    def _find_problem(self) -> str:
        found = by_firewall(each for each in find_blockages(self._settings) if each.is_problem)
        return "; ".join(
            f"{name} drops {traffic_names(group)}: run "
            f"`ripstop doctor{' --fix' * any(map(can_cure, group))}`"
            for name, group in found.items()
        )
