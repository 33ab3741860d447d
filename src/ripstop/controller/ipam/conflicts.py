"""Refuses an edit that overlaps pools, deletes a pool in use, or assigns an address twice."""

from collections.abc import Iterator

from ripstop.controller.edits import Edit
from ripstop.controller.ipam.state import IpamState, addresses_of
from ripstop.policy.base import Key, Object
from ripstop.policy.inventory import IPPool
from ripstop.policy.network import LINK_LOCAL, Address, Network


def address_conflicts(ipam: IpamState, edit: Edit) -> Iterator[str]:
    keys = sorted({*ipam.pools, *(key for key in edit.changes if key.kind == "IPPool")})
    pools = [pool for pool in map(edit.lookup, keys) if isinstance(pool, IPPool)]
    yield from _overlapping_pools(edit, pools)
    yield from _abandoned_addresses(ipam, edit, pools)
    yield from _shared_addresses(ipam, edit, pools)


def _overlapping_pools(edit: Edit, pools: list[IPPool]) -> Iterator[str]:
    for pool in (pool for pool in pools if pool.key in edit.changes):
        # Not a rule of the manifests: a stored pool must still be read, to be disabled.
        if _overlap(pool.cidr, local := LINK_LOCAL[pool.cidr.version]) and not pool.disabled:
            yield (
                f"{pool.origin}: spec.cidr: {pool.cidr} overlaps the link-local range {local}, "
                "which is not routed; choose a private range"
            )
        for other in pools:
            if _overlap(pool.cidr, other.cidr) and other is not pool:
                yield (
                    f"{pool.origin}: spec.cidr: {pool.cidr} overlaps {other.key} ({other.cidr}); "
                    "choose a range of its own"
                )


def _overlap(one: Network, other: Network) -> bool:
    return other.network_address in one or one.network_address in other


def _abandoned_addresses(ipam: IpamState, edit: Edit, pools: list[IPPool]) -> Iterator[str]:
    for old in (pool for key, pool in ipam.pools.items() if key in edit.changes):
        for address in ipam.in_use(old.cidr):
            # A host finds itself another tunnel address.
            holders = [key for key in _holders_after(ipam, edit, address) if key.kind != "Tunnel"]
            if holders and not any(address in pool.cidr for pool in pools):
                yield (
                    f"{old.key} still gives {address} to {holders[0]}; set `disabled: true` on "
                    "the pool, and remove it once its workloads have ended"
                )
                break


def _shared_addresses(ipam: IpamState, edit: Edit, pools: list[IPPool]) -> Iterator[str]:
    claimed: dict[Address, Key] = {}
    changed: list[Object] = [parsed.object for parsed in edit.changes.values() if parsed]
    for item in changed:
        for address in addresses_of(item):
            if not any(address in pool.cidr for pool in pools):
                continue
            holders = [claimed.setdefault(address, item.key), *_holders_after(ipam, edit, address)]
            # An Attachment has its workload's name, and may repeat its address.
            if others := [key for key in holders if key.path != item.key.path]:
                yield f"{item.origin}: {address} is held by {others[0]}; choose another address"


def _holders_after(ipam: IpamState, edit: Edit, address: Address) -> list[Key]:
    return [key for key in ipam.holders(address) if address in addresses_of(edit.lookup(key))]
