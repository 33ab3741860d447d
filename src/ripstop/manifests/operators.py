"""The pods that common operators make of their custom resources."""

from typing import NamedTuple

from ripstop.manifests import values
from ripstop.manifests.fields import Field
from ripstop.manifests.kubernetes_inventory import named_ports, ordinals
from ripstop.policy.base import Key
from ripstop.policy.inventory import Workload
from ripstop.policy.labels import KUBERNETES, Labels, of_ordinal
from ripstop.policy.network import TCP, UDP, NamedPort
from ripstop.policy.profiles import namespace_profile, service_account_profile

_APP = "app.kubernetes.io/"
_RELOADER = NamedPort("reloader-web", TCP, 8080)


class _Component(NamedTuple):
    app: str
    prefix: str
    """Of its StatefulSet's name."""
    name_labels: tuple[str, ...]
    """Those whose value is the resource's name."""
    web_port: int
    ports: tuple[NamedPort, ...] = ()


_SHARDED = "operator.prometheus.io/name"
_MESH = NamedPort("mesh-tcp", TCP, 9094), NamedPort("mesh-udp", UDP, 9094)
_GRPC = NamedPort("grpc", TCP, 10901)
_COMPONENTS = {
    "Prometheus": _Component("prometheus", "prometheus", ("prometheus", _SHARDED), 9090),
    "PrometheusAgent": _Component("prometheus-agent", "prom-agent", (_SHARDED,), 9090),
    "Alertmanager": _Component("alertmanager", "alertmanager", ("alertmanager",), 9093, _MESH),
    "ThanosRuler": _Component("thanos-ruler", "thanos-ruler", ("thanos-ruler",), 10902, (_GRPC,)),
}


def monitoring(key: Key, document: Field) -> Workload:
    """The Prometheus operator's kinds. Of several shards, this is the first."""
    spec, component = document["spec"], _COMPONENTS[key.kind]
    name, numbers = f"{component.prefix}-{key.name}", ordinals(spec)
    own = dict.fromkeys((*component.name_labels, f"{_APP}instance"), key.name)
    own |= {f"{_APP}name": component.app, f"{_APP}managed-by": "prometheus-operator"}
    own |= {"operator.prometheus.io/shard": "0"} if _SHARDED in own else {}
    ports = [*component.ports, *named_ports(spec)]
    if not spec["listenLocal"].boolean():
        ports += NamedPort(spec["portName"].text() or "web", TCP, component.web_port), _RELOADER
    if spec["thanos"]:
        ports += _GRPC, NamedPort("http", TCP, 10902)
    written = values.labels(spec["podMetadata"]["labels"])
    account = values.name(spec["serviceAccountName"]) or "default"
    return Workload(
        key,
        Labels(written | own | of_ordinal(name, numbers.start)),
        ports=tuple(ports),
        profiles=_profiles(key, account),
        service_account=account,
        orchestrator=KUBERNETES,
        host_network=spec["hostNetwork"].boolean(),
        ordinals=numbers,
        known_as=name,
        origin=document.origin,
    )


def postgres(key: Key, document: Field) -> Workload:
    """CloudNativePG's Cluster. Which pod is the primary changes, so none has a role here."""
    written = values.labels(document["spec"]["inheritedMetadata"]["labels"])
    ports = {"postgresql": 5432, "metrics": 9187, "status": 8000}
    return Workload(
        key,
        Labels(written | {"cnpg.io/cluster": key.name, "cnpg.io/podRole": "instance"}),
        ports=tuple(NamedPort(name, TCP, number) for name, number in ports.items()),
        profiles=_profiles(key, key.name),
        service_account=key.name,
        orchestrator=KUBERNETES,
        origin=document.origin,
    )


def _profiles(key: Key, account: str) -> tuple[str, str]:
    return namespace_profile(key.namespace), service_account_profile(key.namespace, account)
