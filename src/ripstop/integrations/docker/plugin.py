"""The agent's part: serves the driver, and mends what happened while it could not."""

import asyncio
import logging
import socket
from pathlib import Path

from ripstop.agent.attach.attacher import Attacher
from ripstop.integrations.docker import api
from ripstop.integrations.docker.driver import Driver
from ripstop.integrations.docker.plugin_file import PLUGIN_FILE, Installation, read_installation
from ripstop.integrations.docker.restarts import sharers, stranded
from ripstop.integrations.docker.server import serve
from ripstop.integrations.docker.storage import Container, Storage

log = logging.getLogger(__name__)

LOOK_SECONDS = 10.0


async def run_plugin(
    attacher: Attacher, listener: socket.socket, path: Path, plugin_file: Path = PLUGIN_FILE
) -> None:
    """`path` is the listener's. It does nothing until Docker has been given that."""

    def storage() -> Storage:
        return Storage(read_installation(plugin_file).docker_root)

    async with asyncio.TaskGroup() as tasks:
        driver = Driver(attacher, storage, tasks)
        tasks.create_task(serve(listener, driver.methods()))
        while True:
            try:
                if plugin_file.exists():
                    installation = read_installation(plugin_file)
                    if installation.driver_socket.resolve() == path.resolve():
                        await driver.sweep()
                        await _start_stranded(driver, installation)
            except (api.DockerError, OSError) as error:
                log.debug("cannot look after Docker's containers: %s", error)
            except Exception:
                log.exception("cannot look after Docker's containers")
            await asyncio.sleep(LOOK_SECONDS)


async def _start_stranded(driver: Driver, installation: Installation) -> None:
    """One at a time, so that the driver knows whom Docker is asking for."""
    if not api.is_running(installation.docker_socket):
        return
    storage = Storage(installation.docker_root)
    due = await asyncio.to_thread(stranded, storage.containers(), installation.driver_socket)
    if due:
        # At boot it answers only once it has tried every container by itself.
        await _call(installation, "GET", "/version")
    for container in due:
        driver.expected = container
        try:
            has_started = await _start(installation, container)
        finally:
            driver.expected = None
        if has_started:
            for each in await asyncio.to_thread(sharers, storage.containers(), container):
                await _start(installation, each)


async def _start(installation: Installation, container: Container) -> bool:
    try:
        await _call(installation, "POST", f"/containers/{container.id}/start")
    except api.DockerError as error:
        log.warning("cannot start the container %s again: %s", container.name, error)
        return False
    log.info("started the container %s, which Docker could not", container.name)
    return True


async def _call(installation: Installation, method: str, resource: str) -> None:
    await asyncio.to_thread(api.call, installation.docker_socket, method, resource)
