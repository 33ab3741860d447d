"""A Service as a destination. Policy sees a packet only after it was sent on to a backend."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from ipaddress import ip_address

from ripstop.policy.base import Key
from ripstop.policy.cluster import Cluster
from ripstop.policy.directory import UnknownEnd
from ripstop.policy.flow import End
from ripstop.policy.inventory import Backends, Service, ServicePort, Workload
from ripstop.policy.network import protocol_name
from ripstop.policy.possible import PossiblePod
from ripstop.policy.spelling import did_you_mean

_DNS_NAME = re.compile(r"(?:([\w-]+)\.)?([\w-]+)\.([\w-]+)\.svc(?:\.cluster\.local)?\.?")


def find_service(cluster: Cluster, text: str) -> Service | None:
    """By DNS name, ClusterIP or `service:NAMESPACE/NAME`, which needs no prefix if it is unique.

    Raises `UnknownEnd` for a name that can only be a Service's.
    """
    name = text.strip().lower()
    with suppress(ValueError):
        return cluster.services_at.get(ip_address(name))
    if name in cluster.workloads or f"default/{name}" in cluster.workloads:
        return None
    namespace, _, own = name.removeprefix("service:").rpartition("/")
    if match := _DNS_NAME.fullmatch(name):
        own, namespace = match[2], match[3]
    elif not namespace and name.count(".") == 1:
        own, namespace = name.split(".")
    key = Key("Service", namespace or "default", own)
    if isinstance(service := cluster.objects.get(key), Service):
        if match and match[1]:
            return _of_one_pod(cluster, service, match[1])
        return service
    if match or name.startswith("service:"):
        known = (each.path for each in cluster.objects if each.kind == "Service")
        hint = did_you_mean(key.path, list(known)) or "add its file, or name its workload"
        raise UnknownEnd(f"there is no {key} in these manifests; {hint}")
    return None


def _of_one_pod(cluster: Cluster, service: Service, pod: str) -> Service:
    """`db-0.db.shop.svc` is the address of that pod."""
    cluster.end(f"{service.key.namespace}/{pod}")
    return replace(service, is_headless=True, alias=f"{service.key.namespace}/{pod}")


def backends(cluster: Cluster, service: Service, protocol: int, port: str) -> list[tuple[End, str]]:
    """Each with the port, still as text, at which the traffic arrives. Raises ValueError."""
    if service.alias:
        return [(cluster.end(service.alias), port)]
    ports = [each for each in service.ports if each.protocol == protocol]
    used = next((each for each in ports if port in (str(each.port), each.name or None)), None)
    if used is None and not service.is_headless:
        offered = ", ".join(f"{protocol_name(each.protocol)}/{each.port}" for each in service.ports)
        raise ValueError(
            f"{service.key} has no port {protocol_name(protocol)}/{port}, only "
            f"{offered or 'none'}; ask about one of those, or about its workload"
        )
    # A headless Service's name gives the pods' own addresses, so no port is changed.
    if used is None or (service.is_headless and port != used.name):
        used = ServicePort(protocol, port)
    if found := list(_selected(cluster, service, used)) or list(_listed(cluster, service, used)):
        return found
    if service.selector and not selected_by(cluster, service) and str(used.target).isdigit():
        pod = PossiblePod(service.key.namespace, service.selector)
        return [(pod.end(cluster.objects.get), str(used.target))]
    raise ValueError(
        f"{service.key} has no backend for this port in these manifests; add its files"
    )


def selected_by(cluster: Cluster, service: Service) -> list[tuple[End, Workload]]:
    wanted = service.selector.items()
    return [
        (end, workload)
        for end, workload in cluster.directory.by_namespace.get(service.key.namespace, ())
        if wanted and wanted <= workload.labels.items()
    ]


def target_port(workload: Workload, port: ServicePort) -> int | None:
    if isinstance(port.target, int):
        return port.target
    named = (each.port for each in workload.ports if each[:2] == (port.target, port.protocol))
    return next(named, None)


def _selected(cluster: Cluster, service: Service, port: ServicePort) -> Iterator[tuple[End, str]]:
    for end, workload in selected_by(cluster, service):
        if not port.port:
            yield end, str(port.target)
        elif number := target_port(workload, port):
            yield end, str(number)


def _listed(cluster: Cluster, service: Service, port: ServicePort) -> Iterator[tuple[End, str]]:
    for item in cluster.objects.values():
        if isinstance(item, Backends) and (item.key.namespace, item.service) == service.key[1:]:
            named = (each.port for each in item.named if each[:2] == (port.name, port.protocol))
            if number := next(named, None) if port.port else port.target:
                yield from ((cluster.end(str(each)), str(number)) for each in item.addresses)
