"""The options that name a store, for the controller, a backup and a restore."""

import re
from urllib.parse import urlsplit

import click

from ripstop.cli.options.common import FILE, duration
from ripstop.daemons.store import ETCD_PORT, STORE_FILE, StoreOptions


def _urls(text: str) -> str:
    urls = [_url(each.strip()) for each in text.split(",")]
    if len({url.partition(":")[0] for url in urls}) > 1:
        raise ValueError("it mixes http:// and https://; use one kind")
    return ",".join(dict.fromkeys(urls))


def _url(text: str) -> str:
    url = urlsplit(text)
    if "@" in text:
        raise ValueError("a URL takes no password; use --etcd-user and --etcd-password-file")
    is_bare = url.path in ("", "/") and not url.query and not url.fragment
    if url.scheme not in ("http", "https") or not url.hostname or not is_bare or " " in text:
        raise ValueError(f"{text!r} is not a member's URL; write https://HOST:{ETCD_PORT}")
    host = f"[{url.hostname}]" if ":" in url.hostname else url.hostname
    return f"{url.scheme}://{host}:{url.port or ETCD_PORT}"


def _prefix(text: str) -> str:
    if not text.strip("/") or not text.isprintable():
        raise ValueError("it needs a name of its own, such as /ripstop")
    return text.rstrip("/")


def _user(text: str) -> str:
    if ":" in text:
        raise ValueError("give the name alone, and the password with --etcd-password-file")
    return text


def _namespace(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", text):
        raise ValueError(f"{text!r} is not a namespace's name; write one such as ripstop-system")
    return text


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
        default=StoreOptions.etcd_prefix,
        help="How the keys in etcd start.",
    ),
    click.option("--etcd-ca", type=FILE, show_default="the system's", help="etcd's CA, as PEM."),
    click.option("--etcd-certificate", type=FILE, help="The client certificate for etcd."),
    click.option("--etcd-key", type=FILE, help="Its key, if that is in a file of its own."),
    click.option("--etcd-user", metavar="NAME", type=_user, help="The user to log in to etcd as."),
    click.option("--etcd-password-file", type=FILE, help="Holds that user's password."),
    click.option(
        "--kubeconfig",
        type=FILE,
        help="Follow the Kubernetes cluster of this file's current context.",
    ),
    click.option(
        "--in-cluster", is_flag=True, help="Follow Kubernetes with this pod's service account."
    ),
    click.option(
        "--kubernetes-namespace",
        metavar="NAME",
        type=_namespace,
        help="Admit the nodes whose agents run there, and without --etcd keep the store there.",
    ),
)
LOCATION_KEYS = (
    *("data", "etcd", "etcd-prefix", "etcd-ca", "etcd-certificate", "etcd-key"),
    *("etcd-user", "etcd-password-file", "kubeconfig", "in-cluster", "kubernetes-namespace"),
)

STORE_OPTIONS = (
    *LOCATION_OPTIONS,
    click.option(
        "--etcd-history",
        metavar="DURATION",
        type=_history,
        default="5m",
        help="Compact all of etcd to this much history; 0 if something else compacts it.",
    ),
)
