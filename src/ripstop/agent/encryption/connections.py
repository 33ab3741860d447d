"""Finds the open connections that a change between clear text and the tunnel would end. Pure."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from ripstop.agent.encryption.plan import BLOCKS_TABLE, Plan
from ripstop.host.addresses import Cidr, Networks, pack
from ripstop.host.encryption import WIREGUARD_PORT
from ripstop.host.packets import TCP, UDP
from ripstop.kernel.conntrack_entry import Connection


class InUse(NamedTuple):
    """Who has such connections."""

    unlisted: frozenset[str] = frozenset()
    """This host's addresses that the cluster does not know."""
    routed: frozenset[str] = frozenset()
    """Other machines, for which this host routes or masquerades."""
    behind_nat: frozenset[str] = frozenset()
    """The names of hosts."""
    pooled: frozenset[str] = frozenset()
    """Machines outside the cluster that have an address of a pool."""


def nat_addresses(plan: Plan, heard_at: Mapping[str, str], *, sends: bool) -> dict[Cidr, str]:
    """For each host behind a NAT, the addresses that its connections have on their present way.

    On the other way they would have others, which neither end could match to the connection.
    """
    found: dict[Cidr, str] = {}
    for name, peer in plan.peers.items():
        heard = {Cidr.parse(heard_at[name])} if name in heard_at else set()
        if not sends:
            found |= dict.fromkeys({*heard, *map(Cidr.parse, peer.addresses)} - peer.allowed, name)
        elif heard - peer.allowed:
            found |= dict.fromkeys(peer.allowed, name)
    return found


def in_use(
    plan: Plan, nat: Mapping[Cidr, str], connections: Iterable[Connection], *, sends: bool
) -> InUse:
    """`sends` is whether this host now sends by the tunnel."""
    rules, behind_nat = plan.rules, Networks(nat)
    remote = Networks(net for net, _ in plan.sources)
    blocks = Networks(net for net, table in plan.sources if table == BLOCKS_TABLE)
    known = Networks(rules.hosts | rules.unrouted | rules.pools)
    not_routed = Networks(rules.hosts | rules.unrouted | rules.pools | plan.inner)
    pools = Networks(rules.pools)
    held = Networks([*rules.hosts, *rules.unrouted, *plan.inner, *map(Cidr.parse, plan.own_blocks)])
    unlisted, routed, names, pooled = set(), set(), set(), set()
    for far, outer, near, is_clear in _ends(plan, connections):
        peer = pack(far)
        if not sends and peer in pools and peer not in remote and peer not in held:
            pooled.add(far)
        if is_clear:
            continue
        if net := behind_nat.find(peer):
            names.add(nat[net])
        if sends or peer not in remote:
            continue
        if found := {outer, near}.intersection(plan.unlisted):
            unlisted |= found
        elif peer in blocks:
            # It goes into the tunnel, whose other end takes only this host's addresses.
            if pack(outer) not in known:
                routed.add(outer)
        # It goes past the tunnel, where this host's address counts as forged.
        elif rules.transit and pack(outer) in known and pack(near) not in not_routed:
            routed.add(near)
    return InUse(frozenset(unlisted), frozenset(routed), frozenset(names), frozenset(pooled))


def _ends(plan: Plan, connections: Iterable[Connection]) -> Iterator[tuple[str, str, str, bool]]:
    """Both ways round: one end, the address by which it knows the other, and that other end.

    Last comes whether it is at a port that stays outside the tunnel.
    """
    clear_ports = plan.rules.served | {each.port for each in plan.rules.called}
    staying = {(UDP, WIREGUARD_PORT), *((TCP, port) for port in clear_ports)}
    for original, reply in connections:
        ports = {(original.protocol, original.destination_port)}
        if original.protocol == UDP:  # A NAT may have changed the port of WireGuard's peer.
            ports.add((UDP, original.source_port))
        is_clear = not staying.isdisjoint(ports)
        yield original.source, original.destination, reply.source, is_clear
        yield reply.source, reply.destination, original.source, is_clear
