"""Finding the ends of a flow by the names that people give them."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from ipaddress import ip_address

from ripstop.policy.base import Key, Object
from ripstop.policy.entities import Entity, attached
from ripstop.policy.facts import HostFacts
from ripstop.policy.flow import End
from ripstop.policy.inventory import (
    ALL_INTERFACES,
    WORKLOAD_KINDS,
    HostEndpoint,
    Node,
    StagedHostEndpoint,
    Workload,
)
from ripstop.policy.network import Address
from ripstop.policy.possible import PossiblePod
from ripstop.policy.spelling import did_you_mean

_DOMAIN = re.compile(r"(?!.{255})((\*|[a-z0-9_-]+)\.)+(\*|[a-z][a-z0-9-]*)\.?")
_SERVICE = re.compile(r".*\.svc(\.cluster\.local)?\.?")


class UnknownEnd(ValueError):
    """A name that is no workload, host, address or domain."""


class Directory:
    def __init__(
        self,
        objects: Mapping[Key, Object],
        entities: Iterable[Entity],
        facts: Mapping[str, HostFacts],
    ) -> None:
        self._objects = objects
        self._facts = facts
        self._entities = {entity.key: entity for entity in entities}
        self._host_endpoints: dict[str, list[HostEndpoint]] = {}
        self.hosts: dict[str, End] = {}
        self.workloads: dict[str, End] = {}
        self.by_namespace: dict[str, list[tuple[End, Workload]]] = {}
        self._aliases: dict[str, End] = {}
        self._add_hosts()
        self._add_workloads()

    def find(self, text: str) -> End:
        name = text.strip()
        known = self.workloads.get(name) or self.hosts.get(name)
        if known := known or self.workloads.get(f"default/{name}"):
            return known
        if known := self._aliases.get(name) or self._aliases.get(f"default/{name}"):
            return known
        if pod := PossiblePod.parse(name):
            return pod.end(self._objects.get)
        if _SERVICE.fullmatch(name.lower()):
            raise UnknownEnd(
                f"{name!r} is a Service's name, which only a destination with a port can be"
            )
        if name.startswith("host:") and name[5:] in self._host_endpoints:
            return self._host(name, name[5:])
        with suppress(ValueError):
            return self._at(ip_address(name))
        # Else `shop.db`, mistyped for `shop/db`, would be judged as some outside server.
        first, _, rest = name.lower().partition(".")
        slip = next(filter(self.workloads.get, (f"{first}/{rest}", f"{rest}/{first}")), None)
        if _DOMAIN.fullmatch(name.lower()) and not slip:
            return End(name, domain=name.lower().rstrip("."))
        raise UnknownEnd(
            f"{name!r} is no workload, host or address in these manifests; "
            + (
                self._hint(slip or name)
                or "write namespace/name, host:NAME, an address or a domain"
            )
        )

    def pods_of(self, end: End) -> list[End]:
        """The end itself, and the later pods of a StatefulSet if they are ends of their own."""
        own = end.entity and end.entity.endpoint
        if not isinstance(own, Workload):
            return [end]
        names = (f"{_path(own)}-{ordinal}" for ordinal in own.ordinals[1:])
        return [end, *filter(None, map(self.workloads.get, names))]

    def uplink(self, node: str, address: Address | None = None) -> Entity | None:
        """The host endpoint that other machines' traffic to this address passes.

        Files hold no routes, so this takes the interface that lists the address (by default the
        Node's), then a named one that may have it, then the one for all interfaces. A running
        host tells which interface has the address.
        """
        candidates = self._host_endpoints.get(node)
        if not candidates:
            return None
        address = address or next(iter(self._node_addresses(node)), None)
        named = [host for host in candidates if host.interface_name != ALL_INTERFACES]
        facts = self._facts.get(node)
        if facts and address and (interface := facts.interfaces.get(address)):
            beside = {each for each, name in facts.interfaces.items() if name == interface}
            for host in named:
                has_address = not host.interface_name and not beside.isdisjoint(host.addresses)
                if has_address or host.interface_name == interface:
                    return self._entities[host.key]
            return self.wildcard(node)
        likely = [host for host in named if address in host.addresses]
        likely += [host for host in named if address is None or not host.addresses]
        return self._entities[likely[0].key] if likely else self.wildcard(node)

    def host_at(self, node: str, address: Address) -> End:
        return self._host(str(address), node, (address,))

    def wildcard(self, node: str) -> Entity | None:
        """The host endpoint for all the interfaces that have none of their own."""
        for host in self._host_endpoints.get(node, ()):
            if host.interface_name == ALL_INTERFACES:
                return self._entities[host.key]
        return None

    def _add_hosts(self) -> None:
        machines = [o for o in self._objects.values() if isinstance(o, HostEndpoint | Node)]
        for item in sorted(machines, key=lambda item: item.key):
            name = f"host:{item.key.name}"
            if isinstance(item, HostEndpoint):
                self._host_endpoints.setdefault(item.node, []).append(item)
                addresses = item.addresses or self._node_addresses(item.node)
                self.hosts[name] = End(name, addresses, self._entities[item.key], item.node, True)
            elif item.key.name not in self._host_endpoints:
                self.hosts.setdefault(name, self._host(name, item.key.name))
        # Not policed yet; named so that a diff shows what enforcing it would close.
        for staged in self._objects.values():
            if isinstance(staged, StagedHostEndpoint):
                name, own = f"host:{staged.key.name}", staged.endpoint
                if own.node not in self._host_endpoints:
                    self.hosts.setdefault(name, self._host(name, own.node, own.addresses))
        for node in sorted(self._facts.keys() - self._host_endpoints.keys()):
            if self._facts[node].addresses:
                self.hosts.setdefault(f"host:{node}", self._host(f"host:{node}", node))

    def _add_workloads(self) -> None:
        workloads = [o for o in self._objects.values() if isinstance(o, Workload)]
        workloads.sort(key=lambda item: (item.key.path, WORKLOAD_KINDS.index(item.key.kind)))
        for written in workloads:
            if written.finished:
                continue
            item = attached(written, self._objects.get)
            name = _path(item)
            if name in self.workloads:
                name = f"{item.key.namespace}/{item.key.kind.lower()}/{item.key.name}"
            if item.host_network:
                self.workloads[name] = self._host(name, item.node, item.addresses)
            else:
                entity = self._entities[item.key]
                self.workloads[name] = End(name, item.addresses, entity, item.node)
            end = self.workloads[name]
            self.by_namespace.setdefault(item.key.namespace, []).append((end, item))
            pods = (f"{_path(item)}-{ordinal}" for ordinal in item.ordinals)
            for alias in (item.key.path, *pods) if item.ordinals else ():
                self._aliases.setdefault(alias, end)

    def _host(self, name: str, node: str, addresses: tuple[Address, ...] = ()) -> End:
        addresses = addresses or self._node_addresses(node)
        entity = self.uplink(node, next(iter(addresses), None))
        if entity and entity.endpoint:
            addresses = addresses or entity.endpoint.addresses
        return End(name, addresses, entity, node, is_host=True)

    def _node_addresses(self, name: str) -> tuple[Address, ...]:
        node = self._objects.get(Key("Node", "", name))
        if isinstance(node, Node):
            return node.addresses
        return self._facts[name].addresses if name in self._facts else ()

    def _at(self, address: Address) -> End:
        name = str(address)
        for end in (*self.workloads.values(), *self.hosts.values()):
            if address in end.addresses:
                if end.is_host:
                    return self._host(name, end.node, (address,))
                return replace(end, name=name, addresses=(address,))
        for node in self._host_endpoints:
            if address in self._node_addresses(node):
                return self._host(name, node, (address,))
        # Many hosts may have one address, as they have Docker's.
        holders = [node for node, facts in self._facts.items() if address in facts.interfaces]
        return self.host_at(holders[0], address) if len(holders) == 1 else End(name, (address,))

    def _hint(self, name: str) -> str:
        for known in (name, *self.workloads) if name in self.workloads else self.workloads:
            if known.rpartition("/")[2] == name.rpartition("/")[2]:
                return f"did you mean {known}?"
        return did_you_mean(name, [*self.workloads, *self.hosts])


def _path(workload: Workload) -> str:
    return workload.key._replace(name=workload.known_as or workload.key.name).path
