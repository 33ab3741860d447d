"""The kernel side of attaching, off the event loop."""

import asyncio
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from ripstop.kernel.links import Link
from ripstop.kernel.netns import NetNamespace
from ripstop.kernel.network import Network
from ripstop.kernel.veth import GATEWAYS, Veth, add_pair, bring_up, create_loose_veth

T = TypeVar("T")


class WorkloadVeth(NamedTuple):
    mac: str
    is_complete: bool
    """It has its default route, which `bring_up` adds last."""
    addresses: frozenset[str]


class Inspection(NamedTuple):
    end: WorkloadVeth | None
    has_another_link: bool
    """The namespace is already routed through a Ripstop veth of another name."""


class WorkloadLinks:
    """Belongs to the network namespace that it is made in."""

    def __init__(self) -> None:
        self._host = NetNamespace()

    def is_host_namespace(self, namespace: NetNamespace) -> bool:
        return os.path.sameopenfile(namespace.fd, self._host.fd)

    async def aliases(self) -> dict[str, str]:
        """Of every link, by its name."""
        return await self._run(lambda host: {link.name: link.alias for link in host.links.all()})

    async def find(self, name: str) -> Link | None:
        return await self._run(lambda host: host.links.find(name))

    async def set_alias(self, name: str, alias: str) -> None:
        await self._run(lambda host: host.links.change(host.links.get(name).index, alias=alias))

    async def inspect(self, namespace: NetNamespace, inner_name: str) -> Inspection:
        def look(_: Network) -> Inspection:
            with Network(namespace) as workload:
                routes = workload.routes.all()
                gateway_links = {
                    route.index for route in routes if route.gateway in GATEWAYS.values()
                }
                link = workload.links.find(inner_name)
                if link is None:
                    return Inspection(None, bool(gateway_links))
                ips = frozenset(a.ip for a in workload.addresses.all() if a.index == link.index)
                end = WorkloadVeth(link.mac, link.index in gateway_links, ips)
                return Inspection(end, bool(gateway_links - {link.index}))

        return await self._run(look)

    async def add_pair(
        self, namespace: NetNamespace, name: str, *, inner_name: str, mac: str, mtu: int
    ) -> Veth:
        return await self._run(
            lambda host: add_pair(host, namespace, name, mtu=mtu, inner_name=inner_name, mac=mac)
        )

    async def bring_up(self, namespace: NetNamespace, veth: Veth, addresses: Sequence[str]) -> None:
        await self._run(lambda host: bring_up(host, namespace, veth, addresses))

    async def create_loose(
        self, name: str, peer_name: str, addresses: Sequence[str], *, mac: str, mtu: int
    ) -> None:
        await self._run(
            lambda host: create_loose_veth(host, name, peer_name, addresses, mtu=mtu, mac=mac)
        )

    async def delete(self, name: str) -> None:
        await self._run(lambda host: host.links.delete_if_present(name))

    async def _run(self, work: Callable[[Network], T]) -> T:
        def in_host() -> T:
            with Network(self._host) as host:
                return work(host)

        running = asyncio.ensure_future(asyncio.to_thread(in_host))
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            # The thread cannot be stopped, and whoever cleans up must come after it.
            await asyncio.wait([running])
            running.exception()
            raise

    def close(self) -> None:
        self._host.close()
