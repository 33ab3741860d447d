"""The stored records of certificates, join tokens and revocations."""

import secrets
import ssl
from collections.abc import Mapping
from typing import Any, TypeVar

from ripstop import rpc
from ripstop.controller.replica import Replica, Transaction
from ripstop.controller.store import Batch, Changes
from ripstop.controller.trust.authority import KEY as AUTHORITY_KEY
from ripstop.messages.trust_pb2 import AuthorityRecord, CredentialRecord, TokenRecord
from ripstop.plumbing.clock import now_ms
from ripstop.protocols.trust.identity import Identity, Principal, Role

Record = TypeVar("Record", CredentialRecord, TokenRecord)

PREFIX, TOKEN_PREFIX = "credentials/", "tokens/"


def _store_key(role: str, name: str) -> str:
    return f"{PREFIX}{role}/{name}"


def new_grant(txn: Transaction) -> str:
    """It starts with its revision, by which a controller can tell that it is behind."""
    return f"{txn.revision}-{secrets.token_hex(12)}"


class Credentials:
    """A certificate that Ripstop issued is valid only while its record is.

    `issued_outside`: the user's CA issues them all, and only revocations are recorded.
    """

    def __init__(self, replica: Replica, *, issued_outside: bool) -> None:
        self._replica = replica
        self._issued_outside = issued_outside
        self.records: dict[str, CredentialRecord] = {}
        self.tokens: dict[str, TokenRecord] = {}
        self.revoked_hosts: set[str] = set()
        self._generation = 0

    def on_batch(self, batch: Batch, *, reloaded: bool) -> None:
        for key, value in batch.changes.items():
            if key.startswith(PREFIX):
                _follow(self.records, key, CredentialRecord, value)
            elif key.startswith(TOKEN_PREFIX):
                _follow(self.tokens, key.removeprefix(TOKEN_PREFIX), TokenRecord, value)
            elif key == AUTHORITY_KEY:
                self._generation = AuthorityRecord.FromString(value or b"").generation
        _follow_revoked(self.revoked_hosts, batch.changes)

    def revoked_hosts_after(self, txn: Transaction) -> set[str]:
        revoked = set(self.revoked_hosts)
        _follow_revoked(revoked, txn.changes)
        return revoked

    def is_shut_out_after(self, txn: Transaction, host: str) -> bool:
        key = _store_key(Role.NODE, host)
        value = txn.changes.get(key, self._replica.get(key))
        return CredentialRecord.FromString(value or b"").is_shut_out

    def find(self, principal: Principal) -> CredentialRecord | None:
        return self.records.get(_store_key(principal.role, principal.name))

    def put(self, txn: Transaction, record: CredentialRecord) -> None:
        txn.changes[_store_key(record.role, record.name)] = record.SerializeToString()

    def delete(self, txn: Transaction, principal: Principal) -> None:
        txn.changes[_store_key(principal.role, principal.name)] = None

    def put_token(self, txn: Transaction, token: TokenRecord) -> None:
        txn.changes[TOKEN_PREFIX + token.id] = token.SerializeToString()

    def delete_token(self, txn: Transaction, token_id: str) -> None:
        txn.changes[TOKEN_PREFIX + token_id] = None

    def live_token(self, token_id: str) -> TokenRecord | None:
        token = self.tokens.get(token_id)
        return token if token and now_ms() < token.expires_ms else None

    def revoke(self, txn: Transaction, principal: Principal, *, shut_out: bool) -> bool:
        """False if there is nothing to revoke."""
        if not (self.find(principal) or self._issued_outside):
            return False
        record = CredentialRecord(role=principal.role, name=principal.name)
        record.MergeFrom(self.find(principal) or CredentialRecord())
        record.revoked_ms, record.readmitted, record.is_shut_out = now_ms(), False, shut_out
        self.put(txn, record)
        return True

    def readmit(self, txn: Transaction, host: str, certificate: Mapping[str, Any] | None) -> None:
        """The record of a revocation stays, since it must go on refusing earlier certificates."""
        principal = Principal(Role.NODE, host)
        if (
            host in self.revoked_hosts
            and certificate
            and self.authenticate(certificate) == principal
        ):
            record = CredentialRecord(readmitted=True)
            record.MergeFrom(self.records[_store_key(Role.NODE, host)])
            self.put(txn, record)

    def is_valid(self, record: CredentialRecord) -> bool:
        is_of_trusted_ca = record.generation >= self._generation
        return is_of_trusted_ca and not record.revoked_ms and now_ms() < record.expires_ms

    def authenticate(self, certificate: Mapping[str, Any]) -> Principal:
        """The holder of a certificate that TLS has verified. Raises unless it is still valid."""
        identity = Identity.of(certificate)
        if identity is None:
            raise rpc.AccessControlError(
                "the certificate names no role; it needs one URI name, such as ripstop:node:web-1"
            )
        record = self.find(identity.principal)
        if not self._issued_outside:
            self._require_granted(identity, record)
        elif record and _starts_ms(certificate) <= record.revoked_ms:
            raise _refusal(identity.principal, "has been revoked")
        return identity.principal

    def _require_granted(self, identity: Identity, record: CredentialRecord | None) -> None:
        principal = identity.principal
        grants = filter(None, (record.grant, record.former_grant)) if record else ()
        if record is None or identity.grant not in grants:
            if identity.grant and int(identity.grant.partition("-")[0]) > self._replica.revision:
                raise rpc.StandbyError(f"the certificate of {principal} is newer than the store")
            raise _refusal(principal, "has been replaced, or was not issued by this cluster")
        if record.revoked_ms:
            raise _refusal(principal, "has been revoked")
        if record.expires_ms <= now_ms():
            raise _refusal(principal, "has expired")
        if record.generation - (identity.grant != record.grant) < self._generation:
            # Not final: a holder that has a newer one may not have reconnected yet.
            raise rpc.RetriableError(_refusal(principal, "is from a CA that was replaced").message)


def changed_hosts(changes: Changes) -> set[str]:
    prefix = _store_key(Role.NODE, "")
    return {key.removeprefix(prefix) for key in changes if key.startswith(prefix)}


def _follow_revoked(revoked: set[str], changes: Changes) -> None:
    for host in changed_hosts(changes):
        record = CredentialRecord.FromString(changes[_store_key(Role.NODE, host)] or b"")
        if record.revoked_ms and not record.readmitted:
            revoked.add(host)
        else:
            revoked.discard(host)


def _follow(known: dict[str, Record], key: str, kind: type[Record], value: bytes | None) -> None:
    if value is None:
        known.pop(key, None)
    else:
        known[key] = kind.FromString(value)


def _starts_ms(certificate: Mapping[str, Any]) -> float:
    return ssl.cert_time_to_seconds(certificate["notBefore"]) * 1000


def _refusal(principal: Principal, what: str) -> rpc.AccessControlError:
    cure = "an admin can issue another"
    if principal.role is Role.NODE:
        cure = f"to let it back in, run `ripstop invite --name {principal.name}`"
    return rpc.AccessControlError(f"the certificate of {principal} {what}; {cure}")
