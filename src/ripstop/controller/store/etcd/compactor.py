"""Keeping etcd small: folding the log into a new base, and compacting etcd's own history."""

import asyncio
import contextlib
import logging
import secrets
from collections.abc import Sequence

from ripstop.controller.store import Changes, StoreError, Unavailable
from ripstop.controller.store.etcd.gateway import (
    Gateway,
    HistoryGone,
    Json,
    delete,
    exists,
    get,
    holds,
    past,
    put,
)
from ripstop.controller.store.etcd.layout import Layout
from ripstop.controller.store.etcd.reading import Reader
from ripstop.messages.store_pb2 import Entry, Head

log = logging.getLogger(__name__)

FOLD_AFTER_BATCHES = 500
FOLD_AFTER_BYTES = 4 << 20


def is_due(head: Head, base: Entry) -> bool:
    return head.revision - base.head.revision >= FOLD_AFTER_BATCHES or (
        head.written - base.head.written >= max(FOLD_AFTER_BYTES, base.size)
    )


class Compactor:
    """Any controller may do it, and several at once."""

    def __init__(self, gateway: Gateway, layout: Layout, reader: Reader) -> None:
        self._gateway = gateway
        self._layout = layout
        self._reader = reader

    async def fold(self) -> None:
        """The log is kept back to the base before, for controllers that are a little behind."""
        layout = self._layout
        try:
            whole = await self._reader.whole()
            if is_due(whole.head, whole.base):
                kept = whole.base.head.revision + 1
                trim = [
                    delete(layout.logs, layout.log_key(kept)),
                    delete(layout.parts, layout.parts_of(kept)),
                ]
                unchanged = [
                    holds(layout.base, whole.base.SerializeToString() or None),
                    exists(layout.log_key(whole.head.revision)),
                ]
                await self.write_base(whole.head, whole.values, unchanged, trim)
        except (Unavailable, StoreError) as error:
            log.warning("cannot shorten the log in etcd yet: %s", error)

    async def write_base(
        self, head: Head, values: Changes, when: Sequence[Json], also: Sequence[Json]
    ) -> bool:
        """With it go the former base, and the parts of any that was never finished."""
        layout, base = self._layout, Entry(head=head)
        folder = f"{layout.bases}{secrets.token_hex(8)}/"
        await layout.write(values, base, folder, when)
        switch = [
            put(layout.base, base.SerializeToString()),
            delete(layout.bases, folder),
            delete(past(folder), past(layout.bases)),
            *also,
        ]
        parts = layout.part_keys(base)
        complete = [exists(key) for key in parts[:1] + parts[-1:]]
        answer = await self._gateway.transact(switch, [*when, *complete], [get(layout.base)])
        return answer.succeeded or layout.entry_in(answer.found, layout.base) == base

    async def compact_history(self, seconds: float) -> None:
        """By default etcd keeps every old value, and stops taking writes at 2 GiB."""
        earlier = 0
        while True:
            try:
                if earlier:
                    with contextlib.suppress(HistoryGone):
                        await self._gateway.call("kv/compaction", {"revision": earlier})
                earlier = (await self._gateway.transact([get(self._layout.head)])).etcd_revision
            except Unavailable as error:
                log.warning("cannot compact etcd's history yet: %s", error)
            await asyncio.sleep(seconds)
