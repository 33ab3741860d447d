"""The pool that is made when the first workload needs an address and no pool was applied."""

from collections.abc import Iterator
from ipaddress import IPv4Network

from ripstop.controller.catalog import Catalog, Parsed
from ripstop.controller.ipam.state import IpamState
from ripstop.controller.replica import Transaction
from ripstop.manifests import Document
from ripstop.policy.base import Key
from ripstop.policy.inventory import IPPool, Node
from ripstop.protocols.errors import NotYet, Refused

DEFAULT_POOL = Key("IPPool", "", "ripstop-default")

_USUAL_CIDR = IPv4Network("10.146.0.0/16")
_BLOCK_SIZE = 26
_OWNER = "controller"


class DefaultPool:
    def __init__(self, catalog: Catalog, ipam: IpamState) -> None:
        self._catalog = catalog
        self.awaits_kubernetes = False
        self.cluster_cidr: IPv4Network | None = None
        self.is_whole_range = True
        """Else `cluster_cidr` is only as much of it as the nodes have been given so far."""
        self._pools = ipam.pools

    @property
    def is_needed(self) -> bool:
        return not self._pools

    @property
    def may_grow(self) -> bool:
        is_alone = self._pools.keys() == {DEFAULT_POOL}
        is_untouched = is_alone and DEFAULT_POOL in self._catalog.owned_by(_OWNER)
        return is_untouched and not self.is_whole_range

    def pools(self, txn: Transaction) -> list[IPPool]:
        """All there are, after making the default one, or widening it to new nodes' ranges."""
        if self.is_needed:
            return [self._create(txn)]
        if self.may_grow and (cidr := self.cluster_cidr):
            pool = self._pools[DEFAULT_POOL]
            if cidr != pool.cidr and _is_within(pool, cidr) and not self._node_in(cidr):
                return [self._put(txn, cidr, pool.block_size)]
        return list(self._pools.values())

    def _create(self, txn: Transaction) -> IPPool:
        if self.awaits_kubernetes:
            raise NotYet("there is no IPPool, and Kubernetes has not told its range for pods")
        cidr = self.cluster_cidr or _USUAL_CIDR
        if self.cluster_cidr and (node := self._node_in(cidr)):
            raise Refused(
                f"the cluster's range for pods, {cidr}, holds an address of {node}; "
                "apply an IPPool for a part of it that your network does not use"
            )
        return self._put(txn, cidr, max(cidr.prefixlen, _BLOCK_SIZE))

    def _put(self, txn: Transaction, cidr: IPv4Network, block_size: int) -> IPPool:
        spec = {"cidr": str(cidr), "natOutgoing": True, "vxlanMode": "CrossSubnet"}
        if block_size != _BLOCK_SIZE:
            spec["blockSize"] = block_size
        body = {"apiVersion": "projectcalico.org/v3", "kind": DEFAULT_POOL.kind, "spec": spec}
        body["metadata"] = {"name": DEFAULT_POOL.name}
        parsed = Parsed.from_document(Document.from_dict(body, "(built in)"))
        self._catalog.put(txn, parsed, owner=_OWNER)
        assert isinstance(parsed.object, IPPool)
        return parsed.object

    def _node_in(self, cidr: IPv4Network) -> Key | None:
        nodes = (each for each in self._catalog.of_kinds("Node") if isinstance(each, Node))
        return next((node.key for node in nodes if any(a in cidr for a in node.addresses)), None)

    def problems(self) -> Iterator[str]:
        """A pool is never moved: its workloads would lose their addresses."""
        cidr = self.cluster_cidr
        if cidr is None:
            return
        for pool in self._pools.values():
            is_used = pool.cidr.version == 4 and "Workload" in pool.allowed_uses
            fits = _is_within(pool, cidr) if self.is_whole_range else cidr.overlaps(pool.cidr)
            if is_used and not pool.disabled and not fits:
                yield (
                    f"{pool.key} ({pool.cidr}) reaches outside the cluster's range for pods, so "
                    f"kube-proxy may masquerade their traffic to Services; apply an IPPool for "
                    f"{cidr}, set `disabled: true` on this one, and recreate its pods"
                )


def _is_within(pool: IPPool, cidr: IPv4Network) -> bool:
    return isinstance(pool.cidr, IPv4Network) and pool.cidr.subnet_of(cidr)
