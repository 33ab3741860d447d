"""Lists root's podman containers for `doctor`."""

import os
import shutil

from ripstop.integrations.containers.coverage import CHECK, check_coverage
from ripstop.integrations.podman.program import podman_json
from ripstop.integrations.podman.storage import PodmanError
from ripstop.kernel.diagnosis import Finding, Level


def check_containers() -> list[Finding]:
    if not shutil.which("podman") or os.geteuid() != 0:
        return []
    try:
        running = {one["Names"][0]: one["Pid"] for one in podman_json("ps") if one.get("Pid")}
    except PodmanError as error:
        return [Finding(CHECK, Level.WARNING, f"cannot list them: {error}")]
    return check_coverage("podman", running)
