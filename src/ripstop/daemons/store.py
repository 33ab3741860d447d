"""Which store a controller, a backup or a restore uses."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import click

from ripstop.cli.changes import duration
from ripstop.cli.extras import require_extra
from ripstop.cli.output import BadInput

if TYPE_CHECKING:
    import ssl

    from ripstop.controller.store import Store

log = logging.getLogger(__name__)

STORE_FILE = "store.db"
_ETCD_PORT = 2379
_FILE = click.Path(dir_okay=False, path_type=Path)


def _urls(text: str) -> str:
    urls = [_url(each.strip()) for each in text.split(",")]
    if len({url.partition(":")[0] for url in urls}) > 1:
        raise ValueError("it mixes http:// and https://; use one kind")
    return ",".join(dict.fromkeys(urls))


def _url(text: str) -> str:
    url = urlsplit(text)
    if "@" in text:
        raise ValueError("etcd is given no password; use --etcd-certificate and --etcd-key")
    is_bare = url.path in ("", "/") and not url.query and not url.fragment
    if url.scheme not in ("http", "https") or not url.hostname or not is_bare or " " in text:
        raise ValueError(f"{text!r} is not a member's URL; write https://HOST:{_ETCD_PORT}")
    host = f"[{url.hostname}]" if ":" in url.hostname else url.hostname
    return f"{url.scheme}://{host}:{url.port or _ETCD_PORT}"


def _prefix(text: str) -> str:
    if not text.strip("/") or not text.isprintable():
        raise ValueError("it needs a name of its own, such as /ripstop")
    return text.rstrip("/")


def _history(text: str) -> float:
    return 0 if text.strip() == "0" else duration(text)


LOCATION_OPTIONS = (
    click.option(
        "--etcd",
        metavar="URL[,…]",
        type=_urls,
        show_default=f"SQLite, {STORE_FILE} in --data",
        help="Keep the store in the etcd with these members, for several controllers.",
    ),
    click.option(
        "--etcd-prefix",
        metavar="TEXT",
        type=_prefix,
        default="/ripstop",
        help="How the keys in etcd start.",
    ),
    click.option("--etcd-ca", type=_FILE, show_default="the system's", help="etcd's CA, as PEM."),
    click.option("--etcd-certificate", type=_FILE, help="The client certificate for etcd."),
    click.option("--etcd-key", type=_FILE, help="Its key, if that is in a file of its own."),
)
LOCATION_KEYS = ("data", "etcd", "etcd-prefix", "etcd-ca", "etcd-certificate", "etcd-key")

OPTIONS = (
    *LOCATION_OPTIONS,
    click.option(
        "--etcd-history",
        metavar="DURATION",
        type=_history,
        default="5m",
        help="Compact all of etcd to this much history; 0 if something else compacts it.",
    ),
)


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
        return {urlsplit(url).port or _ETCD_PORT for url in self.etcd_urls}

    def __str__(self) -> str:
        return f"{self.etcd_prefix} in etcd" if self.etcd else str(self.file)


def open_store(options: StoreOptions) -> "Store":
    """Raises StoreError."""
    tls = _etcd_tls(options)
    if not options.etcd:
        from ripstop.controller.store.sqlite import SqliteStore

        return SqliteStore(options.file)
    require_extra("etcd", "aiohttp", "--etcd")
    from ripstop.controller.store.etcd.store import EtcdStore

    hosts = {urlsplit(url).hostname for url in options.etcd_urls}
    if not tls and hosts - {"localhost", "127.0.0.1", "::1"}:
        log.warning("etcd is reached without TLS: whoever can reach it controls the cluster")
    return EtcdStore(options.etcd_urls, options.etcd_prefix, tls=tls, history=options.etcd_history)


def _etcd_tls(options: StoreOptions) -> "ssl.SSLContext | None":
    import ssl

    ca, certificate, key = options.etcd_ca, options.etcd_certificate, options.etcd_key
    if not (options.etcd or "").startswith("https:"):
        if ca or certificate or key:
            raise BadInput("--etcd-ca, --etcd-certificate and --etcd-key need --etcd https://…")
        return None
    if key and not certificate:
        raise BadInput("--etcd-key needs --etcd-certificate")
    try:
        context = ssl.create_default_context(cafile=ca)
    except OSError as error:
        raise BadInput(f"--etcd-ca: cannot read a PEM certificate from {ca}: {error}") from error
    try:
        if certificate:
            context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise BadInput(
            f"--etcd-certificate: cannot use {certificate} with the key in {key or certificate}: "
            f"{error}; both must be PEM, and the key without a passphrase"
        ) from error
    return context
