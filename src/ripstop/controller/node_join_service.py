"""Admits Kubernetes' nodes by their pods' tokens, and removes those that it has deleted."""

import asyncio
import logging
from typing import Protocol

from ripstop import rpc
from ripstop.controller.catalog import Catalog
from ripstop.controller.nodes import Nodes
from ripstop.controller.removal import HostRemoval
from ripstop.controller.replica import Replica, Transaction
from ripstop.controller.store import Unavailable
from ripstop.controller.trust.access import Principal, Role
from ripstop.controller.trust.authority import Authority
from ripstop.controller.trust.credentials import Credentials
from ripstop.controller.trust.issuer import Issuer, read_principal
from ripstop.messages import trust_pb2 as pb
from ripstop.messages.records_pb2 import NodeRecord
from ripstop.policy.base import Key
from ripstop.protocols.errors import NotYet, Refused

log = logging.getLogger(__name__)

_ISSUER = "Kubernetes"
_MAX_TOKEN = 16 << 10
# Anybody may call, and each call costs one at the API server.
_MAX_REVIEWS = 4
_SWEEP_SECONDS = 2.0


class NodeDirectory(Protocol):
    """Either method raises OSError if the API server does not answer."""

    async def identify(self, token: str) -> str:
        """The name of the node that the token is from. Raises Refused."""

    async def exists(self, name: str) -> bool: ...


class NodeJoinService:
    def __init__(
        self,
        directory: NodeDirectory,
        replica: Replica,
        catalog: Catalog,
        nodes: Nodes,
        authority: Authority,
        credentials: Credentials,
        removal: HostRemoval,
    ) -> None:
        self._directory = directory
        self._replica = replica
        self._catalog = catalog
        self._nodes = nodes
        self._credentials = credentials
        self._removal = removal
        self._issuer = Issuer(authority, credentials)
        self._reviews = asyncio.Semaphore(_MAX_REVIEWS)

    async def join(self, request: pb.NodeJoinRequest) -> pb.Issued:
        if not 0 < len(request.token) <= _MAX_TOKEN:
            raise Refused("that is no service account's token")
        if self._reviews.locked():
            raise NotYet("too many nodes are joining at once")
        try:
            async with self._reviews:
                node = await self._directory.identify(request.token)
        except OSError as error:
            raise NotYet(f"the controller cannot have the token checked: {error}") from error
        if node != request.name:
            raise Refused(f"the token is of the node {node}, not {request.name[:80]!r}")
        with self._replica.standby_if_unavailable():
            issued = await self._replica.write(
                lambda txn: self._admit(txn, node, request.public_key)
            )
        log.info("node %s joined from %s", node, rpc.current_caller().peer.address)
        return issued

    def _admit(self, txn: Transaction, node: str, key: bytes) -> pb.Issued:
        host = read_principal(Role.NODE, node)
        if earlier := self._issuer.reissue(host, key):
            return earlier
        held = self._credentials.find(host)
        if held and held.revoked_ms:
            # Nothing in Kubernetes will do: a kubelet registers a deleted Node again by itself.
            self._spend_invitation(txn, node, held.revoked_ms, f"{host} has been revoked")
        elif (held or node in self._nodes.members) and not _is_of_kubernetes(held):
            self._spend_invitation(txn, node, 0, f"a host that joined by hand is named {node}")
        if node not in self._nodes.members:
            self._nodes.put(txn, node, NodeRecord())
        return self._issuer.grant(txn, host, key, _ISSUER)

    def _spend_invitation(self, txn: Transaction, node: str, after_ms: int, obstacle: str) -> None:
        """It is the admin's consent. The node has proved its name, so needs no secret."""
        for token in filter(None, map(self._credentials.live_token, self._credentials.tokens)):
            if token.name == node and not token.used and token.created_ms > after_ms:
                self._credentials.delete_token(txn, token.id)
                return
        raise Refused(f"{obstacle}; to let this node in, run `ripstop invite --name {node}`")

    async def remove_deleted(self) -> None:
        """Deleting a Node is how an operator, or an autoscaler, says that it is gone for good."""
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            for name in list(filter(self._seems_deleted, self._nodes.members)):
                try:
                    if not await self._directory.exists(name) and self._seems_deleted(name):
                        await self._removal.forget("Kubernetes", name)
                        log.info("removed the host %s, whose Node was deleted", name)
                except (OSError, Unavailable, Refused) as error:
                    log.debug("cannot remove the host %s yet: %s", name, error)

    def _seems_deleted(self, name: str) -> bool:
        """A revoked one stays, and so do the rules that deny its addresses."""
        if Key("Node", "", name) in self._catalog.objects or self._nodes.is_live(name):
            return False
        held = self._credentials.find(Principal(Role.NODE, name))
        return _is_of_kubernetes(held) and name not in self._credentials.revoked_hosts


def _is_of_kubernetes(record: pb.CredentialRecord | None) -> bool:
    return bool(record and record.issued_by == _ISSUER)
