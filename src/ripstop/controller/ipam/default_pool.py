"""The pool that is made when the first workload needs an address and no pool was applied."""

from collections.abc import Iterator
from ipaddress import IPv4Network

from ripstop.controller.catalog import Catalog, ObjectChanges, Parsed
from ripstop.controller.replica import Transaction
from ripstop.manifests import Document
from ripstop.policy.base import Key
from ripstop.policy.inventory import IPPool, Node
from ripstop.protocols.errors import NotYet, Refused

DEFAULT_POOL = Key("IPPool", "", "ripstop-default")

_USUAL_CIDR = IPv4Network("10.146.0.0/16")
_BLOCK_SIZE = 26


class DefaultPool:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.awaits_kubernetes = False
        self.cluster_cidr: IPv4Network | None = None
        self._pools: dict[Key, IPPool] = {}
        catalog.add_listener(self._on_objects)

    def _on_objects(self, revision: int, changes: ObjectChanges) -> None:
        for key, item in changes.items():
            if isinstance(item, IPPool):
                self._pools[key] = item
            else:
                self._pools.pop(key, None)

    @property
    def is_needed(self) -> bool:
        return not self._pools

    def create(self, txn: Transaction) -> IPPool:
        if self.awaits_kubernetes:
            raise NotYet("there is no IPPool, and Kubernetes has not told its range for pods")
        cidr = self.cluster_cidr or _USUAL_CIDR
        if self.cluster_cidr:
            self._require_no_node_in(cidr)
        spec = {"cidr": str(cidr), "natOutgoing": True, "vxlanMode": "CrossSubnet"}
        if cidr.prefixlen > _BLOCK_SIZE:
            spec["blockSize"] = cidr.prefixlen
        body = {"apiVersion": "projectcalico.org/v3", "kind": DEFAULT_POOL.kind, "spec": spec}
        body["metadata"] = {"name": DEFAULT_POOL.name}
        parsed = Parsed.from_document(Document.from_dict(body, "(built in)"))
        self._catalog.put(txn, parsed, owner="controller")
        assert isinstance(parsed.object, IPPool)
        return parsed.object

    def _require_no_node_in(self, cidr: IPv4Network) -> None:
        for node in self._catalog.objects.values():
            if isinstance(node, Node) and any(address in cidr for address in node.addresses):
                raise Refused(
                    f"the cluster's range for pods, {cidr}, holds an address of {node.key}; "
                    "apply an IPPool for a part of it that your network does not use"
                )

    def problems(self) -> Iterator[str]:
        """A pool is never moved: its workloads would lose their addresses."""
        pool, cidr = self._pools.get(DEFAULT_POOL), self.cluster_cidr
        if pool and cidr and not any(cidr.overlaps(each.cidr) for each in self._pools.values()):
            yield (
                f"{pool.key} ({pool.cidr}) lies outside the cluster's range for pods, so "
                f"kube-proxy may masquerade their traffic to Services; apply an IPPool for {cidr}, "
                "and recreate the pods"
            )
