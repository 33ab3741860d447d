"""Cuts an object down to what bears on policy.

So a change to anything else is no change, and a pod's environment is never stored.
"""

from collections.abc import Callable

from ripstop.integrations.kubernetes import dropped_domains
from ripstop.integrations.kubernetes.resources import Json, Resource
from ripstop.manifests import calico_metadata, pod_annotations
from ripstop.manifests.calico_inventory import LOOPBACK
from ripstop.manifests.hosts import UNPROTECT


def trim(resource: Resource, item: Json) -> Json:
    if resource.api_version == calico_metadata.STORED_VERSION:
        item = {**item, "metadata": _restored(item["metadata"])}
    metadata = _only(item["metadata"], "name", "namespace", "labels")
    annotations = item["metadata"].get("annotations")
    if resource.kind in ("Pod", "Namespace"):
        metadata |= _filled(annotations=_only(annotations, *pod_annotations.ADDRESSING))
    elif "namespace" not in metadata and resource.kind not in _PARTS:
        # Whoever may write only in one namespace, or only a Node, has no say over hosts.
        metadata |= _filled(annotations=_only(annotations, UNPROTECT, LOOPBACK))
    if resource.api_version == calico_metadata.STORED_VERSION:
        # If it is still there it is damaged, and reading the object will say so.
        damaged = _only(annotations, calico_metadata.ANNOTATION)
        metadata |= _filled(annotations=metadata.get("annotations", {}) | damaged)
    rest = _PARTS.get(resource.kind, lambda item: _only(item, "spec"))(item)
    body = {**resource.header, "metadata": metadata, **rest}
    applied = (annotations or {}).get(dropped_domains.LAST_APPLIED)
    if applied and resource.kind in dropped_domains.KINDS:
        return dropped_domains.check_last_applied(body, applied)
    return body


def _restored(metadata: Json) -> Json:
    annotations = dict(metadata.get("annotations") or {})
    try:
        stored = calico_metadata.unpack(annotations.pop(calico_metadata.ANNOTATION, "{}"))
    except ValueError:
        return metadata
    labels = (metadata.get("labels") or {}) | stored["labels"]
    return {**metadata, "labels": labels, "annotations": annotations | stored["annotations"]}


def with_uid(body: Json, pod: Json) -> Json:
    """Adds the id by which the kubelet knows the pod. A static pod's is not the API server's."""
    annotations = pod["metadata"].get("annotations") or {}
    uid = annotations.get("kubernetes.io/config.mirror") or pod["metadata"]["uid"]
    kept = {**body["metadata"].get("annotations", {}), pod_annotations.UID: uid}
    return {**body, "metadata": {**body["metadata"], "annotations": kept}}


def _only(fields: Json | None, *names: str) -> Json:
    return {name: fields[name] for name in names if fields and fields.get(name)}


def _filled(**fields: object) -> Json:
    return _only(fields, *fields)


def _pod(pod: Json) -> Json:
    spec = _only(pod["spec"], "nodeName", "serviceAccountName", "hostNetwork")
    for group in ("containers", "initContainers"):
        for container in pod["spec"].get(group) or ():
            named = (port for port in container.get("ports") or () if port.get("name"))
            if ports := [_only(port, "name", "protocol", "containerPort") for port in named]:
                spec.setdefault(group, []).append({"name": container["name"], "ports": ports})
    status = _only(pod.get("status"), "phase", "podIPs")
    if status.get("phase") not in ("Succeeded", "Failed"):
        status.pop("phase", None)
    return _filled(spec=spec, status=status)


def _node(node: Json) -> Json:
    return _filled(status=_only(node.get("status"), "addresses"))


def _service(service: Json) -> Json:
    spec = service["spec"]
    ports = [_only(port, "protocol", "port", "targetPort") for port in spec.get("ports") or ()]
    return {"spec": _only(spec, "type", "selector") | _filled(ports=ports)}


def _endpoint_slice(item: Json) -> Json:
    addresses = {each for endpoint in item.get("endpoints") or () for each in endpoint["addresses"]}
    return _filled(
        addressType=item["addressType"],
        endpoints=[{"addresses": [address]} for address in sorted(addresses)],
        ports=[_only(port, "protocol", "port") for port in item.get("ports") or ()],
    )


_PARTS: dict[str, Callable[[Json], Json]] = {
    "Pod": _pod,
    "Node": _node,
    "Service": _service,
    "EndpointSlice": _endpoint_slice,
    "Namespace": lambda item: {},
    "ServiceAccount": lambda item: {},
}
