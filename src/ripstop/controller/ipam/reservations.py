"""Addresses that stay a host's after their workload ends, so that it can start with no controller.

To the calculation a reservation is a workload like any other. So its address stays in every
host's IP sets, and its policy stays up to date in its own host's share. Beside those of stopped
workloads, a host has a spare for each set of labels that has run on it.

The host may use a reservation at any time, and say so only later. So nobody else gets the address
until that host has applied the reservation's end, or has been removed (see `quarantine`).
"""

import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from ipaddress import ip_address

from ripstop.calc.endpoints import workload_fingerprint
from ripstop.controller.catalog import Catalog, ObjectChanges
from ripstop.controller.edits import Edit
from ripstop.controller.ipam.state import QUARANTINE_PREFIX, IpamState, addresses_of
from ripstop.controller.nodes import PREFIX as NODES
from ripstop.controller.nodes import Nodes
from ripstop.controller.replica import Transaction
from ripstop.controller.store import Batch
from ripstop.manifests import Document
from ripstop.messages.hosts_pb2 import ClaimRequest
from ripstop.messages.records_pb2 import QuarantineRecord, ReservationRecord
from ripstop.messages.reservations import RESERVATION, fingerprint_of, is_called, reservation_name
from ripstop.plumbing.clock import now_ms
from ripstop.policy.base import Key, Object
from ripstop.policy.inventory import IPPool, Workload
from ripstop.policy.network import Address
from ripstop.protocols.errors import Refused

PREFIX = "reservations/"
MAX_RESERVATIONS = 256
"""For each host."""


@dataclass(frozen=True, slots=True)
class Reservation:
    stored: str
    workload: Workload
    fingerprint: str
    is_spare: bool
    revision: int

    @property
    def rank(self) -> tuple[bool, int]:
        """The lowest is given up first."""
        return not self.is_spare, self.revision

    def has_any(self, addresses: Collection[str]) -> bool:
        return any(str(address) in addresses for address in self.workload.addresses)


class Reservations:
    """It must hear of a batch before the catalog does."""

    def __init__(
        self,
        catalog: Catalog,
        ipam: IpamState,
        nodes: Nodes,
        revoked_after: Callable[[Transaction], set[str]],
    ) -> None:
        self._catalog = catalog
        self._ipam = ipam
        self._nodes = nodes
        self._revoked_after = revoked_after
        self._by_key: dict[str, Reservation] = {}
        self._by_node: dict[str, dict[str, Reservation]] = {}
        self._by_address: dict[Address, Reservation] = {}
        self._changes: dict[Key, Object | None] = {}

    def on_batch(self, batch: Batch, *, reloaded: bool) -> None:
        changes = {key: value for key, value in batch.changes.items() if key.startswith(PREFIX)}
        for key in changes.keys() & self._by_key.keys():
            self._forget(self._by_key[key])
        for key, value in changes.items():
            if value is not None:
                self._note(_read(key, value))

    def added_to(self, changes: ObjectChanges) -> ObjectChanges:
        """The batch's changes, with its reservations as workloads."""
        # 0.1.0 knows no reservations, and may have given one's address away.
        for item in changes.values() if self._by_address else ():
            for address in addresses_of(item):
                if address in self._by_address:
                    self._forget(self._by_address[address])
        own, self._changes = self._changes, {}
        return {**changes, **own} if own else changes

    def addresses_for(self, request: ClaimRequest) -> Sequence[Address]:
        """Those of the reservation that the workload may take, if there is one."""
        workload, wanted = request.workload, fingerprint_of(request.workload)
        for each in self._of(request.node):
            if each.fingerprint != wanted or each.has_any(request.in_use):
                continue
            if workload.addresses:
                is_its_own = each.has_any(workload.addresses)
            else:
                is_its_own = is_called(each.workload.key.name, workload.name)
            if is_its_own:
                return each.workload.addresses
        return ()

    def end_former(self, txn: Transaction, request: ClaimRequest) -> None:
        """The workload is back on other addresses, so those that it had need not wait for it."""
        for each in self._of(request.node):
            key, workload = each.workload.key, request.workload
            is_its_own = key.namespace == workload.namespace and is_called(key.name, workload.name)
            if is_its_own and not each.has_any(request.in_use):
                self._end(txn, each)

    def lacks_spare(self, request: ClaimRequest) -> bool:
        wanted, present = fingerprint_of(request.workload), self._of(request.node)
        spares = (each for each in present if each.is_spare and each.fingerprint == wanted)
        has_one = any(not each.has_any(request.workload.addresses) for each in spares)
        return bool(wanted) and not has_one

    def reserve(
        self, txn: Transaction, document: str, addresses: Sequence[Address], *, is_spare: bool
    ) -> None:
        record = ReservationRecord(
            document=document,
            addresses=map(str, addresses),
            is_spare=is_spare,
            revision=txn.revision,
        )
        txn.changes[f"{PREFIX}{addresses[0]}"] = record.SerializeToString()

    def trim(self, txn: Transaction, node: str, in_use: Collection[str]) -> None:
        """Makes room for those that the transaction adds."""
        added = sum(key.startswith(PREFIX) and bool(value) for key, value in txn.changes.items())
        excess = len(self._of(node)) + added - MAX_RESERVATIONS
        if excess > 0:
            idle = (each for each in self._of(node) if not each.has_any(in_use))
            for each in sorted(idle, key=lambda each: each.rank)[:excess]:
                self._end(txn, each)

    def give_up_one(
        self, txn: Transaction, node: str, addresses: Iterable[Address], in_use: Collection[str]
    ) -> None:
        """Because that host needs one of those addresses."""
        found = [self._by_address[each] for each in addresses if each in self._by_address]
        idle = [each for each in found if not each.has_any(in_use)]
        if able := [each for each in idle if self._can_hear(each, node)]:
            self._end(txn, min(able, key=lambda each: each.rank))
        elif idle:
            raise Refused(_out_of_touch(idle[0]))
        elif found:
            address = found[0].workload.addresses[0]
            raise Refused(f"a workload of {node} has {address}; choose another address")

    def check_edit(self, edit: Edit) -> Iterator[str]:
        for parsed in filter(None, edit.changes.values()):
            for address in addresses_of(parsed.object):
                if (found := self._by_address.get(address)) and not self._can_hear(found):
                    yield f"{parsed.object.origin}: {_out_of_touch(found)}"

    def before_commit(self, txn: Transaction) -> None:
        """Ends those that the transaction takes an address, the pool or the host from."""
        if not self._by_key:
            return
        pending = self._catalog.pending(txn)
        taken = {address for item in pending.values() for address in addresses_of(item)}
        ended = [self._by_address[address] for address in taken if address in self._by_address]
        if any(key.kind == "IPPool" for key in pending):
            after = {**self._ipam.pools, **pending}.values()
            pools = [item.cidr for item in after if isinstance(item, IPPool)]
            ended += (
                each
                for address, each in self._by_address.items()
                if not any(address in pool for pool in pools)
            )
        removed = (key for key, value in txn.changes.items() if value is None)
        gone = {key.removeprefix(NODES) for key in removed if key.startswith(NODES)}
        for node in gone | self._revoked_after(txn):
            ended += self._of(node)
        for each in ended:
            self._end(txn, each, taken)

    def _of(self, node: str) -> Collection[Reservation]:
        return self._by_node.get(node, {}).values()

    def _can_hear(self, reservation: Reservation, caller: str = "") -> bool:
        return reservation.workload.node == caller or self._nodes.is_live(reservation.workload.node)

    def _end(self, txn: Transaction, ended: Reservation, taken: Collection[Address] = ()) -> None:
        txn.changes[ended.stored] = None
        record = QuarantineRecord(
            revision=txn.revision, time_ms=now_ms(), node=ended.workload.node, was_reserved=True
        )
        for address in ended.workload.addresses:
            if address not in taken:
                txn.changes[f"{QUARANTINE_PREFIX}{address}"] = record.SerializeToString()

    def _note(self, new: Reservation) -> None:
        workload = new.workload
        for address in workload.addresses:
            if address in self._by_address:
                self._forget(self._by_address[address])
        self._by_key[new.stored] = self._by_node.setdefault(workload.node, {})[new.stored] = new
        for address in workload.addresses:
            self._by_address[address] = new
            self._ipam.set_reserved(address, workload.node)
        self._changes[workload.key] = workload

    def _forget(self, old: Reservation) -> None:
        del self._by_key[old.stored], self._by_node[old.workload.node][old.stored]
        for address in old.workload.addresses:
            del self._by_address[address]
            self._ipam.set_reserved(address, "")
        self._changes[old.workload.key] = None


def _read(stored: str, value: bytes) -> Reservation:
    record = ReservationRecord.FromString(value)
    item = Document.from_json(record.document).object
    assert isinstance(item, Workload)
    name = reservation_name("" if record.is_spare else item.key.name, record.addresses[0])
    workload = replace(
        item,
        key=Key(RESERVATION, item.key.namespace, name),
        addresses=tuple(map(ip_address, record.addresses)),
        # An agent of 0.1.0 takes it for an endpoint, which must not be on a real one's link.
        interface_name=item.interface_name[:-6] + hashlib.sha256(name.encode()).hexdigest()[:6],
        published=(),
    )
    fingerprint = workload_fingerprint(workload)
    return Reservation(stored, workload, fingerprint, record.is_spare, record.revision)


def _out_of_touch(reservation: Reservation) -> str:
    node, addresses = reservation.workload.node, reservation.workload.addresses
    return (
        f"{' and '.join(map(str, addresses))} may be in use on {node}, which is out of touch; "
        f"start its agent, or if that host is gone run `ripstop remove-host {node}`"
    )
