"""Runs podman itself. Never from a plugin, for which podman is waiting with a lock held."""

import json
import subprocess
from typing import Any

from ripstop.integrations.podman.storage import PodmanError

_TIMEOUT_SECONDS = 60


def podman(*arguments: str) -> str:
    try:
        done = subprocess.run(
            ["podman", *arguments], capture_output=True, text=True, timeout=_TIMEOUT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise PodmanError(f"cannot run podman: {error}") from error
    if done.returncode:
        raise PodmanError(f"podman {arguments[0]} failed: {done.stderr.strip()}")
    return done.stdout


def podman_json(*arguments: str) -> Any:
    try:
        return json.loads(podman(*arguments, "--format", "json"))
    except ValueError as error:
        raise PodmanError(f"podman {arguments[0]} printed no JSON: {error}") from error
