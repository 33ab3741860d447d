"""What WireGuard does to a flow between two hosts. It changes no policy's verdict."""

from collections.abc import Mapping

from ripstop.policy.cluster import Cluster
from ripstop.policy.facts import Encrypted, HostFacts
from ripstop.policy.flow import End, Flow
from ripstop.policy.network import TCP


def is_encrypted(facts: Mapping[str, HostFacts], flow: Flow) -> bool:
    """Whether the flow's hosts drop it unless it comes by the tunnel."""
    source, destination = flow.source, flow.destination
    is_known = source.node in facts and destination.node in facts
    if flow.via or not is_known or source.node == destination.node:
        return False
    near, far = (facts[end.node].encrypted for end in (source, destination))
    if not (near or far):
        return False
    is_clear_port = far is not None and flow.protocol == TCP and flow.port in far.clear_ports
    if source.is_host and destination.is_host and is_clear_port:
        return False
    return not (_is_unlisted(source, near, flow) and _is_unlisted(destination, far, flow))


def why_not_carried(cluster: Cluster, flow: Flow) -> str:
    facts, source = cluster.facts, flow.source
    sender = facts[source.node].encrypted if source.node in facts else None
    if sender and not _is_unlisted(source, sender, flow):
        floating = cluster.routing.floating(flow)
        if floating and floating[0].node != source.node:
            return "the cluster is encrypted, and the tunnel carries no floating address"
    for end, other in ((source, flow.destination), (flow.destination, source)):
        is_stranger = not (end.node or end.entity)
        if is_stranger and other.node in facts and facts[other.node].encrypted:
            pool = cluster.routing.pool_of(address := end.address(flow.version))
            if pool and not pool.disabled:
                return f"the cluster is encrypted, and {address} is in {pool.key} but on no host"
    if not is_encrypted(facts, flow):
        return ""
    for end, other in ((flow.source, flow.destination), (flow.destination, flow.source)):
        own = facts[end.node].encrypted
        if own is None or not own.has_key:
            return f"the cluster is encrypted, and {end.node} has no WireGuard key"
        if _is_unlisted(end, own, flow):
            address = end.address(flow.version)
            cure = (
                f"list it in the expectedIPs of {end.node}" if end.is_host else "it is in no pool"
            )
            return f"the cluster is encrypted, and the tunnel does not carry {address}; {cure}"
        if other.node in own.unreached:
            return f"the cluster is encrypted, and {end.node} has no tunnel to {other.node}"
    return ""


def _is_unlisted(end: End, host: Encrypted | None, flow: Flow) -> bool:
    return host is not None and end.address(flow.version) in host.unlisted
