"""The options of a network, and of one container's place on it."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from ripstop.integrations.docker.api import DockerError
from ripstop.integrations.docker.storage import NETWORK_OPTIONS, Json

_OPTIONS = ("namespace", "pools", "mtu")
_NAMESPACE = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}")
_MTUS = range(68, 65536)
_INTERNAL = "com.docker.network.internal"
# Compose and the API's clients may add these.
_DOCKERS_OWN = "com.docker.network.enable_ipv"
_NO_SUBNET = ("0.0.0.0/0", "::/0")


class NetworkOptions(NamedTuple):
    namespace: str
    pools: list[str]
    mtu: int


def network_options(options: Json) -> NetworkOptions:
    """From those that Docker sends with a new network, and stores as `generic`."""
    given: Mapping[str, str] = options.get(NETWORK_OPTIONS) or {}
    if unknown := [key for key in given if key not in _OPTIONS and _DOCKERS_OWN not in key]:
        raise DockerError(f"there is no option {unknown[0]!r}; there are {', '.join(_OPTIONS)}")
    namespace, mtu = given.get("namespace", "default"), given.get("mtu", "")
    if not _NAMESPACE.fullmatch(namespace):
        raise DockerError(f"namespace: {namespace!r} is not a name; use letters, digits, - and _")
    if mtu and not (mtu.isdecimal() and len(mtu) < 6 and int(mtu) in _MTUS):
        raise DockerError(f"mtu: {mtu!r} is not a number from {_MTUS[0]} to {_MTUS[-1]}")
    return NetworkOptions(namespace, _words(given.get("pools", "")), int(mtu or 0))


def check_new_network(request: Json) -> None:
    options = request.get("Options") or {}
    network_options(options)
    if options.get(_INTERNAL):
        raise DockerError("--internal would close nothing; write an egress policy")
    subnets = (*(request.get("IPv4Data") or ()), *(request.get("IPv6Data") or ()))
    if any(subnet["Pool"] not in _NO_SUBNET for subnet in subnets):
        raise DockerError(
            "addresses come from IPPools; make the network with --ipam-driver null, or in a "
            'compose file with `ipam: {driver: "null"}`'
        )


def fixed_addresses(endpoint_options: Json) -> list[str]:
    """Docker keeps --ip from a driver, so they come as the driver option `ip`."""
    return _words(endpoint_options.get("ip", ""))


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()
