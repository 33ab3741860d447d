"""Serves the hosts protocol."""

from collections.abc import Callable, Collection
from ipaddress import IPv4Address, IPv6Address
from typing import TypeVar

from ripstop import rpc
from ripstop.controller.claims import Claims
from ripstop.controller.host_addresses import HostAddresses
from ripstop.controller.ipam.allocator import Reserved
from ripstop.controller.ipam.state import IpamState
from ripstop.controller.nodes import Nodes
from ripstop.controller.replica import Replica, Transaction
from ripstop.controller.trust.access import Access
from ripstop.controller.trust.credentials import Credentials
from ripstop.messages import hosts_pb2 as pb
from ripstop.messages.records_pb2 import NodeRecord
from ripstop.protocols.errors import NotYet, Refused

T = TypeVar("T")


class HostsService:
    def __init__(
        self,
        replica: Replica,
        nodes: Nodes,
        addresses: HostAddresses,
        ipam: IpamState,
        claims: Claims,
        credentials: Credentials,
        access: Access,
    ) -> None:
        self._replica = replica
        self._nodes = nodes
        self._addresses = addresses
        self._ipam = ipam
        self._claims = claims
        self._credentials = credentials
        self._access = access

    async def announce(self, request: pb.AnnounceRequest) -> pb.Done:
        certificate = rpc.current_caller().peer.certificate

        def plan(txn: Transaction) -> None:
            self._credentials.readmit(txn, request.node, certificate)
            record = NodeRecord(
                ipv4_address=self._own_address(request.node, request.ipv4_address, IPv4Address),
                ipv6_address=self._own_address(request.node, request.ipv6_address, IPv6Address),
            )
            self._nodes.put(txn, request.node, record)

        try:
            await self._write(request.node, plan)
        except Refused:
            await self._write(request.node, lambda txn: self._give_up_lost_addresses(txn, request))
            raise
        # Apart, so that an exhausted pool does not also keep the host's address from the others.
        node, versions = request.node, request.tunnel_versions
        await self._write(node, lambda txn: self._claims.claim_tunnel(txn, node, versions))
        return pb.Done(revision=self._replica.revision)

    async def claim(self, request: pb.ClaimRequest) -> pb.Claim:
        self._access.require_node(request.node)
        for address in filter(None, (port.host_address for port in request.workload.ports)):
            if (holder := self._nodes.at_address(address)) not in ("", request.node):
                raise Refused(f"cannot publish a port at {address}, which is the host {holder}'s")
        with self._replica.standby_if_unavailable():
            # A quarantine waits for the live hosts, also those that talk to other controllers.
            await self._nodes.refresh()
        try:
            return await self._write(
                request.node, lambda txn: self._claims.claim(txn, request), request.in_use
            )
        except NotYet:
            # What ends a quarantine may have been reported to another controller.
            with self._replica.standby_if_unavailable():
                await self._nodes.read_notes()
            raise

    async def claims(self, request: pb.ClaimsRequest) -> pb.ClaimsResponse:
        self._access.require_node(request.node)
        with self._replica.standby_if_unavailable():
            await self._replica.catch_up()
        return pb.ClaimsResponse(claims=self._claims.of(request.node))

    async def release(self, request: pb.ReleaseRequest) -> pb.Done:
        await self._write(request.node, lambda txn: self._claims.release(txn, request))
        return pb.Done(revision=self._replica.revision)

    async def _write(
        self, node: str, plan: Callable[[Transaction], T], in_use: Collection[str] = ()
    ) -> T:
        self._access.require_node(node)
        if not node:
            raise Refused("a host needs a name")
        with self._replica.standby_if_unavailable():
            try:
                return await self._replica.write(plan)
            except Reserved as error:
                wanted = error.addresses
            await self._replica.write(
                lambda txn: self._claims.give_up_reservation(txn, node, wanted, in_use)
            )
        raise NotYet("not every host knows yet that a reserved address was given up")

    def _give_up_lost_addresses(self, txn: Transaction, request: pb.AnnounceRequest) -> None:
        """Or two hosts that DHCP gave each other's address would wait for each other for ever."""
        present = self._nodes.report_of(request.node).facts.interfaces
        if (record := self._nodes.members.get(request.node)) is None:
            return
        kept = NodeRecord.FromString(record.SerializeToString())
        for field in ("ipv4_address", "ipv6_address"):
            if getattr(request, field) in present and getattr(record, field) not in present:
                kept.ClearField(field)
        self._nodes.put(txn, request.node, kept)

    def _own_address(self, node: str, text: str, family: type[IPv4Address | IPv6Address]) -> str:
        if not text:
            return ""
        cure = "give the agent the right one with --address"
        try:
            address = family(text)
        except ValueError as error:
            raise Refused(f"{error}; {cure}") from None
        if address.is_loopback or address.is_multicast or address.is_unspecified or "%" in text:
            raise Refused(f"no other host can reach {address}; {cure}")
        if pool := self._ipam.pool_of(address):
            raise Refused(f"{address} is in {pool.key}, which is for workloads; {cure}")
        if (holder := self._nodes.at_address(str(address))) not in ("", node):
            raise Refused(
                f"{address} belongs to the host {holder}; {cure}, or if that host is gone run "
                f"`ripstop remove-host {holder}`"
            )
        if not holder and (owner := self._addresses.other_owner(node, address)):
            raise Refused(
                f"{address} belongs to {owner}, which is not {node}'s; correct that, or {cure}"
            )
        return str(address)
