"""Addresses that are known to have no connections, so that a workload can have one at once.

To delete an address's connections, the kernel walks its whole table. But no connection can start
to an address that only a blackhole route covers, so one walk serves several later workloads.
"""

from collections.abc import Container, Iterable
from ipaddress import ip_address, ip_network
from itertools import islice

from ripstop.kernel.conntrack import MAX_FILTERS
from ripstop.kernel.owned import OwnedEntries
from ripstop.kernel.routes import RT_TABLE_MAIN, Route


class UnusedAddresses:
    def __init__(self) -> None:
        self._known: set[str] = set()

    def __contains__(self, address: str) -> bool:
        return address in self._known

    def update(self, swept: Iterable[str], without: Iterable[str]) -> None:
        self._known.update(swept)
        self._known.difference_update(without)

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


def unused_near(address: str, routes: OwnedEntries[Route], held: Container[bytes]) -> list[str]:
    """The next addresses of its block that no workload holds, and only the blackhole covers."""
    wanted, installed = ip_address(address), routes.installed
    holes = (route for route in installed if route.blackhole and route.table == RT_TABLE_MAIN)
    block = next((net for hole in holes if wanted in (net := ip_network(hole.destination))), None)
    if block is None:
        return []
    routed = {route.destination for route in (*installed, *routes.changing)}
    start, size = int(wanted) - int(block[0]), block.num_addresses
    others = (block[(start + step) % size] for step in range(1, size))
    unused = (
        str(each)
        for each in others
        if each.packed not in held and f"{each}/{each.max_prefixlen}" not in routed
    )
    return list(islice(unused, MAX_FILTERS - 1))
