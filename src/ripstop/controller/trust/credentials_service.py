"""Serves the credentials protocol."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from ripstop import rpc
from ripstop.controller.history import History, new_record
from ripstop.controller.replica import Replica, Transaction
from ripstop.controller.trust.access import Access, Principal, Role
from ripstop.controller.trust.authority import Authority
from ripstop.controller.trust.credentials import Credentials
from ripstop.controller.trust.issuer import Issuer, read_principal
from ripstop.messages import trust_pb2 as pb
from ripstop.messages.admin_pb2 import WriteOptions
from ripstop.plumbing.clock import now_ms
from ripstop.protocols.errors import Refused
from ripstop.protocols.trust import tokens
from ripstop.protocols.trust.identity import Identity

T = TypeVar("T")

_MAX_TOKEN_MS = 30 * 86400 * 1000
_MAX_NAMED_HOLDERS = 10
_MAX_AUTHORITIES = 8
_MAX_GRANT_MS = 100 * 365 * 86400 * 1000


class RevocationGuard(Protocol):
    async def refresh_logins(self) -> None: ...
    def require_safe(self, txn: Transaction, host: str) -> None: ...


class CredentialsService:
    def __init__(
        self,
        replica: Replica,
        history: History,
        authority: Authority,
        credentials: Credentials,
        guard: RevocationGuard,
        access: Access,
    ) -> None:
        self._replica = replica
        self._history = history
        self._authority = authority
        self._credentials = credentials
        self._issuer = Issuer(authority, credentials)
        self._guard = guard
        self._access = access

    async def invite(self, request: pb.InviteRequest) -> pb.InviteResponse:
        def plan(txn: Transaction, admin: Principal) -> pb.InviteResponse:
            certificate = self._authority.signer.certificate
            token = self._credentials.tokens.get(request.token_id)
            if token is None:
                token = _new_token(request, admin)
                for other in self._credentials.tokens:
                    if not self._credentials.live_token(other):
                        self._credentials.delete_token(txn, other)
                self._credentials.put_token(txn, token)
                self._record(txn, admin, request.options, f"invite {token.name or 'any host'}")
            return pb.InviteResponse(
                authority=certificate,
                expires_ms=token.expires_ms,
                controllers=self._authority.controllers,
            )

        return await self._write(plan)

    async def issue(self, request: pb.IssueRequest) -> pb.Issued:
        def plan(txn: Transaction, admin: Principal) -> pb.Issued:
            principal = read_principal(request.role, request.name)
            if earlier := self._issuer.reissue(principal, request.public_key):
                return earlier
            held = self._credentials.find(principal)
            if held and self._credentials.is_valid(held):
                raise Refused(
                    f"{principal} already has credentials; choose another name, or first run "
                    f"`ripstop credentials revoke {principal}`"
                )
            self._record(txn, admin, request.options, f"issue {principal}")
            valid_ms = min(request.valid_ms, _MAX_GRANT_MS)
            return self._issuer.grant(txn, principal, request.public_key, str(admin), valid_ms)

        return await self._write(plan)

    async def revoke(self, request: pb.RevokeRequest) -> pb.RevokeResponse:
        def plan(txn: Transaction, admin: Principal) -> None:
            if self._history.find_request(request.options.request_id):
                return
            if request.role == "token":
                what, found = "a join token", request.name in self._credentials.tokens
                self._credentials.delete_token(txn, request.name)
            else:
                principal = read_principal(request.role, request.name)
                is_host = principal.role is Role.NODE
                what = str(principal)
                found = self._credentials.revoke(txn, principal, shut_out=is_host)
                if found and is_host and not request.force:
                    self._guard.require_safe(txn, principal.name)
            if not found:
                raise Refused(f"there is no such {request.role}; see `ripstop credentials list`")
            self._record(txn, admin, request.options, f"revoke {what}")

        await self._guard.refresh_logins()
        await self._write(plan)
        return pb.RevokeResponse()

    async def list(self, request: pb.ListRequest) -> pb.ListResponse:
        def read(txn: Transaction, admin: Principal) -> pb.ListResponse:
            known = self._credentials
            response = pb.ListResponse(
                credentials=[record for _, record in sorted(known.records.items())],
                tokens=[t for t in known.tokens.values() if known.live_token(t.id) and not t.used],
            )
            for record in response.credentials:
                if record.generation < self._authority.record.generation:
                    record.expires_ms = min(record.expires_ms, now_ms())  # it ended with its CA
            for token in response.tokens:
                token.secret_hash = b""
            return response

        return await self._write(read)

    async def renew(self, request: pb.RenewRequest) -> pb.Issued:
        caller = rpc.current_caller()

        def plan(txn: Transaction) -> pb.Issued:
            return self._issuer.renew(txn, self._identify(caller), request.public_key)

        with self._replica.standby_if_unavailable():
            return await self._replica.write(plan)

    async def check(self, request: pb.CheckRequest) -> pb.CheckResponse:
        caller = rpc.current_caller()
        identity, signers = self._identify(caller), self._authority.signers
        record = self._credentials.find(identity.principal) or pb.CredentialRecord()
        if record.unconfirmed:
            with self._replica.standby_if_unavailable():
                await self._replica.write(
                    lambda txn: self._issuer.confirm(txn, self._identify(caller))
                )
        trusted = request.authorities[:_MAX_AUTHORITIES]
        has_all = all(any(map(signer.has_key_of, trusted)) for signer in signers)
        is_behind = record.generation < self._authority.issuing_generation
        return pb.CheckResponse(is_due=is_behind or not has_all or len(trusted) != len(signers))

    async def replace_authority(
        self, request: pb.ReplaceAuthorityRequest
    ) -> pb.ReplaceAuthorityResponse:
        def plan(txn: Transaction, admin: Principal) -> pb.ReplaceAuthorityResponse:
            record = self._authority.record
            response = pb.ReplaceAuthorityResponse(waiting=self._lacking(record.generation + 1))
            if self._history.find_request(request.options.request_id):
                return pb.ReplaceAuthorityResponse() if request.finish else response
            if request.finish:
                self._finish_replacement(txn, response.waiting, request.force)
                self._record(txn, admin, request.options, "finish replacing the CA")
            elif not record.HasField("next"):
                self._authority.begin_replacement(txn)
                response.has_begun = True
                self._record(txn, admin, request.options, "begin replacing the CA")
            return response

        return await self._write(plan)

    def _finish_replacement(self, txn: Transaction, waiting: Sequence[str], force: bool) -> None:
        if len(self._authority.signers) == 1:
            raise Refused("the CA is not being replaced; begin without --finish")
        if waiting and not force:
            named = ", ".join(waiting[:_MAX_NAMED_HOLDERS])
            raise Refused(
                f"{len(waiting)} would be shut out, having no certificate of the new CA yet: "
                f"{named}; wait for them, revoke them, or add --force"
            )
        self._authority.finish_replacement(txn)
        for token in self._credentials.tokens:  # they name the old CA
            self._credentials.delete_token(txn, token)

    def _lacking(self, generation: int) -> Sequence[str]:
        """The holders that have not shown a certificate of that CA."""
        return sorted(
            f"{record.role} {record.name}"
            for record in filter(self._credentials.is_valid, self._credentials.records.values())
            if record.generation < generation or record.unconfirmed
        )

    def _identify(self, caller: rpc.Caller) -> Identity:
        self._access.identify(caller)
        if not (identity := Identity.of(caller.peer.certificate or {})):
            raise Refused("a Unix socket needs no certificate, so there is none to renew")
        return identity

    async def _write(self, plan: Callable[[Transaction, Principal], T]) -> T:
        """The role is checked again on the state that is written to, so no revocation is missed."""
        self._access.require(Role.ADMIN)
        with self._replica.standby_if_unavailable():
            return await self._replica.write(
                lambda txn: plan(txn, self._access.require(Role.ADMIN))
            )

    def _record(
        self, txn: Transaction, admin: Principal, options: WriteOptions, action: str
    ) -> None:
        self._history.append(txn, new_record(txn, str(admin), options, action))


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
