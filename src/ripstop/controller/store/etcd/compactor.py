"""Keeps etcd small: checkpoints the log into a new base, and compacts etcd's own history."""

import asyncio
import contextlib
import logging
import secrets
from collections.abc import Sequence

from ripstop.controller.store import Changes, StoreError, Unavailable
from ripstop.controller.store.etcd import client as etcd
from ripstop.controller.store.etcd.client import Client
from ripstop.controller.store.etcd.etcd_pb2 import Compare, Operation
from ripstop.controller.store.etcd.layout import Layout
from ripstop.controller.store.etcd.member import EtcdCompacted
from ripstop.controller.store.etcd.reader import Reader
from ripstop.messages.store_pb2 import Entry, Head

log = logging.getLogger(__name__)

MAX_LOG_BATCHES = 500
MAX_LOG_BYTES = 4 << 20


def is_due(head: Head, base: Entry) -> bool:
    return head.revision - base.head.revision >= MAX_LOG_BATCHES or (
        head.written - base.head.written >= max(MAX_LOG_BYTES, base.size)
    )


class Compactor:
    """Any controller may do it, and several at once."""

    def __init__(self, client: Client, layout: Layout, reader: Reader) -> None:
        self._client = client
        self._layout = layout
        self._reader = reader

    async def checkpoint(self) -> None:
        """The log is kept back to the base before, for controllers that are a little behind."""
        layout = self._layout
        try:
            state = await self._reader.read_all()
            if is_due(state.head, state.base):
                kept = state.base.head.revision + 1
                trim = [
                    etcd.delete(layout.logs, layout.log_key(kept)),
                    etcd.delete(layout.parts, layout.parts_of(kept)),
                ]
                unchanged = [
                    etcd.value_is(layout.base, state.base.SerializeToString() or None),
                    etcd.exists(layout.log_key(state.head.revision)),
                ]
                await self.write_base(state.head, state.values, unchanged, trim)
        except (Unavailable, StoreError) as error:
            log.warning("cannot shorten the log in etcd yet: %s", error)

    async def write_base(
        self, head: Head, values: Changes, when: Sequence[Compare], also: Sequence[Operation]
    ) -> bool:
        """Also deletes the previous base, and the parts of any unfinished one."""
        layout, base = self._layout, Entry(head=head)
        folder = f"{layout.bases}{secrets.token_hex(8)}/"
        await layout.write(values, base, folder, when)
        switch = [
            etcd.put(layout.base, base.SerializeToString()),
            etcd.delete(layout.bases, folder),
            etcd.delete(etcd.prefix_end(folder), etcd.prefix_end(layout.bases)),
            *also,
        ]
        parts = layout.part_keys(base)
        complete = [etcd.exists(key) for key in parts[:1] + parts[-1:]]
        answer = await self._client.transact(switch, [*when, *complete], [etcd.get(layout.base)])
        return answer.succeeded or layout.entry_in(answer.found, layout.base) == base

    async def compact_history(self, seconds: float) -> None:
        """By default etcd keeps every old value, and stops taking writes at 2 GiB."""
        earlier = 0
        while True:
            try:
                if earlier:
                    with contextlib.suppress(EtcdCompacted):
                        await self._client.compact(earlier)
                earlier = (await self._client.transact([etcd.get(self._layout.head)])).etcd_revision
            except Unavailable as error:
                log.warning("cannot compact etcd's history yet: %s", error)
            await asyncio.sleep(seconds)
