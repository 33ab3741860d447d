"""A cluster's workloads and policies, as files for the offline commands."""

import asyncio
from pathlib import Path

from ripstop.integrations.kubernetes.api import Api
from ripstop.integrations.kubernetes.errors import KubernetesError
from ripstop.integrations.kubernetes.resources import RESOURCES, Json, Resource
from ripstop.integrations.kubernetes.trimming import trim
from ripstop.manifests import to_yaml
from ripstop.policy.base import Key

_HEADER = "# Saved by `ripstop snapshot`, which replaces this file when it runs again.\n"


async def save_snapshot(api: Api, folder: Path) -> dict[str, int]:
    """The number of objects by file. If any resource cannot be read, nothing is written."""
    files = {resource: folder / f"{resource.name}.yaml" for resource in RESOURCES}
    for file in files.values():
        if file.exists() and not file.read_text("utf-8", "replace").startswith(_HEADER):
            raise KubernetesError(f"{file} is not from a snapshot; choose another folder")
    lists = await asyncio.gather(*(_fetch(api, each) for each in RESOURCES), return_exceptions=True)
    bodies: dict[Path, list[Json]] = {}
    taken: set[Key] = set()
    for file, found in zip(files.values(), lists, strict=True):
        if isinstance(found, BaseException):
            raise found
        bodies[file] = [found[key] for key in sorted(found.keys() - taken)]
        taken.update(found)
    folder.mkdir(parents=True, exist_ok=True)
    for file, objects in bodies.items():
        if objects:
            file.write_text(_HEADER + to_yaml(objects), "utf-8")
        else:
            file.unlink(missing_ok=True)
    return {file.name: len(objects) for file, objects in bodies.items() if objects}


async def _fetch(api: Api, resource: Resource) -> dict[Key, Json]:
    return {
        resource.key_of(item): trim(resource, item)
        async for page in api.pages(resource)
        for item in page.items
    }
