"""The workload that an ADD asks for."""

import difflib
import json
from typing import Any

from ripstop.agent.attach.attacher import AttachError
from ripstop.agent.local.verbs import workload_from
from ripstop.integrations.cni.invocation import Invocation, field
from ripstop.integrations.cni.spec import CONTAINER_VARIABLE, CniError, Code
from ripstop.integrations.containers.labels import Identity
from ripstop.messages.hosts_pb2 import WorkloadSpec

POD_UID = "ripstop/pod-uid"

_FIELDS = ("runtime", "socket", "storage", "namespace", "labels", "pools", "mtu")
_STANDARD_FIELDS = (
    *("cniVersion", "cniVersions", "name", "type", "capabilities", "runtimeConfig"),
    *("prevResult", "args", "dns", "ipam"),
)
_SHORT_ID = 12


def requested_workload(call: Invocation) -> WorkloadSpec:
    _require_known_fields(call)
    runtime = call.get("runtime", "") or _unnamed_runtime(call)
    identities = {"cni": _plain, "podman": _podman, "kubernetes": _pod}
    if runtime not in identities:
        message = f"runtime: {runtime!r} is not kubernetes, podman or cni"
        raise CniError(Code.BAD_CONFIG, message)
    fields = {
        "id": call.attachment_id,
        "runtime": runtime,
        "pools": call.get("pools", list[str]()),
        "addresses": _fixed_addresses(call),
        "ports": [_port(one) for one in call.get("runtimeConfig.portMappings", list[object]())],
        **identities[runtime](call),
    }
    try:
        return workload_from(fields)
    except AttachError as error:
        raise CniError(Code.BAD_CONFIG, str(error)) from None


def _require_known_fields(call: Invocation) -> None:
    """A misspelt `labels` or `runtime` would put the workload under another policy."""
    for name in call.config:
        # A name with a slash is a runtime's own.
        if name not in _FIELDS + _STANDARD_FIELDS and "/" not in name:
            near = difflib.get_close_matches(name, _FIELDS, n=1)
            cure = f"did you mean {near[0]}?" if near else f"there are {', '.join(_FIELDS)}"
            raise CniError(Code.UNSUPPORTED_FIELD, f"{name!r} is not a field of ours; {cure}")
    if call.get("ipam.type", ""):
        message = "ipam: Ripstop gives out the addresses itself; remove it, or use pools"
        raise CniError(Code.UNSUPPORTED_FIELD, message)


def _unnamed_runtime(call: Invocation) -> str:
    """A pod or a podman container would start without its labels, and so without its policy."""
    if "K8S_POD_NAME" not in call.arguments:
        return "cni"
    if "K8S_POD_NAMESPACE" in call.arguments:
        whose, cure = "a pod", "run `ripstop install cni` again with --kubernetes"
    else:
        whose, cure = "a podman container", "use a network from `ripstop install podman`"
    raise CniError(
        Code.BAD_CONFIG,
        f"this network would ignore the labels of {whose}; {cure}, "
        'or give it "runtime": "cni" if that is meant',
    )


def _plain(call: Invocation) -> dict[str, Any]:
    given = call.get("args.cni.labels", list[object]())
    labels = {field(one, "key", ""): field(one, "value", "") for one in given}
    return {
        "namespace": call.get("namespace", "default"),
        "name": call.container[:_SHORT_ID],
        "labels": labels | call.get("labels", dict[str, str]()),
    }


def _podman(call: Invocation) -> dict[str, Any]:
    identity = Identity(*json.loads(call.variables[CONTAINER_VARIABLE]))
    aliases = field(call.get("runtimeConfig.aliases", dict[str, Any]()), call.get("name", ""), [""])
    fields = identity.as_workload("podman", call.get("namespace", ""), aliases)
    fields["labels"] |= call.get("labels", dict[str, str]())
    return fields


def _pod(call: Invocation) -> dict[str, Any]:
    if call.get("runtimeConfig.portMappings", list[object]()):
        message = "a pod's host ports need the portmap plugin; move the capability there"
        raise CniError(Code.BAD_CONFIG, message)
    arguments = call.arguments
    namespace, name = arguments.get("K8S_POD_NAMESPACE"), arguments.get("K8S_POD_NAME")
    if not (namespace and name):
        raise CniError(Code.BAD_VARIABLE, "CNI_ARGS needs K8S_POD_NAMESPACE and K8S_POD_NAME")
    uid = arguments.get("K8S_POD_UID")
    annotations = {POD_UID: uid} if uid else {}
    return {"namespace": namespace, "name": name, "declared": True, "annotations": annotations}


def _fixed_addresses(call: Invocation) -> list[str]:
    given = (
        call.get("runtimeConfig.ips", list[str]())
        or call.get("args.cni.ips", list[str]())
        or call.arguments.get("IP", "").split(",")
    )
    return [str(text).partition("/")[0] for text in given if text]


def _port(mapping: object) -> dict[str, Any]:
    return {
        "protocol": field(mapping, "protocol", "tcp"),
        "port": field(mapping, "containerPort", 0),
        "host_port": field(mapping, "hostPort", 0),
        "host_address": field(mapping, "hostIP", ""),
    }
