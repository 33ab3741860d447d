"""Serves the credentials protocol."""

import logging
from collections.abc import Callable
from typing import TypeVar

from ripstop import rpc
from ripstop.controller.access import Access, Principal, Role
from ripstop.controller.clock import now_ms
from ripstop.controller.failover import standby_without_store
from ripstop.controller.history import History
from ripstop.controller.replica import Draft, Replica
from ripstop.controller.trust.authority import Authority
from ripstop.controller.trust.credentials import Credentials
from ripstop.controller.trust.issuer import Issuer, read_principal
from ripstop.messages import trust_pb2 as pb
from ripstop.messages.admin_pb2 import HistoryEntry, WriteOptions
from ripstop.messages.records_pb2 import HistoryRecord
from ripstop.protocols.errors import Refused
from ripstop.protocols.trust import tokens

log = logging.getLogger(__name__)
T = TypeVar("T")

_MAX_TOKEN_MS = 30 * 86400 * 1000
_MAX_GRANT_MS = 100 * 365 * 86400 * 1000


class CredentialsService:
    def __init__(
        self,
        replica: Replica,
        history: History,
        authority: Authority,
        credentials: Credentials,
        access: Access,
    ) -> None:
        self._replica = replica
        self._history = history
        self._authority = authority
        self._credentials = credentials
        self._issuer = Issuer(authority, credentials)
        self._access = access

    async def invite(self, request: pb.InviteRequest) -> pb.InviteResponse:
        def plan(draft: Draft, admin: Principal) -> pb.InviteResponse:
            certificate = self._authority.signer.certificate
            token = self._credentials.tokens.get(request.token_id)
            if token is None:
                token = _new_token(request, admin)
                for other in self._credentials.tokens:
                    if not self._credentials.live_token(other):
                        self._credentials.delete_token(draft, other)
                self._credentials.put_token(draft, token)
                self._record(draft, admin, request.options, f"invite {token.name or 'any host'}")
            return pb.InviteResponse(
                authority=certificate,
                expires_ms=token.expires_ms,
                controllers=self._authority.controllers,
            )

        return await self._write(plan)

    async def issue(self, request: pb.IssueRequest) -> pb.Issued:
        def plan(draft: Draft, admin: Principal) -> pb.Issued:
            principal = read_principal(request.role, request.name)
            if earlier := self._issuer.repeat(principal, request.public_key):
                return earlier
            held = self._credentials.find(principal)
            if held and not held.revoked_ms and now_ms() < held.expires_ms:
                raise Refused(
                    f"{principal} already has credentials; choose another name, or first run "
                    f"`ripstop credentials revoke {principal}`"
                )
            self._record(draft, admin, request.options, f"issue {principal}")
            valid_ms = min(request.valid_ms, _MAX_GRANT_MS)
            return self._issuer.grant(draft, principal, request.public_key, str(admin), valid_ms)

        return await self._write(plan)

    async def revoke(self, request: pb.RevokeRequest) -> pb.RevokeResponse:
        def plan(draft: Draft, admin: Principal) -> None:
            if self._history.find_request(request.options.request_id):
                return
            if request.role == "token":
                what, found = "a join token", request.name in self._credentials.tokens
                self._credentials.delete_token(draft, request.name)
            else:
                principal = read_principal(request.role, request.name)
                what, found = str(principal), self._credentials.revoke(draft, principal)
            if not found:
                raise Refused(f"there is no such {request.role}; see `ripstop credentials list`")
            self._record(draft, admin, request.options, f"revoke {what}")

        await self._write(plan)
        return pb.RevokeResponse()

    async def list(self, request: pb.ListRequest) -> pb.ListResponse:
        def read(draft: Draft, admin: Principal) -> pb.ListResponse:
            known = self._credentials
            response = pb.ListResponse(
                credentials=[record for _, record in sorted(known.records.items())],
                tokens=[t for t in known.tokens.values() if known.live_token(t.id) and not t.used],
            )
            for token in response.tokens:
                token.secret_hash = b""
            return response

        return await self._write(read)

    async def renew(self, request: pb.RenewRequest) -> pb.Issued:
        caller = rpc.current_caller()

        def plan(draft: Draft) -> pb.Issued:
            principal = self._access.identify(caller)
            if not caller.peer.certificate:
                raise Refused("a Unix socket needs no certificate, so there is none to renew")
            return self._issuer.renew(draft, principal, request.public_key)

        with standby_without_store(self._replica):
            return await self._replica.write(plan)

    async def _write(self, plan: Callable[[Draft, Principal], T]) -> T:
        """The role is checked again on the state that is written to, so no revocation is missed."""
        self._access.require(Role.ADMIN)
        with standby_without_store(self._replica):
            return await self._replica.write(
                lambda draft: plan(draft, self._access.require(Role.ADMIN))
            )

    def _record(self, draft: Draft, admin: Principal, options: WriteOptions, action: str) -> None:
        entry = HistoryEntry(
            revision=draft.revision,
            time_ms=now_ms(),
            caller=str(admin),
            user=options.user,
            action=action,
        )
        self._history.append(draft, HistoryRecord(entry=entry, request_id=options.request_id))


def _new_token(request: pb.InviteRequest, admin: Principal) -> pb.TokenRecord:
    if not tokens.ID.fullmatch(request.token_id):
        raise Refused("a token's id is 16 hexadecimal digits")
    if not 0 < request.valid_ms <= _MAX_TOKEN_MS:
        raise Refused("a join token can be valid for at most 30d")
    return pb.TokenRecord(
        id=request.token_id,
        secret_hash=request.secret_hash,
        name=request.name and read_principal(Role.NODE, request.name).name,
        created_ms=now_ms(),
        expires_ms=now_ms() + request.valid_ms,
        issued_by=str(admin),
    )
