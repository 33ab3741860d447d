"""How often each one-line rule has decided on this host."""

import logging
import time
from collections.abc import Callable, Collection

from ripstop.host.one_line import COUNTED
from ripstop.host.state import DesiredState
from ripstop.kernel.firewall.counters import hit_counts

log = logging.getLogger(__name__)

_READ_SECONDS = 2.0
_MAX_BUSY_SHARE = 0.02


def counted_policies(rules: DesiredState) -> list[str]:
    named = (key for key in rules.policies if key.name.startswith(COUNTED))
    return [key.name for key in named if key.kind == "GlobalNetworkPolicy"]


class HitReader:
    def __init__(self, backend: Callable[[], str]) -> None:
        self._backend = backend
        self._counts: dict[str, int] = {}
        self._due = 0.0

    def current(self, policies: Collection[str]) -> dict[str, int]:
        """It blocks. What it cannot read is left out."""
        if policies and (started := time.monotonic()) >= self._due:
            cpu = time.thread_time()
            try:
                self._counts = hit_counts(self._backend(), policies)
            except OSError as error:
                log.debug("cannot read the rules' counters: %s", error)
                self._counts = {}
            pause = (time.thread_time() - cpu) / _MAX_BUSY_SHARE
            self._due = started + max(_READ_SECONDS, pause)
        return {name: count for name, count in self._counts.items() if name in policies}
