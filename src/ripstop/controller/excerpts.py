"""The part of the cluster that an edit's checks need, so that their cost is not the whole's."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from ripstop.controller.catalog import PLACED_KINDS, Catalog, ObjectChanges
from ripstop.controller.edits import Edit
from ripstop.controller.ipam.state import IpamState, addresses_of
from ripstop.policy.base import Key, Object
from ripstop.policy.inventory import HostEndpoint, Workload
from ripstop.policy.labels import NAMESPACE
from ripstop.policy.network import Address
from ripstop.policy.policies import Policy, Profile


@dataclass(frozen=True)
class Excerpt:
    """All but other workloads, and the policies that can select only those."""

    catalog: Catalog
    edit: Edit
    workloads: Collection[Key]
    namespaces: Collection[str]

    @property
    def is_changed(self) -> bool:
        versions = (*map(self.catalog.objects.get, self.edit.changes), *self.edit.objects.values())
        return any(map(self._has, versions))

    def before(self) -> list[Object]:
        others = self.catalog.of_kinds(*self.catalog.by_kind)
        workloads = filter(None, map(self.catalog.objects.get, self.workloads))
        return [*filter(self._has, others), *workloads]

    def after(self) -> list[Object]:
        kept = (item for item in self.before() if item.key not in self.edit.changes)
        return [*kept, *(item for item in self.edit.objects.values() if item and self._has(item))]

    def _has(self, item: Object | None) -> bool:
        if isinstance(item, Policy) and item.key.namespace:
            return item.key.namespace in self.namespaces
        return item is not None and (
            item.key.kind not in PLACED_KINDS or item.key in self.workloads
        )


class Excerpts:
    def __init__(self, catalog: Catalog, ipam: IpamState) -> None:
        self._catalog = catalog
        self._ipam = ipam
        self._borrowed: dict[Key, tuple[Address, ...]] = {}
        self._borrowers: dict[Address, set[Key]] = {}
        self._posing: dict[Key, str] = {}
        catalog.add_listener(self._on_objects)

    def around(self, addresses: Collection[Address], edit: Edit) -> Excerpt:
        """Enough to judge traffic between hosts and those addresses, before the edit and after."""
        keys = [
            key
            for address in addresses
            for key in (*self._ipam.holders(address), *self._borrowers.get(address, ()))
        ]
        namespaces = set(self._posing.values())
        for key, item in edit.objects.items():
            if any(each in addresses for each in (*addresses_of(item), *_borrowed_by(item))):
                keys.append(key)
            namespaces.add(_namespace_label(item))
        workloads = {key._replace(kind=kind) for key in keys for kind in PLACED_KINDS}
        return Excerpt(self._catalog, edit, workloads, namespaces | {key.namespace for key in keys})

    def _on_objects(self, revision: int, changes: ObjectChanges) -> None:
        for key, item in changes.items():
            for address in self._borrowed.pop(key, ()):
                self._borrowers[address].remove(key)
                if not self._borrowers[address]:
                    del self._borrowers[address]
            if borrowed := _borrowed_by(item):
                self._borrowed[key] = tuple(set(borrowed))
                for address in borrowed:
                    self._borrowers.setdefault(address, set()).add(key)
            if not key.namespace:
                self._posing.pop(key, None)
                if namespace := _namespace_label(item):
                    self._posing[key] = namespace


def _borrowed_by(item: Object | None) -> Iterable[Address]:
    """A workload's addresses that IPAM does not count: its host's, and those of `ipNATs`."""
    if not isinstance(item, Workload) or not (item.host_network or item.nats):
        return ()
    return [*item.addresses, *(nat.external for nat in item.nats)]


def _namespace_label(item: Object | None) -> str:
    """With this label a host comes under the policies of a namespace."""
    return item.labels.get(NAMESPACE, "") if isinstance(item, HostEndpoint | Profile) else ""
