"""The controller's options, which `ripstop up` takes too."""

from collections.abc import Mapping
from typing import Any

import click

from ripstop.cli.options.common import FILE, duration, pick
from ripstop.cli.options.daemon import read_retention
from ripstop.cli.options.store import STORE_OPTIONS
from ripstop.cli.options.target import address, address_list
from ripstop.cli.options.web import WEB_OPTIONS, read_web_options
from ripstop.daemons.controller import ControllerOptions
from ripstop.daemons.defaults import DEFAULT_ADDRESS
from ripstop.daemons.listeners import with_local_socket
from ripstop.daemons.store import StoreOptions

_MIN_LIFETIME, _MAX_LIFETIME = 60, 3650 * 86400


def _lifetime(text: str) -> float:
    if not _MIN_LIFETIME <= (seconds := duration(text)) <= _MAX_LIFETIME:
        raise ValueError("a certificate lasts from 1m to 3650d")
    return seconds


CONTROLLER_OPTIONS = (
    click.option(
        "--listen",
        metavar="ADDRESS",
        multiple=True,
        show_default=f"{DEFAULT_ADDRESS}; with another --data, controller.sock in there",
        type=address,
        help="unix:FILE, or HOST:PORT with mutual TLS; may be repeated.",
    ),
    click.option(
        "--advertise",
        metavar="HOST:PORT[,…]",
        type=address_list,
        show_default="where it listens",
        help="The controllers' addresses, for join lines and credentials.",
    ),
    click.option(
        "--ca",
        type=FILE,
        help="Your own CA's key and certificate, to issue with in place of the built-in CA.",
    ),
    click.option(
        "--next-ca",
        type=FILE,
        help="Your own CA's key and certificate, for `credentials replace-ca` to change to.",
    ),
    click.option(
        "--server-certificate",
        type=FILE,
        help="The controller's key and certificate, and the CA's, if you issue all certificates.",
    ),
    click.option(
        "--certificate-lifetime",
        metavar="DURATION",
        type=_lifetime,
        default="90d",
        help="How long a certificate lasts. It is renewed after a third of that.",
    ),
    *STORE_OPTIONS,
    *WEB_OPTIONS,
)


def read_controller_options(given: Mapping[str, Any]) -> ControllerOptions:
    page = read_web_options(given) if given["web"] else None
    if page:
        page.guard("web-")
    store, retention = pick(StoreOptions, given), read_retention(given)
    listen = tuple(with_local_socket(given["listen"], given["data"]))
    parts = {"listen": listen, "store": store, "page": page, "retention": retention}
    return pick(ControllerOptions, {**given, **parts})
