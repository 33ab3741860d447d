"""The interface of its host that a packet crosses at a check, for the rules that name one."""

from collections.abc import Iterable

from ripstop.policy.checkpoints import Checkpoint
from ripstop.policy.cluster import Cluster
from ripstop.policy.entities import Entity
from ripstop.policy.flow import End
from ripstop.policy.inventory import ALL_INTERFACES, HostEndpoint
from ripstop.policy.policies import Direction, Rule

OVERLAY_DEVICE = "ripstop.vx"
UNNAMED = ""
"""Stands for any interface that no rule names."""


def is_among(interface: str, names: Iterable[str]) -> bool:
    """A name that ends in `*` is a prefix."""
    return any(
        interface.startswith(name[:-1]) if name.endswith("*") else interface == name
        for name in names
    )


def admits(rule: Rule, interface: str) -> bool:
    is_listed = not rule.interfaces or is_among(interface, rule.interfaces)
    return is_listed and not is_among(interface, rule.not_interfaces)


def crossed(
    cluster: Cluster, point: Checkpoint, source: End, destination: End, ip_version: int
) -> str:
    """The one that the packet came in by, or at an egress check the one that it leaves by.

    Files hold no routes. So where the endpoints do not settle it, this takes the interface that
    the question names, or else the one that has the host's address.
    """
    is_ingress = point.direction is Direction.INGRESS
    own, peer = (destination, source) if is_ingress else (source, destination)
    endpoint = point.entity.endpoint
    node = endpoint.node if endpoint else ""
    if node and peer.node == node:
        if peer.is_host:
            return "lo" if own.is_host else UNNAMED
        return _name(peer.entity)
    if isinstance(endpoint, HostEndpoint) and (name := _name(point.entity)):
        return name
    routing = cluster.routing
    may_tunnel = not source.is_host or routing.is_at_tunnel(source)
    if may_tunnel and routing.is_tunnelled(source, destination, ip_version):
        return OVERLAY_DEVICE
    if cluster.interface is not None:
        return cluster.interface
    return usual_interface(cluster, node, own, ip_version)


def usual_interface(cluster: Cluster, node: str, own: End, ip_version: int) -> str:
    facts = cluster.facts.get(node)
    if facts is None:
        return UNNAMED if own.is_host else _name(cluster.directory.uplink(node))
    addresses = own.addresses if own.is_host and own.node == node else facts.addresses
    found = (facts.interfaces.get(each) for each in addresses if each.version == ip_version)
    return next(found, None) or UNNAMED


def _name(entity: Entity | None) -> str:
    name = entity.endpoint.interface_name if entity and entity.endpoint else UNNAMED
    return UNNAMED if name == ALL_INTERFACES else name
