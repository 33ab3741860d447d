"""Gives Docker the driver and a network that uses it, and takes them away again."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from ripstop.agent.local.call import AgentError, call
from ripstop.integrations.docker import api
from ripstop.integrations.docker.api import DockerError
from ripstop.integrations.docker.plugin_file import (
    DRIVER,
    PLUGIN_FILE,
    Installation,
    driver_socket,
    read_installation,
)
from ripstop.plumbing.files import replace_file


def install(
    network: str,
    options: dict[str, str],
    agent_socket: Path,
    docker_socket: Path,
    plugin_file: Path = PLUGIN_FILE,
) -> Iterator[str]:
    """Gives a line for each step. If it raises DockerError or OSError, nothing has changed."""
    info = api.call(docker_socket, "GET", "/info")
    if "name=rootless" in (info.get("SecurityOptions") or ()):
        raise DockerError("rootless Docker has a network that the agent cannot reach; use root's")
    installation = Installation(
        driver_socket(agent_socket), docker_socket, Path(info["DockerRootDir"])
    )
    _require_agent(agent_socket)
    networks = api.call(docker_socket, "GET", "/networks")
    existing = next((each for each in networks if each["Name"] == network), None)
    if existing and existing["Driver"] != DRIVER:
        raise DockerError(f"Docker has another network named {network}; see --network")
    if existing and _own_options(existing["Options"]) != _own_options(options):
        raise DockerError(
            f"the network {network} has other settings; first run `docker network rm {network}`"
        )
    with ExitStack() as on_failure:
        if plugin_file.exists():
            on_failure.callback(replace_file, plugin_file, plugin_file.read_bytes(), 0o644)
        else:
            on_failure.callback(plugin_file.unlink, missing_ok=True)
        plugin_file.parent.mkdir(parents=True, exist_ok=True)
        replace_file(plugin_file, installation.encode(), 0o644)
        if not existing:
            body = {"Name": network, "Driver": DRIVER, "Options": options, "CheckDuplicate": True}
            api.call(docker_socket, "POST", "/networks/create", body | {"IPAM": {"Driver": "null"}})
        on_failure.pop_all()
    yield f"wrote {plugin_file}"
    if not existing:
        yield f"created the network {network}"


def remove(agent_socket: Path, plugin_file: Path = PLUGIN_FILE) -> Iterator[str]:
    """Docker deletes a network only while its driver answers."""
    if not plugin_file.exists():
        return
    docker_socket = read_installation(plugin_file).docker_socket
    networks = api.call(docker_socket, "GET", "/networks")
    ours = {each["Name"]: each["Id"] for each in networks if each["Driver"] == DRIVER}
    for container in api.call(docker_socket, "GET", "/containers/json?all=1"):
        if used := ours.keys() & container["NetworkSettings"]["Networks"].keys():
            name = container["Names"][0].removeprefix("/")
            raise DockerError(
                f"the container {name} is on the network {min(used)}; remove it first"
            )
    if ours:
        _require_agent(agent_socket)
    for name, network_id in ours.items():
        api.call(docker_socket, "DELETE", f"/networks/{network_id}")
        yield f"removed the network {name}"
    plugin_file.unlink()
    yield f"removed {plugin_file}"


def _own_options(options: dict[str, str] | None) -> tuple[str, ...]:
    given = options or {}
    return given.get("namespace", "default"), given.get("pools", ""), given.get("mtu", "")


def _require_agent(agent_socket: Path) -> None:
    try:
        call(str(agent_socket), "health", b"")
    except AgentError as error:
        raise DockerError(str(error)) from None
    if not driver_socket(agent_socket).is_socket():
        raise DockerError("the agent that runs has no driver for Docker; restart it")
