"""The hosts: who is a member, who is alive, and what each enforces.

Heartbeats and reports reach one controller, and the others through the store's notes.
"""

import asyncio
import logging
import math
import time
from collections.abc import Iterable, Mapping
from typing import TypeVar

from ripstop.calc.shares import Broadcast, Shares
from ripstop.controller.replica import Replica, Transaction
from ripstop.controller.store import Batch, Unavailable
from ripstop.hadoop import NodeListener, TrackedNode
from ripstop.messages.admin_pb2 import NodeStatus
from ripstop.messages.dataplane_pb2 import HostUpdate, ToDataplane
from ripstop.messages.feed_pb2 import NodeReport
from ripstop.messages.records_pb2 import Heartbeat, NodeRecord, Report
from ripstop.plumbing.clock import now_ms
from ripstop.plumbing.waiting import wait_at_most

log = logging.getLogger(__name__)
Note = TypeVar("Note", Heartbeat, Report)

PREFIX = "nodes/"
LIVE_SECONDS = 10.0
_HEARTBEAT_NOTE_MS = 3000
_NOTE_DELAY_SECONDS = 0.1
_REREAD_SECONDS = 0.2
_FRESH_SECONDS = 2.0


class Nodes(NodeListener):
    def __init__(self, replica: Replica, shares: Shares, broadcast: Broadcast) -> None:
        self._replica = replica
        self._shares = shares
        self._broadcast = broadcast
        self.members: dict[str, NodeRecord] = {}
        self._unsaved: set[str] = set()
        self._heartbeats: dict[str, Heartbeat] = {}
        self._reports: dict[str, Report] = {}
        self._unwritten: dict[str, bytes | None] = {}
        self._has_unwritten = asyncio.Event()
        self._read_at = -math.inf
        self._reported = asyncio.Event()

    def on_batch(self, batch: Batch, *, reloaded: bool) -> None:
        for key, value in batch.changes.items():
            if key.startswith(PREFIX):
                record = None if value is None else NodeRecord.FromString(value)
                self._set_member(key.removeprefix(PREFIX), record)

    def put(self, txn: Transaction, name: str, record: NodeRecord | None) -> None:
        if record != self.members.get(name):
            txn.changes[PREFIX + name] = None if record is None else record.SerializeToString()

    def at_address(self, address: str) -> str:
        found = (name for name, record in self.members.items() if address in _addresses(record))
        return next(found, "")

    def _set_member(self, name: str, record: NodeRecord | None) -> None:
        self._broadcast.put(PREFIX + name, _host_message(name, record))
        if record is not None:
            self.members[name] = record
            self._unsaved.discard(name)
            return
        del self.members[name]
        self._heartbeats.pop(name, None)
        self._reports.pop(name, None)
        self._unwritten |= dict.fromkeys((f"seen/{name}", f"report/{name}"))
        self._has_unwritten.set()

    def registered(self, node: TrackedNode) -> None:
        log.info("host %s registered", node.node_id.host, extra={"host": node.node_id.host})
        if node.node_id.host not in self.members:
            self._unsaved.add(node.node_id.host)
        self._note_heartbeat(node)

    def heartbeat(self, node: TrackedNode) -> None:
        last = self._heartbeats.get(node.node_id.host)
        if last is None or now_ms() - last.time_ms >= _HEARTBEAT_NOTE_MS:
            self._note_heartbeat(node)

    def health_changed(self, node: TrackedNode) -> None:
        self._note_heartbeat(node)

    def unregistered(self, node: TrackedNode) -> None:
        log.info("host %s stopped its agent", node.node_id.host, extra={"host": node.node_id.host})
        self._note_heartbeat(node, stopped=True)

    def record_report(self, report: NodeReport) -> None:
        self._reports[report.node] = Report(time_ms=now_ms(), report=report)
        self._note(f"report/{report.node}", self._reports[report.node])
        self._reported.set()
        self._reported = asyncio.Event()

    def is_live(self, name: str) -> bool:
        last = self._heartbeats.get(name)
        return bool(last and not last.stopped and now_ms() - last.time_ms < LIVE_SECONDS * 1000)

    def applied_revision(self, name: str) -> int:
        """A host also enforces every later revision that changed nothing of its share."""
        if name not in self._reports:
            return 0
        applied = self._reports[name].report.applied
        if applied.revision > self._replica.revision or self._replica.has_diverged(applied):
            return 0
        is_current = applied.revision >= self._shares.last_change(name)
        return self._replica.revision if is_current else applied.revision

    def statuses(self) -> list[NodeStatus]:
        return [self._status(name) for name in sorted(self._unsaved.union(self.members))]

    async def wait(self, revision: int, seconds: float, also: Iterable[str] = ()) -> list[str]:
        """The hosts that do not enforce the revision by then."""
        behind = self._unsaved.union(self.members, also)
        loop = asyncio.get_running_loop()
        deadline, reread_at = loop.time() + seconds, loop.time() + _REREAD_SECONDS
        while True:
            if loop.time() >= min(reread_at, deadline):
                await self.read_notes()
                reread_at = loop.time() + _REREAD_SECONDS
            behind = {name for name in behind if not self._enforces(name, revision)}
            if not behind or loop.time() >= deadline:
                return sorted(behind)
            await wait_at_most(self._reported, min(reread_at, deadline) - loop.time())

    async def refresh(self) -> None:
        """Makes `is_live` hold for the hosts of other controllers too."""
        if time.monotonic() - self._read_at > _FRESH_SECONDS:
            await self.read_notes()

    async def read_notes(self) -> None:
        started = time.monotonic()
        notes = await self._replica.store.read_notes()
        newer = _take_newer(notes, "seen/", Heartbeat, self._heartbeats)
        newer += _take_newer(notes, "report/", Report, self._reports)
        for key in newer:
            if self._unwritten.get(key):
                del self._unwritten[key]
        self._read_at = started
        # A report may name a revision that another controller has only just written.
        await self._replica.catch_up()

    async def write_notes(self) -> None:
        has_failed = False
        while True:
            await self._has_unwritten.wait()
            await asyncio.sleep(_NOTE_DELAY_SECONDS)
            self._has_unwritten.clear()
            notes: dict[str, bytes | None] = {}
            try:
                if has_failed:  # the hosts may have told another controller more since
                    await self.read_notes()
                notes, self._unwritten = self._unwritten, {}
                if self._unsaved:
                    await self._replica.write(self._save_members)
                await self._replica.store.write_notes(notes)
                has_failed = False
            except Unavailable as error:
                has_failed = True
                log.debug("cannot save the hosts' status yet: %s", error)
                self._unwritten = notes | self._unwritten
                self._has_unwritten.set()

    def _save_members(self, txn: Transaction) -> None:
        for name in self._unsaved:
            self.put(txn, name, NodeRecord())

    def _enforces(self, name: str, revision: int) -> bool:
        return name in self._reports and self.applied_revision(name) >= revision

    def _note_heartbeat(self, node: TrackedNode, *, stopped: bool = False) -> None:
        name, health = node.node_id.host, node.health
        self._heartbeats[name] = Heartbeat(
            time_ms=now_ms(), healthy=health.healthy, health_report=health.report, stopped=stopped
        )
        self._note(f"seen/{name}", self._heartbeats[name])

    def _note(self, key: str, note: Heartbeat | Report) -> None:
        self._unwritten[key] = note.SerializeToString()
        self._has_unwritten.set()

    def _status(self, name: str) -> NodeStatus:
        heartbeat = self._heartbeats.get(name) or Heartbeat()
        return NodeStatus(
            name=name,
            addresses=_addresses(self.members.get(name) or NodeRecord()),
            live=self.is_live(name),
            healthy=heartbeat.healthy,
            health_report=heartbeat.health_report,
            last_seen_ms=heartbeat.time_ms,
            applied_revision=self.applied_revision(name),
            endpoints=(self._reports.get(name) or Report()).report.endpoints,
        )


def _addresses(record: NodeRecord) -> list[str]:
    return [address for address in (record.ipv4_address, record.ipv6_address) if address]


def _host_message(name: str, record: NodeRecord | None) -> ToDataplane | None:
    if record is None or not _addresses(record):
        return None
    host = HostUpdate(hostname=name, ipv4_addr=record.ipv4_address, ipv6_addr=record.ipv6_address)
    return ToDataplane(host_update=host)


def _take_newer(
    notes: Mapping[str, bytes], prefix: str, kind: type[Note], known: dict[str, Note]
) -> list[str]:
    taken = []
    for key, value in notes.items():
        if key.startswith(prefix):
            name, note = key.removeprefix(prefix), kind.FromString(value)
            if name not in known or known[name].time_ms < note.time_ms:
                known[name] = note
                taken.append(key)
    return taken
