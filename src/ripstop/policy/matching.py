"""Whether one rule matches one flow, and if not, why."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ripstop.policy.checkpoints import Checkpoint
from ripstop.policy.cluster import Cluster
from ripstop.policy.entities import Entity
from ripstop.policy.flow import End, Flow
from ripstop.policy.interfaces import crossed, is_among
from ripstop.policy.network import (
    PORT_PROTOCOLS,
    Address,
    Icmp,
    Network,
    PortRange,
    domain_matches,
    protocol_name,
)
from ripstop.policy.policies import Action, Peer, Rule
from ripstop.policy.selector import Selector


class Miss(NamedTuple):
    """A condition that failed."""

    field: str
    wanted: str
    found: str

    def __str__(self) -> str:
        return f"{self.field} wants {self.wanted}, not {self.found}"


def misses(cluster: Cluster, rule: Rule, flow: Flow, point: Checkpoint) -> tuple[Miss, ...]:
    """Every condition of the rule that the flow fails. None at all is a match."""
    return (
        *_header_misses(rule, flow),
        *_interface_misses(cluster, rule, flow, point),
        *_Side(cluster, flow, "source", flow.source, flow.source_port).misses(rule.source),
        *_Side(cluster, flow, "destination", flow.destination, flow.port).misses(
            rule.destination, by_name=rule.action is Action.ALLOW
        ),
    )


def _header_misses(rule: Rule, flow: Flow) -> Iterator[Miss]:
    protocol = protocol_name(flow.protocol)
    if rule.ip_version not in (None, flow.version):
        yield Miss("ipVersion", f"IPv{rule.ip_version}", f"IPv{flow.version}")
    if rule.protocol is not None and rule.protocol != flow.protocol:
        yield Miss("protocol", protocol_name(rule.protocol), protocol)
    if rule.not_protocol == flow.protocol:
        yield Miss("notProtocol", f"anything but {protocol}", protocol)
    if rule.icmp and not _icmp_matches(rule.icmp, flow.message):
        yield Miss("icmp", str(rule.icmp), str(flow.message or protocol))
    if rule.not_icmp and _icmp_matches(rule.not_icmp, flow.message):
        yield Miss("notICMP", f"anything but {rule.not_icmp}", str(flow.message))


def _interface_misses(
    cluster: Cluster, rule: Rule, flow: Flow, point: Checkpoint
) -> Iterator[Miss]:
    if not rule.names_interfaces:
        return
    name = crossed(cluster, point, flow.source, flow.destination, flow.version)
    if rule.interfaces and not is_among(name, rule.interfaces):
        yield Miss("interfaces", _some(rule.interfaces), name or "another interface")
    if is_among(name, rule.not_interfaces):
        yield Miss("notInterfaces", f"anything but {_some(rule.not_interfaces)}", name)


def _icmp_matches(wanted: Icmp, message: Icmp | None) -> bool:
    if message is None:
        return False
    return wanted.type == message.type and wanted.code in (None, message.code)


class _Side:
    """One end of the packet."""

    def __init__(self, cluster: Cluster, flow: Flow, name: str, end: End, port: int) -> None:
        self.cluster = cluster
        self.flow = flow
        self.name = name
        self.end = end
        self.port = port

    def misses(self, peer: Peer, *, by_name: bool = False) -> Iterator[Miss]:
        """With `by_name`, as for an Allow rule's destination, network sets match by domain."""
        who = self.end.name
        named = self.cluster.sets_naming(self.end) if by_name else ()
        if peer.selector and not self.selected(peer.selector, named):
            field = "services" if peer.service else "selector"
            yield self.miss(field, _as_written(peer, peer.selector), who)
        if peer.not_selector and self.selected(peer.not_selector):
            yield self.miss("notSelector", _as_written(peer, peer.not_selector), who)
        if peer.domains and not any(domain_matches(d, self.end.domain) for d in peer.domains):
            yield self.miss("domains", _some(peer.domains), who)
        address = self.end.address(self.flow.version)
        if peer.nets and not self.within(peer.nets, address):
            yield self.miss("nets", _some(peer.nets), address or f"{who}, which has no address")
        if peer.not_nets and self.within(peer.not_nets, address):
            yield self.miss("notNets", f"anything but {_some(peer.not_nets)}", address or who)
        if peer.ports and not self.has_port(peer.ports, peer):
            wanted = "a port of the service" if peer.service else _some(peer.ports)
            yield self.miss("ports", wanted, self.port)
        if peer.not_ports and self.has_port(peer.not_ports, peer):
            yield self.miss("notPorts", f"anything but {_some(peer.not_ports)}", self.port)

    def miss(self, field: str, wanted: str, found: object) -> Miss:
        return Miss(f"{self.name}.{field}", wanted, str(found))

    def selected(self, selector: Selector | None, named: Sequence[Entity] = ()) -> list[Entity]:
        identities = (*self.cluster.identities(self.end, self.flow.version), *named)
        return [e for e in identities if selector is None or selector.matches(e.labels)]

    def within(self, nets: Sequence[Network], address: Address | None) -> bool:
        if address is None:
            return any(net.prefixlen == 0 for net in nets)
        return any(address in net for net in nets)

    def has_port(self, ports: Sequence[PortRange | str], peer: Peer) -> bool:
        if self.flow.protocol not in PORT_PROTOCOLS:
            return False
        for port in ports:
            if isinstance(port, str):
                declared = (port, self.flow.protocol, self.port)
                if any(declared in entity.ports for entity in self.selected(peer.selector)):
                    return True
            elif port.first <= self.port <= port.last:
                return True
        return False


def _as_written(peer: Peer, selector: Selector) -> str:
    return ", ".join(f"{field} {text}" for field, text in peer.written.items()) or selector.text


def _some(items: Sequence[object], limit: int = 6) -> str:
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(map(str, items[:limit])) + more
