"""What a rule matches, for all the classes of a partition at once."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ripstop.analysis import addresses
from ripstop.analysis.bitsets import LabelIndex, members, union
from ripstop.analysis.equivalence import Partition
from ripstop.analysis.traffic import VERSIONS, Range, TrafficSpace
from ripstop.analysis.vocabulary import mirrored
from ripstop.policy.entities import Entity
from ripstop.policy.network import PORT_PROTOCOLS, Network, PortRange, domain_matches
from ripstop.policy.policies import Action, Peer, Rule
from ripstop.policy.selector import Selector

Masks = dict[int, int]
"""A mask for each class, kept as the set of classes that have each mask."""


class RuleMatch(NamedTuple):
    """A rule matches the traffic that is in both the source's mask and the destination's."""

    sources: Masks
    destinations: Masks


def with_traffic(masks: Masks, classes: int, traffic: int) -> Masks:
    """Adds traffic to the masks of some classes."""
    if not classes or not traffic:
        return masks
    result: Masks = defaultdict(int)
    for mask, holders in masks.items():
        if inside := holders & classes:
            result[mask | traffic] |= inside
        if rest := holders & ~classes:
            result[mask] |= rest
    return result


def protocol_cells(space: TrafficSpace, rule: Rule) -> int:
    """What a rule's protocol and ICMP conditions leave."""
    cells = space.any_protocol if rule.protocol is None else space.protocol(rule.protocol)
    if rule.not_protocol is not None:
        cells &= ~space.protocol(rule.not_protocol)
    if rule.icmp:
        cells &= space.message(rule.icmp)
    if rule.not_icmp:
        cells &= ~space.message(rule.not_icmp)
    return cells


def port_cells(
    space: TrafficSpace, ports: Iterable[PortRange | str], *, at_source: bool = False
) -> int:
    """The numbered ones among some ports, for each protocol that has ports."""
    ranges = [item for item in ports if isinstance(item, PortRange)]
    cells = space.from_ports if at_source else space.to_ports
    return union(cells(protocol, ranges) for protocol in PORT_PROTOCOLS) if ranges else 0


class RuleMatcher:
    """For one of a partition's clusters.

    Selectors are evaluated over slots: first each class's own entity, in the classes' order,
    and then the other entities that some class counts as, such as network sets.
    """

    def __init__(self, partition: Partition, view: int) -> None:
        cluster = partition.clusters[view]
        self._space, self._axis = partition.space, partition.axis
        self._count = len(partition.all_classes)
        self._present = dict.fromkeys(VERSIONS, 0)
        self._own = dict.fromkeys(VERSIONS, 0)
        self.unaddressed = 0
        self._at_cell: dict[int, int] = defaultdict(int)
        self._holders: dict[tuple[int, int], int] = defaultdict(int)
        examples = [eq_class.examples[view] for eq_class in partition.all_classes]
        slots: list[Entity | None] = [end.entity if end else None for end in examples]
        shared: dict[object, int] = {}
        for index, end in enumerate(examples):
            for version in partition.all_classes[index].versions[view]:
                assert end
                bit = 1 << index
                self._present[version] |= bit
                if address := end.address(version):
                    self._at_cell[self._axis.cell_of(addresses.position(address))] |= bit
                else:
                    self.unaddressed |= bit
                for entity in cluster.identities(end, version):
                    if entity is end.entity:
                        self._own[version] |= bit
                        continue
                    if shared.setdefault(entity.key, len(slots)) == len(slots):
                        slots.append(entity)
                    self._holders[version, shared[entity.key]] |= bit
        self._index = LabelIndex([entity.labels if entity else {} for entity in slots])
        self._declared: dict[str, dict[tuple[int, int], int]] = defaultdict(dict)
        for slot, declarer in enumerate(slots):
            for name, protocol, port in declarer.ports if declarer else ():
                found = self._declared[name]
                found[protocol, port] = found.get((protocol, port), 0) | 1 << slot
        self._cache: dict[tuple[int, bool], RuleMatch] = {}
        self._domains = [
            (1 << index, end.domain, cluster.sets_naming(end))
            for index, end in enumerate(examples)
            if end and end.domain
        ]

    def of(self, rule: Rule, *, reply: bool) -> RuleMatch:
        """With `reply`, the traffic whose replies the rule matches."""
        key = id(rule), reply
        match = self._cache.get(key)
        if match is None:
            rule = mirrored(rule) if reply else rule
            cells = protocol_cells(self._space, rule)
            allows = rule.action is Action.ALLOW
            match = self._cache[key] = RuleMatch(
                self._side(rule.source, cells, rule.ip_version, allows and reply, True),
                self._side(rule.destination, cells, rule.ip_version, allows and not reply, False),
            )
        return match

    def within(self, nets: Iterable[Network], version: int) -> int:
        """A class with no address is in a /0 and in nothing smaller."""
        extents: list[Range] = [addresses.extent(net) for net in nets if net.version == version]
        found = union(self._at_cell.get(cell, 0) for cell in members(self._axis.cells(extents)))
        return found | self.unaddressed if addresses.FAMILIES[version] in extents else found

    def _side(
        self, peer: Peer, cells: int, only: int | None, by_name: bool, at_source: bool
    ) -> Masks:
        masks: Masks = {0: self._present[4] | self._present[6]}
        for version in (only,) if only else VERSIONS:
            classes = self._addressed_by(peer, version, by_name)
            if not classes:
                continue
            allowed = {cells: classes}
            if peer.ports:
                allowed = self._ports(peer, peer.ports, classes, version, at_source)
            barred = self._ports(peer, peer.not_ports, classes, version, at_source)
            for wanted, some in allowed.items():
                for unwanted, others in barred.items():
                    traffic = self._space.over((version,), cells & wanted & ~unwanted)
                    masks = with_traffic(masks, some & others, traffic)
        return {mask: classes for mask, classes in masks.items() if mask}

    def _addressed_by(self, peer: Peer, version: int, by_name: bool) -> int:
        classes = self._present[version]
        if peer.domains:
            classes &= union(
                eq_class
                for eq_class, name, _ in self._domains
                if any(domain_matches(domain, name) for domain in peer.domains)
            )
        if peer.selector:
            named = union(
                eq_class
                for eq_class, _, sets in (self._domains if by_name else ())
                if any(peer.selector.matches(each.labels) for each in sets)
            )
            classes &= named | self._classes(self._index.select(peer.selector), version)
        if peer.not_selector:
            classes &= ~self._classes(self._index.select(peer.not_selector), version)
        if peer.nets:
            classes &= self.within(peer.nets, version)
        if peer.not_nets:
            classes &= ~self.within(peer.not_nets, version)
        return classes

    def _classes(self, slots: int, version: int) -> int:
        shared = members(slots >> self._count)
        others = union(self._holders.get((version, self._count + slot), 0) for slot in shared)
        return slots & self._own[version] | others

    def _ports(
        self,
        peer: Peer,
        ports: tuple[PortRange | str, ...],
        classes: int,
        version: int,
        at_source: bool,
    ) -> Masks:
        masks = {port_cells(self._space, ports, at_source=at_source): classes}
        cells = self._space.from_ports if at_source else self._space.to_ports
        for name in (item for item in ports if isinstance(item, str)):
            for (protocol, port), slots in self._declared.get(name, {}).items():
                declaring = self._classes(slots & self._selected(peer.selector), version)
                masks = with_traffic(masks, declaring, cells(protocol, [(port, port)]))
        return masks

    def _selected(self, selector: Selector | None) -> int:
        return self._index.select(selector) if selector else self._index.everything
