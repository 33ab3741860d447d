"""Whether a verdict depends on an address that a workload does not have yet."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from ripstop.policy.checkpoints import checkpoints
from ripstop.policy.cluster import Cluster
from ripstop.policy.flow import End, Flow
from ripstop.policy.inventory import IPPool
from ripstop.policy.network import Address, Network
from ripstop.policy.policies import Peer, Policy, Profile
from ripstop.policy.verdict import verdict

MAX_CANDIDATES = 400


def depends_on_address(cluster: Cluster, flow: Flow) -> tuple[End, ...]:
    """The ends with no address for which some address would flip the answer.

    If the cluster has pools, only their addresses are tried for a workload. With more cases than
    `MAX_CANDIDATES`, the ends in question are named without trying.
    """
    flow = replace(flow, ip_version=flow.version)
    sources = _candidate_addresses(cluster, flow, "source")
    destinations = _candidate_addresses(cluster, flow, "destination")
    if not sources and not destinations:
        return ()
    allowed = verdict(cluster, flow).allowed

    def flips(sources: list[Address], destinations: list[Address]) -> bool:
        if len(sources or [0]) * len(destinations or [0]) > MAX_CANDIDATES:
            return True
        pairs = product(_given(flow.source, sources), _given(flow.destination, destinations))
        candidates = (replace(flow, source=source, destination=target) for source, target in pairs)
        return any(verdict(cluster, candidate).allowed != allowed for candidate in candidates)

    alone = (flow.source, flips(sources, [])), (flow.destination, flips([], destinations))
    if ends := tuple(end for end, flipped in alone if flipped):
        return ends
    both = sources and destinations and flips(sources, destinations)
    return (flow.source, flow.destination) if both else ()


def _given(end: End, addresses: list[Address]) -> list[End]:
    return [replace(end, addresses=(address,)) for address in addresses] or [end]


def _candidate_addresses(cluster: Cluster, flow: Flow, side: str) -> list[Address]:
    """The addresses at which some rule on the way may begin to answer otherwise."""
    end: End = getattr(flow, side)
    if end.domain or end.address(flow.version):
        return []
    nets = {
        net
        for holder in _holders(cluster, flow)
        for rule in holder.ingress + holder.egress
        for net in _nets(cluster, getattr(rule, side))
        if net.version == flow.version and net.prefixlen
    }
    if not nets:
        return []
    pools = [o.cidr for o in cluster.objects.values() if isinstance(o, IPPool) and not end.is_host]
    pools = [pool for pool in pools if pool.version == flow.version]
    edges = {_next_free(cluster, edge) for net in (*nets, *pools) for edge in _edges(net)}
    return sorted((a for a in edges if not pools or any(a in pool for pool in pools)), key=int)


def _holders(cluster: Cluster, flow: Flow) -> Iterator[Policy | Profile]:
    for point in checkpoints(cluster, flow.source, flow.destination):
        for _, policies in cluster.tiers_for(*point):
            yield from policies
        if point.entity.endpoint:
            yield from filter(None, map(cluster.profile, point.entity.endpoint.profiles))


def _nets(cluster: Cluster, peer: Peer) -> Iterator[Network]:
    yield from peer.nets + peer.not_nets
    if selector := peer.selector or peer.not_selector:
        for network_set in cluster.network_sets:
            if selector.matches(network_set.labels):
                yield from network_set.nets


def _next_free(cluster: Cluster, address: Address) -> Address:
    """No workload will be given an address that an endpoint has."""
    last = 2**address.max_prefixlen - 1
    while int(address) < last and any(e.endpoint for e in cluster.entities_at(address)):
        address += 1
    return address


def _edges(net: Network) -> Iterator[Address]:
    yield net.network_address
    if int(net.broadcast_address) + 1 < 2**net.max_prefixlen:
        yield net.broadcast_address + 1
