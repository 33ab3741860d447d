"""A lab's hosts, filtered by real Felix with its own dataplane instead of by our agents."""

import copy
import subprocess
import time
from contextlib import ExitStack, contextmanager

from ripstop.policy.inventory import HostEndpoint, Workload
from tests.support.etcd import Etcd
from tests.support.felix import Felix, resource

_TIMEOUT = 120
_REPORTS = "/calico/felix/"


def as_stored(documents, plan):
    """The documents as Calico's client would write them, with the workloads placed by the plan."""
    placed = {workload.name: workload for workload in plan.workloads}
    for document in documents:
        body = copy.deepcopy(document.body)
        metadata, spec = body["metadata"], body["spec"]
        if isinstance(document.object, Workload):
            name, workload = document.key.name, placed[document.key.path]
            spec |= {"orchestrator": "lab", "workload": name, "endpoint": "eth0"}
            spec |= {"interfaceName": workload.interface, "mac": workload.mac}
            parts = (workload.host, "lab", name, "eth0")
            metadata["name"] = "-".join(part.replace("-", "--") for part in parts)
            metadata["labels"]["projectcalico.org/namespace"] = document.key.namespace
        elif body["kind"].endswith("NetworkPolicy") and "types" not in spec:
            spec["types"] = [way.title() for way in ("ingress", "egress") if spec.get(way)]
        yield body
    # In a Kubernetes cluster, Calico's controllers keep one of these for each namespace.
    for namespace in {document.key.namespace for document in documents} - {""}:
        labels = {"pcns.projectcalico.org/name": namespace}
        yield resource("Profile", f"kns.{namespace}", {"labelsToApply": labels})


class FelixHosts:
    """Each host has an etcd of its own, so that no link to a store needs to be allowed."""

    def __init__(self, network, directory, stack, settings):
        self._network = network
        self._felixes = {}
        for name, namespace in network.hosts.items():
            (directory / name).mkdir()
            with namespace.entered():
                etcd = stack.enter_context(
                    Etcd(directory / name, options=["--election-timeout=500"])
                )
                self._felixes[name] = Felix(
                    etcd, directory / name, driver=None, FelixHostname=name, **settings
                )

    @contextmanager
    def enforcing(self, documents):
        stored = list(as_stored(documents, self._network.plan))
        with ExitStack() as stack:
            for name, felix in self._felixes.items():
                with self._network.hosts[name].entered():
                    felix.write(*stored)
                    stack.callback(self._clear, name, stored)
                    stack.enter_context(felix)
            for name in self._felixes:
                endpoints = (one.object for one in documents)
                own = [
                    e
                    for e in endpoints
                    if isinstance(e, Workload | HostEndpoint) and e.node == name
                ]
                self._await_endpoints(name, len(own))
            yield

    def _await_endpoints(self, name, count):
        felix, deadline = self._felixes[name], time.monotonic() + _TIMEOUT
        with self._network.hosts[name].entered():
            while list(felix.statuses().values()) != ["up"] * count:
                running = felix.process.poll() is None and time.monotonic() < deadline
                assert running, f"{felix.statuses()}\n{felix.log.read_text()[-3000:]}"
                time.sleep(0.05)

    def _clear(self, name, stored):
        felix = self._felixes[name]
        with self._network.hosts[name].entered():
            felix.delete(*stored)
            for key in felix.etcd.get_prefix(_REPORTS):
                felix.etcd.delete(key)
            # In its nftables mode, Felix can panic on clearing what an earlier run has left.
            for family in ("ip", "ip6"):
                table = f"table {family} calico"
                subprocess.run(["nft", f"add {table}; delete {table}"], check=True)
