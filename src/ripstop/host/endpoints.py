"""Workload and host endpoints, checked, with only what their rules depend on."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from ripstop.host.addresses import Cidr, Family, family_of, pack
from ripstop.host.packets import check_interface, check_ports, port_protocol
from ripstop.host.policies import Direction, PolicyKey
from ripstop.messages import dataplane_pb2 as pb

ANY_INTERFACE = "*"


class Tier(NamedTuple):
    name: str
    policies: tuple[PolicyKey, ...]
    passes: bool
    """What none of its rules decides goes on to the next tier, instead of being denied."""


class PolicyList(NamedTuple):
    """All that judges an endpoint's packets. A tier that is skipped is left out."""

    ingress: tuple[Tier, ...] = ()
    egress: tuple[Tier, ...] = ()
    profiles: tuple[PolicyKey, ...] = ()

    def tiers(self, direction: Direction) -> tuple[Tier, ...]:
        return self.ingress if direction is Direction.INGRESS else self.egress

    def keys(self) -> Iterator[PolicyKey]:
        for tier in self.ingress + self.egress:
            yield from tier.policies
        yield from self.profiles


NO_POLICY = PolicyList()


class Floating(NamedTuple):
    external: bytes
    internal: bytes


class Published(NamedTuple):
    protocol: int
    host_address: bytes
    """Empty for all of the host's addresses."""
    host_port: int
    port: int


@dataclass(frozen=True, slots=True)
class Workload:
    active: bool = False
    policies: PolicyList = NO_POLICY
    nets: tuple[Cidr, ...] = ()
    allowed_sources: tuple[Cidr, ...] = ()
    floating: tuple[Floating, ...] = ()
    published: tuple[Published, ...] = ()
    problem: str = ""

    @classmethod
    def parse(cls, interface: str, message: pb.WorkloadEndpoint) -> "Workload":
        try:
            check_interface(interface)
            return cls(
                message.state == "active",
                _policy_list(message.tiers, message.profile_ids),
                (*_nets(message.ipv4_nets, 4), *_nets(message.ipv6_nets, 6)),
                tuple(map(Cidr.parse, message.allowed_source_prefixes)),
                (*_floating(message.ipv4_nat, 4), *_floating(message.ipv6_nat, 6)),
                tuple(map(_published, message.published_ports)),
            )
        except ValueError as error:
            return cls(problem=str(error))

    def keys(self) -> Iterator[PolicyKey]:
        return self.policies.keys()

    def sources(self, family: Family) -> list[Cidr]:
        """The addresses from which it may send."""
        external = [Cidr.of(pair.external) for pair in self.floating]
        nets = (*self.nets, *self.allowed_sources, *external)
        return [net for net in nets if net.family == family]


@dataclass(frozen=True, slots=True)
class Host:
    normal: PolicyList = NO_POLICY
    untracked: PolicyList = NO_POLICY
    pre_dnat: PolicyList = NO_POLICY
    forward: PolicyList = NO_POLICY
    problem: str = ""

    @classmethod
    def parse(cls, interface: str, message: pb.HostEndpoint) -> "Host":
        try:
            if interface != ANY_INTERFACE:
                check_interface(interface)
            return cls(
                _policy_list(message.tiers, message.profile_ids),
                _policy_list(() if interface == ANY_INTERFACE else message.untracked_tiers),
                _policy_list(message.pre_dnat_tiers)._replace(egress=()),
                _policy_list(message.forward_tiers),
            )
        except ValueError as error:
            return cls(problem=str(error))

    def keys(self) -> Iterator[PolicyKey]:
        for policies in (self.normal, self.untracked, self.pre_dnat, self.forward):
            yield from policies.keys()


def _policy_list(tiers: Sequence[pb.TierInfo], profiles: Sequence[str] = ()) -> PolicyList:
    parsed = [_tier(tier.SerializeToString()) for tier in tiers]
    return PolicyList(
        tuple(ingress for ingress, _ in parsed if ingress.policies),
        tuple(egress for _, egress in parsed if egress.policies),
        tuple(map(PolicyKey.of_profile, profiles)),
    )


# Replicas have equal tiers, and then share one copy.
@lru_cache(maxsize=256)
def _tier(encoded: bytes) -> tuple[Tier, Tier]:
    message = pb.TierInfo.FromString(encoded)
    action = message.default_action.lower()
    if action not in ("", "deny", "pass"):
        raise ValueError(f"tier {message.name!r} ends in {message.default_action!r}")

    def enforced(policies: Iterable[pb.PolicyID]) -> Tier:
        keys = (_shared(PolicyKey.of(policy)) for policy in policies)
        return Tier(message.name, tuple(key for key in keys if not key.is_staged), action == "pass")

    return enforced(message.ingress_policies), enforced(message.egress_policies)


@lru_cache(maxsize=1 << 14)
def _shared(key: PolicyKey) -> PolicyKey:
    return key


def _nets(texts: Iterable[str], family: Family) -> Iterator[Cidr]:
    for text in texts:
        net = Cidr.parse(text)
        if net.family != family:
            raise ValueError(f"{text!r} is not an IPv{family} address")
        yield net


def _floating(messages: Iterable[pb.FloatingAddress], family: Family) -> Iterator[Floating]:
    for message in messages:
        pair = Floating(pack(message.external), pack(message.internal))
        if {family_of(address) for address in pair} != {family}:
            raise ValueError(
                f"the floating address {message.external!r} needs two IPv{family} ends"
            )
        yield pair


def _published(message: pb.PublishedPort) -> Published:
    for port in (message.host_port, message.port):
        check_ports(port, port)
    address = pack(message.host_address) if message.host_address else b""
    return Published(port_protocol(message.protocol), address, message.host_port, message.port)
