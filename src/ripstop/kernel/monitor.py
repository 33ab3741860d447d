"""Follows the kernel's announcements about interfaces, addresses, routes and neighbours."""

import socket
from dataclasses import dataclass, field

from ripstop.kernel import addresses, links, neighbours, routes
from ripstop.kernel.addresses import Address
from ripstop.kernel.links import Link
from ripstop.kernel.neighbours import Neighbour
from ripstop.kernel.netlink.channel import NETLINK_ROUTE, EventsLost, Subscription
from ripstop.kernel.netlink.codec import Message
from ripstop.kernel.network import Network
from ripstop.kernel.routes import Route

RTNLGRP_LINK, RTNLGRP_NEIGH, RTNLGRP_IPV4_IFADDR, RTNLGRP_IPV4_ROUTE = 1, 3, 5, 7
RTNLGRP_IPV6_IFADDR, RTNLGRP_IPV6_ROUTE = 9, 11
_GROUPS = [RTNLGRP_LINK, RTNLGRP_IPV4_IFADDR, RTNLGRP_IPV6_IFADDR]
_GROUPS += [RTNLGRP_NEIGH, RTNLGRP_IPV4_ROUTE, RTNLGRP_IPV6_ROUTE]


@dataclass(frozen=True, slots=True)
class InterfaceUpdate:
    name: str
    link: Link | None
    """None when no interface has this name any more."""
    addresses: frozenset[str] = frozenset()


@dataclass(slots=True)
class Changes:
    interfaces: list[InterfaceUpdate] = field(default_factory=list)
    reset: set[int] = field(default_factory=set)
    """Indexes of links whose routes, neighbours and sysctls may have gone unannounced."""
    routes: list[Route] = field(default_factory=list)
    neighbours: list[Neighbour] = field(default_factory=list)
    """Routes and neighbours that somebody else added, changed or deleted."""
    incomplete: bool = False
    """Announcements were missed. `interfaces` makes up for that; the rest must be read again."""


class InterfaceMonitor:
    """Make it in the network's namespace. Its first poll reports every interface."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._subscription = Subscription(NETLINK_ROUTE, _GROUPS)
        self._links: dict[str, Link] = {}
        self._names: dict[int, str] = {}
        self._addresses: dict[int, set[Address]] = {}
        self._in_sync = False

    def fileno(self) -> int:
        """Readable when there is something to poll."""
        return self._subscription.fileno()

    def poll(self) -> Changes:
        changes = Changes()
        relinked: set[str] = set()
        readdressed: set[int] = set()
        in_sync, self._in_sync = self._in_sync, False
        try:
            for message in self._subscription.drain():
                self._note(message, changes, relinked, readdressed)
        except EventsLost:
            in_sync = False
        if in_sync:
            # An announcement only says where to look. So their order does not matter, and a late
            # one cannot be applied to a newer interface of the same name.
            self._remember({name: self._find(name) for name in relinked})
        else:
            changes.incomplete = True
            relinked = self._read_everything()
        names = relinked | {self._names[index] for index in readdressed if index in self._names}
        changes.interfaces = [self._describe(name) for name in sorted(names)]
        self._in_sync = True
        return changes

    def _note(
        self, message: Message, changes: Changes, relinked: set[str], readdressed: set[int]
    ) -> None:
        foreign = message.sender != self._network.port
        match message.type:
            case links.RTM_NEWLINK | links.RTM_DELLINK if message.body[0] == socket.AF_UNSPEC:
                link = links.decode_link(message.body)
                relinked.update((link.name, self._names.get(link.index, link.name)))
                changes.reset.add(link.index)
                if message.type == links.RTM_DELLINK:
                    self._addresses.pop(link.index, None)
            case addresses.RTM_NEWADDR if address := addresses.decode_address(message.body):
                self._addresses.setdefault(address.index, set()).add(address)
                readdressed.add(address.index)
            case addresses.RTM_DELADDR if address := addresses.decode_address(message.body):
                self._addresses.get(address.index, set()).discard(address)
                readdressed.add(address.index)
                # A link's last IPv4 address takes its routes with it.
                changes.reset.add(address.index)
            case routes.RTM_NEWROUTE | routes.RTM_DELROUTE if foreign:
                if route := routes.decode_route(message.body):
                    changes.routes.append(route)
            case neighbours.RTM_NEWNEIGH | neighbours.RTM_DELNEIGH if foreign:
                if neighbour := neighbours.decode_neighbour(message.body):
                    changes.neighbours.append(neighbour)

    def _find(self, name: str) -> Link | None:
        link = self._network.links.find(name)
        # The kernel also finds a link by its alternative names.
        return link if link and link.name == name else None

    def _read_everything(self) -> set[str]:
        found: dict[str, Link | None] = dict.fromkeys(self._links)
        found.update((link.name, link) for link in self._network.links.all())
        present = self._network.addresses.all()
        self._remember(found)
        self._addresses = {}
        for address in present:
            self._addresses.setdefault(address.index, set()).add(address)
        return set(found)

    def _remember(self, found: dict[str, Link | None]) -> None:
        for name in found:
            if (old := self._links.pop(name, None)) and self._names.get(old.index) == name:
                del self._names[old.index]
        for name, link in found.items():
            if link:
                self._links[name] = link
                self._names[link.index] = name

    def _describe(self, name: str) -> InterfaceUpdate:
        link = self._links.get(name)
        if link is None:
            return InterfaceUpdate(name, None)
        present = self._addresses.get(link.index, ())
        return InterfaceUpdate(name, link, frozenset(address.ip for address in present))

    def close(self) -> None:
        self._subscription.close()
