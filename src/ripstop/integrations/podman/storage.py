"""Reads podman's own records. Asking podman would wait for the lock of the starting container."""

import base64
import json
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from ripstop.integrations.containers.bolt import read_value
from ripstop.integrations.containers.labels import labels_in_image

DEFAULT_STORAGE = "/var/lib/containers/storage"

_CURE = "run `ripstop install podman` again if podman's storage has moved"


class PodmanError(Exception):
    pass


class Storage:
    """The folder that `podman info` calls graphRoot."""

    def __init__(self, folder: str) -> None:
        self._folder = Path(folder or DEFAULT_STORAGE).absolute()

    def container(self, container_id: str) -> dict[str, Any]:
        return self._record("ContainerConfig", b"ctr", container_id)

    def pod(self, pod_id: str) -> dict[str, Any]:
        return self._record("PodConfig", b"pod", pod_id)

    def image_labels(self, image_id: str) -> set[tuple[str, str]]:
        name = "=" + base64.b64encode(f"sha256:{image_id}".encode()).decode()
        try:
            for images in self._folder.glob("*-images"):
                if (file := images / image_id / name).exists():
                    return labels_in_image(file.read_bytes())
        except (OSError, ValueError) as error:
            raise PodmanError(f"cannot read the labels of image {image_id:.12}: {error}") from error
        raise PodmanError(
            f"image {image_id:.12} is not in {self._folder}, so its labels cannot be told from the "
            "container's own; pull it into that store"
        )

    def _record(self, table: str, bucket: bytes, record_id: str) -> dict[str, Any]:
        try:
            text = self._from_sqlite(table, record_id) or self._from_bolt(bucket, record_id)
            if text:
                return dict(json.loads(text))
        except (OSError, ValueError, sqlite3.Error) as error:
            raise PodmanError(
                f"cannot read podman's database in {self._folder}: {error}"
            ) from error
        raise PodmanError(f"podman has no record of {record_id:.12} in {self._folder}; {_CURE}")

    def _from_sqlite(self, table: str, record_id: str) -> str | None:
        path = self._folder / "db.sql"
        if not path.exists():
            return None
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=30)) as database:
            row = database.execute(f"SELECT JSON FROM {table} WHERE ID = ?", [record_id]).fetchone()
        return row[0] if row else None

    def _from_bolt(self, bucket: bytes, record_id: str) -> bytes | None:
        path = self._folder / "libpod" / "bolt_state.db"
        return read_value(path, [bucket, record_id.encode(), b"config"]) if path.exists() else None
