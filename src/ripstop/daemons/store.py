"""Which store a controller, a backup or a restore uses."""

import logging
import ssl
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from ripstop.controller.store import Store
from ripstop.controller.store.sqlite import SqliteStore
from ripstop.daemons.errors import DaemonError, require_extra

log = logging.getLogger(__name__)

STORE_FILE = "store.db"
ETCD_PORT = 2379


@dataclass(frozen=True)
class StoreOptions:
    data: Path
    etcd: str | None = None
    etcd_prefix: str = "/ripstop"
    etcd_ca: Path | None = None
    etcd_certificate: Path | None = None
    etcd_key: Path | None = None
    etcd_history: float = 0

    @property
    def file(self) -> Path:
        return self.data / STORE_FILE

    @property
    def etcd_urls(self) -> list[str]:
        return self.etcd.split(",") if self.etcd else []

    @property
    def etcd_ports(self) -> set[int]:
        return {urlsplit(url).port or ETCD_PORT for url in self.etcd_urls}

    def __str__(self) -> str:
        return f"{self.etcd_prefix} in etcd" if self.etcd else str(self.file)


def open_store(options: StoreOptions) -> Store:
    """Raises StoreError."""
    tls = _etcd_tls(options)
    if not options.etcd:
        return SqliteStore(options.file)
    require_extra("etcd", "aiohttp", "--etcd")
    from ripstop.controller.store.etcd.store import EtcdStore

    hosts = {urlsplit(url).hostname for url in options.etcd_urls}
    if not tls and hosts - {"localhost", "127.0.0.1", "::1"}:
        log.warning("etcd is reached without TLS: whoever can reach it controls the cluster")
    return EtcdStore(options.etcd_urls, options.etcd_prefix, tls=tls, history=options.etcd_history)


def _etcd_tls(options: StoreOptions) -> ssl.SSLContext | None:
    ca, certificate, key = options.etcd_ca, options.etcd_certificate, options.etcd_key
    if not (options.etcd or "").startswith("https:"):
        if ca or certificate or key:
            raise DaemonError("--etcd-ca, --etcd-certificate and --etcd-key need --etcd https://…")
        return None
    if key and not certificate:
        raise DaemonError("--etcd-key needs --etcd-certificate")
    try:
        context = ssl.create_default_context(cafile=ca)
    except OSError as error:
        raise DaemonError(f"--etcd-ca: cannot read a PEM certificate from {ca}: {error}") from error
    try:
        if certificate:
            context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise DaemonError(
            f"--etcd-certificate: cannot use {certificate} with the key in {key or certificate}: "
            f"{error}; both must be PEM, and the key without a passphrase"
        ) from error
    return context
