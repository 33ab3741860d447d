"""Reading batches and snapshots. Each is read as of one moment, over however many requests."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

from ripstop.controller.store import Batch, Compacted, Unavailable
from ripstop.controller.store.etcd.client import Client, TxnResponse, get, prefix_end
from ripstop.controller.store.etcd.layout import Layout
from ripstop.controller.store.etcd.member import EtcdCompacted
from ripstop.messages.store_pb2 import Entry, Head

_SNAPSHOT_ATTEMPTS = 3


@dataclass(frozen=True)
class FullState:
    head: Head
    base: Entry
    values: dict[str, bytes]


class Reader:
    def __init__(self, client: Client, layout: Layout) -> None:
        self._client = client
        self._layout = layout

    async def since(self, after: int, known: Head | None) -> list[tuple[Head, Batch]]:
        """`known` is that revision as it was last seen, if it was."""
        layout = self._layout
        answer = await self._client.transact([get(layout.head), layout.log_page(after)])
        try:
            return [step async for step in self._walk(answer, after, known)]
        except EtcdCompacted:
            raise Compacted from None

    async def read_all(self) -> FullState:
        for _ in range(_SNAPSHOT_ATTEMPTS):
            try:
                return await self._read_all()
            except EtcdCompacted:
                continue
        raise Unavailable("etcd compacts its history faster than the store can be read")

    async def _read_all(self) -> FullState:
        layout = self._layout
        one_batch = get(layout.logs, prefix_end(layout.logs), limit=1)
        answer = await self._client.transact([get(layout.head), get(layout.base), one_batch])
        head, base = layout.head_in(answer.found), layout.entry_in(answer.found, layout.base)
        values = {}
        if layout.base in answer.found:
            values = await layout.read(base, layout.base, answer.etcd_revision)
        without_log = {k: v for k, v in answer.found.items() if not k.startswith(layout.logs)}
        start = TxnResponse(True, answer.etcd_revision, without_log)
        try:
            async for _, batch in self._walk(start, base.head.revision, base.head):
                values |= batch.changes
        except Compacted:
            raise layout.damaged(layout.logs, "a revision is missing") from None
        return FullState(
            head, base, {key: value for key, value in values.items() if value is not None}
        )

    async def _walk(
        self, answer: TxnResponse, revision: int, known: Head | None
    ) -> AsyncIterator[tuple[Head, Batch]]:
        """Raises Compacted unless an unbroken chain leads from that revision to the head."""
        layout, at = self._layout, answer.etcd_revision
        head, entries = layout.head_in(answer.found), layout.log_in(answer.found)
        while revision < head.revision:
            if not entries:
                page = await self._client.transact([layout.log_page(revision, at)])
                entries = layout.log_in(page.found)
            entry = entries.pop(0) if entries else Entry()
            revision += 1
            if entry.head.revision != revision or (known is not None and entry.parent != known.id):
                raise Compacted
            known = entry.head
            yield known, Batch(revision, await layout.read(entry, layout.log_key(revision), at))
        if revision != head.revision or (known is not None and known.id != head.id):
            raise Compacted
