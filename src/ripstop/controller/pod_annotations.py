"""What a stored pod's annotations mean for its attachment."""

import json
from collections.abc import Mapping

from ripstop.controller.catalog import Catalog, annotations_of
from ripstop.manifests.pod_annotations import ADDRESSES, POOLS, UID, UNMANAGED_ADDRESSES
from ripstop.messages.hosts_pb2 import WorkloadSpec
from ripstop.policy.base import Key
from ripstop.protocols.errors import NotYet, Refused


def with_pod_annotations(catalog: Catalog, request: WorkloadSpec) -> WorkloadSpec:
    """The runtime's request, with the addresses and pools that its pod asks for."""
    pod = Key("Pod", request.namespace, request.name)
    own = _annotations(catalog, pod)
    asked_for, stored = request.annotations.get(UID), own.get(UID)
    if asked_for and stored and asked_for != stored:
        raise NotYet(f"the {pod} that the controller knows has the uid {stored}, not {asked_for}")
    if UNMANAGED_ADDRESSES in own:
        raise Refused(f"{pod}: Ripstop manages every address; use {ADDRESSES} instead")
    inherited = {**_annotations(catalog, Key("Namespace", "", pod.namespace)), **own}
    result = WorkloadSpec()
    result.CopyFrom(request)
    if addresses := _listed(pod, own, ADDRESSES):
        result.addresses[:] = addresses
    if pools := [pool for name in POOLS for pool in _listed(pod, inherited, name)]:
        result.pools[:] = pools
    return result


def _annotations(catalog: Catalog, key: Key) -> Mapping[str, str]:
    record = catalog.record(key)
    return annotations_of(record.document) if record else {}


def _listed(pod: Key, annotations: Mapping[str, str], name: str) -> list[str]:
    try:
        items = json.loads(annotations.get(name) or "[]")
    except (ValueError, TypeError, RecursionError):
        items = None
    if not isinstance(items, list) or not all(isinstance(i, str) and i.isascii() for i in items):
        raise Refused(f"""{pod}: the annotation {name} is no JSON list; write it like '["…"]'""")
    return items
