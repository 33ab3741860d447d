"""The options that the controller and the agent share."""

import re
from collections.abc import Mapping
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import click

from ripstop.cli.options.common import duration
from ripstop.daemons.defaults import DEFAULT_DATA
from ripstop.daemons.logs import FORMATS, LEVELS
from ripstop.flows.writer import Retention
from ripstop.rpc import Address

_MIN_BYTES = 1 << 20


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d{1,9}) ?([mg])(i?b)?", text.strip().lower())
    if not match or not int(match[1]):
        raise ValueError(f"{text!r} is not a size; write one such as 256M or 2G")
    return int(match[1]) * _MIN_BYTES * (1024 if match[2] == "g" else 1)


def http_address(text: str) -> Address:
    """A port alone is on loopback. Names are refused: a daemon may start before DNS does."""
    try:
        address = Address.parse(f"localhost:{text.strip()}" if text.strip().isdigit() else text)
        host = "127.0.0.1" if address.host == "localhost" else str(ip_address(address.host))
    except ValueError:
        raise ValueError(f"{text!r} is no address; write PORT, IP:PORT or [IPV6]:PORT") from None
    return address._replace(host=host)


data_option = click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    default=DEFAULT_DATA,
    help="The folder for the store, the saved state and the host's credentials.",
)
RETENTION_OPTIONS = (
    click.option(
        "--flow-log-size",
        metavar="SIZE",
        type=_size,
        default="256M",
        help="The most that the flow log may take on disk; its oldest files are deleted.",
    ),
    click.option(
        "--flow-log-age",
        metavar="DURATION",
        type=duration,
        default="14d",
        help="How long flows are kept.",
    ),
)
LOG_OPTIONS = (
    click.option("--log-format", type=click.Choice(FORMATS), default="text"),
    click.option("--log-level", type=click.Choice(LEVELS), default="info"),
)
MONITOR_OPTIONS = (
    click.option(
        "--metrics",
        metavar="[IP:]PORT",
        type=http_address,
        help="Serve /metrics, /healthz and /readyz over HTTP; a port alone is on loopback.",
    ),
    *LOG_OPTIONS,
)


def read_retention(given: Mapping[str, Any]) -> Retention:
    return Retention(given["flow_log_size"], given["flow_log_age"])
