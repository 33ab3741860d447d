"""What goes into the tunnel, to which peer, and from which of this host's addresses. Pure.

Routing rules send it there by its destination, ahead of the main table, which stays as it was. A
route keeps the source address that the usual way would give, so policy sees the same packets.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from ipaddress import ip_address

from ripstop.agent.overlay.manager import METRIC, Overlay
from ripstop.agent.overlay.uplink import Interface
from ripstop.host.addresses import Cidr, Networks, unpack
from ripstop.host.encryption import WIREGUARD_PORT, ClearPort, Encryption, Member, Phase
from ripstop.host.packets import TCP, UDP
from ripstop.host.settings import OVERLAY_DEVICE
from ripstop.kernel.route_rules import RouteRule
from ripstop.kernel.routes import RIPSTOP, Route
from ripstop.kernel.wireguard_device import Peer

BLOCKS_TABLE, HOSTS_TABLE = 4084, 4085
_TO_BLOCKS, _EXEMPT, _EXEMPT_BY_ADDRESS, _TO_HOSTS, _END = range(80, 85)
"""The rules' priorities. The kernel would mistake a rule with an address for one without."""
_EVERYWHERE = {4: "0.0.0.0/0", 6: "::/0"}


@dataclass(frozen=True)
class Surroundings:
    """What the plan needs to know of this host."""

    addresses: Mapping[Interface, str]
    """Each with its interface, except those of containers' bridges and of workloads."""
    inner: frozenset[Cidr]
    """The networks of those bridges, and of loopback."""
    unpooled: frozenset[bytes]
    """The addresses of its workloads that are in no pool."""
    served: frozenset[int]
    controllers: frozenset[ClearPort]
    routes_for_others: bool


@dataclass
class Plan:
    rules: Encryption
    inner: frozenset[Cidr]
    peers: dict[str, Peer] = field(default_factory=dict)
    sources: dict[tuple[Cidr, int], str] = field(default_factory=dict)
    """For each destination and its table."""
    own_blocks: list[str] = field(default_factory=list)
    interfaces: set[str] = field(default_factory=set)
    """Those that have an address by which the cluster knows this host."""
    unlisted: list[str] = field(default_factory=list)
    """This host's other addresses, and those of its workloads that are in no pool."""


def make_plan(
    node: str, phase: Phase, members: Mapping[str, Member], overlay: Overlay, here: Surroundings
) -> Plan:
    owners = _owners(members)
    own = {net for net, names in owners.items() if names == {node}}
    own |= {Cidr.of(uplink.address.ip.packed) for uplink in overlay.uplinks.values()}
    hosts = {net: min(names) for net, names in owners.items() if len(names) == 1 and net not in own}
    blocks = {Cidr.parse(r.dst): r.dst_node_name for r in overlay.cluster.routes.values()}
    remote = {net: name for net, name in blocks.items() if name != node}
    real = {each: name for each, name in here.addresses.items() if name != OVERLAY_DEVICE}
    listed = {each: name for each, name in real.items() if Cidr.of(each.ip.packed) in own}

    plan = Plan(Encryption(), here.inner, interfaces=set(listed.values()))
    plan.own_blocks = [str(net) for net, name in blocks.items() if name == node]
    plan.unlisted = sorted(str(each.ip) for each in real.keys() - listed.keys())
    plan.unlisted += sorted(map(unpack, here.unpooled))
    allowed: dict[str, set[Cidr]] = defaultdict(set)
    ways: dict[str, set[Cidr]] = defaultdict(set)
    for table, destinations in ((HOSTS_TABLE, hosts), (BLOCKS_TABLE, remote)):
        for net, name in destinations.items():
            plan.sources[net, table], interface = _usual_way(net, overlay, here, listed)
            allowed[name].add(net)
            ways[interface].add(net)
    for name, member in members.items():
        keys = tuple(key for generation, key in member.keys if generation in phase.accepts)
        if keys and name != node:
            plan.peers[name] = Peer(keys, frozenset(allowed[name]), _addresses(member, overlay))
    by_vxlan = (net for nets in overlay.plan.tunnelled_hosts.values() for net in nets)
    # The others call these in clear here too, even if a container that we cannot see serves them.
    links = (port for port, net in here.controllers if not net or Cidr.parse(net) in own)
    plan.rules = Encryption(
        is_required=phase.is_required,
        hosts=frozenset(hosts),
        unrouted=frozenset(own | (owners.keys() - hosts.keys())),
        pools=_workload_nets(overlay, blocks),
        served=here.served.union(links, members.get(node, Member()).clear_ports),
        called=here.controllers | frozenset(_clear_ports(node, members)),
        accepted=phase.next_store_ports,
        transit=frozenset(real.values() if here.routes_for_others else ()) - {"lo"},
        usual_ways={name: frozenset(nets) for name, nets in ways.items()},
        by_vxlan=frozenset(map(Cidr.parse, by_vxlan)),
    )
    return plan


def routes(plan: Plan, index: int, *, sends: bool) -> Iterator[Route]:
    """A host with no key is routed too: the device then drops what is sent to it."""
    route = Route("", metric=METRIC, protocol=RIPSTOP)
    # A workload here may have borrowed its address from another host's block.
    for block in plan.own_blocks:
        yield replace(route, destination=block, table=BLOCKS_TABLE, throw=True)
    for (net, table), source in plan.sources.items() if sends else ():
        yield replace(route, destination=str(net), index=index, table=table, source=source)


def route_rules(rules: Encryption) -> Iterator[RouteRule]:
    """What is exempt goes on to the host's other rules, as if these were not there."""
    for family in {net.family for net in rules.hosts | rules.pools}:
        any_source = RouteRule(_EVERYWHERE[family])
        exempt = replace(any_source, priority=_EXEMPT, goto=_END, interface="lo")
        yield replace(any_source, priority=_TO_BLOCKS, table=BLOCKS_TABLE)
        yield replace(exempt, ip_protocol=UDP, source_port=WIREGUARD_PORT)
        yield from (replace(exempt, ip_protocol=TCP, source_port=port) for port in rules.served)
        yield from (replace(exempt, interface=name) for name in rules.transit)
        for port, address in rules.called:
            called = replace(exempt, ip_protocol=TCP, port=port)
            if not address:
                yield called
            elif (net := Cidr.parse(address)).family == family:
                yield replace(called, priority=_EXEMPT_BY_ADDRESS, destination=str(net))
        yield replace(any_source, priority=_TO_HOSTS, table=HOSTS_TABLE)
        # It does nothing. But only with a rule that names a protocol and not loopback does the
        # kernel look at ports when it routes a packet again, as after DNAT to a Service's backend.
        yield replace(any_source, priority=_END, ip_protocol=TCP)


def _workload_nets(overlay: Overlay, blocks: Iterable[Cidr]) -> frozenset[Cidr]:
    """A disabled pool may be an outside network that is spared NAT, so only its blocks count."""
    pools = overlay.cluster.pools.values()
    enabled = frozenset(Cidr.parse(pool.cidr) for pool in pools if not pool.is_disabled)
    if len(enabled) == len(pools):
        return enabled
    covered = Networks(enabled)
    return enabled.union(block for block in blocks if block.first not in covered)


def _owners(members: Mapping[str, Member]) -> dict[Cidr, set[str]]:
    """A revoked host has only the addresses that no other has."""
    owners: dict[Cidr, set[str]] = defaultdict(set)
    for name, member in sorted(members.items(), key=lambda item: item[1].is_revoked):
        for net in map(Cidr.parse, member.announced + member.declared):
            if not (member.is_revoked and owners[net]):
                owners[net].add(name)
    return owners


def _usual_way(
    net: Cidr, overlay: Overlay, here: Surroundings, listed: Mapping[Interface, str]
) -> tuple[str, str]:
    """The source address and the interface. Both are empty while the host has no address."""
    uplink = overlay.uplinks.get(net.family)
    usual = str(uplink.address.ip) if uplink else ""
    if str(net) in overlay.plan.tunnelled:
        tunnel = (each for each, name in here.addresses.items() if name == OVERLAY_DEVICE)
        return next((str(a.ip) for a in tunnel if a.version == net.family), usual), OVERLAY_DEVICE
    address = ip_address(unpack(net.first))
    if not (uplink and address in uplink.address.network):
        for each, name in listed.items():
            if address in each.network:
                return str(each.ip), name
    return usual, here.addresses.get(uplink.address, "") if uplink else ""


def _addresses(member: Member, overlay: Overlay) -> tuple[str, ...]:
    """What it announces, in the first family that both have, and then its NAT's address."""
    families = overlay.uplinks.keys() or {4, 6}
    announced = [each for each in member.announced if ip_address(each).version in families]
    is_translated = member.seen_from not in ("", *member.announced, *member.declared)
    return (*announced[:1], *[member.seen_from] * is_translated)


def _clear_ports(node: str, members: Mapping[str, Member]) -> Iterator[ClearPort]:
    """A port that every host has, as in Kubernetes, takes one rule."""
    reported = [member.clear_ports for member in members.values() if member.keys]
    everybodys = frozenset.intersection(*reported) if len(reported) > 1 else frozenset()
    yield from map(ClearPort, everybodys)
    for name, member in members.items():
        for port in member.clear_ports - everybodys if name != node else ():
            yield from (ClearPort(port, each) for each in member.announced + member.declared)
