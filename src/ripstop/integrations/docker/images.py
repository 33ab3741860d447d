"""Finds an image's labels, in Docker's own store or in containerd's."""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path

from ripstop.integrations.containers.labels import image_fields, labels_in_image
from ripstop.integrations.docker.api import DockerError

_CONTAINERD_SETTINGS = Path("/etc/containerd/config.toml")
_CONTAINERD_ROOT = "/var/lib/containerd"
_BLOBS = "io.containerd.content.v1.content/blobs"
_DIGEST = re.compile(r"([a-z0-9]+):([0-9a-f]+)")


def image_labels(root: Path, image_id: str) -> set[tuple[str, str]]:
    """Raises DockerError."""
    try:
        found = [
            path.read_bytes() for path in root.glob(f"image/*/imagedb/content/{_file(image_id)}")
        ]
        for blobs in () if found else _blob_folders(root):
            found += _configurations(blobs, image_id)
        if found:
            return set().union(*map(labels_in_image, found))
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise DockerError(f"cannot read the labels of image {image_id:.19}: {error}") from error
    raise DockerError(
        f"image {image_id:.19} is gone, so its labels cannot be told from the container's own; "
        "pull it again, or make the container again"
    )


def _file(digest: str) -> str:
    if not (parts := _DIGEST.fullmatch(digest)):
        raise ValueError(f"{digest!r} is not a digest")
    return "/".join(parts.groups())


def _blob_folders(root: Path) -> list[Path]:
    """That of a containerd which Docker starts by itself, and that of the system's."""
    has_settings = _CONTAINERD_SETTINGS.exists()
    settings = tomllib.loads(_CONTAINERD_SETTINGS.read_text()) if has_settings else {}
    system = Path(settings.get("root") or _CONTAINERD_ROOT)
    return [root / "containerd/daemon" / _BLOBS, system / _BLOBS]


def _configurations(blobs: Path, image_id: str) -> Iterator[bytes]:
    """There the id names a manifest, or an index of them. Every platform that was pulled counts."""
    due, seen = {image_id}, set()
    while due:
        seen.add(digest := due.pop())
        if (path := blobs / _file(digest)).exists():
            document = path.read_bytes()
            due |= set(image_fields(document, "manifests", "digest")) - seen
            files = (blobs / _file(each) for each in image_fields(document, "config", "digest"))
            yield from (file.read_bytes() for file in files if file.exists())
