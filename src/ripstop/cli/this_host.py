"""What the commands need to know of the host that they run on."""

import socket
from collections.abc import Sequence
from ipaddress import ip_address

import click

NODE_CREDENTIALS = "node.pem"


def _read_labels(_: click.Context, __: click.Parameter, texts: Sequence[str]) -> dict[str, str]:
    from ripstop.manifests import ManifestError
    from ripstop.manifests.hosts import wildcard_host_endpoint

    labels: dict[str, str] = {}
    for pair in (pair for text in texts for pair in text.split(",")):
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not equals:
            raise click.BadParameter(f"{pair!r} is not a label; write KEY=VALUE")
        if labels.setdefault(key, value) != value:
            raise click.BadParameter(f"{key!r} has two values; keep one")
    try:
        wildcard_host_endpoint("host", labels, (), "")
    except ManifestError as error:
        raise click.BadParameter(f"{error.problems[0].message}; {error.problems[0].cure}") from None
    return labels


label_option = click.option(
    "--label",
    "labels",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_read_labels,
    help="A label for this host's HostEndpoint; may be repeated.",
)


def own_addresses(skipping: tuple[str, ...]) -> list[str]:
    """All that other hosts could use, but for interfaces whose names start so."""
    from ripstop.kernel.network import Network

    with Network() as network:
        found = network.addresses.all()
    skipped = {index for index, name in socket.if_nameindex() if name.startswith(skipping)}
    addresses = {ip_address(each.ip) for each in found if each.index not in skipped}
    return sorted(str(each) for each in addresses if not (each.is_loopback or each.is_link_local))


def uplink_addresses(toward: str = "") -> list[str]:
    """One for each IP family, IPv4 first: on the way to that host, or else to the world."""
    from ripstop.agent.overlay.uplink import find_uplinks
    from ripstop.host.settings import DataplaneSettings
    from ripstop.kernel.network import Network

    try:
        resolved = [str(each[4][0]) for each in socket.getaddrinfo(toward, None)] if toward else []
    except (OSError, UnicodeError):
        resolved = []
    with Network() as network:
        uplinks = find_uplinks(network, DataplaneSettings().interface_prefixes, (), resolved)
    return [str(uplink.address.ip) for _, uplink in sorted(uplinks.items())]
