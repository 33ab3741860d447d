"""Turns encryption on and off and rotates its keys, a phase at a time.

Each of these is a change from one generation of keys to another, where generation 0 is clear text:

| Phase | Hosts send by | and accept |
|---|---|---|
| preparing | the old | both |
| switching | the new | both |
| done | the new | the new |

A phase begins only when every host has reported the one before. So no two hosts are more than a
phase apart, and whatever one sends, the other accepts.
"""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import ip_address

from ripstop import rpc
from ripstop.calc.shares import Broadcast
from ripstop.controller.history import History, new_record
from ripstop.controller.host_addresses import HostAddresses
from ripstop.controller.nodes import PREFIX as NODES
from ripstop.controller.nodes import Nodes, announced_addresses
from ripstop.controller.replica import Replica, Transaction
from ripstop.controller.store import Batch, Unavailable
from ripstop.controller.store_links import StoreLinks
from ripstop.controller.trials import Trials
from ripstop.controller.trust.credentials import Credentials
from ripstop.messages import admin_pb2 as pb
from ripstop.messages.dataplane_pb2 import EncryptionPhase, HostUpdate, ToDataplane, WireguardHost
from ripstop.messages.encryption import CLEAR, KEY_BYTES, MAX_CLEAR_PORTS, SETTING
from ripstop.messages.feed_pb2 import EncryptionReport
from ripstop.messages.records_pb2 import EncryptionRecord, WireguardRecord
from ripstop.plumbing.clock import now_ms
from ripstop.plumbing.waiting import wait_at_most
from ripstop.policy.network import MAX_PORT
from ripstop.protocols.errors import Refused

KEY, PREFIX = "encryption", "wireguard/"
DEFAULT_ROTATION_MS = 30 * 86_400_000
MIN_ROTATION_MS = 60_000
LOOK_SECONDS = 0.5
_IDLE_SECONDS = 3600.0


class Encryption:
    def __init__(
        self,
        replica: Replica,
        broadcast: Broadcast,
        history: History,
        trials: Trials,
        nodes: Nodes,
        addresses: HostAddresses,
        credentials: Credentials,
    ) -> None:
        self._replica = replica
        self._broadcast = broadcast
        self._history = history
        self._trials = trials
        self._nodes = nodes
        self._addresses = addresses
        self._store_links = StoreLinks(replica.store)
        self._revoked = credentials.revoked_hosts
        self._was_revoked: set[str] = set()
        self._record = EncryptionRecord()
        self._hosts: dict[str, WireguardRecord] = {}
        self._changed = asyncio.Event()
        self._stale: set[str] = set()
        addresses.listeners.append(self._stale.add)

    def on_batch(self, batch: Batch, *, reloaded: bool) -> None:
        for key, value in batch.changes.items():
            if key == KEY:
                self._take_record(EncryptionRecord.FromString(value or b""))
            elif key.startswith((PREFIX, NODES)):
                self._stale.add(name := key.partition("/")[2])
                if key.startswith(PREFIX):
                    self._hosts.pop(name, None)
                    if value is not None:
                        self._hosts[name] = WireguardRecord.FromString(value)
        self._stale |= self._was_revoked.symmetric_difference(self._revoked)
        self._was_revoked = set(self._revoked)
        for name in filter(None, self._stale):
            self._broadcast.put(PREFIX + name, self._host_message(name))
        self._stale.clear()

    async def change(self, caller: str, request: pb.EncryptRequest) -> None:
        await self._nodes.read_notes()
        if request.action == "on":
            await self._store_links.read()
        await self._replica.write(lambda txn: self._plan_change(txn, caller, request))

    async def run(self) -> None:
        while True:
            await wait_at_most(self._changed, LOOK_SECONDS if self._is_in_use else _IDLE_SECONDS)
            self._changed.clear()
            with suppress(Unavailable):
                if self._is_in_use:
                    await self._store_links.read_if_due()
                if self._record.HasField("also"):
                    await self._nodes.refresh()
                self._plan(trial := Transaction(self._replica.revision + 1))
                if trial.changes:
                    # Another controller may have heard a host since.
                    await self._nodes.read_notes()
                    await self._replica.write(self._plan)

    def status(self) -> pb.EncryptionStatus | None:
        """None if it was never set."""
        record = self._record
        if not record.step:
            return None
        phase = "switching" if record.has_switched else "preparing"
        status = pb.EncryptionStatus(
            is_wanted=record.target != CLEAR,
            is_required=CLEAR not in _accepted(record),
            phase=phase if record.HasField("also") or record.sends != record.target else "",
            keyed_ms=record.keyed_ms,
            rotate_every_ms=record.rotate_every_ms,
            store_ports=record.store_ports,
        )
        status.waiting.extend(self._waiting(record))
        if status.is_wanted and (reason := self._why_store_stays_inside(record)):
            status.waiting.add(reason=reason, is_stuck=True)
        if status.phase and self._trials.current:
            status.waiting.add(reason="a trial is open; confirm it, or let it end")
        return status

    @property
    def _is_in_use(self) -> bool:
        return _is_in_use(self._record)

    def _take_record(self, record: EncryptionRecord) -> None:
        was_in_use, self._record = self._is_in_use, record
        if was_in_use != self._is_in_use:
            self._stale.update(self._nodes.members)
        phase = EncryptionPhase(
            step=record.step,
            sends=record.sends,
            accepts=sorted(_accepted(record)),
            store_ports=record.store_ports,
            next_store_ports=record.next_store_ports,
        )
        message = ToDataplane(host_update=HostUpdate(hostname=SETTING, encryption=phase))
        self._broadcast.put(KEY, message if record.step else None)
        self._changed.set()

    def _host_message(self, name: str) -> ToDataplane | None:
        """With its addresses, which stay closed to clear text when the host is revoked."""
        if name not in self._nodes.members or not self._is_in_use:
            return None
        host = WireguardHost(
            announced_addrs=announced_addresses(self._nodes.members[name]),
            declared_addrs=sorted(map(str, self._addresses.expected(name))),
            is_revoked=name in self._revoked,
        )
        if name in self._hosts and not host.is_revoked:
            host.MergeFrom(self._hosts[name].host)
        return ToDataplane(host_update=HostUpdate(hostname=SETTING + name, wireguard=host))

    def _plan_change(self, txn: Transaction, caller: str, request: pb.EncryptRequest) -> None:
        if self._history.find_request(request.options.request_id):
            return
        record = _copy(self._record) if self._record.step else self._first_record(txn)
        if 0 < request.rotate_every_ms < MIN_ROTATION_MS:
            raise Refused(f"keys last at least {MIN_ROTATION_MS // 1000} s; give a longer time")
        record.rotate_every_ms = request.rotate_every_ms or record.rotate_every_ms
        match request.action:
            case "off":
                record.target = CLEAR
            case "on":
                record.allows_plain_etcd |= request.allow_plain_etcd
                if reason := self._why_store_stays_inside(record):
                    raise Refused(reason)
                record.target = record.target or record.sends or record.also or _new_keys(record)
            case "rotate" if record.target == CLEAR:
                raise Refused("encryption is off, so there are no keys; run: ripstop encryption on")
            case "rotate":
                record.target = _new_keys(record) if _is_done(record) else record.target
            case other:
                raise Refused(f"{other!r} is not on, off or rotate")
        record.force = request.force
        action = f"encryption {request.action}" + " --force" * request.force
        self._history.append(txn, new_record(txn, caller, request.options, action))
        self._plan(txn, record)

    def _first_record(self, txn: Transaction) -> EncryptionRecord:
        """Hosts that kept encrypting when their controller was replaced must not stop for this."""
        reports = (self._report(name) for name in self._nodes.members if name not in self._revoked)
        kept = max((each.sends for each in reports if each.is_required), default=CLEAR)
        return EncryptionRecord(
            step=txn.revision,
            sends=kept,
            last_generation=kept,
            keyed_ms=now_ms(),
            rotate_every_ms=DEFAULT_ROTATION_MS,
        )

    def _plan(self, txn: Transaction, record: EncryptionRecord | None = None) -> None:
        record = record or _copy(self._record)
        has_news = self._publish_keys(txn, record)
        is_due = now_ms() - record.keyed_ms >= record.rotate_every_ms
        new_ports = set() if self._why_store_stays_inside(record) else self._new_store_ports(record)
        if record.target != CLEAR and _is_done(record) and (is_due or new_ports):
            record.target, record.force = _new_keys(record), False
        # A port takes the phases too: a host that had not heard of it would cut the store off.
        if record.target != CLEAR and not record.HasField("also"):
            record.next_store_ports[:] = sorted(new_ports.union(record.next_store_ports))
        # A host that takes a trial back by itself would take a phase back with it.
        if not self._trials.current:
            self._advance(record, txn.revision, has_news)
        if not _is_in_use(record):
            for name in ("store_ports", "next_store_ports", "allows_plain_etcd"):
                record.ClearField(name)
        if record != self._record:
            txn.changes[KEY] = record.SerializeToString()

    def _new_store_ports(self, record: EncryptionRecord) -> set[int]:
        """Ports only add up, since controllers may each call etcd in their own way."""
        return self._store_links.ports.difference(record.store_ports)

    def _why_store_stays_inside(self, record: EncryptionRecord) -> str:
        is_asked = self._new_store_ports(record) and not record.allows_plain_etcd
        return self._store_links.lack_of_tls if is_asked else ""

    def _advance(self, record: EncryptionRecord, revision: int, has_news: bool) -> None:
        if _is_done(record):
            return
        if not record.HasField("also"):
            record.also = record.target
        elif not record.has_switched and record.also != record.target:
            record.ClearField("also")  # It was called off before anybody had used it.
        elif has_news or any(not each.is_forced for each in self._waiting(record)):
            return
        elif record.also == record.target:
            record.sends, record.also, record.has_switched = record.also, record.sends, True
            record.keyed_ms = now_ms()
            record.store_ports[:] = sorted({*record.store_ports, *record.next_store_ports})
            record.ClearField("next_store_ports")
        else:
            record.ClearField("also")
            record.has_switched = False
        record.step = revision

    def _publish_keys(self, txn: Transaction, record: EncryptionRecord) -> bool:
        """Copies them from the hosts' reports into the store. Returns whether any had changed."""
        is_in_use = _accepted(record) != {CLEAR}
        changes: dict[str, bytes | None] = {
            PREFIX + name: None
            for name, held in self._hosts.items()
            if not (is_in_use and held.host.withdrawn_keys)
        }
        holders = {k.key: name for name, held in self._hosts.items() for k in held.host.keys}
        names = self._nodes.members.keys() | (self._hosts.keys() & self._revoked)
        for name in sorted(names) if is_in_use else ():
            changes.pop(PREFIX + name, None)
            held = self._hosts.get(name, WireguardRecord()).host
            host = _as_published(self._report(name))
            keys = {each.key for each in host.keys}
            if name in self._revoked:
                # Its last report outlasts a new join under its name, and must not bring them back.
                keys.update(held.withdrawn_keys, (each.key for each in held.keys))
                host, is_fit = WireguardHost(withdrawn_keys=sorted(keys)), True
            else:
                is_own = all(holders.setdefault(key, name) == name for key in keys)
                is_fit = is_own and keys.isdisjoint(held.withdrawn_keys)
            if keys and is_fit and host != held:
                published = WireguardRecord(host=host, revision=txn.revision)
                changes[PREFIX + name] = published.SerializeToString()
        txn.changes.update(changes)
        return bool(changes)

    def _report(self, name: str) -> EncryptionReport:
        return self._nodes.report_of(name).facts.encryption

    def _waiting(self, record: EncryptionRecord) -> Iterator[pb.EncryptionWait]:
        revision = max([record.step, *(held.revision for held in self._hosts.values())])
        is_switch_next = record.HasField("also") and record.also == record.target
        is_rotating = CLEAR not in _accepted(record) and record.HasField("also")
        holders = {k.key: name for name, held in self._hosts.items() for k in held.host.keys}
        for name in sorted(self._nodes.members.keys() - set(self._revoked)):
            report, wait = self._report(name), pb.EncryptionWait(host=name)
            others = sorted({holders.get(each.key, name) for each in report.keys} - {name})
            published = self._hosts.get(name, WireguardRecord()).host.keys
            unreached = list(filter(self._nodes.is_live, report.unreached))
            is_current = self._nodes.applied_revision(name) >= revision
            ending = _ending(report) if is_switch_next and report.step == record.step else ""
            if not self._nodes.is_live(name):
                if is_current and not record.HasField("also"):
                    continue
                wait.reason, wait.is_forced = "it is silent", record.force
            elif not is_current:
                wait.reason = "it has yet to apply the change"
            elif record.target == CLEAR:
                if not ending:
                    continue
                wait.reason, wait.is_stuck, wait.is_forced = ending, True, record.force
            elif report.step != record.step:
                wait.reason, wait.is_stuck = "its agent is too old to encrypt; upgrade it", True
            elif report.problem:
                wait.reason, wait.is_stuck = report.problem, True
            elif others:
                wait.is_stuck = True
                wait.reason = (
                    f"it has the key of {others[0]}, as a copied disk would; "
                    "delete its agent.keys, and restart its agent"
                )
            elif not _accepted(record) - {CLEAR} <= {each.generation for each in published}:
                wait.reason = "its key has yet to be published"
            elif ending:
                wait.reason, wait.is_stuck, wait.is_forced = ending, True, record.force
            elif unreached:
                wait.reason = f"it has no tunnel to {', '.join(unreached)}; is udp/7644 open?"
                wait.is_forced = record.force or is_rotating
            else:
                continue
            # A host that has never had a key is cut off already, and loses nothing by a rotation.
            wait.is_forced |= is_rotating and not published
            yield wait


def _ending(report: EncryptionReport) -> str:
    """Which of the host's connections the next phase would end, and what to do about it."""
    if report.unlisted_in_use:
        return (
            f"the cluster's connections with {', '.join(report.unlisted_in_use)} would "
            "end; list that in its expectedIPs, or give --force"
        )
    if report.routed_in_use:
        return (
            f"the connections that it passes on between {', '.join(report.routed_in_use)} and "
            "the cluster would end; give those another way, or give --force"
        )
    if report.pooled_in_use:
        return (
            f"{', '.join(report.pooled_in_use)} would be cut off, being in a pool but on no host; "
            "make the pool smaller, or give --force"
        )
    if report.nat_in_use:
        return (
            f"its connections with {', '.join(report.nat_in_use)} cross a NAT, and would end; "
            "close them, or give --force"
        )
    return ""


def caller_address() -> str:
    """Behind a NAT, it is where the others may find the host."""
    if not (text := rpc.current_caller().peer.address):
        return ""
    address = ip_address(text)
    address = getattr(address, "ipv4_mapped", None) or address
    return "" if address.is_loopback or address.is_link_local else str(address)


def _copy(record: EncryptionRecord) -> EncryptionRecord:
    return EncryptionRecord.FromString(record.SerializeToString())


def _accepted(record: EncryptionRecord) -> set[int]:
    return {record.sends, record.also} if record.HasField("also") else {record.sends}


def _is_in_use(record: EncryptionRecord) -> bool:
    return _accepted(record) | {record.target} != {CLEAR}


def _is_done(record: EncryptionRecord) -> bool:
    return record.sends == record.target and not record.HasField("also")


def _new_keys(record: EncryptionRecord) -> int:
    record.last_generation += 1
    return record.last_generation


def _as_published(report: EncryptionReport) -> WireguardHost:
    """Whatever a host reports, the others get only what their kernels take."""
    keys = [each for each in report.keys if len(each.key) == KEY_BYTES and any(each.key)]
    ports = [port for port in report.clear_ports if 0 < port < MAX_PORT]
    return WireguardHost(
        keys=keys[:2], clear_ports=ports[:MAX_CLEAR_PORTS], seen_from=report.seen_from
    )
