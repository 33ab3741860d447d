"""Who has to reach whom: recorded flows, summed up by group and by network."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from ipaddress import IPv4Address, IPv6Address, collapse_addresses, ip_address, ip_network
from typing import NamedTuple

from ripstop.analysis.learning.groups import Group
from ripstop.flows.record import FlowEnd, FlowRecord
from ripstop.policy.network import Address, Network, host_network
from ripstop.policy.policies import Direction

MAX_ADDRESSES = 16
"""With more outside addresses than this for one port, `learn --internet` opens it to all."""
INSIDE = {
    4: ("10.0.0.0/8", "100.64.0.0/10", "169.254.0.0/16", "172.16.0.0/12", "192.168.0.0/16"),
    6: ("fc00::/7", "fe80::/10"),
}
_INTERNAL_NETS = [ip_network(net) for nets in INSIDE.values() for net in nets]


class Internet(NamedTuple):
    """Every address of the family but those in `INSIDE`."""

    version: int


Peer = Group | Network | Internet


class Service(NamedTuple):
    protocol: int
    port: int


class Need(NamedTuple):
    """One rule: any of the peers, on any of the ports."""

    protocol: int
    ports: tuple[int, ...]
    peers: tuple[Peer, ...]


Needs = dict[Group, dict[Direction, list[Need]]]


def needs(
    records: Iterable[FlowRecord], group_of: Callable[[FlowEnd], Group | None], internet: bool
) -> Needs:
    """An end with no group gets no policy, and appears as a peer by its address."""
    seen: dict[Group, dict[Direction, dict[Service, set[Group | Address]]]] = {}
    for record in records:
        for direction, own, other in (
            (Direction.INGRESS, record.destination, record.source),
            (Direction.EGRESS, record.source, record.destination),
        ):
            if group := group_of(own):
                ways = seen.setdefault(group, {way: defaultdict(set) for way in Direction})
                peer = group_of(other)
                # A selector for a host without labels would take in others.
                is_selectable = peer and (peer.namespace or peer.labels)
                ways[direction][Service(record.protocol, record.port)].add(
                    peer if peer and is_selectable else ip_address(other.address)
                )
    return {
        group: {direction: _merged(services, internet) for direction, services in ways.items()}
        for group, ways in sorted(seen.items())
    }


def _merged(services: dict[Service, set[Group | Address]], internet: bool) -> list[Need]:
    """Peers that use just the same ports share a rule."""
    ports: defaultdict[tuple[int, Peer], list[int]] = defaultdict(list)
    for service, peers in sorted(services.items()):
        for peer in _summed(peers, internet):
            ports[service.protocol, peer].append(service.port)
    sharing: defaultdict[tuple[int, tuple[int, ...]], list[Peer]] = defaultdict(list)
    for (protocol, peer), used in ports.items():
        sharing[protocol, tuple(used)].append(peer)
    return [Need(*key, tuple(peers)) for key, peers in sorted(sharing.items(), key=lambda i: i[0])]


def _summed(peers: set[Group | Address], internet: bool) -> Iterator[Peer]:
    yield from sorted(peer for peer in peers if isinstance(peer, Group))
    for version, family in ((4, IPv4Address), (6, IPv6Address)):
        addresses = {peer for peer in peers if isinstance(peer, family)}
        outside = {a for a in addresses if not any(a in net for net in _INTERNAL_NETS)}
        if internet and len(outside) > MAX_ADDRESSES:
            yield Internet(version)
            addresses -= outside
        yield from collapse_addresses(map(host_network, addresses))  # type: ignore[type-var]
