"""Removes a host from the cluster, with its endpoints, blocks and credentials."""

from ripstop.controller.catalog import Catalog, key_message
from ripstop.controller.claims import owner_for
from ripstop.controller.history import History, new_record
from ripstop.controller.ipam.state import BLOCK_PREFIX, IpamState
from ripstop.controller.nodes import Nodes
from ripstop.controller.protection import MARK_PREFIX
from ripstop.controller.replica import Replica, Transaction
from ripstop.controller.trust.access import Principal, Role
from ripstop.controller.trust.credentials import Credentials
from ripstop.messages import admin_pb2 as pb
from ripstop.messages.records_pb2 import HistoryRecord
from ripstop.protocols.errors import Refused


class HostRemoval:
    """A dead host looks like one that is cut off, so only an operator can say that it is gone."""

    def __init__(
        self,
        replica: Replica,
        catalog: Catalog,
        history: History,
        nodes: Nodes,
        ipam: IpamState,
        credentials: Credentials,
    ) -> None:
        self._replica = replica
        self._catalog = catalog
        self._history = history
        self._nodes = nodes
        self._ipam = ipam
        self._credentials = credentials

    async def remove(self, caller: str, request: pb.RemoveHostRequest) -> pb.ApplyResponse:
        await self._nodes.read_notes()
        record = await self._replica.write(lambda txn: self._plan(txn, caller, request))
        return pb.ApplyResponse(revision=record.entry.revision, changes=record.entry.changes)

    async def forget(self, caller: str, name: str) -> None:
        """Leaves no revocation behind, so that the name may come again."""

        def plan(txn: Transaction) -> None:
            if name not in self._credentials.revoked_hosts:
                self._plan(txn, caller, pb.RemoveHostRequest(name=name))
                self._credentials.delete(txn, Principal(Role.NODE, name))

        await self._nodes.read_notes()
        await self._replica.write(plan)

    def _plan(self, txn: Transaction, caller: str, request: pb.RemoveHostRequest) -> HistoryRecord:
        if earlier := self._history.find_request(request.options.request_id):
            return earlier
        name, blocks = request.name, self._ipam.blocks_of(request.name)
        if name not in self._nodes.members and not blocks:
            raise Refused(f"there is no host {name!r}; `ripstop status` lists them")
        if self._nodes.is_live(name):
            raise Refused(f"{name} is still in touch; end its workloads and stop its agent first")
        record = new_record(txn, caller, request.options, f"remove-host {name}")
        for key in sorted(self._catalog.owned_by(owner_for(name))):
            self._catalog.delete(txn, key)
            record.entry.changes.add(key=key_message(key), action="deleted")
        txn.changes.update({f"{BLOCK_PREFIX}{block}": None for block in blocks})
        self._nodes.put(txn, name, None)
        if self._replica.get(MARK_PREFIX + name):
            txn.changes[MARK_PREFIX + name] = None
        was_revoked = name in self._credentials.revoked_hosts
        self._credentials.revoke(txn, Principal(Role.NODE, name), shut_out=was_revoked)
        self._history.append(txn, record)
        return record
