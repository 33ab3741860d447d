"""Converts an object to a document. An invalid policy becomes one that denies what it selects.

A file with a mistake can be refused. An object that the API server has accepted cannot, and to
leave it out would open whatever it was meant to close.
"""

import re
from collections.abc import Sequence
from copy import deepcopy
from typing import Any, NamedTuple

from ripstop.integrations.kubernetes.dropped_domains import DROPPED, HAD_DOMAINS, IN_DOUBT
from ripstop.integrations.kubernetes.resources import Json
from ripstop.manifests import Document, ManifestError, Problem
from ripstop.manifests.calico_metadata import STORED_VERSION

ORIGIN = "(kubernetes)"
STANDS_IN = "ripstop/stands-in"

_BEFORE_ALL = -1e9
_SELECTORS = ("selector", "namespaceSelector", "serviceAccountSelector")
_HOST_STAGES = ("doNotTrack", "preDNAT", "applyOnForward")
_EVERY_POD: Json = {"namespaces": {}}


class Converted(NamedTuple):
    document: Document | None
    problem: str = ""


GONE = Converted(None)


def convert(kind: str, body: Json) -> Converted:
    try:
        return Converted(Document.from_dict(body, ORIGIN))
    except ManifestError as error:
        problems = error.problems
    first = problems[0]
    reason = f"{first.field}: {first.message}" + ("" if first.unsupported else f"; {first.cure}")
    annotations = body["metadata"].get("annotations") or {}
    reason = annotations.get(DROPPED, reason)
    if kind in _CLOSED_SPECS:
        spec = _CLOSED_SPECS[kind](_Spec(body, problems))
        stand_in = {**body, "spec": spec}
        outcome = "it closes what it selects until that is corrected"
    else:
        # A staged policy decides nothing, and part of a pod might be let in where the whole is not.
        is_needed = kind != "Pod" and not kind.startswith("Staged")
        stand_in = _without(body, problems) if is_needed else {}
        outcome = "it counts without that"
    try:
        kept = {name: annotations[name] for name in (HAD_DOMAINS, IN_DOUBT) if name in annotations}
        metadata = {**body["metadata"], "annotations": {STANDS_IN: reason, **kept}}
        document = Document.from_dict({**stand_in, "metadata": metadata}, ORIGIN)
    except ManifestError:
        return Converted(None, f"{reason} (it is left out)")
    return Converted(document, f"{reason} ({outcome})")


class _Spec:
    """The top fields of a policy that has problems, in any letter case."""

    def __init__(self, body: Json, problems: Sequence[Problem]) -> None:
        spec = body.get("spec")
        self._is_stored_form = body.get("apiVersion") == STORED_VERSION
        given = spec if isinstance(spec, dict) else {}
        self._given = {name.lower(): value for name, value in given.items()}
        paths = ([*_steps(problem.field), "", ""] for problem in problems)
        self._bad = {str(path[1]).lower() for path in paths}
        # A misspelt field may be the one that named a direction or an order.
        self.is_ambiguous = not given or any(
            problem.message == "unknown field" and len(_steps(problem.field)) == 2
            for problem in problems
        )

    def has(self, name: str) -> bool:
        return bool(self._given.get(name.lower()))

    def is_bad(self, name: str) -> bool:
        return name.lower() in self._bad

    def valid(self, *names: str) -> Json:
        values = ((name, self._given.get(name.lower())) for name in names)
        return {
            name: value for name, value in values if value is not None and not self.is_bad(name)
        }

    def directions(self, field: str) -> list[str]:
        if self.has(field) and not self.is_bad(field):
            return sorted({each.strip().capitalize() for each in self._given[field.lower()]})
        if self.is_ambiguous or self.is_bad(field):
            return ["Ingress", "Egress"]
        if self._is_stored_form and not self.has("preDNAT"):
            return ["Ingress", "Egress"]
        return [each for each in ("Ingress", "Egress") if self.has(each)] or ["Ingress"]


def _closed_calico(spec: _Spec) -> Json:
    closed = spec.valid(*_SELECTORS, "tier", "order")
    if spec.is_bad("order") or (spec.is_ambiguous and "order" not in closed):
        closed["order"] = _BEFORE_ALL
    types = spec.directions("types")
    if any(map(spec.is_bad, _HOST_STAGES)):
        closed["applyOnForward"] = True
    elif spec.has("preDNAT") and types != ["Ingress"]:
        closed |= spec.valid("applyOnForward")
    else:
        closed |= spec.valid(*_HOST_STAGES)
    return closed | {"types": types} | {each.lower(): [{"action": "Deny"}] for each in types}


def _closed_namespaced_calico(spec: _Spec) -> Json:
    closed = _closed_calico(spec)
    return {name: value for name, value in closed.items() if name not in _HOST_STAGES}


def _closed_kubernetes(spec: _Spec) -> Json:
    """These only ever allow, so one with no rules is the closed form."""
    types = spec.directions("policyTypes")
    return {"podSelector": {}, **spec.valid("podSelector"), "policyTypes": types}


def _closed_baseline(spec: _Spec) -> Json:
    everywhere = [_EVERY_POD, {"networks": ["0.0.0.0/0", "::/0"]}]
    rules = {
        "Ingress": [{"action": "Deny", "from": [_EVERY_POD]}],
        "Egress": [{"action": "Deny", "to": everywhere}],
    }
    closed = {each.lower(): rules[each] for each in spec.directions("")}
    return {"subject": _EVERY_POD, **spec.valid("subject"), **closed}


def _closed_admin(spec: _Spec) -> Json:
    return {"priority": 0, **spec.valid("priority"), **_closed_baseline(spec)}


def _closed_cluster(spec: _Spec) -> Json:
    return {"tier": "Admin", **spec.valid("tier"), **_closed_admin(spec)}


_CLOSED_SPECS = {
    "NetworkPolicy": _closed_namespaced_calico,
    "GlobalNetworkPolicy": _closed_calico,
    "KubernetesNetworkPolicy": _closed_kubernetes,
    "BaselineAdminNetworkPolicy": _closed_baseline,
    "AdminNetworkPolicy": _closed_admin,
    "ClusterNetworkPolicy": _closed_cluster,
}


def _steps(path: str) -> list[str | int]:
    steps = re.findall(r"\[(\d{1,9})\]|([^.\[]+)", path)
    return [int(index) if index else name for index, name in steps]


def _without(body: Json, problems: Sequence[Problem]) -> Json:
    """One bad address must not take the good ones out of the rules that deny them."""
    body = deepcopy(body)
    paths = {_removable(_steps(problem.field)) for problem in problems}
    # From the back, so that the indexes of the others stay true.
    for path in sorted(filter(None, paths), key=_sort_key, reverse=True):
        holder: Any = body
        try:
            for step in path[:-1]:
                holder = holder[step]
            del holder[path[-1]]
        except (LookupError, TypeError):
            continue
    return body


def _removable(path: list[str | int]) -> tuple[str | int, ...]:
    """The list item that holds the bad field, or else the field."""
    items = [place for place, step in enumerate(path) if isinstance(step, int)]
    return tuple(path[: items[-1] + 1] if items else path)


def _sort_key(path: tuple[str | int, ...]) -> list[str]:
    return [f"{step:09}" if isinstance(step, int) else step for step in path]
