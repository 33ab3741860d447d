"""Gives podman the plugin for its network backend, and a network that uses it."""

import re
from collections.abc import Iterator
from pathlib import Path

from ripstop.integrations.cni.install import PLUGIN, install_plugin, require_own_name, write_network
from ripstop.integrations.launcher import write_launcher
from ripstop.integrations.podman.program import podman, podman_json
from ripstop.integrations.podman.storage import PodmanError

DRIVER = "ripstop"

_NETAVARK_PLUGINS = Path("/usr/local/libexec/netavark")
_CNI_PLUGINS, _CNI_NETWORKS = Path("/usr/local/libexec/cni"), Path("/etc/cni/net.d")
_FIRST_WITH_PLUGINS = (4, 6)


def install(
    network: str, settings: dict[str, str], bin_dir: Path | None, conf_dir: Path | None
) -> Iterator[str]:
    """Gives a line for each step that it has taken."""
    info = podman_json("info")
    if info["host"]["security"]["rootless"]:
        raise PodmanError("rootless podman has a network that the agent cannot reach; use sudo")
    settings = {**settings, "storage": info["store"]["graphRoot"]}
    version = info["version"]["Version"]
    if info["host"]["networkBackend"] == "cni":
        yield from _for_cni(network, settings, bin_dir or _CNI_PLUGINS, conf_dir or _CNI_NETWORKS)
    elif tuple(map(int, re.findall(r"\d+", version)[:2])) >= _FIRST_WITH_PLUGINS:
        yield from _for_netavark(network, settings, bin_dir or _NETAVARK_PLUGINS)
    else:
        raise PodmanError(
            f'podman {version} has no netavark plugins; set network_backend = "cni" under '
            "[network] in /etc/containers/containers.conf, or use podman 5"
        )
    yield f"start containers with: podman run --network {network} --label KEY=VALUE …"


def _for_cni(
    network: str, settings: dict[str, str], plugins: Path, networks: Path
) -> Iterator[str]:
    path = networks / f"{network}.conflist"
    _existing(network, PLUGIN)
    require_own_name(path, network)
    yield f"wrote {install_plugin(plugins)}"
    capabilities = dict.fromkeys(("portMappings", "aliases", "ips"), True)
    write_network(path, network, {"runtime": "podman", **settings, "capabilities": capabilities})
    yield f"wrote {path}"
    if _existing(network, PLUGIN) is None:
        raise PodmanError("podman does not see the network; see --bin-dir and --conf-dir")


def _for_netavark(network: str, settings: dict[str, str], plugins: Path) -> Iterator[str]:
    options = _existing(network, DRIVER)
    write_launcher(plugins / DRIVER, "ripstop.integrations.netavark.plugin")
    yield f"wrote {plugins / DRIVER}"
    if options is None:
        flags = [f"--opt={key}={value}" for key, value in settings.items()]
        podman("network", "create", f"--driver={DRIVER}", *flags, network)
        yield f"created the network {network}"
    elif options != settings:
        raise PodmanError(
            f"the network {network} has other settings; first run `podman network rm {network}`"
        )


def _existing(name: str, driver: str) -> dict[str, str] | None:
    """The options of our network of that name."""
    for network in podman_json("network", "ls"):
        if network["name"] == name:
            if network["driver"] != driver:
                raise PodmanError(f"podman has another network named {name}; see --network")
            return dict(network.get("options") or {})
    return None
