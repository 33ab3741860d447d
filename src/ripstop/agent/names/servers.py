"""Which DNS servers the resolver asks, and whose answers it believes."""

from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple

from ripstop.host.settings import DataplaneSettings

# Behind systemd-resolved's stub on loopback, the second file names the real servers.
HOST_FILES = (Path("/etc/resolv.conf"), Path("/run/systemd/resolve/resolv.conf"))


class ResolvConf(NamedTuple):
    nameservers: tuple[str, ...] = ()
    search: tuple[str, ...] = ()


class Servers(NamedTuple):
    upstream: tuple[str, ...] = ()
    trusted: tuple[str, ...] = ()
    """Those that a workload or the host may also ask for itself."""


def read_resolv_conf(file: Path) -> ResolvConf:
    try:
        text = file.read_text(errors="replace")
    except OSError:
        return ResolvConf()
    nameservers, search = [], []
    for words in map(str.split, text.splitlines()):
        match words:
            case ["nameserver", address, *_] if _is_address(address):
                nameservers.append(address)
            case ["search" | "domain", *domains]:
                search = [domain for domain in domains if domain != "."]
    return ResolvConf(tuple(nameservers), tuple(search))


def find_servers(settings: DataplaneSettings, files: tuple[Path, ...] = HOST_FILES) -> Servers:
    given = settings.dns_upstreams
    lists = [given] if given else [read_resolv_conf(file).nameservers for file in files]
    named = (address for each in (*lists, settings.cluster_dns) for address in each)
    return Servers(next(filter(None, lists), ()), tuple(filter(is_routable, named)))


def is_routable(address: str) -> bool:
    """Whether it means the same in another namespace."""
    parsed = ip_address(address)
    return not (parsed.is_loopback or parsed.is_unspecified or "%" in address)


def _is_address(text: str) -> bool:
    try:
        ip_address(text)
    except ValueError:
        return False
    return True
