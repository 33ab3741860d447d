"""Lists Docker's containers for `doctor`."""

import os
from pathlib import Path

from ripstop.integrations.containers.coverage import CHECK, check_coverage
from ripstop.integrations.docker import api
from ripstop.integrations.docker.plugin_file import PLUGIN_FILE, read_installation
from ripstop.integrations.docker.storage import Storage
from ripstop.kernel.diagnosis import Finding, Level


def check_docker(plugin_file: Path = PLUGIN_FILE) -> list[Finding]:
    if os.geteuid() != 0:
        return []
    try:
        installation = read_installation(plugin_file) if plugin_file.exists() else None
        socket = installation.docker_socket if installation else api.DEFAULT_SOCKET
        if not api.is_running(socket):
            text = "Docker is not running, so its containers cannot be listed"
            return [Finding(CHECK, Level.WARNING, text)] if installation else []
        root = Path(api.call(socket, "GET", "/info")["DockerRootDir"])
        ids = {each["Id"] for each in api.call(socket, "GET", "/containers/json")}
    except api.DockerError as error:
        return [Finding(CHECK, Level.WARNING, f"cannot list Docker's: {error}")]
    # Inspecting them would wait for each that is starting, and fail for each that has just gone.
    running = [each for each in Storage(root).containers() if each.id in ids]
    pids = {each.name: pid for each in running if (pid := each.record["State"].get("Pid"))}
    findings = check_coverage("Docker", pids)
    if unread := len(ids) - len(running):
        findings = [each for each in findings if each.level is not Level.OK]
        text = f"{unread} of Docker's have no record in {root}, and were not checked"
        findings.append(Finding(CHECK, Level.WARNING, text))
    if installation and installation.docker_root != root:
        text = f"Docker's data-root has moved to {root}, so none can start on Ripstop's network"
        findings.append(Finding(CHECK, Level.PROBLEM, text, "run: ripstop install docker"))
    return findings
