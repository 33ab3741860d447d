"""The tracked connections that must go, since their address or port has changed hands.

To find an address's connections, the kernel walks its whole table. So each walk also looks for the
next addresses of the block. One that has none stays so until it is given out: a blackhole route
covers it, and whoever holds it elsewhere has it revoked here on letting go.
"""

from collections.abc import Callable, Iterable
from ipaddress import ip_address, ip_network

from ripstop.kernel.conntrack import MAX_FILTERS, Conntrack
from ripstop.kernel.conntrack_entry import Connection
from ripstop.kernel.owned import OwnedEntries
from ripstop.kernel.routes import RT_TABLE_MAIN, Route


class RevokedConnections:
    def __init__(self, conntrack: Conntrack, routes: OwnedEntries[Route]) -> None:
        self._conntrack = conntrack
        self._routes = routes
        self._addresses: set[str] = set()
        self._given: set[str] = set()
        self._ports: dict[int, Callable[[Connection], bool]] = {}
        self._unused: set[str] = set()

    def add_address(self, address: str) -> None:
        """Those from and to it."""
        self._addresses.add(address)

    def add_new_address(self, address: str) -> None:
        """The same, for one that had no holder here, and so seldom has connections."""
        self._given.add(address)

    def add_port(self, port: int, test: Callable[[Connection], bool]) -> None:
        """Those to it that pass the test."""
        self._ports[port] = test

    def forget_routed(self) -> None:
        """Call before routes are withdrawn: an address that they lead somewhere may be in use.

        The route to its first holder does not count, as that goes in only after `delete`.
        """
        for route in self._routes.changing:
            address, _, length = route.destination.partition("/")
            if route.blackhole or length != ("128" if ":" in address else "32"):
                self._unused.clear()
            elif address not in self._given:
                self._unused.discard(address)

    def forget_unused(self) -> None:
        self._unused.clear()

    def delete(self) -> None:
        unknown = list(self._given - self._unused)
        if addresses := self._addresses.union(unknown):
            ahead = _next_in_block(unknown[0], self._routes.installed) if unknown else []
            self._unused |= self._conntrack.delete_addresses(addresses, ahead)
        self._unused -= self._given
        self._addresses.clear()
        self._given.clear()
        # The walk may have found some that are being routed just now.
        self.forget_routed()
        if tests := self._ports:
            self._conntrack.delete_to_ports(
                tests, lambda found: tests[found.original.destination_port](found)
            )
            tests.clear()


def _next_in_block(address: str, routes: Iterable[Route]) -> list[str]:
    """Some addresses after it, under the same blackhole route, that have no route of their own."""
    wanted, routes = ip_address(address), list(routes)
    holes = (route for route in routes if route.blackhole and route.table == RT_TABLE_MAIN)
    block = next((net for hole in holes if wanted in (net := ip_network(hole.destination))), None)
    if block is None:
        return []
    routed = {route.destination.partition("/")[0] for route in routes}
    first = int(wanted) - int(block[0]) + 1
    after = range(first, min(first + MAX_FILTERS - 1, block.num_addresses))
    return [each for index in after if (each := str(block[index])) not in routed]
