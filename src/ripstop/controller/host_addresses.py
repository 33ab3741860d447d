"""The addresses that the manifests give to hosts, so that one host cannot claim another's."""

from ripstop.controller.catalog import Catalog, ObjectChanges
from ripstop.policy.base import Key
from ripstop.policy.inventory import HostEndpoint, Node
from ripstop.policy.network import Address


class HostAddresses:
    """Staged host endpoints do not count, or a host could reserve another's address."""

    def __init__(self, catalog: Catalog) -> None:
        self._declared: dict[Key, tuple[str, tuple[Address, ...]]] = {}
        catalog.add_listener(self._on_objects)

    def _on_objects(self, revision: int, changes: ObjectChanges) -> None:
        for key, item in changes.items():
            if isinstance(item, HostEndpoint):
                self._declared[key] = item.node, item.addresses
            elif isinstance(item, Node):
                self._declared[key] = key.name, item.addresses
            else:
                self._declared.pop(key, None)

    def of(self, node: str) -> set[Address]:
        return {each for name, held in self._declared.values() if name == node for each in held}

    def other_owner(self, node: str, address: Address) -> Key | None:
        """The object that gives the address to another host; None if this host shares it."""
        holders = {name: key for key, (name, held) in self._declared.items() if address in held}
        return None if node in holders else next(iter(holders.values()), None)
