"""Ripstop's systemd units, for the commands that change which of them run."""

import subprocess
from pathlib import Path

import click
from click.core import ParameterSource

from ripstop.cli.output import BadInput

AGENT, UP = "ripstop-agent.service", "ripstop-up.service"
CONTROLLER = "ripstop-controller.service"
SYSTEMD_RUNS = Path("/run/systemd/system")


def has_usual_files() -> bool:
    """Whether this command was left to find the settings and the data, as the units are."""
    sources = map(click.get_current_context().get_parameter_source, ("config", "data"))
    return {ParameterSource.COMMANDLINE, ParameterSource.ENVIRONMENT}.isdisjoint(sources)


def ask(question: str, unit: str) -> bool:
    """False where systemd does not run, or its units would use other files than this command."""
    is_managed = has_usual_files() and SYSTEMD_RUNS.is_dir()
    return is_managed and not _systemctl(question, unit).returncode


def tell(action: str, unit: str, done: str) -> None:
    """`done` says, for the error, what has succeeded so far."""
    if (result := _systemctl(action, unit)).returncode:
        raise BadInput(f"{done}, but cannot {action} {unit}: {result.stderr.strip()}")


def _systemctl(action: str, unit: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(["systemctl", action, unit], capture_output=True, text=True)
