"""Addresses that are known to have no connections, so that a workload can have one at once.

To find an address's connections, the kernel walks its whole table. So each walk also looks for the
next addresses of the block. One that has none stays so until it is given out: a blackhole route
covers it, and whoever holds it elsewhere has it revoked here on letting go.
"""

from collections.abc import Container, Iterable
from ipaddress import ip_address, ip_network

from ripstop.kernel.conntrack import MAX_FILTERS
from ripstop.kernel.routes import RT_TABLE_MAIN, Route


class UnusedAddresses:
    def __init__(self) -> None:
        self._known: set[str] = set()

    def __contains__(self, address: str) -> bool:
        return address in self._known

    def update(self, unused: Iterable[str]) -> None:
        self._known.update(unused)

    def discard(self, addresses: Iterable[str]) -> None:
        self._known.difference_update(addresses)

    def on_routes(self, changing: Iterable[Route], given: Container[str]) -> None:
        """Forgets those that the routes may lead somewhere, except to their first holders."""
        for route in changing:
            address, _, length = route.destination.partition("/")
            if route.blackhole or length != ("128" if ":" in address else "32"):
                self.clear()
            elif address not in given:
                self._known.discard(address)

    def clear(self) -> None:
        self._known.clear()


def next_in_block(address: str, routes: Iterable[Route]) -> list[str]:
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
