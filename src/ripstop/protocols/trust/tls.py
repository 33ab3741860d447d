"""TLS contexts that take up a new certificate while their process runs."""

import logging
import os
import ssl
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from ripstop.protocols.trust.files import CredentialsError, CredentialsFile, Pem

log = logging.getLogger(__name__)


class ReloadingContext(ssl.SSLContext):
    """Asks for the current context at each new connection. One in use is never changed."""

    _current: Callable[[], ssl.SSLContext]

    @classmethod
    def of(cls, current: Callable[[], ssl.SSLContext]) -> Self:
        context = cls(current().protocol)
        context._current = current
        return context

    def wrap_bio(self, *args: Any, **options: Any) -> ssl.SSLObject:
        return self._current().wrap_bio(*args, **options)


def reloading_context(path: Path, *, server: bool = False) -> ssl.SSLContext:
    """A damaged replacement of the file leaves the last good credentials in use."""
    seen = _file_version(path)
    context = _from_file(path, server)

    def current() -> ssl.SSLContext:
        nonlocal seen, context
        if (version := _file_version(path)) != seen:
            seen = version
            try:
                context = _from_file(path, server)
            except CredentialsError as error:
                log.warning("keeping the earlier credentials: %s", error)
        return context

    return ReloadingContext.of(current)


def _file_version(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns, status.st_size


def _from_file(path: Path, server: bool) -> ssl.SSLContext:
    pem = CredentialsFile.read(path).pem
    try:
        return with_certificate(pem, server=server)
    except (OSError, ValueError, TypeError) as error:
        reason = str(getattr(error, "reason", "") or "damaged").replace("_", " ").lower()
        raise CredentialsError(
            f"cannot use {path} ({reason}); it needs a key, that key's certificate, and then "
            "the CA's"
        ) from None


def with_certificate(pem: Pem, *, server: bool) -> ssl.SSLContext:
    """Presents the first certificate, and trusts the others."""
    context = trusting(pem.certificates[1:], server=server)
    with _as_file("\n".join((pem.key, *pem.certificates, ""))) as name:
        context.load_cert_chain(name)
    return context


def trusting(authorities: Sequence[str], *, server: bool = False) -> ssl.SSLContext:
    context = _new_context(server)
    context.load_verify_locations(cadata="\n".join(authorities))
    # The CA that is given is the anchor, even where it has a parent.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if server:
        # A host that joins has only its token. The controller refuses other unknown callers.
        context.verify_mode = ssl.CERT_OPTIONAL
        context.num_tickets = 0
    else:
        context.hostname_checks_common_name = False
    return context


def unverified() -> ssl.SSLContext:
    """Only to fetch a CA's certificate whose fingerprint is already known."""
    context = _new_context(server=False)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


def _new_context(server: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    return context


@contextmanager
def _as_file(text: str) -> Iterator[str]:
    """`ssl` reads keys only from files. Where it can be, this one is in memory."""
    if hasattr(os, "memfd_create"):
        with os.fdopen(os.memfd_create("credentials"), "w") as file:
            file.write(text)
            file.flush()
            yield f"/proc/self/fd/{file.fileno()}"
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "credentials.pem")
        path.write_text(text)
        yield str(path)
