"""Serves the join protocol: a host trades a token for a certificate in an unused name."""

import hmac
import logging

from ripstop import rpc
from ripstop.controller.catalog import Catalog, Parsed
from ripstop.controller.claims import owner_for
from ripstop.controller.host_addresses import HostAddresses
from ripstop.controller.nodes import Nodes
from ripstop.controller.replica import Replica, Transaction
from ripstop.controller.trust.access import BAD_TOKEN, Principal, Role
from ripstop.controller.trust.authority import Authority
from ripstop.controller.trust.credentials import Credentials
from ripstop.controller.trust.issuer import Issuer, read_principal
from ripstop.manifests import ManifestError
from ripstop.manifests.hosts import wildcard_host_endpoint
from ripstop.messages import trust_pb2 as pb
from ripstop.messages.records_pb2 import NodeRecord
from ripstop.policy.base import Object
from ripstop.policy.inventory import Attachment, IPPool, StagedHostEndpoint, Workload
from ripstop.policy.network import Address
from ripstop.protocols.errors import Refused
from ripstop.protocols.trust.tokens import digest

log = logging.getLogger(__name__)

_MAX_LABELS = _MAX_ADDRESSES = 64
_MAX_REQUEST = 32 << 10


class JoinService:
    def __init__(
        self,
        replica: Replica,
        catalog: Catalog,
        nodes: Nodes,
        addresses: HostAddresses,
        authority: Authority,
        credentials: Credentials,
    ) -> None:
        self._replica = replica
        self._catalog = catalog
        self._nodes = nodes
        self._addresses = addresses
        self._authority = authority
        self._credentials = credentials
        self._issuer = Issuer(authority, credentials)

    async def authority(self, request: pb.AuthorityRequest) -> pb.AuthorityResponse:
        return pb.AuthorityResponse(certificate=self._authority.signer.certificate)

    async def join(self, request: pb.JoinRequest) -> pb.Issued:
        source = rpc.current_caller().peer.address
        with self._replica.standby_if_unavailable():
            issued = await self._replica.write(lambda txn: self._admit(txn, request, source))
        log.info("host %s joined from %s", issued.name, source)
        return issued

    def _admit(self, txn: Transaction, request: pb.JoinRequest, source: str) -> pb.Issued:
        token = self._credentials.live_token(request.token_id)
        if not token or not hmac.compare_digest(token.secret_hash, digest(request.token_secret)):
            raise Refused(BAD_TOKEN)
        host = read_principal(Role.NODE, request.name)
        if earlier := self._issuer.reissue(host, request.public_key):
            return earlier
        if token.name:
            self._spend(txn, token, host)
        else:
            self._require_free_name(token, host, source)
        if request.labels:
            self._catalog.put(txn, self._staged_endpoint(request), owner_for(host.name))
        if host.name not in self._nodes.members:
            self._nodes.put(txn, host.name, NodeRecord())
        return self._issuer.grant(txn, host, request.public_key, token.issued_by)

    def _spend(self, txn: Transaction, token: pb.TokenRecord, host: Principal) -> None:
        if token.name != host.name:
            raise Refused(f"this token is for the host {token.name}; add --name {token.name}")
        earlier = self._credentials.find(host)
        if token.used or (earlier and earlier.revoked_ms >= token.created_ms):
            raise Refused(f"this token is spent; run `ripstop invite --name {host.name}` again")
        used = pb.TokenRecord(used=True)
        used.MergeFrom(token)
        self._credentials.put_token(txn, used)

    def _require_free_name(self, token: pb.TokenRecord, host: Principal, source: str) -> None:
        cure = f"if this is that host, join it with `ripstop invite --name {host.name}`"
        earlier = self._credentials.find(host)
        # A host that was thrown out may still hold the token that it came in with.
        is_held = earlier and not 0 < earlier.revoked_ms < token.created_ms
        if is_held or host.name in self._nodes.members:
            raise Refused(f"the name {host.name} is taken; choose another with --name, or {cure}")
        declared = set(map(str, self._addresses.of(host.name)))
        if declared and source not in declared:
            raise Refused(
                f"the manifests know {host.name} by other addresses than {source}; {cure}"
            )

    def _staged_endpoint(self, request: pb.JoinRequest) -> Parsed:
        if (
            len(request.labels) > _MAX_LABELS
            or len(request.addresses) > _MAX_ADDRESSES
            or request.ByteSize() > _MAX_REQUEST
        ):
            raise Refused(
                f"a host may propose {_MAX_LABELS} labels and {_MAX_ADDRESSES} addresses, "
                f"in {_MAX_REQUEST >> 10} KiB"
            )
        try:
            document = wildcard_host_endpoint(
                request.name, request.labels, request.addresses, "(ripstop join)", staged=True
            )
        except ManifestError as error:
            raise Refused(str(error)) from error
        assert isinstance(document.object, StagedHostEndpoint)
        for address in document.object.endpoint.addresses:
            if holder := self._other_holder(address, request.name):
                raise Refused(f"{address} belongs to {holder}; name this host's own with --address")
        return Parsed.from_document(document)

    def _other_holder(self, address: Address, name: str) -> str:
        if (node := self._nodes.at_address(str(address))) not in ("", name):
            return f"the host {node}"
        holders = (
            key for key, item in self._catalog.objects.items() if _holds(item, address, name)
        )
        return str(self._addresses.other_owner(name, address) or next(holders, ""))


def _holds(item: Object, address: Address, newcomer: str) -> bool:
    match item:
        case IPPool():
            return address in item.cidr
        case StagedHostEndpoint(endpoint=proposed):
            return proposed.node != newcomer and address in proposed.addresses
        case Workload(host_network=False, finished=False) | Attachment():
            return address in item.addresses
    return False
