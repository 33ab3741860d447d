"""Finds fields that are ignored, though their author may expect them to change a verdict."""

from collections.abc import Iterator
from pathlib import PurePath

from ripstop.manifests.fields import Field
from ripstop.manifests.kinds import KINDS
from ripstop.manifests.problems import Problem
from ripstop.manifests.tree import Node
from ripstop.policy.base import Origin
from ripstop.policy.spelling import closest

_POLICY_KINDS = {kind.written for kind in KINDS.values() if kind.written.endswith("Policy")}
_USUAL_METADATA = ("name", "namespace", "labels", "annotations")
_KUSTOMIZE_CHANGES = (
    *("namespace", "commonLabels", "labels", "namePrefix", "nameSuffix", "replacements"),
    *("patches", "patchesStrategicMerge", "patchesJson6902", "transformers", "helmCharts"),
)


def refuse_wrapped_policies(root: Field) -> None:
    """For a kind that is not read, such as an OpenShift Template with a policy in it."""
    for _, field in root.entries():
        if field.node and (kind := _policy_within(field.node)):
            field.unsupported(f"the {kind} within this {root['kind'].text()}")


def _policy_within(node: Node) -> str | None:
    if isinstance(node.value, str):
        return None
    children = node.value
    if isinstance(children, dict):
        kind = children["kind"].value if children.keys() >= {"kind", "apiVersion", "spec"} else ""
        if isinstance(kind, str) and kind in _POLICY_KINDS:
            return kind
        children = list(children.values())
    return next(filter(None, map(_policy_within, children)), None)


def kustomize_changes(root: Node, file: str) -> list[Problem]:
    """The other files of a folder are read as they are, and not as kustomize would make them."""
    if PurePath(file).stem.lower() != "kustomization" or not isinstance(root.value, dict):
        return []
    cure = "render it first, as in: kubectl kustomize FOLDER | ripstop check -"
    changes = [
        Problem(Origin(file, node.line), name, "is not applied to the other files", cure)
        for name, node in root.value.items()
        if name in _KUSTOMIZE_CHANGES and node.value and not node.is_null
    ]
    return changes[:1]


def blank_rules(policy: Field) -> Iterator[Problem]:
    """Kubernetes reads a dash with nothing after it as a rule without conditions."""
    cure = "remove the `-`, or write `- {}` if that is meant"
    for direction in ("ingress", "egress"):
        for item in policy["spec"][direction].items():
            if not item:
                yield Problem(item.origin, item.path, "is blank, and so allows everything", cure)


def stray_metadata(holder: Field) -> Iterator[Problem]:
    """Misspelt or misplaced labels and namespaces, in a kind whose unknown fields are ignored."""
    metadata = holder["metadata"]
    lacking = [name for name in ("labels", "namespace") if not metadata[name]]
    for name, field in metadata.entries():
        if name not in _USUAL_METADATA and (meant := closest(name, lacking, cutoff=0.8)):
            yield Problem(field.origin, field.path, "is not read", f"did you mean {meant}?")
    for name in lacking:
        if field := holder[name]:
            yield Problem(field.origin, field.path, "is not read", "indent it under metadata")
    for name in ("template", "jobTemplate"):
        if template := holder["spec"][name]:
            yield from stray_metadata(template)
