"""Running iptables and ipset."""

import os
import shutil
import subprocess
from pathlib import Path

from ripstop.kernel.firewall.tables import FirewallError
from ripstop.kernel.netns import NetNamespace
from ripstop.rules.render.iptables import CHAIN_PREFIX

NFT, LEGACY = VARIANTS = ("iptables-nft", "iptables-legacy")
_TIMEOUT_SECONDS = 120
_LOCK = Path("/run/xtables.lock")


def _find(program: str) -> str | None:
    return shutil.which(program) or shutil.which(program, path="/usr/sbin:/sbin")


def is_installed(program: str) -> bool:
    return _find(program) is not None


class Programs:
    """Runs them in the namespace where it was made, whichever the caller is in."""

    def __init__(self) -> None:
        self._home = NetNamespace()
        self._environment = os.environ | {"LC_ALL": "C"}
        if not os.access(_LOCK if _LOCK.exists() else _LOCK.parent, os.W_OK):
            # In a user namespace: its tables are not those that the machine's lock protects.
            self._environment.setdefault("XTABLES_LOCKFILE", os.devnull)

    def run(self, program: str, *arguments: str, text: str = "") -> str:
        try:
            with self._home.visited():
                done = subprocess.run(
                    [_find(program) or program, *arguments],
                    input=text,
                    capture_output=True,
                    text=True,
                    errors="replace",
                    env=self._environment,
                    timeout=_TIMEOUT_SECONDS,
                )
        except subprocess.TimeoutExpired:
            raise FirewallError(f"{program} took over {_TIMEOUT_SECONDS} s") from None
        if done.returncode:
            raise FirewallError(f"{program}: {' '.join(done.stderr.split())[:500]}")
        return done.stdout

    def close(self) -> None:
        self._home.close()


def variant_in_use() -> str:
    """The one that has our rules, or else the most rules, or else that `iptables` stands for."""
    programs = Programs()
    try:
        scores = {}
        default = programs.run("iptables", "--version") if is_installed("iptables") else ""
        for variant in VARIANTS:
            try:
                saved = programs.run(f"{variant}-save")
            except OSError:
                continue
            is_default = ("legacy" in default) == (variant == LEGACY)
            scores[variant] = (f"\n:{CHAIN_PREFIX}" in saved, saved.count("\n-A "), is_default)
        return max(scores, key=scores.__getitem__, default=NFT)
    finally:
        programs.close()
