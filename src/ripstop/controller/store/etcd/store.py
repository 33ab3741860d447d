"""The store's interface, on etcd."""

import asyncio
import secrets
import ssl
from collections.abc import Callable, Coroutine, Mapping, Sequence
from functools import partial

from ripstop.controller.store import FORMAT_VERSION, Batch, Changes, Conflict, Snapshot, Unavailable
from ripstop.controller.store.etcd import compactor
from ripstop.controller.store.etcd.gateway import (
    TIMEOUT,
    Gateway,
    Json,
    delete,
    exists,
    get,
    holds,
    past,
    put,
)
from ripstop.controller.store.etcd.layout import Layout
from ripstop.controller.store.etcd.notes import read_notes, write_notes
from ripstop.controller.store.etcd.reading import Reader
from ripstop.controller.store.etcd.watch import Watch
from ripstop.controller.store.etcd.write_lease import WriteLease
from ripstop.messages.store_pb2 import Entry, Head

_REMEMBERED_HEADS = 1000
_TURN_CHECK_SECONDS = 0.1


class EtcdStore:
    """It remembers the revisions that it has handed out, and so notices when etcd has others.

    `history`: for how many seconds etcd is to keep old values; 0 leaves compacting to its operator.
    """

    def __init__(
        self,
        urls: Sequence[str],
        prefix: str,
        *,
        tls: ssl.SSLContext | None = None,
        history: float = 0,
        patience: float = TIMEOUT,
    ) -> None:
        self._gateway = gateway = Gateway(urls, tls, patience)
        self._layout = layout = Layout(gateway, prefix)
        self._reader = Reader(gateway, layout)
        self._compactor = compactor.Compactor(gateway, layout, self._reader)
        self._watch = Watch(gateway, layout.head)
        self._write_lease = WriteLease(gateway, layout.turn)
        self._history = history
        self._heads: dict[int, Head] = {}
        self._quiet_since: tuple[int, int] | None = None
        self._chores: dict[str, asyncio.Task[None]] = {}

    async def snapshot(self) -> Snapshot:
        whole = await self._reader.whole()
        self._heads = {whole.head.revision: whole.head}
        return Snapshot(whole.head.revision, whole.values)

    async def commit(self, batch: Batch) -> None:
        layout, heads = self._layout, self._heads
        parent = await self._head_at(batch.revision - 1)
        entry = Entry(head=_new_head(batch.revision), parent=parent.id)
        folder = f"{layout.parts_of(batch.revision)}{entry.head.id}/"
        await layout.write(batch.changes, entry, folder, [self._stands_at(parent)])
        entry.head.written = parent.written + entry.size
        try:
            await self._land(entry, parent)
        except Conflict:
            if entry.parts:
                await self._gateway.transact([delete(folder, past(folder))])
            await self._write_lease.lost()
            raise
        self._write_lease.won()
        _remember(heads, entry.head)

    async def replace(self, snapshot: Snapshot, newest: int) -> None:
        layout, head = self._layout, _new_head(snapshot.revision)
        former = await self._head_at(newest)
        also = [put(layout.head, head.SerializeToString())]
        also += [delete(old, past(old)) for old in (layout.logs, layout.parts, layout.notes)]
        when = [self._stands_at(former)]
        if not await self._compactor.write_base(head, snapshot.values, when, also):
            raise Conflict
        self._heads = {head.revision: head}

    async def watch(self, after: int, wait: float) -> list[Batch]:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + wait
        if wait:
            self._keep_doing("listen", self._watch.run)
            if self._history:
                self._keep_doing("compact", partial(self._compactor.compact_history, self._history))
        heads = self._heads
        known = heads.get(after)
        while True:
            if wait and self._quiet_since == (after, self._watch.rings):
                await self._watch.wait(deadline)
            rings = self._watch.rings
            steps = await self._reader.since(after, known)
            for head, _ in steps:
                _remember(heads, head)
            self._quiet_since = after + len(steps), rings
            if steps or loop.time() >= deadline:
                return [batch for _, batch in steps]

    async def write_notes(self, notes: Changes) -> None:
        await write_notes(self._gateway, self._layout, notes)

    async def read_notes(self) -> Mapping[str, bytes]:
        return await read_notes(self._gateway, self._layout)

    async def close(self) -> None:
        for chore in self._chores.values():
            chore.cancel()
        await asyncio.gather(*self._chores.values(), return_exceptions=True)
        await self._gateway.close()

    async def _head_at(self, revision: int) -> Head:
        if revision in self._heads:
            return self._heads[revision]
        head = self._layout.head_in((await self._gateway.transact([get(self._layout.head)])).found)
        if head.revision != revision:
            raise Conflict
        return head

    def _stands_at(self, head: Head) -> Json:
        return holds(self._layout.head, head.SerializeToString() or None)

    async def _land(self, entry: Entry, parent: Head) -> None:
        """Conflict is raised only once the head has moved, so no delayed request can land later."""
        layout, key = self._layout, self._layout.log_key(entry.head.revision)
        writes = [
            put(layout.head, entry.head.SerializeToString()),
            put(key, entry.SerializeToString()),
            delete(layout.turn),
            get(layout.base),
        ]
        reads = [get(layout.head), get(key), get(layout.turn), get(layout.base)]
        complete = [exists(part) for part in layout.part_keys(entry)[-1:]]
        while True:
            when = [self._stands_at(parent), self._write_lease.condition(), *complete]
            answer = await self._gateway.transact(writes, when, reads)
            if answer.succeeded or layout.entry_in(answer.found, key) == entry:
                break
            head, must_wait = (
                layout.head_in(answer.found),
                self._write_lease.is_anothers(answer.found),
            )
            if head.revision >= entry.head.revision and key not in answer.found:
                raise Unavailable("the log in etcd no longer says whether the write was made")
            if head != parent:
                raise Conflict
            if not must_wait and when[1] == self._write_lease.condition():
                raise Unavailable("a part of the write has vanished from etcd")
            if must_wait:
                await self._watch.wait(asyncio.get_running_loop().time() + _TURN_CHECK_SECONDS)
        if compactor.is_due(entry.head, layout.entry_in(answer.found, layout.base)):
            self._keep_doing("fold", self._compactor.fold)

    def _keep_doing(self, name: str, chore: Callable[[], Coroutine[None, None, None]]) -> None:
        if name not in self._chores or self._chores[name].done():
            self._chores[name] = asyncio.create_task(chore())


def _new_head(revision: int) -> Head:
    return Head(format=FORMAT_VERSION, revision=revision, id=secrets.token_hex(8))


def _remember(heads: dict[int, Head], head: Head) -> None:
    heads[head.revision] = head
    heads.pop(head.revision - _REMEMBERED_HEADS, None)
