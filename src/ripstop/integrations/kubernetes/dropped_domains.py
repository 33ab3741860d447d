"""Finds the rules whose `domains` the API server has dropped, which would allow every address.

Such a rule looks like one that was written with no address, and Calico's own definitions have
never had the field. So the schema cannot tell which rules lost it; only the object's past can.
"""

import json
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from ripstop.integrations.kubernetes.resources import Json

KINDS = (
    *("NetworkPolicy", "GlobalNetworkPolicy"),
    *("StagedNetworkPolicy", "StagedGlobalNetworkPolicy"),
)
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
DROPPED = "ripstop/domains-dropped"
HAD_DOMAINS = "ripstop/had-domains"
"""The uid and generation of a policy that was seen with domains. An edit makes a new generation."""

_REASON = (
    "the API server has dropped a rule's `domains`, so that it would allow every address; "
    "install a definition that keeps the field, and apply the policy again"
)
_PEERS = {"egress": "destination", "ingress": "source"}
_NARROWING = ("nets", "selector", "namespaceSelector", "serviceAccounts", "services")


def check_last_applied(body: Json, last_applied: str) -> Json:
    try:
        applied = _without_blanks(json.loads(last_applied))
    except (ValueError, RecursionError):
        return body
    if not _has_domains(applied):
        return body
    return _closed(body, intact=[rule for rule, _ in _rules(applied)])


def check_generation(body: Json, item: Json, had_domains: str) -> Json:
    """A definition that is replaced takes the field from stored objects too, as they are read."""
    generation = f"{item['metadata']['uid']}/{item['metadata'].get('generation')}"
    if had_domains == generation:
        body = _closed(body, intact=[])
    elif not _has_domains(body) or DROPPED in body["metadata"].get("annotations", {}):
        return body
    return _annotated(body, HAD_DOMAINS, generation)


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


def _closed(body: Json, intact: list[Json]) -> Json:
    """An empty `domains` is an error to whoever reads the policy, from a snapshot too."""
    if _has_domains(body):
        return body
    closed = deepcopy(body)
    for rule, peer in _rules(closed):
        is_wide = not any(_get(rule, peer, name) for name in _NARROWING)
        if is_wide and rule.get("action") != "Deny" and _without_blanks(rule) not in intact:
            rule[peer] = {"domains": []}
    return body if closed == body else _annotated(closed, DROPPED, _REASON)


def _has_domains(body: Any) -> bool:
    return any(_get(rule, peer, "domains") is not None for rule, peer in _rules(body))


def _rules(body: Any) -> Iterator[tuple[Json, str]]:
    for direction, peer in _PEERS.items():
        if isinstance(rules := _get(body, "spec", direction), list):
            yield from ((rule, peer) for rule in rules if isinstance(rule, dict))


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
