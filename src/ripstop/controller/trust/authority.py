"""Which CA the cluster has, and this controller's own certificate.

A CA is replaced in two steps. From the first, both are trusted and the next one signs for hosts
and people, while controllers still show the old one's certificates, which everybody accepts. The
second drops the old one.
"""

import logging
import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ripstop.controller.replica import Replica, Transaction
from ripstop.controller.store import Batch
from ripstop.messages.trust_pb2 import AuthorityRecord
from ripstop.plumbing.clock import now_ms
from ripstop.protocols.errors import Refused
from ripstop.protocols.trust import tls
from ripstop.protocols.trust.files import CredentialsError, Pem, new_key

if TYPE_CHECKING:
    from ripstop.controller.trust.signer import Signer

log = logging.getLogger(__name__)

KEY = "authority"


@dataclass(frozen=True)
class TrustSettings:
    ca: Path | None = None
    """The user's own CA with its key. The key stays out of the store."""
    server_certificate: Path | None = None
    """The controller's credentials, where the user issues all certificates."""
    certificate_lifetime: float = 90 * 86400
    next_ca: Path | None = None
    """The user's own CA that is to replace the cluster's."""


class Authority:
    """Until `open`, there is none: a controller without a TCP address needs no CA."""

    def __init__(self, replica: Replica, settings: TrustSettings) -> None:
        self._replica = replica
        self._settings = settings
        self._own: dict[Path, Signer] = {}
        self._is_open = False
        self._signers: list[Signer] | None = None
        self._context: ssl.SSLContext | None = None
        self._renew_after_ms = 0
        self.lifetime_ms = round(settings.certificate_lifetime * 1000)
        self.controllers: Sequence[str] = ()
        """The addresses that new hosts and people are told."""

    @property
    def record(self) -> AuthorityRecord:
        return AuthorityRecord.FromString(self._replica.get(KEY) or b"")

    @property
    def issuing_generation(self) -> int:
        record = self.record
        return record.generation + record.HasField("next")

    @property
    def signer(self) -> "Signer":
        """The CA of the controllers' certificates."""
        return self.signers[0]

    @property
    def signers(self) -> "list[Signer]":
        """All that are trusted. The last one signs for hosts and people."""
        if self._settings.server_certificate:
            raise Refused(
                "this controller runs with --server-certificate, so certificates come from your "
                "own CA; to let Ripstop issue them, use --ca instead"
            )
        if not self._is_open:
            raise Refused(
                "this controller listens on no TCP address; start it with --listen 0.0.0.0:7643"
            )
        try:
            return self._load_signers()
        except CredentialsError as error:
            raise Refused(str(error)) from None

    async def open(self) -> ssl.SSLContext:
        """The context to listen with. Raises CredentialsError."""
        if self._settings.server_certificate:
            return tls.reloading_context(self._settings.server_certificate, server=True)
        from ripstop.controller.trust.signer import Signer

        for path in filter(None, (self._settings.ca, self._settings.next_ca)):
            self._own[path] = Signer.load(Pem.read(path), path)
        await self._replica.write(self._ensure_ca)
        self._is_open = True
        return tls.ReloadingContext.of(self._current_context)

    def on_batch(self, batch: Batch, *, reloaded: bool) -> None:
        if KEY in batch.changes:
            self._signers, self._renew_after_ms = None, 0

    def begin_replacement(self, txn: Transaction) -> None:
        record, signer = self.record, self.signer
        own = self._own.get(self._settings.next_ca) if self._settings.next_ca else None
        if own and own.has_key_of(signer.certificate):
            raise Refused(f"{self._settings.next_ca} is the cluster's CA already; give a new one")
        if not own and not record.key:
            raise Refused("this cluster has a CA of your own; give every controller --next-ca FILE")
        record.next.CopyFrom(_new_record(own, record.generation + 1))
        txn.changes[KEY] = record.SerializeToString()

    def finish_replacement(self, txn: Transaction) -> None:
        txn.changes[KEY] = self.record.next.SerializeToString()

    def _ensure_ca(self, txn: Transaction) -> None:
        """Of several controllers that start together, the first to write decides."""
        record, own = self.record, self._own[self._settings.ca] if self._settings.ca else None
        if not record.certificate:
            txn.changes[KEY] = _new_record(own, 0).SerializeToString()
        # After a replacement, settings that still name the old CA must not stop a controller.
        elif own and not record.generation and not own.has_key_of(record.certificate):
            raise CredentialsError(
                f"{self._settings.ca} is not this cluster's CA, and would shut out every host; "
                "give the CA that the cluster has, or none if that is the built-in one. To change "
                "to this one, give it with --next-ca and run `ripstop credentials replace-ca`"
            )

    def _load_signers(self) -> "list[Signer]":
        if self._signers is None:
            record = self.record
            signers = [self._signer_of(record, "--ca")]
            if record.HasField("next"):
                signers.append(self._signer_of(record.next, "--next-ca"))
            self._signers = signers
        return self._signers

    def _signer_of(self, record: AuthorityRecord, option: str) -> "Signer":
        from ripstop.controller.trust.signer import Signer

        if record.key:
            return Signer.load(Pem(record.key, [record.certificate], {}), "the CA in the store")
        for own in self._own.values():
            if own.has_key_of(record.certificate):
                return own
        raise CredentialsError(f"this cluster has a CA of your own; give its file with {option}")

    def _current_context(self) -> ssl.SSLContext:
        """A certificate matters only as a connection opens, so that is when it is renewed."""
        if self._context is None or now_ms() >= self._renew_after_ms:
            self._renew_after_ms = now_ms() + self.lifetime_ms // 3
            try:
                self._context = self._new_context()
            except CredentialsError as error:
                if self._context is None:
                    raise
                log.error("keeping the earlier certificate: %s", error)
        return self._context

    def _new_context(self) -> ssl.SSLContext:
        key, signers = new_key(), self._load_signers()
        certificate = signers[0].sign(None, key.public_der, now_ms() + self.lifetime_ms)
        if signers[-1].expires_ms < now_ms() + self.lifetime_ms:
            log.warning("the CA expires soon; renew its certificate on the same key, or replace it")
        pem = Pem(key.private_pem, [certificate, *(each.certificate for each in signers)], {})
        return tls.with_certificate(pem, server=True)


def _new_record(own: "Signer | None", generation: int) -> AuthorityRecord:
    from ripstop.controller.trust.signer import new_authority

    if own:
        return AuthorityRecord(certificate=own.certificate, generation=generation)
    made = new_authority()
    return AuthorityRecord(certificate=made.certificates[0], key=made.key, generation=generation)
