"""Finds a label whose removal changes a verdict, for the demo."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from ripstop.manifests import Document
from ripstop.policy.base import Key
from ripstop.policy.cluster import Cluster
from ripstop.policy.flow import Flow
from ripstop.policy.verdict import verdict

_CANDIDATES = 5


@dataclass(frozen=True, slots=True)
class LabelChange:
    workload: str
    label: str
    value: str
    original: Document
    without_label: Document
    flipped: list[Flow]


def find_label_change(
    documents: Mapping[Key, Document], flows: Sequence[Flow]
) -> LabelChange | None:
    """Of the first few labels whose removal flips a verdict, the one that flips the fewest."""
    flipping = (change for change in _changes(documents, flows) if change.flipped)
    return min(islice(flipping, _CANDIDATES), key=lambda one: len(one.flipped), default=None)


def _changes(documents: Mapping[Key, Document], flows: Sequence[Flow]) -> Iterator[LabelChange]:
    before = Cluster(document.object for document in documents.values())
    selectors = " ".join(_selectors(before))
    for name, end in before.workloads.items():
        touching = [flow for flow in flows if name in (flow.source.name, flow.destination.name)]
        if not (end.entity and touching):
            continue
        verdicts = [allows(before, flow) for flow in touching]
        original = documents[end.entity.key]
        for label, value in _labels(original.body).items():
            if label not in selectors:
                continue
            body = copy.deepcopy(original.body)
            del _labels(body)[label]
            changed = Document.from_dict(body)
            after = Cluster(one.object for one in {**documents, changed.key: changed}.values())
            pairs = zip(touching, verdicts, strict=True)
            flipped = [flow for flow, allowed in pairs if allows(after, flow) != allowed]
            yield LabelChange(name, label, value, original, changed, flipped)


def _selectors(cluster: Cluster) -> Iterator[str]:
    for policy in cluster.policies:
        yield policy.selector.text
        for rule in (*policy.ingress, *policy.egress):
            for peer in (rule.source, rule.destination):
                yield from (one.text for one in (peer.selector, peer.not_selector) if one)


def allows(cluster: Cluster, flow: Flow) -> bool:
    """The verdict, with the flow's ends as this cluster has them."""
    source, destination = cluster.end(flow.source.name), cluster.end(flow.destination.name)
    return verdict(cluster, replace(flow, source=source, destination=destination)).allowed


def _labels(body: dict[str, Any]) -> dict[str, str]:
    """The labels that the workload's pods get, as part of the body itself."""
    spec = body.get("spec") or {}
    if template := spec.get("jobTemplate") or spec.get("template"):
        return _labels(template)
    return (body.get("metadata") or {}).get("labels") or {}
