"""Issues certificates, each in one transaction with the record that makes it valid."""

from ripstop.controller.replica import Transaction
from ripstop.controller.trust.authority import Authority
from ripstop.controller.trust.credentials import Credentials, new_grant
from ripstop.messages.trust_pb2 import CredentialRecord, Issued
from ripstop.plumbing.clock import now_ms
from ripstop.protocols.errors import Refused
from ripstop.protocols.trust.identity import NAME, Identity, Principal, Role
from ripstop.protocols.trust.tokens import digest


def read_principal(role: str, name: str) -> Principal:
    if role not in list(Role):
        raise Refused(f"{role[:40]!r} is not a role; use {', '.join(Role)}")
    if not NAME.fullmatch(name):
        raise Refused(f"{name[:80]!r} is not a name; use at most 253 letters, digits and '-_.'")
    return Principal(Role(role), name)


class Issuer:
    def __init__(self, authority: Authority, credentials: Credentials) -> None:
        self._authority = authority
        self._credentials = credentials

    def grant(
        self, txn: Transaction, principal: Principal, key: bytes, issued_by: str, valid_ms: int = 0
    ) -> Issued:
        """Earlier certificates of that principal become invalid."""
        record = CredentialRecord(
            role=principal.role,
            name=principal.name,
            grant=new_grant(txn),
            first_key_hash=digest(key),
            ends_ms=valid_ms and now_ms() + valid_ms,
            issued_by=issued_by,
            generation=self._authority.issuing_generation,
        )
        record.expires_ms = self._next_expiry(record)
        self._credentials.put(txn, record)
        return self._sign(record, key)

    def reissue(self, principal: Principal, key: bytes) -> Issued | None:
        """The answer again, for a caller that did not get the first."""
        record = self._credentials.find(principal)
        if record and not record.revoked_ms and record.first_key_hash == digest(key):
            return self._sign(record, key)
        return None

    def renew(self, txn: Transaction, identity: Identity, key: bytes) -> Issued:
        record = self._copy_of(identity)
        if record.generation < self._authority.issuing_generation or identity.grant != record.grant:
            self._move_to_next_ca(txn, identity, record, key)
        expires_ms = self._next_expiry(record)
        # However often a holder asks, the store is seldom written.
        is_last = expires_ms == record.ends_ms != record.expires_ms
        if is_last or abs(expires_ms - record.expires_ms) > self._authority.lifetime_ms // 10:
            record.expires_ms = expires_ms
            self._credentials.put(txn, record)
        return self._sign(record, key)

    def confirm(self, txn: Transaction, identity: Identity) -> None:
        """The holder has connected with this certificate, so it has not lost it."""
        record = self._copy_of(identity)
        if record.unconfirmed and identity.grant == record.grant:
            record.unconfirmed = False
            self._credentials.put(txn, record)

    def _move_to_next_ca(
        self, txn: Transaction, identity: Identity, record: CredentialRecord, key: bytes
    ) -> None:
        """With a new grant, so that of two holders only one goes on, and the other notices.

        Whoever has the old CA's key, and the store, can pass for any holder.
        """
        if identity.grant == record.grant:
            record.former_grant, record.unconfirmed = record.grant, True
        elif not record.unconfirmed:
            raise Refused(
                f"another copy of the credentials of {identity.principal} has changed to the new "
                f"CA; use that copy, or if it is not yours, revoke {identity.principal}"
            )
        elif record.first_key_hash == digest(key):
            return
        record.grant, record.first_key_hash = new_grant(txn), digest(key)
        record.generation = self._authority.issuing_generation
        self._credentials.put(txn, record)

    def _copy_of(self, identity: Identity) -> CredentialRecord:
        record = CredentialRecord()
        record.CopyFrom(self._credentials.find(identity.principal) or CredentialRecord())
        return record

    def _next_expiry(self, record: CredentialRecord) -> int:
        expires_ms = now_ms() + self._authority.lifetime_ms
        return min(expires_ms, record.ends_ms or expires_ms)

    def _sign(self, record: CredentialRecord, key: bytes) -> Issued:
        signers, now = self._authority.signers[::-1], now_ms()
        trusted = "".join(each.certificate for each in signers)
        identity = Identity(Principal(Role(record.role), record.name), record.grant)
        is_last = record.expires_ms == record.ends_ms
        return Issued(
            certificates=signers[0].sign(identity, key, record.expires_ms) + trusted,
            role=record.role,
            name=record.name,
            expires_ms=record.expires_ms,
            renew_after_ms=0 if is_last else now + (record.expires_ms - now) // 3,
            controllers=self._authority.controllers,
        )
