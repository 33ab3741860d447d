"""Which addresses a lab can use, and spare ones for what has none."""

from collections.abc import Iterable, Iterator, Sequence
from ipaddress import IPv4Address, IPv6Address, ip_network

from ripstop.policy.network import Address, Network

WORKLOAD_RANGES = ("100.96.0.0/16", "fd00:100:96::/64")
HOST_RANGES = ("100.97.0.0/16", "fd00:100:97::/64")

NAME_SERVER = "100.97.255.53"

_DOMAIN_RANGES = {
    4: ("198.18.0.0/15", "100.98.0.0/15", "11.0.0.0/8", "240.0.0.0/5"),
    6: ("2001:db8:98::/48", "fd00:100:98::/48", "3fff::/20"),
}
_BROADCAST = IPv4Address("255.255.255.255")


def why_unroutable(address: Address) -> str | None:
    """Why no router passes packets from or to this address, if that is so."""
    is_ipv6 = isinstance(address, IPv6Address)
    kinds = {
        "the unspecified": address.is_unspecified,
        "a loopback": address.is_loopback,
        "a multicast": address.is_multicast,
        "the broadcast": address == _BROADCAST,
        "a link-local": is_ipv6 and address.is_link_local,
        "an IPv4-mapped": isinstance(address, IPv6Address) and address.ipv4_mapped is not None,
    }
    for kind, applies in kinds.items():
        if applies:
            return f"{address} is {kind} address, which is never routed"
    return None


def domain_addresses(ip_version: int, mentioned: Iterable[Network]) -> Iterator[Address]:
    """Addresses for domains. The evaluator takes a domain to be in no network but a /0."""
    nets = [net for net in mentioned if net.version == ip_version and net.prefixlen]
    for candidate in map(ip_network, _DOMAIN_RANGES[ip_version]):
        if not any(candidate.overlaps(net) for net in nets):
            yield from candidate.hosts()


class SpareAddresses:
    def __init__(
        self, ranges: Iterable[str], ip_versions: Sequence[int], taken: set[Address]
    ) -> None:
        networks = [
            network for network in map(ip_network, ranges) if network.version in ip_versions
        ]
        self._spare: dict[int, Iterator[Address]] = {
            network.version: (address for address in network.hosts() if address not in taken)
            for network in networks
        }

    def complete(self, addresses: Sequence[Address]) -> tuple[Address, ...]:
        """The addresses, and a spare one for each family that they lack."""
        present = {address.version for address in addresses}
        added = (next(spare) for version, spare in self._spare.items() if version not in present)
        return (*addresses, *added)
