"""Finds fields that are ignored, though their author may expect them to change a verdict."""

from collections.abc import Iterator

from ripstop.manifests.fields import Field
from ripstop.manifests.problems import Problem
from ripstop.policy.spelling import closest

_USUAL_METADATA = ("name", "namespace", "labels", "annotations")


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
