"""A large cluster: namespaces of 20 applications, each with replicas and a policy of its own."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from ipaddress import IPv4Address
from typing import Any

from ripstop.messages.admin_pb2 import Key

APPS_PER_NAMESPACE = 20
Manifest = dict[str, Any]


@dataclass(frozen=True)
class Shape:
    hosts: int
    policies: int
    running_apps: int
    replicas: int

    @property
    def endpoints(self) -> int:
        return self.running_apps * self.replicas


def _manifest(kind: str, name: str, spec: Manifest, **metadata: object) -> Manifest:
    metadata["name"] = name
    return {"apiVersion": "projectcalico.org/v3", "kind": kind, "metadata": metadata, "spec": spec}


def endpoint(shape: Shape, number: int, posing_as: int = 0) -> Manifest:
    """`posing_as` gives it the labels of a neighbouring application."""
    namespace, app = divmod(number // shape.replicas, APPS_PER_NAMESPACE)
    app = (app + posing_as) % APPS_PER_NAMESPACE
    labels = {"app": f"app-{app}", "layer": f"layer-{app % 4}", "track": f"v{number % 2}"}
    spec = {
        "node": f"host-{random.Random(number).randrange(shape.hosts)}",
        "interfaceName": f"cali{number}",
        "ipNetworks": [f"{IPv4Address('100.64.0.1') + number}/32"],
        "profiles": [f"kns.team-{namespace}"],
        "ports": [{"name": "http", "protocol": "TCP", "port": 8080}],
    }
    return _manifest(
        "WorkloadEndpoint", f"w{number}", spec, namespace=f"team-{namespace}", labels=labels
    )


def _rule(action: str, selector: str, *ports: object) -> Manifest:
    source, destination = {"selector": selector}, {"ports": list(ports)}
    return {"action": action, "protocol": "TCP", "source": source, "destination": destination}


def _app_policy(number: int) -> Manifest:
    rng = random.Random(number)
    namespace, app = divmod(number, APPS_PER_NAMESPACE)
    first, second, third = (f"'app-{n}'" for n in rng.sample(range(APPS_PER_NAMESPACE), 3))
    ingress = [
        _rule("Deny", f"app == {first} && track == 'v1'", "1:1023"),
        _rule("Allow", f"app in {{{first}, {second}}}", 8080, "9000:9100"),
        _rule("Allow", f"layer == 'layer-{app % 4}' && app != {third}", 7000),
        _rule("Allow", "all()", 9090),
    ]
    spec = {"selector": f"app == 'app-{app}'", "order": 100, "ingress": ingress}
    return _manifest("NetworkPolicy", f"app-{app}", spec, namespace=f"team-{namespace}")


def job(shape: Shape, number: int) -> list[Manifest]:
    """A short-lived workload, and a policy for it alone."""
    name, namespace = f"job-{number}", f"team-{number % (shape.running_apps // APPS_PER_NAMESPACE)}"
    workload = endpoint(shape, shape.endpoints + number)
    workload["metadata"] = {"name": name, "namespace": namespace, "labels": {"job": name}}
    workload["spec"]["profiles"] = [f"kns.{namespace}"]
    mine = f"job == '{name}'"
    spec = {"selector": mine, "ingress": [_rule("Allow", f"{mine} || app == 'app-0'", 8080)]}
    return [workload, _manifest("NetworkPolicy", name, spec, namespace=namespace)]


def network_set(size: int) -> Manifest:
    nets = [f"{IPv4Address('11.0.0.0') + number * 256}/24" for number in range(size)]
    return _manifest("GlobalNetworkSet", "partners", {"nets": nets})


def key_of(manifest: Manifest) -> Key:
    metadata = manifest["metadata"]
    return Key(kind=manifest["kind"], namespace=metadata["namespace"], name=metadata["name"])


def guard(blocked_port: int) -> Manifest:
    """The policy that governs every endpoint."""
    ingress = [_rule("Deny", "quarantine == 'yes'", blocked_port), {"action": "Pass"}]
    return _manifest("GlobalNetworkPolicy", "guard", {"tier": "security", "ingress": ingress})


def policies(shape: Shape) -> Iterator[Manifest]:
    yield _manifest("Tier", "security", {"order": 10})
    yield guard(1)
    yield from map(_app_policy, range(shape.policies - 1))
