"""The options by which every daemon is watched."""

from dataclasses import dataclass
from ipaddress import ip_address
from typing import TYPE_CHECKING

import click

from ripstop.daemons.logs import FORMATS, LEVELS

if TYPE_CHECKING:
    from ripstop.rpc import Address


def http_address(text: str) -> "Address":
    """A port alone is on loopback. Names are refused: a daemon may start before DNS does."""
    from ripstop.rpc import Address

    try:
        address = Address.parse(f"localhost:{text.strip()}" if text.strip().isdigit() else text)
        host = "127.0.0.1" if address.host == "localhost" else str(ip_address(address.host))
    except ValueError:
        raise ValueError(f"{text!r} is no address; write PORT, IP:PORT or [IPV6]:PORT") from None
    return address._replace(host=host)


LOG_OPTIONS = (
    click.option("--log-format", type=click.Choice(FORMATS), default="text"),
    click.option("--log-level", type=click.Choice(LEVELS), default="info"),
)
OPTIONS = (
    click.option(
        "--metrics",
        metavar="[IP:]PORT",
        type=http_address,
        help="Serve /metrics, /healthz and /readyz over HTTP; a port alone is on loopback.",
    ),
    *LOG_OPTIONS,
)


@dataclass(frozen=True)
class MonitorOptions:
    metrics: "Address | None" = None
    log_format: str = "text"
    log_level: str = "info"
