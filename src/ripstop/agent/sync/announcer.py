"""Tells the controller where the other hosts reach this one."""

import asyncio
import logging
from contextlib import suppress

from ripstop import rpc
from ripstop.agent.overlay.manager import HostNetwork
from ripstop.messages.hosts_pb2 import AnnounceRequest
from ripstop.protocols.errors import Refused
from ripstop.protocols.hosts import HostsProtocol

log = logging.getLogger(__name__)

ADDRESS_WAIT_SECONDS = 60.0
"""How long a missing address is expected back. They go one by one at a shutdown, and come so."""
_RETRY_SECONDS = 1.0
_RETRY = rpc.RetryPolicy(attempts=1, attempt_timeout=3.0)


class Announcer:
    """`known`: the addresses that the controller last had."""

    def __init__(self, hosts: HostsProtocol, node: str, known: set[str]) -> None:
        self._known = known
        self._hosts = hosts
        self._node = node
        self._request: AnnounceRequest | None = None
        self._due = asyncio.Event()
        self.problem = ""

    def on_host_network(self, host_network: HostNetwork) -> None:
        # While an interface is briefly without an address, the last one stands.
        if host_network.ipv4_address or host_network.ipv6_address:
            self._request = AnnounceRequest(
                node=self._node,
                ipv4_address=host_network.ipv4_address,
                ipv6_address=host_network.ipv6_address,
                tunnel_versions=sorted(host_network.tunnel_versions),
            )
            self._due.set()

    def announce_again(self) -> None:
        self._due.set()

    async def run(self) -> None:
        while True:
            await self._due.wait()
            self._due.clear()
            if self._request is None:
                continue
            with suppress(TimeoutError):
                async with asyncio.timeout(ADDRESS_WAIT_SECONDS):
                    while _addresses(self._request) < self._known:
                        await self._due.wait()
                        self._due.clear()
            self._known = _addresses(self._request)
            try:
                await self._hosts.announce.with_options(retry=_RETRY).aio(self._request)
                self.problem = ""
            except rpc.RpcError as error:
                if isinstance(error, Refused) and error.message != self.problem:
                    self.problem = error.message
                    log.error("%s", self.problem)
                await asyncio.sleep(_RETRY_SECONDS)
                self._due.set()


def _addresses(request: AnnounceRequest) -> set[str]:
    return {request.ipv4_address, request.ipv6_address} - {""}
