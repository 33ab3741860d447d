"""Puts the plugin, and a network that uses it, where a runtime looks for them."""

import json
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from ripstop.integrations.launcher import write_launcher
from ripstop.plumbing.files import replace_file

PLUGIN = "ripstop-cni"
NETWORK, NETWORK_FILE = "ripstop", "10-ripstop.conflist"

USUAL_BIN_DIR = Path("/opt/cni/bin")
USUAL_CONF_DIR = Path("/etc/cni/net.d")
CONTAINERD_CONFIG = Path("/etc/containerd/config.toml")

_SUFFIXES = (".conf", ".conflist", ".json")


class NetworkClash(Exception):
    """A runtime would take another file for ours, and its containers would go unprotected."""


def require_own_name(path: Path, name: str) -> None:
    for other in _other_networks(path):
        with suppress(OSError, ValueError, AttributeError):
            if json.loads(other.read_bytes()).get("name") == name:
                raise NetworkClash(
                    f"{other} already describes a network named {name}; "
                    "move it away, or give podman's another name with --network"
                )


def require_first(path: Path) -> None:
    if earlier := [other.name for other in _other_networks(path) if other.name < path.name]:
        raise NetworkClash(
            f"pods get only the first network in {path.parent}, which would not be ours; "
            f"move {', '.join(earlier)} away"
        )


def networks_in(folder: Path) -> list[Path]:
    return sorted(one for one in folder.glob("*") if one.suffix in _SUFFIXES)


def _other_networks(path: Path) -> list[Path]:
    return [one for one in networks_in(path.parent) if one != path]


def containerd_folders(root: Path = Path("/")) -> tuple[Path, list[Path]]:
    """Where it looks for networks, and where for plugins."""
    cni: dict[str, Any] = {}
    with suppress(OSError, ValueError):
        config = root / CONTAINERD_CONFIG.relative_to("/")
        for plugin in tomllib.loads(config.read_text()).get("plugins", {}).values():
            cni |= plugin.get("cni", {})
    folders = cni.get("bin_dirs") or [cni.get("bin_dir") or USUAL_BIN_DIR]
    return Path(cni.get("conf_dir") or USUAL_CONF_DIR), list(map(Path, folders))


def bin_dirs(root: Path = Path("/")) -> list[Path]:
    """The usual folder, after the one that containerd is told to use. Debian's has another."""
    return list(dict.fromkeys([containerd_folders(root)[1][0], USUAL_BIN_DIR]))


def install_plugin(folder: Path) -> Path:
    write_launcher(folder / PLUGIN, "ripstop.integrations.cni.plugin")
    return folder / PLUGIN


def standard_plugins(folder: Path) -> list[dict[str, Any]]:
    """Those in the folder that give host ports and bandwidth limits, to run after ours."""
    capabilities = {"portmap": "portMappings", "bandwidth": "bandwidth"}
    return [
        {"type": plugin, "capabilities": {capability: True}}
        for plugin, capability in capabilities.items()
        if (folder / plugin).exists()
    ]


def write_network(
    path: Path, name: str, settings: dict[str, Any], *chained: dict[str, Any]
) -> None:
    plugins = [{"type": PLUGIN, **settings}, *chained]
    network = {"cniVersion": "1.0.0", "name": name, "plugins": plugins}
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, json.dumps(network, indent=2).encode() + b"\n", 0o644)
