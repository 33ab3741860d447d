"""The file by which Docker finds the driver. Two more fields tell the driver where Docker is."""

import json
from pathlib import Path
from typing import NamedTuple

from ripstop.integrations.docker.api import DockerError

DRIVER = "ripstop"
PLUGIN_FILE = Path(f"/etc/docker/plugins/{DRIVER}.json")

_SCHEME = "unix://"


def driver_socket(agent_socket: Path) -> Path:
    return agent_socket.with_name(f"{agent_socket.name}.docker")


class Installation(NamedTuple):
    driver_socket: Path
    docker_socket: Path
    docker_root: Path

    def encode(self) -> bytes:
        fields = {
            "Name": DRIVER,
            "Addr": f"{_SCHEME}{self.driver_socket}",
            "DockerSocket": str(self.docker_socket),
            "DockerRootDir": str(self.docker_root),
        }
        return json.dumps(fields, indent=2).encode() + b"\n"


def read_installation(path: Path) -> Installation:
    """Raises DockerError."""
    try:
        fields = json.loads(path.read_bytes())
        driver = fields["Addr"].removeprefix(_SCHEME)
        return Installation(*map(Path, (driver, fields["DockerSocket"], fields["DockerRootDir"])))
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise DockerError(f"cannot read {path} ({error}); run `ripstop install docker`") from error
