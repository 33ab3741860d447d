"""Calico 3.28 and later keep a stored object's labels and annotations in one annotation."""

import json

from ripstop.manifests.fields import Field
from ripstop.manifests.tree import from_data

STORED_VERSION = "crd.projectcalico.org/v1"
ANNOTATION = "projectcalico.org/metadata"


def unpack(text: str) -> dict[str, dict[str, str]]:
    """The labels and the annotations, which beat the object's own. Raises `ValueError`."""
    try:
        stored = json.loads(text) or {}
        maps = {name: stored.get(name) or {} for name in ("labels", "annotations")}
        if all(isinstance(value, str) for each in maps.values() for value in each.values()):
            return maps
    except (AttributeError, RecursionError):
        pass
    raise ValueError("its labels and annotations must be maps of strings")


def restore(metadata: Field) -> None:
    """Puts them back in their usual place."""
    field = metadata["annotations"][ANNOTATION]
    if not field:
        return
    try:
        maps = unpack(field.text())
    except ValueError as error:
        field.error(f"is not an object's metadata in JSON ({error})", "correct it, or remove it")
        return
    del metadata["annotations"].mapping()[ANNOTATION]
    for name, entries in maps.items():
        if not metadata[name]:
            metadata.mapping()[name] = from_data({}, field.origin.line)
        for key, value in entries.items():
            metadata[name].mapping()[key] = from_data(value, field.origin.line)
