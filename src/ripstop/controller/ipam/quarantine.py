"""Delays the reuse of a freed address, so that a new workload cannot inherit the old one's access.

Until a host applies the revision that freed an address, its IP sets still list it. So that revision
also stores a quarantine record. The quarantine ends when every live host, and the host that had
the address, has applied the revision, or after QUARANTINE_SECONDS. An address that was freed
during a trial also waits for the trial's end, since a host that undoes it restores its old sets.
One that was reserved waits for its host with no time limit, since that may be using it.
"""

from ripstop.controller.catalog import Catalog
from ripstop.controller.ipam.state import (
    BLOCK_PREFIX,
    QUARANTINE_PREFIX,
    IpamState,
    addresses_of,
    block_of,
)
from ripstop.controller.nodes import Nodes
from ripstop.controller.replica import Transaction
from ripstop.controller.trials import Trials
from ripstop.messages.records_pb2 import QuarantineRecord
from ripstop.plumbing.boot_clock import boot_ms
from ripstop.plumbing.clock import now_ms
from ripstop.policy.inventory import IPPool
from ripstop.policy.network import Address

QUARANTINE_SECONDS = 60
_FREED_PER_SWEEP = 1024


class Quarantine:
    def __init__(self, catalog: Catalog, ipam: IpamState, nodes: Nodes, trials: Trials) -> None:
        self._catalog = catalog
        self._ipam = ipam
        self._nodes = nodes
        self._trials = trials
        self._freed_since_sweep = 0

    def before_commit(self, txn: Transaction) -> None:
        """Runs before every commit, so no write can free an address without a record."""
        freed: set[Address] = set()
        kept: set[Address] = set()
        for key, new in self._catalog.pending(txn).items():
            old = self._catalog.objects.get(key)
            freed.update(addresses_of(old))
            kept.update(addresses_of(new))
            if isinstance(old, IPPool) and not (isinstance(new, IPPool) and _same_blocks(old, new)):
                self._forget_pool(txn, old)
        for address in kept.intersection(self._ipam.quarantined):
            txn.changes[f"{QUARANTINE_PREFIX}{address}"] = None
        if self._freed_since_sweep >= _FREED_PER_SWEEP and freed:
            self._sweep(txn)
        for address in filter(self._ipam.pool_of, freed - kept):
            self._freed_since_sweep += not self._is_in_block(address)
            node = self._ipam.node_of(address)
            record = QuarantineRecord(revision=txn.revision, time_ms=now_ms(), node=node)
            txn.changes[f"{QUARANTINE_PREFIX}{address}"] = record.SerializeToString()

    def is_over(self, address: Address) -> bool:
        record = self._ipam.quarantined.get(address)
        if record is None:
            return True
        trial = self._trials.current
        if trial and record.revision >= trial.revision:
            return False
        if record.was_reserved and record.node in self._nodes.members:
            # A host that missed the end of a trial goes back to a share that has the reservation.
            due = max(record.revision, self._trials.last_change)
            if self._nodes.applied_revision(record.node) < due:
                return False
        if boot_ms() - self._ipam.quarantined_ms[address] >= QUARANTINE_SECONDS * 1000:
            return True
        return all(
            self._nodes.applied_revision(name) >= record.revision
            for name in self._nodes.members
            if name == record.node or self._nodes.is_live(name)
        )

    def _sweep(self, txn: Transaction) -> None:
        """Outside the blocks nothing reuses an address, so its record would stay for ever.

        It stays until even the silent hosts have it, since it makes them forget connections.
        """
        self._freed_since_sweep = 0
        applied = min(map(self._nodes.applied_revision, self._nodes.members), default=txn.revision)
        if self._trials.current or applied < self._trials.last_change:
            return
        for address, record in self._ipam.quarantined.items():
            if record.revision <= applied and not self._is_in_block(address):
                txn.changes.setdefault(f"{QUARANTINE_PREFIX}{address}", None)

    def _is_in_block(self, address: Address) -> bool:
        pool = self._ipam.pool_of(address)
        return pool is not None and block_of(address, pool) in self._ipam.blocks

    def _forget_pool(self, txn: Transaction, pool: IPPool) -> None:
        for block in self._ipam.blocks:
            if block.network_address in pool.cidr:
                txn.changes[f"{BLOCK_PREFIX}{block}"] = None


def _same_blocks(old: IPPool, new: IPPool) -> bool:
    """Whether every block of the old pool is a block of the new one."""
    ends = (old.cidr.network_address, old.cidr.broadcast_address)
    return old.block_size == new.block_size and all(end in new.cidr for end in ends)
