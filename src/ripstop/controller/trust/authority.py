"""Which CA the cluster has, and this controller's own certificate."""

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


class Authority:
    """Until `open`, there is none: a controller without a TCP address needs no CA."""

    def __init__(self, replica: Replica, settings: TrustSettings) -> None:
        self._replica = replica
        self._settings = settings
        self._signer: Signer | None = None
        self._context: ssl.SSLContext | None = None
        self._renew_after_ms = 0
        self.lifetime_ms = round(settings.certificate_lifetime * 1000)
        self.controllers: Sequence[str] = ()
        """The addresses that new hosts and people are told."""

    @property
    def signer(self) -> "Signer":
        if self._settings.server_certificate:
            raise Refused(
                "this controller runs with --server-certificate, so certificates come from your "
                "own CA; to let Ripstop issue them, use --ca instead"
            )
        if self._signer is None:
            raise Refused(
                "this controller listens on no TCP address; start it with --listen 0.0.0.0:7643"
            )
        return self._signer

    async def open(self) -> ssl.SSLContext:
        """The context to listen with. Raises CredentialsError."""
        if self._settings.server_certificate:
            return tls.reloading_context(self._settings.server_certificate, server=True)
        from ripstop.controller.trust.signer import Signer

        path = self._settings.ca
        own = Signer.load(Pem.read(path), path) if path else None
        await self._replica.write(lambda txn: self._ensure_ca(txn, own))
        self._signer = own or self._stored_signer()
        return tls.ReloadingContext.of(self._current_context)

    def on_batch(self, batch: Batch, *, reloaded: bool) -> None:
        """A restored store may bring another CA."""
        if KEY in batch.changes and self._signer and not self._settings.ca and self._record().key:
            self._signer, self._context = self._stored_signer(), None

    def _ensure_ca(self, txn: Transaction, own: "Signer | None") -> None:
        """Of several controllers that start together, the first to write decides."""
        from ripstop.controller.trust.signer import new_authority

        record = self._record()
        if own and record.certificate and not own.has_key_of(record.certificate):
            raise CredentialsError(
                f"{self._settings.ca} is not this cluster's CA, and would shut out every host; "
                "give the CA that the cluster began with, or none if that was the built-in one"
            )
        if own and not record.certificate:
            txn.changes[KEY] = AuthorityRecord(certificate=own.certificate).SerializeToString()
        elif not record.certificate:
            made = new_authority()
            record = AuthorityRecord(certificate=made.certificates[0], key=made.key)
            txn.changes[KEY] = record.SerializeToString()
        elif not own and not record.key:
            raise CredentialsError("this cluster has a CA of your own; give its file with --ca")

    def _record(self) -> AuthorityRecord:
        return AuthorityRecord.FromString(self._replica.get(KEY) or b"")

    def _stored_signer(self) -> "Signer":
        from ripstop.controller.trust.signer import Signer

        record = self._record()
        return Signer.load(Pem(record.key, [record.certificate], {}), "the CA in the store")

    def _current_context(self) -> ssl.SSLContext:
        """A certificate matters only as a connection opens, so that is when it is renewed."""
        if self._context is None or now_ms() >= self._renew_after_ms:
            key, signer = new_key(), self.signer
            certificate = signer.sign(None, key.public_der, now_ms() + self.lifetime_ms)
            pem = Pem(key.private_pem, [certificate, signer.certificate], {})
            self._context = tls.with_certificate(pem, server=True)
            self._renew_after_ms = now_ms() + self.lifetime_ms // 3
            if signer.expires_ms < now_ms() + self.lifetime_ms:
                log.warning("the CA expires soon; renew its certificate, on the same key")
        return self._context
