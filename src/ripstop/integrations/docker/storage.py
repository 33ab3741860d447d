"""Reads Docker's own records of networks, endpoints and containers. It never writes them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ripstop.integrations.containers.bolt import read_value
from ripstop.integrations.containers.labels import BadLabel, Identity, identity_of
from ripstop.integrations.docker.api import DockerError
from ripstop.integrations.docker.images import image_labels

Json = dict[str, Any]

NETWORK_OPTIONS = "com.docker.network.generic"

_CURE = "run `ripstop install docker` again if Docker's data-root has moved"
_INDEX_SIZE = 8


@dataclass(frozen=True)
class Container:
    folder: Path
    record: Json

    @property
    def id(self) -> str:
        return self.folder.name

    @property
    def name(self) -> str:
        return str(self.record["Name"]).removeprefix("/")

    @property
    def networks(self) -> Json:
        """By name, or by as much of the id as the user gave."""
        return (self.record.get("NetworkSettings") or {}).get("Networks") or {}

    def host_config(self) -> Json:
        try:
            return dict(json.loads((self.folder / "hostconfig.json").read_bytes()))
        except (OSError, ValueError) as error:
            raise DockerError(f"cannot read the settings of {self.name}: {error}") from error


class Storage:
    """The folder that `docker info` calls Docker Root Dir. The methods raise DockerError."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._database = root / "network/files/local-kv.db"

    def network(self, network_id: str) -> Json:
        return self._record(f"network/{network_id}")

    def endpoint(self, network_id: str, endpoint_id: str) -> Json:
        return self._record(f"endpoint/{network_id}/{endpoint_id}")

    def has_endpoint(self, network_id: str, endpoint_id: str) -> bool:
        return bool(self._find(f"endpoint/{network_id}/{endpoint_id}"))

    def containers(self) -> Iterator[Container]:
        for path in self._root.glob("containers/*/config.v2.json"):
            try:
                record = json.loads(path.read_bytes())
            except (OSError, ValueError):
                continue  # It was just removed, or Docker cannot load it either.
            if not record["State"].get("Dead"):
                yield Container(path.parent, record)

    def container(self, name: str) -> Container:
        found = [each for each in self.containers() if each.name == name]
        if len(found) != 1:
            raise DockerError(f"{self._root} has {len(found)} containers named {name}; {_CURE}")
        return found[0]

    def identity(self, container: Container) -> Identity:
        labels, image = container.record["Config"].get("Labels") or {}, container.record["Image"]
        from_image = image_labels(self._root, image) if image and labels else set()
        try:
            return identity_of(container.name, labels, from_image)
        except BadLabel as error:
            raise DockerError(str(error)) from None

    def _record(self, key: str) -> Json:
        if record := self._find(key):
            return record
        raise DockerError(f"{self._database} has no record of the {key.partition('/')[0]}; {_CURE}")

    def _find(self, key: str) -> Json | None:
        keys = b"libnetwork", f"docker/network/v1.0/{key}/".encode()
        try:
            value = read_value(self._database, keys)
            return dict(json.loads(value[_INDEX_SIZE:])) if value else None
        except (OSError, ValueError) as error:
            raise DockerError(f"cannot read {self._database}: {error}; {_CURE}") from error
