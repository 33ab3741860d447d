"""The addresses that the manifests give to hosts, so that one host cannot claim another's."""

from collections.abc import Callable

from ripstop.controller.catalog import Catalog, ObjectChanges
from ripstop.policy.base import Key
from ripstop.policy.inventory import HostEndpoint, Node
from ripstop.policy.network import Address


class HostAddresses:
    """Staged host endpoints do not count, or a host could reserve another's address."""

    def __init__(self, catalog: Catalog) -> None:
        self._declared: dict[Key, tuple[str, tuple[Address, ...]]] = {}
        self._expected: dict[str, dict[Key, tuple[Address, ...]]] = {}
        self.listeners: list[Callable[[str], None]] = []
        """Each is told the node whose HostEndpoints have changed."""
        catalog.add_listener(self._on_objects)

    def _on_objects(self, revision: int, changes: ObjectChanges) -> None:
        touched = set()
        for key, item in changes.items():
            if key.kind == "HostEndpoint" and key in self._declared:
                touched.add(node := self._declared[key][0])
                del self._expected[node][key]
            if isinstance(item, HostEndpoint):
                touched.add(item.node)
                self._expected.setdefault(item.node, {})[key] = item.addresses
                self._declared[key] = item.node, item.addresses
            elif isinstance(item, Node):
                self._declared[key] = key.name, item.addresses
            else:
                self._declared.pop(key, None)
        for node in touched:
            for listener in self.listeners:
                listener(node)

    def expected(self, node: str) -> set[Address]:
        """On its interfaces. A Node may also list an address that a gateway translates."""
        return {each for held in self._expected.get(node, {}).values() for each in held}

    def of(self, node: str) -> set[Address]:
        return {each for name, held in self._declared.values() if name == node for each in held}

    def other_owner(self, node: str, address: Address) -> Key | None:
        """The object that gives the address to another host; None if this host shares it."""
        holders = {name: key for key, (name, held) in self._declared.items() if address in held}
        return None if node in holders else next(iter(holders.values()), None)
