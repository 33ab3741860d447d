"""The whole calculation: changed objects in, hosts' shares up to date."""

from collections.abc import Mapping

from ripstop.calc.bans import Bans, RemainingMs
from ripstop.calc.dependencies import Dependencies
from ripstop.calc.endpoints import Endpoints
from ripstop.calc.ip_sets import IpSets
from ripstop.calc.label_index import LabelIndex
from ripstop.calc.names import InternalAddresses
from ripstop.calc.policies import Policies
from ripstop.calc.profiles import Profiles
from ripstop.calc.shares import Broadcast, Shares
from ripstop.messages import dataplane_pb2 as pb
from ripstop.messages.reservations import RESERVATION
from ripstop.policy.base import Key, Object
from ripstop.policy.entities import EntityMaker, attached_by, entity_dependencies
from ripstop.policy.inventory import IPPool


class Calculation:
    """The shares follow from the objects alone, in whatever order those arrived.

    The index covers the whole cluster. Messages and IP sets are made only for the hosts whose
    shares have been worked out.
    """

    def __init__(self, ban_remaining_ms: RemainingMs = lambda _: None) -> None:
        self.shares = Shares()
        self.broadcast = Broadcast(self.shares)
        self._objects: dict[Key, Object] = {}
        self._entity_dependencies = Dependencies[Key]()
        self._stale_endpoints: set[Key] = set()
        self._index = LabelIndex()
        self._sets = IpSets(self._index, self.shares)
        self._profiles = Profiles(self._objects.get, self._sets, self.shares)
        self._policies = Policies(
            self._objects.get, self._index, self._sets, self.shares, self._stale_endpoints
        )
        self._endpoints = Endpoints(self._policies, self._profiles, self._sets, self.shares)
        self._internal = InternalAddresses(self._sets, self.shares)
        self._bans = Bans(self._sets, self.shares, ban_remaining_ms)

    def apply(self, revision: int, changes: Mapping[Key, Object | None]) -> None:
        """None deletes the object."""
        self.shares.revision = revision
        for key, new in changes.items():
            if new is None:
                self._objects.pop(key, None)
            else:
                self._objects[key] = new
            if key.kind == "IPPool":
                self.broadcast.put(key, _pool_message(new))
        self._update_entities(changes)
        self._policies.on_changes(changes)
        self._profiles.on_changes(changes)
        self._internal.on_changes(changes)
        self._bans.on_changes(changes)
        if self.shares.has_hosts:
            for key in self._stale_endpoints:
                self._endpoints.update(key, self._index.get(key))
        self._stale_endpoints.clear()
        self._profiles.end_batch()
        self._sets.end_batch()

    def work_out(self, host: str) -> None:
        """Makes the host's share, unless it exists. From then on `apply` keeps it up to date."""
        if host not in self.shares:
            with self.shares.filling(host):
                for key in self._endpoints.on(host):
                    self._endpoints.update(key, self._index.get(key))

    def drop(self, host: str) -> None:
        if host in self.shares:
            for key in self._endpoints.on(host):
                self._endpoints.update(key, None)
            self.shares.drop(host)
            self._profiles.end_batch()
            self._sets.end_batch()

    def forget_changes(self) -> None:
        """Call after a reload, when no earlier revision can be the base of a delta."""
        self.shares.forget_changes()
        self._sets.forget_changes()

    def _update_entities(self, changes: Mapping[Key, Object | None]) -> None:
        keys = dict.fromkeys([*changes, *self._entity_dependencies.readers_of(changes)])
        for key in changes:
            if key.kind == "Attachment":
                keys |= dict.fromkeys(attached_by(key, self._objects, RESERVATION))
        maker, changed = EntityMaker(self._objects.get), {}
        for key in keys:
            item = self._objects.get(key)
            self._entity_dependencies.record(key, entity_dependencies(item) if item else ())
            old, new = self._index.get(key), maker.make(item) if item else None
            if old is not new and (old is None or old != new):
                changed[key] = new
                self._endpoints.move(key, old, new)
        self._index.put_all(changed)
        self._stale_endpoints.update(changed)


def _pool_message(pool: Object | None) -> pb.ToDataplane | None:
    if not (isinstance(pool, IPPool) and pool.is_inside):
        return None
    body = pb.Pool(cidr=str(pool.cidr), masquerade=pool.nat_outgoing, vxlan_mode=pool.tunnel_mode)
    body.is_disabled = pool.disabled
    return pb.ToDataplane(pool_update=pb.PoolUpdate(id=pool.key.name, pool=body))
