"""One object: as the user wrote it, and as the model has it."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ripstop.manifests import calico_metadata, values
from ripstop.manifests.fields import Field
from ripstop.manifests.kinds import Kind, identify
from ripstop.manifests.problems import ManifestError, Problem
from ripstop.manifests.tree import Node, TreeError, from_data, to_data
from ripstop.plumbing.sharing import shared
from ripstop.policy.base import Key, Object, Origin
from ripstop.policy.policies import Direction, PolicyGroup, RuleHolder

FORMAT_VERSION = 1

_SERVER_METADATA = (
    *("resourceVersion", "uid", "generation", "creationTimestamp", "managedFields", "selfLink"),
    *("clusterName", "deletionGracePeriodSeconds"),
)
_METADATA = (
    *("name", "namespace", "labels", "annotations", "generateName", "ownerReferences"),
    *("finalizers", "deletionTimestamp", *_SERVER_METADATA),
)
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_STATUS_THAT_COUNTS = {"Pod": ("phase", "podIP", "podIPs"), "Node": ("addresses",)}


@dataclass(frozen=True, slots=True)
class Document:
    key: Key
    body: dict[str, Any] = field(hash=False)
    """Plain JSON data, without what an API server adds."""
    object: Object = field(compare=False)
    resource_version: str | None = field(default=None, compare=False)

    @property
    def origin(self) -> Origin:
        return self.object.origin

    def exported(self, resource_version: str | int | None = None) -> dict[str, Any]:
        if resource_version is None:
            return self.body
        metadata = {**self.body["metadata"], "resourceVersion": str(resource_version)}
        return {**self.body, "metadata": metadata}

    def to_json(self) -> str:
        """The form for the store and the wire. It keeps the lines of the object and its rules."""
        stored: dict[str, Any] = {"version": FORMAT_VERSION, "origin": self.origin}
        if isinstance(self.object, RuleHolder):
            stored["lines"] = {
                direction: {rule.number: rule.origin.line for rule in self.object.rules(direction)}
                for direction in Direction
            }
        stored["body"] = self.exported(self.resource_version)
        return json.dumps(stored, separators=(",", ":"))

    @staticmethod
    def from_json(text: str | bytes) -> "Document":
        """Validates again. Raises `ManifestError`."""
        return _read_one(_stored_root(text))

    @staticmethod
    def from_dict(body: dict[str, Any], file: str = "<object>") -> "Document":
        """Raises `ManifestError`, also for a kind that Ripstop does not read."""
        return _read_one(Field(_tree(body, Origin(file)), file, []))


MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError)


def object_from_json(text: str, namespace: str = "") -> Object:
    """The object of `Document.from_json`, without the work of writing its body back.

    `namespace` takes the place of its own.
    """
    root = _stored_root(text)
    kind = identify(root)
    item = None
    if kind:
        key = _read_key(kind, root, "")
        item = kind.read(key._replace(namespace=namespace) if namespace else key, root)
    if item is None or root.problems or isinstance(item, PolicyGroup):
        return Document.from_json(text).object  # which says what is wrong
    return item


def _stored_root(text: str | bytes) -> Field:
    try:
        stored = json.loads(text)
        if stored["version"] != FORMAT_VERSION:
            raise ValueError(f"its version is {stored['version']}, not {FORMAT_VERSION}")
        origin = Origin(shared(str(stored["origin"][0])), int(stored["origin"][1]))
        root = _tree(stored["body"], origin)
        for direction, lines in stored.get("lines", {}).items():
            rules = Field(root, origin.file, [])["spec"][direction].items()
            for number, rule in enumerate(rules, start=1):
                if rule.node:
                    rule.node.line = int(lines.get(str(number), origin.line))
    except ManifestError:
        raise
    except MALFORMED as error:
        message = f"this is not a stored Ripstop document ({error})"
        cure = "use the same release of Ripstop on both sides"
        raise ManifestError([Problem(Origin("<json>"), "", message, cure)]) from error
    return Field(root, origin.file, [])


def _tree(body: object, origin: Origin) -> Node:
    try:
        return from_data(body, origin.line)
    except TreeError as error:
        raise ManifestError([Problem(origin, "", error.message, error.cure)]) from None


def refuse_unenforceable(documents: Iterable[Document]) -> None:
    """Raises `ManifestError` for those that only the offline commands can judge."""
    cure = "write it as a policy of Kubernetes or Calico"
    if problems := [
        Problem(each.origin, "", f"Ripstop can judge {each.key}, but cannot enforce it", cure, True)
        for each in documents
        if isinstance(each.object, PolicyGroup)
    ]:
        raise ManifestError(problems)


def _read_one(root: Field) -> Document:
    kind = identify(root)
    if document := kind and read_document(kind, root):
        refuse_unenforceable([document])
        return document
    if not root.problems:
        root["kind"].error(f"Ripstop does not keep a {root['kind'].text()}", "leave it out")
    raise ManifestError(dict.fromkeys(root.problems))


def read_document(kind: Kind, root: Field, default_namespace: str = "") -> Document | None:
    """None if it adds nothing to the model, or has problems, which are in `root.problems`."""
    item = kind.read(_read_key(kind, root, default_namespace), root)
    resource_version = root["metadata"]["resourceVersion"].text() or None
    if root.problems or item is None:
        return None
    return Document(item.key, _body(item.key, root), item, resource_version)


def _read_key(kind: Kind, root: Field, default_namespace: str) -> Key:
    metadata = root["metadata"].fold_case(*_METADATA)
    if root["apiVersion"].text() == calico_metadata.STORED_VERSION:
        calico_metadata.restore(metadata)
    if kind.strict:
        is_cilium = kind.name.startswith("Cilium")
        root.only("apiVersion", "kind", "metadata", "spec", "status", *["specs"] * is_cilium)
        metadata.only(*_METADATA)
    namespace = ""
    if kind.namespaced:
        namespace = values.namespace(metadata["namespace"]) or default_namespace or "default"
    return Key(kind.name, namespace, _name(kind, root))


def _name(kind: Kind, root: Field) -> str:
    metadata = root["metadata"]
    if not metadata["name"] and kind.name == "WorkloadEndpoint":
        # Calico derives this name, doubling the dashes within its parts.
        spec = root["spec"]
        workload = spec["pod"].text() or spec["workload"].text() or spec["containerID"].text()
        parts = (
            spec["node"].text(),
            spec["orchestrator"].text(),
            workload,
            spec["endpoint"].text(),
        )
        if all(parts):
            derived = "-".join(part.replace("-", "--") for part in parts)
            metadata.mapping()["name"] = Node(derived, metadata.origin.line)
    if not metadata["name"] and not kind.strict and metadata["generateName"]:
        return values.name(metadata["generateName"]).rstrip("-")
    return values.name(metadata["name"].required("my-name"))


def _body(key: Key, root: Field) -> dict[str, Any]:
    fields, metadata = root.mapping(), root["metadata"].mapping()
    for name in _SERVER_METADATA:
        metadata.pop(name, None)
    status = fields.pop("status", None)
    if status and isinstance(status.value, dict):
        names = _STATUS_THAT_COUNTS.get(key.kind, ())
        if kept := {name: status.value[name] for name in names if name in status.value}:
            fields["status"] = Node(kept, status.line)
    body = {"apiVersion": None, "kind": None} | to_data(Node(fields, 0))
    body["metadata"] = {"name": key.name, "namespace": None} | body["metadata"]
    written = body["metadata"]
    written.update(name=key.name, namespace=key.namespace)
    if isinstance(written.get("annotations"), dict):
        written["annotations"].pop(_LAST_APPLIED, None)
    body["metadata"] = {name: value for name, value in written.items() if value}
    return dict(body)
