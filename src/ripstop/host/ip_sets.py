"""An IP set, split into the parts that the kernel keeps apart."""

from collections.abc import Iterable
from enum import StrEnum, auto
from functools import lru_cache
from typing import Any

from ripstop.host.addresses import Cidr, Family, family_of, pack
from ripstop.host.packets import check_ports, port_protocol
from ripstop.messages.names import DOMAIN


class MemberType(StrEnum):
    ADDRESS = auto()  # packed bytes
    NET = auto()  # Cidr
    ADDRESS_AND_PORT = auto()  # (address, protocol, port)


Part = tuple[Family, MemberType]
Edits = dict[Part, dict[Any, bool]]
"""The elements that came or went, each with whether it is a member now."""

_NO_DOMAINS: frozenset[str] = frozenset()


# Most addresses are in several sets; the cache also makes those share one object.
@lru_cache(maxsize=1 << 15)
def _parse_net(member: str) -> tuple[Part, Any]:
    net = Cidr.parse(member)
    if net.is_single:
        return (net.family, MemberType.ADDRESS), net.first
    return (net.family, MemberType.NET), net


def _parse_port(member: str) -> tuple[Part, Any]:
    address, _, service = member.partition(",")
    protocol, _, port = service.partition(":")
    check_ports(int(port), int(port))
    packed = pack(address)
    return (family_of(packed), MemberType.ADDRESS_AND_PORT), (
        packed,
        port_protocol(protocol),
        int(port),
    )


def _domains(members: Iterable[str]) -> set[str]:
    return {member.removeprefix(DOMAIN) for member in members if member.startswith(DOMAIN)}


class IpSet:
    """Edits wait for `publish`, because rulesets share the published parts instead of copying."""

    def __init__(self) -> None:
        self.has_ports = False
        self.bad_members: set[str] = set()
        self.domains = _NO_DOMAINS
        self._parts: dict[Part, dict[Any, None]] = {}
        self._pending: Edits = {}

    def part(self, family: Family, kind: MemberType) -> dict[Any, None]:
        return self._parts.setdefault((family, kind), {})

    @property
    def shape(self) -> object:
        """Everything about the set, but for its members, on which rules depend."""
        nets = {
            part for part, members in self._parts.items() if part[1] is MemberType.NET and members
        }
        return self.has_ports, nets, self.domains, min(self.bad_members, default=None)

    def replace(self, members: Iterable[str], has_ports: bool) -> None:
        self.has_ports = has_ports
        self.bad_members = set()
        self.domains = _NO_DOMAINS
        self._pending = {part: dict.fromkeys(old, False) for part, old in self._parts.items()}
        self.add(members)

    def add(self, members: Iterable[str]) -> None:
        if others := self._record(members, True):
            self.domains |= _domains(others)
            self.bad_members.update(each for each in others if not each.startswith(DOMAIN))

    def discard(self, members: Iterable[str]) -> None:
        if others := self._record(members, False):
            self.domains -= _domains(others)
            self.bad_members.difference_update(others)

    def _record(self, members: Iterable[str], is_member: bool) -> list[str]:
        """Returns those that are no addresses."""
        parse = _parse_port if self.has_ports else _parse_net
        bad = []
        last_part, pending = None, {}
        for member in members:
            try:
                part, element = parse(member)
            except ValueError:
                bad.append(member)
                continue
            if part != last_part:
                last_part, pending = part, self._pending.setdefault(part, {})
            pending[element] = is_member
        return bad

    def publish(self) -> Edits:
        edits: Edits = {}
        for part, pending in self._pending.items():
            members = self.part(*part)
            changed = {each: now for each, now in pending.items() if now != (each in members)}
            for element, is_member in changed.items():
                if is_member:
                    members[element] = None
                else:
                    del members[element]
            if changed:
                edits[part] = changed
        self._pending = {}
        return edits
