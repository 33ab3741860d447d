"""A long-running program inside a network namespace."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from ripstop.kernel.netns import NetNamespace
from ripstop.lab import LabError
from ripstop.lab.sandbox import die_with_parent

# -P: a folder named ripstop in the user's working directory must not stand in for the package.
RIPSTOP = (sys.executable, "-P", "-m", "ripstop")

_TIMEOUT = 30
_LOG_LINES_SHOWN = 15


class Daemon:
    """Can be stopped and started again. It never outlives the thread that started it."""

    def __init__(
        self, name: str, command: Sequence[str], namespace: NetNamespace, log_file: Path
    ) -> None:
        self.name = name
        self._command = command
        self._namespace = namespace
        self._log_file = log_file
        self.process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        with self._log_file.open("ab") as log, self._namespace.entered():
            self.process = subprocess.Popen(
                self._command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=lab_environment(),
                start_new_session=True,
                preexec_fn=die_with_parent,
            )

    def stop(self) -> None:
        self._end(signal.SIGTERM)

    def kill(self) -> None:
        self._end(signal.SIGKILL)

    def _end(self, signal_number: int) -> None:
        if self.process:
            self.process.send_signal(signal_number)
            self.process.wait(_TIMEOUT)
            self.process = None

    def log(self) -> str:
        return self._log_file.read_text(errors="replace")

    def log_tail(self) -> str:
        return "\n".join(f"  {line}" for line in self.log().splitlines()[-_LOG_LINES_SHOWN:])

    def check(self) -> None:
        """Raises LabError if it has ended without being told to."""
        if self.process and (status := self.process.poll()) is not None:
            raise LabError(f"{self.name} ended with status {status}:\n{self.log_tail()}")


def lab_environment() -> dict[str, str]:
    """Without the settings that the user has made for a real cluster."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("RIPSTOP_")}
    return kept | {"RIPSTOP_CONFIG": os.devnull}
