"""A host endpoint, checked once on arrival: where it goes, and the policy that it brings."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from ripstop.host.addresses import FAMILIES, parse_address
from ripstop.host.policies import PolicyKey
from ripstop.host.tiers import NO_POLICY, PolicyList
from ripstop.messages import dataplane_pb2 as pb

ANY_INTERFACE = "*"

_NAME_OR_ALTNAME = re.compile(r"[^\s/:]{1,127}")
_MAX_NAME_BYTES = 15
_SPECIAL = re.compile(r"""[ /:"'\\]|^!|[+*]$""")
"""To Linux, or where iptables or nft read a name."""


def can_match_interface(name: str) -> bool:
    """Whether a rule can name this interface and no other, on every backend."""
    is_plain = name.isprintable() and not _SPECIAL.search(name)
    return is_plain and 0 < len(name.encode()) <= _MAX_NAME_BYTES


@dataclass(frozen=True, slots=True)
class HostPolicies:
    normal: PolicyList = NO_POLICY
    untracked: PolicyList = NO_POLICY
    pre_dnat: PolicyList = NO_POLICY
    forward: PolicyList = NO_POLICY
    problem: str = ""
    generated: bool = False
    """By `up` or `join`."""
    tcp_ports: tuple[tuple[str, int], ...] = ()
    """The endpoint's named ports."""

    @classmethod
    def parse(cls, message: pb.HostEndpoint, closed: bool = False) -> Self:
        """A closed one admits nothing. Its other kinds of policy may deny, so they stay."""
        try:
            return cls(
                NO_POLICY if closed else PolicyList.parse(message.tiers, message.profile_ids),
                PolicyList.parse(() if message.name == ANY_INTERFACE else message.untracked_tiers),
                PolicyList.parse(message.pre_dnat_tiers)._replace(egress=()),
                PolicyList.parse(message.forward_tiers),
                generated=message.generated,
                tcp_ports=tuple((each.name, each.port) for each in message.tcp_ports),
            )
        except ValueError as error:
            return cls(problem=str(error), generated=message.generated)

    def keys(self) -> Iterator[PolicyKey]:
        for policies in (self.normal, self.untracked, self.pre_dnat, self.forward):
            yield from policies.keys()


@dataclass(frozen=True, slots=True)
class HostEndpoint:
    id: str
    interface: str
    """A name, an altname or `*`. If empty, the endpoint goes wherever its addresses are."""
    addresses: frozenset[bytes]
    policies: HostPolicies
    problem: str

    @classmethod
    def parse(cls, id: str, message: pb.HostEndpoint, prefixes: tuple[str, ...]) -> Self:
        """A broken one still takes the interfaces that it can be matched to, and closes them."""
        problems, addresses = [], set()
        expected = message.expected_ipv4_addrs, message.expected_ipv6_addrs
        for family, texts in zip(FAMILIES, expected, strict=True):
            for text in texts:
                try:
                    addresses.add(parse_address(text, family))
                except ValueError as error:
                    problems.append(str(error))
        try:
            interface = _interface(message.name, prefixes)
        except ValueError as error:
            interface = ""
            problems.append(str(error))
        policies = HostPolicies.parse(message, closed=bool(problems))
        return cls(id, interface, frozenset(addresses), policies, problems[0] if problems else "")


def _interface(name: str, prefixes: tuple[str, ...]) -> str:
    if name and not (name.isprintable() and _NAME_OR_ALTNAME.fullmatch(name)):
        raise ValueError(f"{name[:64]!r} is not an interface name; `ip link` lists them")
    if name.startswith(prefixes):
        raise ValueError(f"{name} is a workload's interface, so it cannot be a host endpoint")
    return name
