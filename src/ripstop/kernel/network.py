"""One network namespace's links, addresses, routes, neighbours and settings."""

from contextlib import nullcontext
from typing import Self

from ripstop.kernel.addresses import Addresses
from ripstop.kernel.links import Links
from ripstop.kernel.neighbours import Fdb, Neighbours
from ripstop.kernel.netlink.channel import NETLINK_ROUTE, Channel
from ripstop.kernel.netns import NetNamespace
from ripstop.kernel.route_rules import RouteRules
from ripstop.kernel.routes import Routes
from ripstop.kernel.sysctls import Sysctls


class Network:
    """Acts on its namespace (by default the caller's) from anywhere, one thread at a time."""

    def __init__(self, namespace: NetNamespace | None = None) -> None:
        with namespace.entered() if namespace else nullcontext():
            self._namespace = NetNamespace()
            self._channel = Channel(NETLINK_ROUTE)
        self.port = self._channel.port
        self.links = Links(self._channel)
        self.addresses = Addresses(self._channel)
        self.routes = Routes(self._channel)
        self.route_rules = RouteRules(self._channel)
        self.neighbours = Neighbours(self._channel)
        self.fdb = Fdb(self._channel)
        self.sysctls = Sysctls(self._namespace)

    def close(self) -> None:
        self._channel.close()
        self._namespace.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
