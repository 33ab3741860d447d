"""The hosts: who is a member, who is alive, and what each enforces."""

import asyncio
import logging
import math
from collections.abc import Collection, Iterable
from contextlib import suppress

from ripstop.calc.shares import Broadcast, Shares
from ripstop.controller.host_addresses import HostAddresses
from ripstop.controller.notes import Notes
from ripstop.controller.replica import Replica, Transaction
from ripstop.controller.store import Batch, Unavailable
from ripstop.hadoop import NodeListener, TrackedNode
from ripstop.messages.admin_pb2 import NodeStatus
from ripstop.messages.dataplane_pb2 import HostUpdate, ToDataplane
from ripstop.messages.feed_pb2 import NodeReport
from ripstop.messages.records_pb2 import Heartbeat, NodeRecord, Report
from ripstop.plumbing.boot_clock import boot_ms
from ripstop.plumbing.waiting import wait_at_most

log = logging.getLogger(__name__)

PREFIX = "nodes/"
LIVE_SECONDS = 10.0
_HEARTBEAT_NOTE_MS = 3000
_NOTE_DELAY_SECONDS = 0.1
_REREAD_SECONDS = 0.2
_FRESH_SECONDS = 2.0
_WATCH_SECONDS = 4.0


class Nodes(NodeListener):
    def __init__(
        self,
        replica: Replica,
        shares: Shares,
        broadcast: Broadcast,
        addresses: HostAddresses,
        revoked: Collection[str],
    ) -> None:
        self._revoked = revoked
        self._withdrawn: set[str] = set()
        self._declared = addresses
        addresses.listeners.append(lambda name: self._announce(name, self.members.get(name)))
        self._replica = replica
        self._shares = shares
        self._broadcast = broadcast
        self.members: dict[str, NodeRecord] = {}
        self._unsaved: set[str] = set()
        self._has_unwritten = asyncio.Event()
        self._heartbeats = Notes("seen/", Heartbeat, self._has_unwritten)
        self._reports = Notes(
            "report/", Report, self._has_unwritten, lambda note: note.report.facts.logins
        )
        self._cannot_write = False
        self._read_ms = -math.inf
        self._reported = asyncio.Event()

    def on_batch(self, batch: Batch, *, reloaded: bool) -> None:
        for key, value in batch.changes.items():
            if key.startswith(PREFIX):
                record = None if value is None else NodeRecord.FromString(value)
                self._set_member(key.removeprefix(PREFIX), record)
        for name in self._withdrawn.symmetric_difference(self._revoked):
            self._announce(name, self.members.get(name))
        self._withdrawn = set(self._revoked)

    def put(self, txn: Transaction, name: str, record: NodeRecord | None) -> None:
        if record is not None:
            record.since = self.members[name].since if name in self.members else txn.revision
        if record != self.members.get(name):
            txn.changes[PREFIX + name] = None if record is None else record.SerializeToString()

    def was_member_at(self, name: str, revision: int) -> bool:
        return name in self.members and self.members[name].since <= revision

    def stale_addresses(self, name: str) -> str:
        """Empty unless its HostEndpoints name none of the addresses that it has in a family."""
        announced = announced_addresses(self.members.get(name) or NodeRecord())
        present = {*self.report_of(name).facts.interfaces, *announced}
        for is_ipv6 in (False, True):
            own = {each for each in present if (":" in each) == is_ipv6}
            expected = {
                str(a) for a in self._declared.expected(name) if (a.version == 6) == is_ipv6
            }
            if own and expected and own.isdisjoint(expected):
                return (
                    f"its labels go with {', '.join(sorted(expected))}, which it does not have; "
                    "correct the expectedIPs of its HostEndpoint"
                )
        return ""

    def at_address(self, address: str) -> str:
        found = (
            name for name, record in self.members.items() if address in announced_addresses(record)
        )
        return next(found, "")

    def _announce(self, name: str, record: NodeRecord | None) -> None:
        if name in self._revoked:
            record = None  # so the others route nothing to it, and take nothing from its tunnel
        declared = sorted(map(str, self._declared.expected(name)))
        self._broadcast.put(PREFIX + name, _host_message(name, record, declared))

    def _set_member(self, name: str, record: NodeRecord | None) -> None:
        self._announce(name, record)
        if record is not None:
            self.members[name] = record
            self._unsaved.discard(name)
            return
        del self.members[name]
        self._heartbeats.forget(name)
        self._reports.forget(name)

    def registered(self, node: TrackedNode) -> None:
        log.info("host %s registered", node.node_id.host, extra={"host": node.node_id.host})
        if node.node_id.host not in self.members:
            self._unsaved.add(node.node_id.host)
        self._note_heartbeat(node)

    def heartbeat(self, node: TrackedNode) -> None:
        if self._heartbeats.age_ms(node.node_id.host) >= _HEARTBEAT_NOTE_MS:
            self._note_heartbeat(node)

    def health_changed(self, node: TrackedNode) -> None:
        self._note_heartbeat(node)

    def unregistered(self, node: TrackedNode) -> None:
        log.info("host %s stopped its agent", node.node_id.host, extra={"host": node.node_id.host})
        self._note_heartbeat(node, stopped=True)

    def record_report(self, report: NodeReport) -> None:
        self._reports.put(report.node, Report(report=report))
        self._reported.set()
        self._reported = asyncio.Event()

    def report_of(self, name: str) -> NodeReport:
        return (self._reports.latest.get(name) or Report()).report

    def is_live(self, name: str) -> bool:
        is_recent = self._heartbeats.age_ms(name) < LIVE_SECONDS * 1000
        return is_recent and not self._heartbeats.latest[name].stopped and name not in self._revoked

    def applied_revision(self, name: str) -> int:
        """A host also enforces every later revision that changed nothing of its share."""
        if name not in self._reports.latest:
            return 0
        applied = self._reports.latest[name].report.applied
        if applied.revision > self._replica.revision or self._replica.has_diverged(applied):
            return 0
        is_current = applied.revision >= self._shares.last_change(name)
        return self._replica.revision if is_current else applied.revision

    def statuses(self, *, sockets: bool = False) -> list[NodeStatus]:
        """Listeners, logins and hits are most of the bytes, and few callers need them."""
        found = [self._status(name) for name in sorted(self._unsaved.union(self.members))]
        for status in (each for each in found if each.HasField("facts") and not sockets):
            del status.facts.listeners[:], status.facts.logins[:]
            status.facts.hits.clear()
        return found

    def with_logins(self) -> list[NodeStatus]:
        return list(map(self._status, self._reports.notable))

    async def wait(self, revision: int, seconds: float, also: Iterable[str] = ()) -> list[str]:
        """The hosts that do not enforce the revision by then. A revoked one never will."""
        behind = self._unsaved.union(self.members, also).difference(self._revoked)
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
        if boot_ms() - self._read_ms >= _FRESH_SECONDS * 1000:
            await self.read_notes()

    async def read_notes(self) -> None:
        started = boot_ms()
        stored = await self._replica.store.read_notes()
        self._heartbeats.on_read(stored, started, was_away=self._cannot_write)
        self._reports.on_read(stored, started, was_away=self._cannot_write)
        self._read_ms = started
        # A report may name a revision that another controller has only just written.
        await self._replica.catch_up()

    async def watch_notes(self) -> None:
        """A note from another machine is dated by the reading at which it appears."""
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            with suppress(Unavailable):
                await self.refresh()

    async def write_notes(self) -> None:
        while True:
            await self._has_unwritten.wait()
            await asyncio.sleep(_NOTE_DELAY_SECONDS)
            self._has_unwritten.clear()
            try:
                if self._cannot_write:  # the hosts may have told another controller more since
                    await self.read_notes()
                notes = self._heartbeats.unwritten() | self._reports.unwritten()
                if self._unsaved:
                    await self._replica.write(self._save_members)
                await self._replica.store.write_notes(notes)
                self._heartbeats.on_written(notes)
                self._reports.on_written(notes)
                self._cannot_write = False
            except Unavailable as error:
                self._cannot_write = True
                log.debug("cannot save the hosts' status yet: %s", error)
                self._has_unwritten.set()

    def _save_members(self, txn: Transaction) -> None:
        for name in self._unsaved:
            self.put(txn, name, NodeRecord())

    def _enforces(self, name: str, revision: int) -> bool:
        return name in self._reports.latest and self.applied_revision(name) >= revision

    def _note_heartbeat(self, node: TrackedNode, *, stopped: bool = False) -> None:
        name, health = node.node_id.host, node.health
        heartbeat = Heartbeat(healthy=health.healthy, health_report=health.report, stopped=stopped)
        self._heartbeats.put(name, heartbeat)

    def _status(self, name: str) -> NodeStatus:
        heartbeat = self._heartbeats.latest.get(name) or Heartbeat()
        report = self.report_of(name)
        stale = self.stale_addresses(name) if report.facts.interfaces else ""
        return NodeStatus(
            name=name,
            addresses=announced_addresses(self.members.get(name) or NodeRecord()),
            live=self.is_live(name),
            revoked=name in self._revoked,
            healthy=heartbeat.healthy and not stale,
            health_report="; ".join(filter(None, (stale, heartbeat.health_report))),
            last_seen_ms=heartbeat.time_ms,
            applied_revision=self.applied_revision(name),
            endpoints=report.endpoints,
            protected=report.protected,
            facts=report.facts if report.HasField("facts") else None,
        )


def announced_addresses(record: NodeRecord) -> list[str]:
    return [address for address in (record.ipv4_address, record.ipv6_address) if address]


def _host_message(name: str, record: NodeRecord | None, declared: list[str]) -> ToDataplane | None:
    if record is None or not announced_addresses(record):
        return None
    host = HostUpdate(hostname=name, ipv4_addr=record.ipv4_address, ipv6_addr=record.ipv6_address)
    host.declared_addrs.extend(declared)
    return ToDataplane(host_update=host)
