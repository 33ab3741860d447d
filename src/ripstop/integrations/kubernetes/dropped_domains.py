"""Finds the rules whose `domains` the API server has dropped, which would allow every address.

Such a rule looks like one that was written with no address, and Calico's own definitions have
never had the field. So the schema only says that rules may have lost it. The object's past
says which did, and who wrote it says which did not.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from typing import Any

from ripstop.integrations.kubernetes.resources import Json
from ripstop.manifests import calico_metadata

KINDS = (
    *("NetworkPolicy", "GlobalNetworkPolicy"),
    *("StagedNetworkPolicy", "StagedGlobalNetworkPolicy"),
)
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
DROPPED = "ripstop/domains-dropped"
NO_DOMAINS = "ripstop/no-domains"
"""The author's word that the policy is meant to have none."""
HAD_DOMAINS = "ripstop/had-domains"
"""The uid and generation of a policy that was seen with domains. An edit makes a new generation.

Once they are lost it is the uid alone, since an edit of something else restores nothing.
"""
IN_DOUBT = "ripstop/domains-in-doubt"
"""The uid of one that was closed under a definition that drops them."""

_LOST = (
    "the API server has dropped a rule's `domains`, so that it would allow every address; "
    "install a definition that keeps the field, and apply the policy again with its domains"
)
_MAY_BE_LOST = (
    "an egress rule names no address, and the definition of this kind drops `domains`; "
    f"if the policy was written with none, annotate it with {NO_DOMAINS}=true, "
    "or else install a definition that keeps the field, and write the policy again"
)
_PEERS = {"egress": "destination", "ingress": "source"}
_OWNED = ("fieldsV1", "f:spec")
_NARROWING = ("nets", "selector", "namespaceSelector", "serviceAccounts", "services")


def check_last_applied(body: Json, last_applied: str) -> Json:
    applied = _parsed(last_applied)
    return _closed(body, _LOST, _not_in(applied)) if _has_domains(applied) else body


def check(body: Json, item: Json, stored: Mapping[str, str], definition_drops: bool) -> Json:
    """`stored` are the annotations that this returned for the policy before."""
    metadata = item["metadata"]
    uid, had = metadata["uid"], stored.get(HAD_DOMAINS, "")
    generation = f"{uid}/{metadata.get('generation')}"
    if DROPPED in body["metadata"].get("annotations", {}):
        return body
    if _has_domains(body):
        return _annotated(body, HAD_DOMAINS, generation)
    if _get(metadata, "annotations", NO_DOMAINS) == "true":
        return body
    # A definition that is replaced takes the field from stored objects too, as they are read.
    if had in (generation, uid) or (definition_drops and had.startswith(uid)):
        memory, closed = HAD_DOMAINS, _closed(body, _LOST, lambda _: True)
    elif (definition_drops or stored.get(IN_DOUBT) == uid) and not _is_whole(metadata):
        is_unrecorded = _not_in(_parsed(_get(metadata, "annotations", LAST_APPLIED) or "{}"))
        memory = IN_DOUBT
        closed = _closed(
            body, _MAY_BE_LOST, lambda rule: "destination" in rule and is_unrecorded(rule), "egress"
        )
    else:
        return body
    return body if closed is body else _annotated(closed, memory, uid)


def drops_domains(definition: Json, version: str) -> bool:
    served = (each for each in definition["spec"]["versions"] if each["name"] == version)
    schema = _get(next(served, None), "schema", "openAPIV3Schema")
    if not schema or definition["spec"].get("preserveUnknownFields"):
        return False
    for name in ("spec", "egress", "destination", "domains"):
        schema = schema.get("items", schema)
        if name not in schema.get("properties", {}):
            return not schema.get("x-kubernetes-preserve-unknown-fields")
        schema = schema["properties"][name]
    return False


def _is_whole(metadata: Json) -> bool:
    """Whether it was stored as it was sent: by Calico, which has no such field to send, or by a
    server-side apply, which refuses an unknown one."""
    return calico_metadata.ANNOTATION in (metadata.get("annotations") or {}) or any(
        entry.get("operation") == "Apply" and "f:egress" in (_get(entry, *_OWNED) or ())
        for entry in metadata.get("managedFields") or ()
    )


def _closed(body: Json, reason: str, suspect: Callable[[Json], bool], *directions: str) -> Json:
    """An empty `domains` is an error to whoever reads the policy, from a snapshot too."""
    if _has_domains(body):
        return body
    closed = deepcopy(body)
    for rule, peer in _rules(closed, *directions):
        is_wide = not any(_get(rule, peer, name) for name in _NARROWING)
        if is_wide and rule.get("action") != "Deny" and suspect(rule):
            rule[peer] = {"domains": []}
    return body if closed == body else _annotated(closed, DROPPED, reason)


def _parsed(last_applied: str) -> Any:
    try:
        return _without_blanks(json.loads(last_applied))
    except (ValueError, RecursionError):
        return None


def _not_in(applied: Any) -> Callable[[Json], bool]:
    recorded = [rule for rule, _ in _rules(applied)]
    return lambda rule: _without_blanks(rule) not in recorded


def _has_domains(body: Any) -> bool:
    return any(_get(rule, peer, "domains") is not None for rule, peer in _rules(body))


def _rules(body: Any, *directions: str) -> Iterator[tuple[Json, str]]:
    for direction in directions or _PEERS:
        if isinstance(rules := _get(body, "spec", direction), list):
            yield from ((rule, _PEERS[direction]) for rule in rules if isinstance(rule, dict))


def _get(value: Any, *path: str) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _without_blanks(value: Any) -> Any:
    """Calico's own clients write `source: {}` where the author wrote nothing."""
    if isinstance(value, list):
        return list(map(_without_blanks, value))
    if not isinstance(value, dict):
        return value
    fields = ((name, _without_blanks(each)) for name, each in value.items())
    return {name: each for name, each in fields if each not in (None, {}, [], "")}


def _annotated(body: Json, name: str, value: str) -> Json:
    annotations = {**body["metadata"].get("annotations", {}), name: value}
    return {**body, "metadata": {**body["metadata"], "annotations": annotations}}
