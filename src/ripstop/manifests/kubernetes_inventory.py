"""Kubernetes' other objects, read for labels, ports and addresses. The rest is ignored."""

from contextlib import suppress
from ipaddress import ip_address

from ripstop.manifests import values
from ripstop.manifests.fields import Field
from ripstop.policy.base import Key
from ripstop.policy.inventory import (
    Backends,
    Namespace,
    Node,
    Service,
    ServiceAccount,
    ServicePort,
    Workload,
)
from ripstop.policy.labels import KUBERNETES, NO_LABELS, Labels, of_ordinal
from ripstop.policy.network import MAX_PORT, NamedPort
from ripstop.policy.profiles import namespace_profile, service_account_profile

MAX_ORDINALS = 1000
_POD_ADDRESS = "cni.projectcalico.org/podIP"


def workload(key: Key, document: Field) -> Workload | None:
    if key.kind == "Rollout" and document["spec"]["workloadRef"]:
        return None  # Its pods are those of the Deployment that it names.
    pod = document
    if key.kind == "CronJob":
        pod = pod["spec"]["jobTemplate"]
    if key.kind != "Pod":
        pod = pod["spec"]["template"].required("{metadata: {labels: {app: web}}}")
    spec = pod.fold_case("metadata", "spec")["spec"]
    account = values.name(spec["serviceAccountName"]) or values.name(spec["serviceAccount"])
    account = account or "default"
    status = document["status"] if key.kind == "Pod" else pod["status"]
    addresses = [status["podIP"], *(item["ip"] for item in status["podIPs"].items())]
    written = values.labels(pod["metadata"].fold_case("labels")["labels"])
    numbers = ordinals(document["spec"]) if key.kind == "StatefulSet" else range(0)
    own = of_ordinal(key.name, numbers.start) if numbers else {}
    return Workload(
        key,
        Labels(_added_labels(key, document) | written | own),
        values.addresses([field for field in addresses if field.text()]),
        named_ports(spec),
        (namespace_profile(key.namespace), service_account_profile(key.namespace, account)),
        service_account=account,
        orchestrator=KUBERNETES,
        node=values.name(spec["nodeName"]),
        host_network=spec["hostNetwork"].boolean(),
        finished=status["phase"].text() in ("Succeeded", "Failed") or _is_torn_down(pod),
        ordinals=numbers,
        origin=document.origin,
    )


def ordinals(spec: Field) -> range:
    """A count may be a placeholder, or 0 until something scales it up. Then there is one pod."""
    first, count = (
        int(text) if (text := _digits(field)) else 0
        for field in (spec["ordinals"]["start"], spec["replicas"])
    )
    return range(first, first + min(count or 1, MAX_ORDINALS))


def _digits(field: Field) -> str:
    text = str(field.node.value) if field.node else ""
    return text if text.isascii() and text.isdigit() and len(text) < 10 else ""


def _added_labels(key: Key, document: Field) -> dict[str, str]:
    """Those that the controller gives all its pods, and whose values the file decides."""
    if key.kind == "DeploymentConfig":
        return {"deploymentconfig": key.name}
    is_named_job = key.kind == "Job" and not document["metadata"]["generateName"]
    if is_named_job and not document["spec"]["manualSelector"].boolean():
        return {"job-name": key.name, "batch.kubernetes.io/job-name": key.name}
    return {}


def _is_torn_down(pod: Field) -> bool:
    """Calico's CNI plugin empties this annotation when it has released the address."""
    metadata = pod["metadata"]
    if not metadata["deletionTimestamp"]:
        return False
    address = metadata["annotations"][_POD_ADDRESS]
    return bool(address) and not address.text()


def named_ports(spec: Field) -> tuple[NamedPort, ...]:
    containers = _items(spec["containers"]) + _items(spec["initContainers"])
    return tuple(
        NamedPort(name, values.port_protocol(port["protocol"]), number)
        for container in containers
        for port in _items(container["ports"])
        if (name := port["name"].text()) and (number := port["containerPort"].integer(0, MAX_PORT))
    )


def _items(field: Field) -> list[Field]:
    """Some exporters write an empty list as {}."""
    return [] if field.node and field.node.value == {} else field.items()


def namespace(key: Key, document: Field) -> Namespace:
    values.namespace(document["metadata"]["name"])
    return Namespace(key, values.labels(document["metadata"]["labels"]), origin=document.origin)


def service_account(key: Key, document: Field) -> ServiceAccount:
    labels = values.labels(document["metadata"]["labels"])
    return ServiceAccount(key, labels, origin=document.origin)


def node(key: Key, document: Field) -> Node:
    listed = _items(document["status"]["addresses"])
    addresses = [
        item["address"]
        for kind in ("InternalIP", "ExternalIP")
        for item in listed
        if item["type"].text() == kind
    ]
    labels = values.labels(document["metadata"]["labels"])
    return Node(key, labels, values.addresses(addresses), origin=document.origin)


def service(key: Key, document: Field) -> Service:
    spec = document["spec"]
    ports = []
    for port in _items(spec["ports"]):
        has_target = port["targetPort"].scalar() not in (None, "", "0")
        target = port["targetPort"] if has_target else port["port"].required("80")
        protocol = values.port_protocol(port["protocol"])
        own = int(_digits(port["port"]) or 0), port["name"].text()
        ports.append(ServicePort(protocol, values.port_or_name(target), *own))
    is_alias = spec["type"].text() == "ExternalName"
    selector = NO_LABELS if is_alias else values.selected_labels(spec["selector"])
    texts = [field.text() for field in (spec["clusterIP"], *_items(spec["clusterIPs"]))]
    addresses = []
    for text in dict.fromkeys(texts):
        with suppress(ValueError):  # `None`, or a placeholder
            addresses.append(ip_address(text))
    alias = spec["externalName"].text() if is_alias else ""
    return Service(
        key,
        selector,
        tuple(ports),
        tuple(addresses),
        "None" in texts,
        alias,
        origin=document.origin,
    )


def endpoint_slice(key: Key, document: Field) -> Backends:
    owner = document["metadata"]["labels"]["kubernetes.io/service-name"].text()
    endpoints = [] if document["addressType"].text() == "FQDN" else _items(document["endpoints"])
    addresses = [address for endpoint in endpoints for address in _items(endpoint["addresses"])]
    return _backends(key, document, owner, addresses, _items(document["ports"]))


def endpoints(key: Key, document: Field) -> Backends:
    subsets = _items(document["subsets"])
    addresses = [
        item["ip"]
        for subset in subsets
        for item in _items(subset["addresses"]) + _items(subset["notReadyAddresses"])
    ]
    ports = [port for subset in subsets for port in _items(subset["ports"])]
    return _backends(key, document, key.name, addresses, ports)


def _backends(
    key: Key, document: Field, owner: str, addresses: list[Field], ports: list[Field]
) -> Backends:
    named = tuple(
        NamedPort(port["name"].text(), values.port_protocol(port["protocol"]), number)
        for port in ports
        if (number := values.port(port["port"]))
    )
    numbered = tuple(dict.fromkeys((each.protocol, each.port) for each in named))
    listed = values.addresses(addresses)
    return Backends(key, owner, listed, numbered, named, origin=document.origin)
