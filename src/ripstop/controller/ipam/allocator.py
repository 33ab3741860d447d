"""Choosing a new workload's addresses."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from ipaddress import ip_address
from itertools import islice

from ripstop.controller.catalog import Catalog
from ripstop.controller.ipam.default_pool import DEFAULT_POOL, DefaultPool
from ripstop.controller.ipam.quarantine import Quarantine
from ripstop.controller.ipam.state import BLOCK_PREFIX, QUARANTINE_PREFIX, IpamState, block_of
from ripstop.controller.replica import Transaction
from ripstop.messages.hosts_pb2 import WorkloadSpec
from ripstop.messages.records_pb2 import BlockRecord
from ripstop.policy import labels
from ripstop.policy.base import Key
from ripstop.policy.inventory import HostEndpoint, IPPool, Namespace, Node
from ripstop.policy.network import Address, Network
from ripstop.protocols.errors import NotYet, Refused

# A spare is no reason to take a new block.
_MIN_FREE_FOR_SPARE = 8


class Reserved(Exception):
    """The request could be met if one of these addresses were not reserved."""

    def __init__(self, addresses: Sequence[Address]) -> None:
        self.addresses = addresses


class Allocator:
    def __init__(
        self, catalog: Catalog, ipam: IpamState, quarantine: Quarantine, default_pool: DefaultPool
    ) -> None:
        self._default_pool = default_pool
        self._catalog = catalog
        self._ipam = ipam
        self._quarantine = quarantine

    def allocate(
        self, txn: Transaction, node: str, workload: WorkloadSpec, key: Key, own: Sequence[Address]
    ) -> list[Address]:
        """One address of each family that has a pool or a fixed address.

        `own` are those that were reserved for the workload.
        """
        pools = self._default_pool.pools(txn)
        addresses = [self._fixed(text, pools, key, own) for text in workload.addresses]
        usable = self._usable(pools, node, workload)
        for version in {pool.cidr.version for pool in usable} - {a.version for a in addresses}:
            family = [pool for pool in usable if pool.cidr.version == version]
            again = (each for each in own if any(each in pool.cidr for pool in family))
            addresses.append(next(again, None) or self._choose(txn, node, family))
        if not addresses:
            raise Refused(
                f"no IPPool serves the namespace {workload.namespace} on {node}; apply one, or "
                "look at the pools' disabled, nodeSelector and namespaceSelector"
            )
        return sorted(addresses, key=lambda address: address.version)

    def require_served(
        self, node: str, workload: WorkloadSpec, addresses: Iterable[Address]
    ) -> None:
        """For addresses that were chosen before the workload's namespace was known."""
        usable = self._usable(list(self._ipam.pools.values()), node, workload)
        for address in addresses:
            if not any(address in pool.cidr for pool in usable):
                raise Refused(
                    f"the pool of {address} does not serve the namespace {workload.namespace}; "
                    "give that namespace a network of its own"
                )

    def spare(self, txn: Transaction, node: str, beside: Sequence[Address]) -> list[Address]:
        """From the end of the blocks that those are in, if all are the host's and have room."""
        spare = []
        for address in beside:
            pool = self._ipam.pool_of(address) or self._pending_pool(txn)
            if pool is None or not pool.automatic:
                return []
            block = block_of(address, pool)
            if self._ipam.blocks.get(block) != node and f"{BLOCK_PREFIX}{block}" not in txn.changes:
                return []
            last = (block[-n] for n in range(1, block.num_addresses))
            unused = (a for a in last if a != address and self._ipam.is_free(a))
            free = list(islice(filter(self._quarantine.is_over, unused), _MIN_FREE_FOR_SPARE))
            if len(free) < _MIN_FREE_FOR_SPARE:
                return []
            spare.append(free[0])
        for address in self._ipam.quarantined.keys() & spare:
            txn.changes[f"{QUARANTINE_PREFIX}{address}"] = None
        return spare

    def _pending_pool(self, txn: Transaction) -> IPPool | None:
        pool = self._catalog.pending(txn).get(DEFAULT_POOL)
        return pool if isinstance(pool, IPPool) else None

    def tunnel_address(
        self, txn: Transaction, node: str, version: int, held: Iterable[Address]
    ) -> Address | None:
        """Keeps the current address while its pool would give it. None if no pool would."""
        on_node = self._node_labels(node)
        pools = [
            pool
            for _, pool in sorted(self._ipam.pools.items())
            if pool.cidr.version == version and not pool.disabled and "Tunnel" in pool.allowed_uses
            if (pool.vxlan_mode, pool.ipip_mode) != ("Never", "Never")
            if pool.automatic and pool.node_selector.matches(on_node)
        ]
        for address in held:
            if any(address in pool.cidr for pool in pools):
                return address
        return self._choose(txn, node, pools) if pools else None

    def _fixed(
        self, text: str, pools: Sequence[IPPool], key: Key, own: Sequence[Address]
    ) -> Address:
        try:
            address = ip_address(text)
        except ValueError:
            raise Refused(f"{text!r} is not an IP address") from None
        if not any(address in pool.cidr and not pool.disabled for pool in pools):
            raise Refused(f"{address} is in no enabled IPPool; `ripstop get ippools` lists them")
        if address in own:
            return address
        if address in self._ipam.reserved:
            raise Reserved([address])
        holders = self._ipam.holders(address)
        if others := [holder for holder in holders if holder.path != key.path]:
            raise Refused(f"{address} is held by {others[0]}; choose another address")
        if not holders and not self._quarantine.is_over(address):
            raise NotYet(f"not every host knows yet that the former holder of {address} is gone")
        return address

    def _usable(self, pools: Sequence[IPPool], node: str, workload: WorkloadSpec) -> list[IPPool]:
        enabled = sorted(
            (pool for pool in pools if not pool.disabled and "Workload" in pool.allowed_uses),
            key=lambda pool: (pool.key == DEFAULT_POOL, pool.key.name),
        )
        if workload.pools:
            known = {name: pool for pool in enabled for name in (pool.key.name, str(pool.cidr))}
            if unknown := [name for name in workload.pools if name not in known]:
                raise Refused(
                    f"{unknown[0]!r} is no enabled IPPool; `ripstop get ippools` lists them"
                )
            return [known[name] for name in workload.pools]
        on_node = self._node_labels(node)
        in_namespace = {
            **self._labels(Key("Namespace", "", workload.namespace)),
            labels.NAMESPACE_NAME: workload.namespace,
        }
        return [
            pool
            for pool in enabled
            if pool.automatic
            and pool.node_selector.matches(on_node)
            and pool.namespace_selector.matches(in_namespace)
        ]

    def _node_labels(self, node: str) -> Mapping[str, str]:
        return self._labels(Key("Node", "", node), Key("HostEndpoint", "", node))

    def _labels(self, *keys: Key) -> Mapping[str, str]:
        for item in map(self._catalog.objects.get, keys):
            if isinstance(item, Node | HostEndpoint | Namespace):
                return item.labels
        return {}

    def _choose(self, txn: Transaction, node: str, pools: Sequence[IPPool]) -> Address:
        """From the host's own blocks, else from a new block, else borrowed from another host's."""
        own = self._ipam.blocks_of(node)
        for pool in pools:
            if address := self._first_free(pool, own):
                return address
            for block in pool.cidr.subnets(new_prefix=pool.block_size):
                if block not in self._ipam.blocks and (address := self._first_free(pool, [block])):
                    record = BlockRecord(node=node)
                    txn.changes[f"{BLOCK_PREFIX}{block}"] = record.SerializeToString()
                    return address
        for pool in pools:
            if address := self._first_free(pool, self._ipam.blocks):
                return address
        names = ", ".join(f"{pool.key.name} ({pool.cidr})" for pool in pools)
        if any(next(self._unassigned(pool, [pool.cidr]), None) for pool in pools):
            raise NotYet(f"the free addresses of {names} are all in quarantine")
        if reserved := [a for a in self._ipam.reserved if any(a in pool.cidr for pool in pools)]:
            raise Reserved(reserved)
        raise Refused(f"no address is left in {names}; apply another IPPool, or end a workload")

    def _first_free(self, pool: IPPool, blocks: Iterable[Network]) -> Address | None:
        """One that was never used if there is any, else the one that has been free longest."""
        quarantined, freed = self._ipam.quarantined, []
        for address in self._unassigned(pool, blocks):
            if address not in quarantined:
                return address
            freed.append(address)
        freed.sort(key=lambda address: quarantined[address].revision)
        return next(filter(self._quarantine.is_over, freed), None)

    def _unassigned(self, pool: IPPool, blocks: Iterable[Network]) -> Iterator[Address]:
        for block in blocks:
            if block.network_address in pool.cidr:
                for address in block:
                    # Some programs take the first address of a network for no address at all.
                    is_first = address == pool.cidr.network_address and pool.cidr.num_addresses > 1
                    if not is_first and self._ipam.is_free(address):
                        yield address
