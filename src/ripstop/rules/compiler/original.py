"""A host's ingress rules, as tests of where a connection was sent before DNAT.

That is how a published port is judged as a port of the host. No backend can look the original
destination up in a set. It is one of the host's few addresses, though, so the lookups are done
here, and the rule names the addresses that passed.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from ripstop.host.addresses import Cidr, Family, disjoint, family_of
from ripstop.host.ip_sets import MemberType
from ripstop.host.policies import EntityRule, PolicyRule
from ripstop.host.state import DesiredState
from ripstop.rules.compiler.matches import Choice
from ripstop.rules.form import PORT_PROTOCOLS, Match, Net, OriginalNet, OriginalPorts, Ports, Side

_Range = tuple[int, int]


def as_original(match: Match) -> Match:
    match match:
        case Net(Side.DESTINATION, cidr, negated):
            return OriginalNet(cidr, negated)
        case Ports(Side.DESTINATION, first, last, negated):
            return OriginalPorts(first, last, negated)
    return match


class OriginalDestinations:
    def __init__(self, family: Family, desired: DesiredState) -> None:
        self._family = family
        self._addresses = sorted(a for a in desired.interfaces.addresses if family_of(a) == family)
        self._ip_sets = desired.ip_sets

    def cases(self, rule: PolicyRule) -> Iterator[tuple[PolicyRule, list[Choice]]]:
        """The rule without its destination, and the tests of that. No packet matches two cases."""
        end, rest = rule.destination, rule._replace(destination=EntityRule())
        if not (end.named_ports or end.not_named_ports or end.services):
            yield rest, [*self._networks(end), *_ports(end.ports, end.not_ports)]
            return
        if rule.protocol not in (None, *PORT_PROTOCOLS.values()):
            if not end.named_ports and not end.services:
                yield rest, list(self._networks(end))
            return
        # A port's name stands for another number at each address, and in each protocol.
        for protocol in PORT_PROTOCOLS.values() if rule.protocol is None else [rule.protocol]:
            for address in self._addresses:
                here = [OriginalNet(Cidr.of(address))]
                ports = self._named_ports(end, address, protocol)
                yield rest._replace(protocol=protocol), [here, *self._networks(end), *ports]

    def _networks(self, end: EntityRule) -> Iterator[Choice]:
        if end.nets:
            yield self._nets(end.nets)
        excluded = self._nets(end.not_nets)
        if end.not_nets and not excluded:
            yield ()
        for name in end.sets:
            yield self._members(name)
        for name in end.not_sets:
            excluded += self._members(name)
        yield from ([replace(match, negated=True)] for match in excluded)

    def _nets(self, nets: Iterable[Cidr]) -> list[OriginalNet]:
        return [OriginalNet(net) for net in disjoint(n for n in nets if n.family == self._family)]

    def _members(self, name: str) -> list[OriginalNet]:
        singles = self._ip_sets[name].part(self._family, MemberType.ADDRESS)
        nets = self._ip_sets[name].part(self._family, MemberType.NET)
        return [
            OriginalNet(Cidr.of(address))
            for address in self._addresses
            if address in singles or any(net.first <= address <= net.last for net in nets)
        ]

    def _named_ports(self, end: EntityRule, address: bytes, protocol: int) -> Iterator[Choice]:
        def numbers(*names: str) -> list[_Range]:
            parts = (
                self._ip_sets[n].part(self._family, MemberType.ADDRESS_AND_PORT) for n in names
            )
            here = (each for part in parts for each in part if each[:2] == (address, protocol))
            return sorted({(port, port) for *_, port in here})

        ports = [*end.ports, *numbers(*end.named_ports)]
        if end.named_ports and not ports:
            yield ()
        yield from _ports(ports, [*end.not_ports, *numbers(*end.not_named_ports)])
        for name in end.services:
            yield [OriginalPorts(*each) for each in numbers(name)]


def _ports(ports: Iterable[_Range], not_ports: Iterable[_Range]) -> Iterator[Choice]:
    if choice := [OriginalPorts(*each) for each in ports]:
        yield choice
    yield from ([OriginalPorts(*each, negated=True)] for each in not_ports)
