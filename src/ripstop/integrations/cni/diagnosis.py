"""Finds out whether containerd can run the plugin that its networks name."""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

from ripstop.integrations.cni.install import PLUGIN, containerd_folders, networks_in
from ripstop.kernel.diagnosis import Finding, Level

_CHECK = "cni"


def check_plugin() -> list[Finding]:
    conf_dir, bin_dirs = containerd_folders()
    # Only the first network counts. podman's may be in the same folder.
    first = next(iter(networks_in(conf_dir)), None)
    if not first or not _is_for_pods(first) or not shutil.which("containerd"):
        return []
    for plugin in (folder / PLUGIN for folder in bin_dirs):
        if plugin.is_file() and os.access(plugin, os.X_OK):
            return [Finding(_CHECK, Level.OK, f"{plugin} is where containerd looks")]
    text = (
        f"{first} needs {PLUGIN}, which is not where containerd looks "
        f"({', '.join(map(str, bin_dirs))}), so no pod can start"
    )
    cure = f"run: ripstop install cni --bin-dir {bin_dirs[0]}"
    return [Finding(_CHECK, Level.PROBLEM, text, cure)]


def _is_for_pods(network: Path) -> bool:
    with suppress(OSError, ValueError, AttributeError, TypeError):
        config = json.loads(network.read_bytes())
        return any(
            (plugin.get("type"), plugin.get("runtime")) == (PLUGIN, "kubernetes")
            for plugin in config.get("plugins", [config])
        )
    return False
