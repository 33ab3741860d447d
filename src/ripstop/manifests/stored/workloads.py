"""Workloads, which differ only in a few fields.

The first of each shape is read in full. For the others only those fields are read, and put into a
copy of its object.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from ripstop.manifests import calico_inventory, calico_metadata, pod_annotations, values
from ripstop.manifests.document import object_from_json
from ripstop.manifests.fields import Field
from ripstop.manifests.problems import Problem
from ripstop.manifests.stored.shapes import attributes_of, frozen
from ripstop.manifests.tree import from_data
from ripstop.plumbing.sharing import shared
from ripstop.policy.base import Key, Object, Origin


class _Varying(NamedTuple):
    """A field on which no other attribute depends."""

    attribute: str
    """Empty if the model leaves it out."""
    read: Callable[[Field], object]
    repeats: bool = False


def _addresses(field: Field) -> object:
    return values.addresses(field.items())


def _pod_addresses(field: Field) -> object:
    return values.addresses([item["ip"] for item in field.items()])


_IGNORED = _Varying("", Field.text)
_NAME = {"name": _Varying("name", values.name)}
_NAMESPACE = {"namespace": _Varying("namespace", values.namespace, repeats=True)}
_LABELS = {"labels": _Varying("labels", values.labels, repeats=True)}
_NODE = _Varying("node", values.name, repeats=True)
_PLACE = {
    "node": _NODE,
    "interfaceName": _Varying("interface_name", values.interface),
    "mac": _Varying("mac", values.mac),
}
_ANNOTATIONS = {
    calico_inventory.ID: _IGNORED,
    calico_inventory.NAMES: _Varying("names", calico_inventory.names),
}
# By kind, and then by the path of the mapping that holds them.
_VARYING: dict[str, dict[tuple[str, ...], dict[str, _Varying]]] = {
    "WorkloadEndpoint": {
        ("metadata",): _NAME | _NAMESPACE | _LABELS,
        ("metadata", "annotations"): _ANNOTATIONS,
        ("spec",): {
            **_PLACE,
            "ipNetworks": _Varying("addresses", _addresses),
            "profiles": _Varying("profiles", values.profiles, repeats=True),
            **dict.fromkeys(("pod", "workload", "containerID"), _IGNORED),
        },
    },
    "Attachment": {
        ("metadata",): _NAME | _NAMESPACE,
        ("metadata", "annotations"): _ANNOTATIONS,
        ("spec",): _PLACE | {"addresses": _Varying("addresses", _addresses)},
    },
    "Pod": {
        ("metadata",): _NAME | _LABELS,
        ("metadata", "annotations"): {pod_annotations.UID: _IGNORED},
        ("spec",): {"nodeName": _NODE},
        ("status",): {"podIPs": _Varying("addresses", _pod_addresses)},
    },
}
# Each of these also sets an attribute that a varying field does.
_OVERRIDING = re.compile(f'"(?:{re.escape(calico_metadata.ANNOTATION)}|podIP)"')


class WorkloadReader:
    def __init__(self) -> None:
        self._shapes: dict[bytes, tuple[type[Object], dict[str, Any]]] = {}
        self._repeated: dict[tuple[str, object], object] = {}
        self._origins: dict[tuple[object, object], Origin] = {}
        self._problems: list[Problem] = []

    def read(self, text: str, stored: dict[str, Any]) -> Object | None:
        if stored["body"]["kind"] not in _VARYING or _OVERRIDING.search(text):
            return None
        self._problems.clear()
        own = self._take_varying(stored)
        if self._problems or "name" not in own:
            return None
        shape = frozen(stored)
        if shape not in self._shapes:
            first = object_from_json(text)
            self._shapes[shape] = type(first), attributes_of(first)
            return first
        kind, attributes = self._shapes[shape]
        key = attributes["key"]
        own["key"] = Key(key.kind, own.pop("namespace", key.namespace), own.pop("name"))
        return kind(**attributes | own)

    def _take_varying(self, stored: dict[str, Any]) -> dict[str, Any]:
        """Their attributes. Each leaves a mark in the document, and what remains is its shape."""
        body = stored["body"]
        file, line = stored.pop("origin")
        if (file, line) not in self._origins:
            self._origins[file, line] = Origin(shared(str(file)), int(line))
        own: dict[str, Any] = {"origin": self._origins[file, line]}
        for path, varying in _VARYING[body["kind"]].items():
            mapping = body
            for step in path:
                mapping = mapping.get(step) or {}
            for name, value in mapping.items():
                if value and name in varying:
                    mapping[name] = True
                    if varying[name].attribute:
                        own[varying[name].attribute] = self._read(varying[name], value)
        return own

    def _read(self, varying: _Varying, value: object) -> object:
        if not varying.repeats:
            return varying.read(Field(from_data(value), "", self._problems))
        key = varying.attribute, frozen(value)
        if key not in self._repeated:
            found = varying.read(Field(from_data(value), "", self._problems))
            if self._problems:
                return found
            self._repeated[key] = found
        return self._repeated[key]
