"""Docker gives a restart policy up at the first start that fails. Some were only too early."""

from collections.abc import Collection, Iterable
from pathlib import Path

from ripstop.integrations.docker.api import DockerError
from ripstop.integrations.docker.server import TEMPORARY
from ripstop.integrations.docker.storage import Container

_POLICIES = ("always", "unless-stopped", "on-failure")
_OWNER_IS_STOPPED = "of a non running container"


def stranded(containers: Iterable[Container], driver_socket: Path) -> list[Container]:
    """Those that could not start again for want of the agent or a controller."""
    marks = TEMPORARY, f"dial unix {driver_socket}:"
    return [each for each in containers if any(map(_error(each).__contains__, marks))]


def sharers(containers: Iterable[Container], owner: Container) -> list[Container]:
    """Those that could not start again because they use that container's network."""
    modes: Collection[str] = {f"container:{owner.id}", f"container:{owner.name}"}
    failed = (each for each in containers if _OWNER_IS_STOPPED in _error(each))
    return [each for each in failed if each.host_config().get("NetworkMode") in modes]


def _error(container: Container) -> str:
    """Why it is not running, if it has run before and has a restart policy."""
    state = container.record["State"]
    if not state.get("Error") or state.get("Running"):
        return ""
    try:
        policy = container.host_config().get("RestartPolicy") or {}
    except DockerError:
        return ""  # It must not keep the others from starting.
    is_due = container.record.get("HasBeenStartedBefore") and policy.get("Name") in _POLICIES
    return state["Error"] if is_due else ""
