"""Adds to a host's records what only the controller knows.

Staged policies are judged here, by the evaluator, and so can never touch a real verdict.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from ipaddress import ip_address

from ripstop.analysis.replay import Replay, with_staged_enforced
from ripstop.controller.catalog import Catalog, ObjectChanges
from ripstop.controller.flows.workloads import WorkloadIndex, workload_end
from ripstop.controller.nodes import Nodes
from ripstop.flows.record import ALLOW, BANNED, DENY, SKIPPED, WOULD_DENY, FlowEnd, FlowRecord
from ripstop.policy.bans import find_ban
from ripstop.policy.base import BUILT_IN, Key, Object, Origin
from ripstop.policy.cluster import Cluster
from ripstop.policy.inventory import WORKLOAD_KINDS, HostEndpoint, Tunnel
from ripstop.policy.policies import Action, Direction, Policy, RuleHolder, blamed_for_default_deny
from ripstop.policy.trace import Check

_WORKLOAD_KINDS = frozenset({*WORKLOAD_KINDS, "Attachment"})
_MAX_RECORDS_PER_VIEW = 20_000
"""A view caches every address that it looks up, so it is rebuilt after this many."""


class _View:
    """The cluster without its workloads, which change often and are described in each record."""

    def __init__(self, objects: list[Object]) -> None:
        self.cluster = Cluster(objects)
        self.enforced = Replay(self.cluster)
        self.uses = 0

    @cached_property
    def staged(self) -> Replay | None:
        has_staged = any(policy.staged for policy in self.cluster.policies)
        return Replay(with_staged_enforced(self.cluster)) if has_staged else None

    @cached_property
    def hosts(self) -> dict[str, str]:
        """The node at each address that the manifests give to one."""
        tunnels = (item for item in self.cluster.objects.values() if isinstance(item, Tunnel))
        owners = [(item.key.name, item.addresses) for item in tunnels]
        owners += [(end.node, end.addresses) for end in self.cluster.hosts.values()]
        return {str(address): node for node, addresses in owners for address in addresses}


class Enricher:
    def __init__(self, catalog: Catalog, nodes: Nodes) -> None:
        self._objects = catalog.objects
        self._nodes = nodes
        self._workloads = WorkloadIndex(catalog.objects)
        self._view: _View | None = None
        catalog.add_listener(self._on_changes)

    def _on_changes(self, _: int, changes: ObjectChanges) -> None:
        self._workloads.on_changes(changes)
        if any(key.kind not in _WORKLOAD_KINDS for key in changes):
            self._view = None

    def enrich(self, records: list[FlowRecord]) -> list[FlowRecord]:
        if self._view is None or self._view.uses > _MAX_RECORDS_PER_VIEW:
            self._view = _View(
                [o for k, o in self._objects.items() if k.kind not in _WORKLOAD_KINDS]
            )
        view = self._view
        view.uses += len(records)
        members = {
            address: name
            for name, member in self._nodes.members.items()
            for address in (member.ipv4_address, member.ipv6_address)
        }
        described = []
        for record in records:
            if record.verdict != SKIPPED:
                record = self._with_ends(record, view, members)
                record = _if_staged_denies(record, view) or _with_origin(record, view)
            described.append(record)
        return described

    def _with_ends(self, record: FlowRecord, view: _View, members: dict[str, str]) -> FlowRecord:
        source, destination = (
            self._flow_end(end, view, members) for end in (record.source, record.destination)
        )
        server = self._workloads.at(destination.address)
        ports = server.ports if server else ()
        names = (name for name, *port in ports if port == [record.protocol, record.port])
        return replace(record, source=source, destination=destination, port_name=next(names, ""))

    def _flow_end(self, seen: FlowEnd, view: _View, members: dict[str, str]) -> FlowEnd:
        address = seen.address
        if workload := self._workloads.at(address):
            return workload_end(address, workload)
        if node := view.hosts.get(address) or members.get(address):
            uplink = view.cluster.directory.uplink(node, ip_address(address))
            if uplink and isinstance(own := uplink.endpoint, HostEndpoint):
                name = f"host:{own.key.name}"
                return FlowEnd(address, name, own.key.kind, node, own.labels, own.profiles)
            return FlowEnd(address, f"host:{node}", "Node", node)
        for entity in view.cluster.entities_at(ip_address(address)):
            if entity.key.kind.endswith("NetworkSet"):
                labels = getattr(self._objects[entity.key], "labels", {})
                return FlowEnd(address, entity.key.path, entity.key.kind, labels=labels)
        return seen


def _if_staged_denies(record: FlowRecord, view: _View) -> FlowRecord | None:
    if record.verdict != ALLOW or not view.staged:
        return None
    check = _denial(record, view.staged)
    if check is None:
        return None
    # A rule may allow it by what the record lacks: its source port, or perhaps its domain.
    today = _denial(record, view.enforced)
    if today and today.reason == check.reason:
        return None
    denied = replace(record, verdict=WOULD_DENY, cause="staged", policy="", rule=0, tier="")
    if decided := check.decided_by:
        denied = replace(denied, policy=str(decided[0].key), rule=decided[1].number)
    elif check.tiers and check.tiers[-1].action is Action.DENY:
        denied = replace(denied, tier=check.tiers[-1].tier.key.name)
        return _with_default_deny(denied, [trace.policy for trace in check.tiers[-1].policies])
    return replace(denied, origin=_origin_text(check.origin))


def _denial(record: FlowRecord, replay: Replay) -> Check | None:
    checks = replay.verdict(record).checks
    denials = (c for c in checks if c.action is Action.DENY and c.direction == record.direction)
    return next(denials, None)


def _with_origin(record: FlowRecord, view: _View) -> FlowRecord:
    if not record.direction:
        return _with_ban(record, view) if record.cause == BANNED else record
    direction = Direction(record.direction)
    if record.rule:
        kind, _, path = record.policy.partition(" ")
        namespace, _, name = path.rpartition("/")
        holder = view.cluster.objects.get(Key(kind, namespace, name))
        if not isinstance(holder, RuleHolder):
            return record
        rule = next((each for each in holder.rules(direction) if each.number == record.rule), None)
        origin = (rule or holder).origin
        if rule and record.verdict == DENY and (rule.rejects or rule.rate_limit):
            record = replace(record, cause="rejected" if rule.rejects else "rate-limit")
        tier = holder.tier if isinstance(holder, Policy) else ""
        return replace(record, origin=_origin_text(origin), tier=tier)
    own = record.source if direction is Direction.EGRESS else record.destination
    entity = view.enforced.end(own).entity if record.tier else None
    for governing, policies in view.cluster.tiers_for(entity, direction) if entity else ():
        if governing.key.name == record.tier:
            return _with_default_deny(record, policies)
    return record


def _with_ban(record: FlowRecord, view: _View) -> FlowRecord:
    """The kernel keeps all bans together. It also drops what is sent back on an open connection."""
    for end in (record.source, record.destination):
        address = ip_address(end.address)
        if not end.node and (ban := find_ban(view.cluster.bans, address)):
            return replace(record, policy=str(ban.key), origin=_origin_text(ban.origin))
    return record


def _with_default_deny(record: FlowRecord, selecting: Sequence[RuleHolder]) -> FlowRecord:
    policies = (each for each in selecting if isinstance(each, Policy))
    policy = blamed_for_default_deny(policies, Direction(record.direction))
    return replace(record, policy=str(policy.key), origin=_origin_text(policy.origin))


def _origin_text(origin: Origin | None) -> str:
    return "" if origin in (None, BUILT_IN) else str(origin)
