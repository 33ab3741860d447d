"""Runs the real kustomize and helm."""

import os
import shutil
import subprocess

from ripstop.manifests.problems import ManifestError, Problem
from ripstop.plumbing.text import decode_text
from ripstop.policy.base import Origin

MAX_RENDER_SECONDS = 300

_COMMANDS = {
    "kustomize": (("kustomize", "build"), ("kubectl", "kustomize")),
    "helm": (("helm", "template"),),
}
_INSTALL = {
    "kustomize": "`brew install kustomize` or `conda install -c conda-forge kustomize`",
    "helm": "`brew install helm` or `conda install -c conda-forge kubernetes-helm`",
}


class RenderError(Exception):
    """Its text is the program's own."""


def render(program: str, arguments: list[str], origin: Origin, *, fetch: bool = False) -> str:
    """Raises `RenderError`, and `ManifestError` if the program is not installed."""
    command = next((each for each in _COMMANDS[program] if shutil.which(each[0])), None)
    if not command:
        cure = f"install it, as with {_INSTALL[program]}, or leave this out with --exclude"
        raise ManifestError([Problem(origin, "", f"needs {program}, which is not on PATH", cure)])
    environment = os.environ | ({} if fetch else {"GIT_ALLOW_PROTOCOL": "none"})
    try:
        done = subprocess.run(
            [*command, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=environment,
            timeout=MAX_RENDER_SECONDS,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise RenderError(str(error)) from None
    if done.returncode:
        lines = decode_text(done.stderr).splitlines()
        said = " ".join(line.strip() for line in lines if not line.startswith("# Warning"))
        raise RenderError(said.removeprefix("Error: ").strip() or f"status {done.returncode}")
    return decode_text(done.stdout)
