"""Taking a host out of the cluster, with all that it held."""

from ripstop.controller.access import Principal, Role
from ripstop.controller.catalog import Catalog, key_message
from ripstop.controller.claims import owner_for
from ripstop.controller.clock import now_ms
from ripstop.controller.history import History
from ripstop.controller.ipam.state import BLOCK_PREFIX, IpamState
from ripstop.controller.nodes import Nodes
from ripstop.controller.replica import Draft, Replica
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
        record = await self._replica.write(lambda draft: self._plan(draft, caller, request))
        return pb.ApplyResponse(revision=record.entry.revision, changes=record.entry.changes)

    def _plan(self, draft: Draft, caller: str, request: pb.RemoveHostRequest) -> HistoryRecord:
        if earlier := self._history.find_request(request.options.request_id):
            return earlier
        name, blocks = request.name, self._ipam.blocks_of(request.name)
        if name not in self._nodes.members and not blocks:
            raise Refused(f"there is no host {name!r}; `ripstop status` lists them")
        if self._nodes.is_live(name):
            raise Refused(f"{name} is still in touch; end its workloads and stop its agent first")
        entry = pb.HistoryEntry(
            revision=draft.revision,
            time_ms=now_ms(),
            caller=caller,
            user=request.options.user,
            action=f"remove-host {name}",
        )
        for key in sorted(self._catalog.owned_by(owner_for(name))):
            self._catalog.delete(draft, key)
            entry.changes.add(key=key_message(key), action="deleted")
        draft.changes.update({f"{BLOCK_PREFIX}{block}": None for block in blocks})
        self._nodes.put(draft, name, None)
        self._credentials.revoke(draft, Principal(Role.NODE, name))
        record = HistoryRecord(entry=entry, request_id=request.options.request_id)
        self._history.append(draft, record)
        return record
