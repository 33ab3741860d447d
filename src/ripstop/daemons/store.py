"""Which store a controller, a backup or a restore uses."""

import logging
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from ripstop.controller.store import Store
from ripstop.controller.store.secrets import SecretsStore
from ripstop.controller.store.sqlite import SqliteStore
from ripstop.daemons.errors import DaemonError, require_extra
from ripstop.integrations.kubernetes import errors as kubernetes
from ripstop.protocols.trust.files import CredentialsError, read_secret

if TYPE_CHECKING:
    from ripstop.integrations.kubernetes.api import Api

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
    etcd_user: str | None = None
    etcd_password_file: Path | None = None
    etcd_history: float = 0
    kubeconfig: Path | None = None
    in_cluster: bool = False
    kubernetes_namespace: str | None = None

    @property
    def uses_kubernetes(self) -> bool:
        return bool(self.kubeconfig or self.in_cluster or self.kubernetes_namespace)

    @property
    def is_file(self) -> bool:
        return not (self.etcd or self.kubernetes_namespace)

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
        if self.etcd:
            return f"{self.etcd_prefix} in etcd"
        return str(self.file) if self.is_file else f"the namespace {self.kubernetes_namespace}"


def open_store(options: StoreOptions) -> Store:
    """Raises StoreError."""
    tls, password = _etcd_tls(options), _etcd_password(options)
    if options.is_file:
        return SqliteStore(options.file)
    if options.kubernetes_namespace and not options.etcd:
        api = open_api(options)
        from ripstop.integrations.kubernetes.namespace import StoreSecrets

        return SecretsStore(StoreSecrets(api, options.kubernetes_namespace))
    require_extra("etcd", "grpclib", "--etcd")
    from ripstop.controller.store.etcd.member import Login
    from ripstop.controller.store.etcd.store import EtcdStore

    hosts = {urlsplit(url).hostname for url in options.etcd_urls}
    if not tls and hosts - {"localhost", "127.0.0.1", "::1"}:
        log.warning("etcd is reached without TLS: whoever can reach it controls the cluster")
    login = Login(options.etcd_user, password) if options.etcd_user else None
    return EtcdStore(
        options.etcd_urls, options.etcd_prefix, tls=tls, login=login, history=options.etcd_history
    )


def open_api(options: StoreOptions) -> "Api":
    if bool(options.kubeconfig) == options.in_cluster:
        raise DaemonError("give either --kubeconfig or --in-cluster")
    try:
        kubernetes.require_extra()
        from ripstop.integrations.kubernetes.access import Access, InCluster, Kubeconfig
        from ripstop.integrations.kubernetes.api import Api

        return Api(Access(Kubeconfig(options.kubeconfig) if options.kubeconfig else InCluster()))
    except kubernetes.KubernetesError as error:
        raise DaemonError(str(error)) from error


def _etcd_password(options: StoreOptions) -> str:
    user, path = options.etcd_user, options.etcd_password_file
    if not (user or path):
        return ""
    if not (user and path and options.etcd):
        raise DaemonError("--etcd-user and --etcd-password-file need each other, and --etcd")
    try:
        password = read_secret(path).strip()
    except CredentialsError as error:
        raise DaemonError(f"--etcd-password-file: {error}") from None
    if not password or "\n" in password:
        raise DaemonError(f"--etcd-password-file: {path} must hold the password alone, on one line")
    return password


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
    context.set_alpn_protocols(["h2"])
    return context
