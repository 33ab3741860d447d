"""Takes a revoked host's access away, and that of its workloads.

The controller keeps a first tier whose policies deny their addresses. These are ordinary objects,
so the hosts enforce them, and `explain` names them, as it does any others. Taking the labels away
would not do: a Deny by label would stop matching, and an Allow by network would go on.
"""

import asyncio
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from ipaddress import collapse_addresses, ip_address
from typing import Any

from ripstop.controller.catalog import Catalog, Parsed
from ripstop.controller.edits import Edit
from ripstop.controller.ipam.state import addresses_of
from ripstop.controller.lock_outs import LockOutGuard
from ripstop.controller.nodes import PREFIX as NODES
from ripstop.controller.nodes import Nodes, announced_addresses
from ripstop.controller.replica import Replica, Transaction
from ripstop.controller.store import Unavailable
from ripstop.controller.trust.credentials import Credentials, changed_hosts
from ripstop.manifests import Document
from ripstop.messages.admin_pb2 import WriteOptions
from ripstop.messages.records_pb2 import NodeRecord
from ripstop.policy.base import Key, Lookup, Object
from ripstop.policy.entities import attached
from ripstop.policy.inventory import (
    Attachment,
    HostEndpoint,
    Node,
    Tunnel,
    Workload,
)
from ripstop.policy.network import Address
from ripstop.policy.policies import REVOKED_TIER, Policy
from ripstop.protocols.errors import Refused

OWNER = "revocation"
_FIRST = -1_000_000_000
_RETRY_SECONDS = 1.0
# An Allow at an early stage skips the later ones, so each stage needs the denial.
_STAGES = {
    "hosts": {},
    "hosts-pre-dnat": {"preDNAT": True},
    "hosts-untracked": {"doNotTrack": True},
}
_KEYS = (
    Key("Tier", "", REVOKED_TIER),
    *(Key("GlobalNetworkPolicy", "", f"{REVOKED_TIER}.{name}") for name in _STAGES),
)


class RevokedHosts:
    def __init__(
        self,
        replica: Replica,
        catalog: Catalog,
        nodes: Nodes,
        credentials: Credentials,
        lock_outs: LockOutGuard,
    ) -> None:
        self._replica = replica
        self._catalog = catalog
        self._nodes = nodes
        self._credentials = credentials
        self._lock_outs = lock_outs

    async def deny_earlier(self) -> None:
        """Those that were revoked under a release which only refused their calls."""
        while self._credentials.revoked_hosts:
            with suppress(Unavailable):
                await self._replica.write(self._update)
                return
            await asyncio.sleep(_RETRY_SECONDS)

    def before_commit(self, txn: Transaction) -> None:
        revoked = self._credentials.revoked_hosts_after(txn)
        if revoked != self._credentials.revoked_hosts or (revoked and self._bears_on(txn, revoked)):
            self._update(txn)

    def check_edit(self, edit: Edit) -> Iterator[str]:
        for key, item in edit.objects.items():
            if key in _KEYS or (isinstance(item, Policy) and item.tier == REVOKED_TIER):
                yield (
                    f"{key}: the tier {REVOKED_TIER} is the controller's own; to let a host back "
                    "in, run `ripstop invite --name HOST`"
                )

    async def refresh_logins(self) -> None:
        await self._lock_outs.refresh()

    def require_safe(self, txn: Transaction, host: str) -> None:
        """A revocation cannot be a trial, which would undo it when nobody is there to confirm."""
        if stale := self._nodes.stale_addresses(host):
            raise Refused(f"this would deny another machine than {host}: {stale}, or give --force")
        edit, addresses = Edit(self._catalog, WriteOptions()), self._addresses_after(txn)
        for each in _objects(addresses):
            edit.put(each)
        lost = self._lock_outs.check(edit) + self._lock_outs.check_loss_of_tunnel(addresses)
        revoked = self._credentials.revoked_hosts_after(txn)
        if found := sorted({str(each) for each in lost if each.host not in revoked}):
            raise Refused("\n".join([*found, "log in by another way first, or give --force"]))

    def _bears_on(self, txn: Transaction, revoked: Collection[str]) -> bool:
        """False for most writes, which then cost no look at all objects."""
        if changed_hosts(txn.changes).intersection(revoked):
            return True
        if any(key.startswith(NODES) for key in txn.changes):
            return True
        lookup = self._catalog.objects.get
        for key, new in self._catalog.pending(txn).items():
            for item in (lookup(key), new):
                if isinstance(item, HostEndpoint | Node) or _held(item, lookup)[0] in revoked:
                    return True
        return False

    def _update(self, txn: Transaction) -> None:
        wanted = {each.object.key: each for each in _objects(self._addresses_after(txn))}
        for key in _KEYS:
            record = self._catalog.record(key)
            if key in wanted and not (record and record.document == wanted[key].text):
                self._catalog.put(txn, wanted[key], OWNER)
            elif record and key not in wanted:
                self._catalog.delete(txn, key)

    def _shut_out_after(self, txn: Transaction) -> set[str]:
        """Not those that were only removed: such a machine may go on without an agent."""
        return {
            host
            for host in self._credentials.revoked_hosts_after(txn)
            if txn.changes.get(NODES + host, host in self._nodes.members)
            or self._credentials.is_shut_out_after(txn, host)
        }

    def _addresses_after(self, txn: Transaction) -> set[Address]:
        """Without those that another host has too, such as a virtual address."""
        revoked = self._shut_out_after(txn)
        objects = {**self._catalog.objects, **self._catalog.pending(txn)}
        members = self._nodes.members | {
            key.removeprefix(NODES): NodeRecord.FromString(value or b"")
            for key, value in txn.changes.items()
            if key.startswith(NODES)
        }
        held = [_held(item, objects.get) for item in objects.values()]
        held += [(name, map(ip_address, announced_addresses(r))) for name, r in members.items()]
        theirs: set[Address] = set()
        others: set[Address] = set()
        for host, addresses in held:
            (theirs if host in revoked else others).update(addresses)
        return theirs - others


def _held(item: Object | None, lookup: Lookup) -> tuple[str, Iterable[Address]]:
    """The host that an object gives addresses to, and those."""
    match item:
        case Workload():
            item = attached(item, lookup)
            return item.node, [*addresses_of(item), *(nat.external for nat in item.nats)]
        case Attachment() | HostEndpoint():
            return item.node, item.addresses
        case Tunnel() | Node():
            return item.key.name, item.addresses
    return "", ()


def _objects(addresses: Collection[Address]) -> Iterator[Parsed]:
    if not addresses:
        return
    families: list[list[Any]] = [[a for a in addresses if a.version == v] for v in (4, 6)]
    nets = [list(map(str, collapse_addresses(family))) for family in families if family]
    yield _parsed("Tier", REVOKED_TIER, {"order": _FIRST, "defaultAction": "Pass"})
    for name, stage in _STAGES.items():
        spec: dict[str, Any] = {"tier": REVOKED_TIER, "selector": "all()", "applyOnForward": True}
        spec["ingress"] = [{"action": "Deny", "source": {"nets": each}} for each in nets]
        if "preDNAT" not in stage:
            spec["egress"] = [{"action": "Deny", "destination": {"nets": each}} for each in nets]
        yield _parsed("GlobalNetworkPolicy", f"{REVOKED_TIER}.{name}", spec | stage)


def _parsed(kind: str, name: str, spec: Mapping[str, Any]) -> Parsed:
    body = {"apiVersion": "projectcalico.org/v3", "kind": kind, "metadata": {"name": name}}
    return Parsed.from_document(Document.from_dict(body | {"spec": spec}, "(revoked hosts)"))
