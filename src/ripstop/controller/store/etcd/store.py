"""The `Store` interface on etcd. `layout` describes the keys."""

import asyncio
import logging
import secrets
import ssl
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from functools import partial

from ripstop.controller.store import FORMAT_VERSION, Batch, Changes, Conflict, Snapshot, Unavailable
from ripstop.controller.store.etcd import client as etcd
from ripstop.controller.store.etcd import compactor
from ripstop.controller.store.etcd.client import TIMEOUT, Client
from ripstop.controller.store.etcd.etcd_pb2 import Compare, Operation
from ripstop.controller.store.etcd.layout import MAX_REQUEST_BYTES, Layout
from ripstop.controller.store.etcd.member import Login
from ripstop.controller.store.etcd.reader import Reader
from ripstop.controller.store.etcd.watch import Watch
from ripstop.controller.store.etcd.write_lease import WriteLease
from ripstop.messages.store_pb2 import Entry, Head

log = logging.getLogger(__name__)

_MAX_TXN_OPERATIONS = 64
_MAX_NOTES_PER_PAGE = 200
_MAX_HEADS = 1000
_LEASE_CHECK_SECONDS = 0.1


class EtcdStore:
    """It remembers the heads that it has returned, and so notices a restored etcd.

    `history`: for how many seconds etcd is to keep old values; 0 leaves compacting to its operator.
    """

    def __init__(
        self,
        urls: Sequence[str],
        prefix: str,
        *,
        tls: ssl.SSLContext | None = None,
        login: Login | None = None,
        history: float = 0,
        patience: float = TIMEOUT,
    ) -> None:
        self._client = client = Client(urls, tls, login, patience)
        self._layout = layout = Layout(client, prefix)
        self._reader = Reader(client, layout)
        self._compactor = compactor.Compactor(client, layout, self._reader)
        self._watch = Watch(client, layout.head)
        self._write_lease = WriteLease(client, layout.lease)
        self._history = history
        self._heads: dict[int, Head] = {}
        self._quiet_since: tuple[int, int] | None = None
        self._tasks: dict[str, asyncio.Task[None]] = {}

    async def snapshot(self) -> Snapshot:
        state = await self._reader.read_all()
        self._heads = {state.head.revision: state.head}
        return Snapshot(state.head.revision, state.values)

    async def commit(self, batch: Batch) -> None:
        layout, heads = self._layout, self._heads
        parent = await self._head_at(batch.revision - 1)
        entry = Entry(head=_new_head(batch.revision), parent=parent.id)
        folder = f"{layout.parts_of(batch.revision)}{entry.head.id}/"
        await layout.write(batch.changes, entry, folder, [self._head_is(parent)])
        entry.head.written = parent.written + entry.size
        try:
            await self._commit_entry(entry, parent)
        except Conflict:
            if entry.parts:
                await self._client.transact([etcd.delete(folder, etcd.prefix_end(folder))])
            await self._write_lease.on_conflict()
            raise
        self._write_lease.on_commit()
        _remember(heads, entry.head)

    async def replace(self, snapshot: Snapshot, newest: int) -> None:
        layout, head = self._layout, _new_head(snapshot.revision)
        former = await self._head_at(newest)
        also = [etcd.put(layout.head, head.SerializeToString())]
        also += [
            etcd.delete(old, etcd.prefix_end(old))
            for old in (layout.logs, layout.parts, layout.notes)
        ]
        when = [self._head_is(former)]
        if not await self._compactor.write_base(head, snapshot.values, when, also):
            raise Conflict
        self._heads = {head.revision: head}

    async def watch(self, after: int, wait: float) -> list[Batch]:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + wait
        if wait:
            self._ensure_running("watch", self._watch.run)
            if self._history:
                self._ensure_running(
                    "compact", partial(self._compactor.compact_history, self._history)
                )
        heads = self._heads
        known = heads.get(after)
        while True:
            if wait and self._quiet_since == (after, self._watch.events):
                await self._watch.wait(deadline)
            events = self._watch.events
            steps = await self._reader.since(after, known)
            for head, _ in steps:
                _remember(heads, head)
            self._quiet_since = after + len(steps), events
            if steps or loop.time() >= deadline:
                return [batch for _, batch in steps]

    async def urls(self) -> set[str]:
        return await self._client.all_urls()

    async def write_notes(self, notes: Changes) -> None:
        for operations in _note_requests(self._layout, notes):
            await self._client.transact(operations)

    async def read_notes(self) -> Mapping[str, bytes]:
        notes: dict[str, bytes] = {}
        start = prefix = self._layout.notes
        while True:
            request = etcd.get(start, etcd.prefix_end(prefix), limit=_MAX_NOTES_PER_PAGE)
            page = (await self._client.transact([request])).found
            notes |= {key.removeprefix(prefix): value for key, value in page.items()}
            if len(page) < _MAX_NOTES_PER_PAGE:
                return notes
            start = next(reversed(page)) + "\0"

    async def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)
        await self._client.close()

    async def _head_at(self, revision: int) -> Head:
        if revision in self._heads:
            return self._heads[revision]
        head = self._layout.head_in(
            (await self._client.transact([etcd.get(self._layout.head)])).found
        )
        if head.revision != revision:
            raise Conflict
        return head

    def _head_is(self, head: Head) -> Compare:
        return etcd.value_is(self._layout.head, head.SerializeToString() or None)

    async def _commit_entry(self, entry: Entry, parent: Head) -> None:
        """Conflict is raised only once the head has moved, so no delayed request can commit."""
        layout, key = self._layout, self._layout.log_key(entry.head.revision)
        new_head = self._watch.own_value = entry.head.SerializeToString()
        writes = [
            etcd.put(layout.head, new_head),
            etcd.put(key, entry.SerializeToString()),
            etcd.delete(layout.lease),
            etcd.get(layout.base),
        ]
        reads = [
            etcd.get(layout.head),
            etcd.get(key),
            etcd.get(layout.lease),
            etcd.get(layout.base),
        ]
        complete = [etcd.exists(part) for part in layout.part_keys(entry)[-1:]]
        while True:
            when = [self._head_is(parent), self._write_lease.condition(), *complete]
            answer = await self._client.transact(writes, when, reads)
            if answer.succeeded or layout.entry_in(answer.found, key) == entry:
                break
            head = layout.head_in(answer.found)
            must_wait = self._write_lease.is_held_by_other(answer.found)
            if head.revision >= entry.head.revision and key not in answer.found:
                raise Unavailable("the log in etcd no longer says whether the write was made")
            if head != parent:
                raise Conflict
            if not must_wait and when[1] == self._write_lease.condition():
                raise Unavailable("a part of the write has vanished from etcd")
            if must_wait:
                await self._watch.wait(asyncio.get_running_loop().time() + _LEASE_CHECK_SECONDS)
        if compactor.is_due(entry.head, layout.entry_in(answer.found, layout.base)):
            self._ensure_running("checkpoint", self._compactor.checkpoint)

    def _ensure_running(self, name: str, task: Callable[[], Coroutine[None, None, None]]) -> None:
        if name not in self._tasks or self._tasks[name].done():
            self._tasks[name] = asyncio.create_task(task())


def _new_head(revision: int) -> Head:
    return Head(format=FORMAT_VERSION, revision=revision, id=secrets.token_hex(8))


def _remember(heads: dict[int, Head], head: Head) -> None:
    heads[head.revision] = head
    heads.pop(head.revision - _MAX_HEADS, None)


def _note_requests(layout: Layout, notes: Changes) -> Iterator[list[Operation]]:
    operations: list[Operation] = []
    size = 0
    for name, value in notes.items():
        key, more = layout.notes + name, len(value or b"")
        if more > 2 * MAX_REQUEST_BYTES:
            # etcd would refuse it for ever, and with it the notes of every other host.
            log.warning("the note %r is over 1 MiB, and stays with this controller", name)
            continue
        if operations and (
            len(operations) == _MAX_TXN_OPERATIONS or size + more > MAX_REQUEST_BYTES
        ):
            yield operations
            operations, size = [], 0
        operations.append(etcd.delete(key) if value is None else etcd.put(key, value))
        size += more
    if operations:
        yield operations
