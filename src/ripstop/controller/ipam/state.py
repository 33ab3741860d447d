"""Pools, blocks and the addresses in use, as the store has them.

An address is in use exactly while a stored endpoint or a reservation names it.
"""

from collections.abc import Collection, Iterable, Iterator
from ipaddress import ip_address, ip_network

from ripstop.calc.shares import Broadcast
from ripstop.controller.catalog import Catalog, ObjectChanges
from ripstop.controller.store import Batch
from ripstop.messages import dataplane_pb2 as pb
from ripstop.messages.names import FREED
from ripstop.messages.records_pb2 import BlockRecord, QuarantineRecord
from ripstop.plumbing.boot_clock import boot_ms
from ripstop.policy.base import Key, Object
from ripstop.policy.entities import tunnel_key
from ripstop.policy.inventory import Attachment, IPPool, Tunnel, Workload
from ripstop.policy.network import Address, Network, host_network

BLOCK_PREFIX = "blocks/"
QUARANTINE_PREFIX = "quarantine/"


def addresses_of(item: Object | None) -> tuple[Address, ...]:
    if isinstance(item, Workload):
        return () if item.host_network or item.finished else item.addresses
    return item.addresses if isinstance(item, Attachment | Tunnel) else ()


def block_of(address: Address, pool: IPPool) -> Network:
    bits = address.max_prefixlen - pool.block_size
    return type(pool.cidr)((int(address) >> bits << bits, pool.block_size))


class IpamState:
    """Also broadcasts a route for each block, and for each address outside its host's blocks."""

    def __init__(self, catalog: Catalog, broadcast: Broadcast) -> None:
        self._objects = catalog.objects
        self._broadcast = broadcast
        self.pools: dict[Key, IPPool] = {}
        self.blocks: dict[Network, str] = {}
        self.quarantined: dict[Address, QuarantineRecord] = {}
        self.quarantined_ms: dict[Address, int] = {}
        """When this controller learnt of it, by the boot clock."""
        self.reserved: dict[Address, str] = {}
        """For which host."""
        self._holders: dict[Address, tuple[Key, ...]] = {}
        self._held: dict[Key, tuple[Address, ...]] = {}
        self._stale_routes: set[Address] = set()
        self._blocks_by_node: dict[str, set[Network]] = {}
        catalog.add_listener(self._on_objects)

    def pool_of(self, address: Address) -> IPPool | None:
        return next((pool for pool in self.pools.values() if address in pool.cidr), None)

    def holders(self, address: Address) -> tuple[Key, ...]:
        return self._holders.get(address, ())

    def is_free(self, address: Address) -> bool:
        return address not in self._holders and address not in self.reserved

    def set_reserved(self, address: Address, node: str) -> None:
        self.reserved.pop(address, None)
        if node:
            self.reserved[address] = node
        self._stale_routes.add(address)

    def in_use(self, network: Network) -> Iterator[Address]:
        return _within(network, self._holders)

    def blocks_of(self, node: str) -> list[Network]:
        blocks = self._blocks_by_node.get(node, ())
        return sorted(blocks, key=lambda block: (block.version, int(block.network_address)))

    def _on_objects(self, revision: int, changes: ObjectChanges) -> None:
        # Only an address in a pool has a route.
        has_routes = self.pools or any(key.kind == "IPPool" for key in changes)
        for key, item in changes.items():
            addresses = addresses_of(item)
            if has_routes:
                self._stale_routes.update(self._held.get(key, ()), addresses)
            self._hold(key, addresses)
            if key.kind == "IPPool":
                self.pools.pop(key, None)
                if isinstance(item, IPPool):
                    self.pools[key] = item
                self._stale_routes.update(self._holders, self.reserved)

    def _hold(self, key: Key, addresses: tuple[Address, ...]) -> None:
        for address in self._held.pop(key, ()):
            if others := tuple(k for k in self._holders.pop(address, ()) if k != key):
                self._holders[address] = others
        for address in addresses:
            self._holders[address] = (*self.holders(address), key)
        if addresses:
            self._held[key] = addresses

    def on_batch(self, batch: Batch, *, reloaded: bool) -> None:
        for key, value in batch.changes.items():
            if key.startswith(BLOCK_PREFIX):
                node = "" if value is None else BlockRecord.FromString(value).node
                self._set_block(ip_network(key.removeprefix(BLOCK_PREFIX)), node)
            elif key.startswith(QUARANTINE_PREFIX):
                address = ip_address(key.removeprefix(QUARANTINE_PREFIX))
                self.quarantined.pop(address, None)
                self.quarantined_ms.pop(address, None)
                if value is not None:
                    self.quarantined[address] = QuarantineRecord.FromString(value)
                    self.quarantined_ms[address] = boot_ms()
                self._broadcast.put(key, None if value is None else _freed(address))
        self._update_routes(self._stale_routes)
        self._stale_routes.clear()

    def _set_block(self, block: Network, node: str) -> None:
        if former := self.blocks.pop(block, ""):
            self._blocks_by_node[former].remove(block)
        if node:
            self.blocks[block] = node
            self._blocks_by_node.setdefault(node, set()).add(block)
        if block.num_addresses > 1:
            self._broadcast.put(block, _route(block, node))
        self._stale_routes.update(block if block.num_addresses == 1 else self.in_use(block))
        self._stale_routes.update(_within(block, self.reserved))

    def _update_routes(self, addresses: Iterable[Address]) -> None:
        for address in addresses:
            node, pool = self.node_of(address), self.pool_of(address)
            block = block_of(address, pool) if pool else None
            is_tunnel = tunnel_key(node) in self.holders(address)
            is_wide = block and block.prefixlen < address.max_prefixlen
            is_covered = block and is_wide and self.blocks.get(block) == node
            is_routed = block and (is_tunnel or not is_covered)
            route = _route(host_network(address), node, is_tunnel) if is_routed else None
            self._broadcast.put(address, route)

    def node_of(self, address: Address) -> str:
        """The host where the address is plugged in, if any. An Attachment takes precedence."""
        for key in sorted(self.holders(address), key=lambda key: (key.kind != "Attachment", key)):
            item = self._objects[key]
            if isinstance(item, Tunnel):
                return key.name
            if isinstance(item, Workload | Attachment) and item.interface_name:
                return item.node
        return self.reserved.get(address, "")


def _within(network: Network, addresses: Collection[Address]) -> Iterator[Address]:
    if network.num_addresses < len(addresses):
        return (address for address in network if address in addresses)
    return (address for address in addresses if address in network)


def _freed(address: Address) -> pb.ToDataplane:
    """Has every host forget the address's connections, which the quarantine waits for."""
    update = pb.IPSetUpdate(id=f"{FREED}{address}", members=[str(address)])
    return pb.ToDataplane(ipset_update=update)


def _route(network: Network, node: str, is_tunnel: bool = False) -> pb.ToDataplane | None:
    if not node:
        return None
    route = pb.RouteUpdate(dst=str(network), dst_node_name=node, is_tunnel_address=is_tunnel)
    return pb.ToDataplane(route_update=route)
