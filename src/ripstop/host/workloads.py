"""A workload endpoint, checked once on arrival so that everything after can trust it."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from ipaddress import ip_address
from typing import NamedTuple, Self

from ripstop.host.addresses import Cidr, Family, family_of, pack, parse_address, unpack
from ripstop.host.packets import PORT_PROTOCOLS, check_interface, check_ports
from ripstop.host.policies import PolicyKey
from ripstop.host.tiers import NO_POLICY, PolicyList
from ripstop.messages import dataplane_pb2 as pb

_MAC = re.compile(r"[0-9a-f]{2}(:[0-9a-f]{2}){5}")


class WorkloadID(NamedTuple):
    orchestrator: str
    workload: str
    endpoint: str

    @classmethod
    def of(cls, message: pb.WorkloadEndpointID) -> Self:
        return cls(message.orchestrator_id, message.workload_id, message.endpoint_id)

    def message(self) -> pb.WorkloadEndpointID:
        return pb.WorkloadEndpointID(
            orchestrator_id=self.orchestrator, workload_id=self.workload, endpoint_id=self.endpoint
        )

    def __str__(self) -> str:
        return "/".join(self)


class FloatingIP(NamedTuple):
    external: bytes
    internal: bytes


class PublishedPort(NamedTuple):
    protocol: int
    host_address: bytes
    """Empty for all of the host's addresses; all zeros for those of one family."""
    host_port: int
    port: int


@dataclass(frozen=True, slots=True)
class Workload:
    id: WorkloadID
    interface: str
    addresses: tuple[bytes, ...] = ()
    mac: str = ""
    active: bool = False
    policies: PolicyList = NO_POLICY
    allowed_sources: tuple[Cidr, ...] = ()
    floating: tuple[FloatingIP, ...] = ()
    published: tuple[PublishedPort, ...] = ()
    names_namespace: str = ""
    """Empty if the resolver does not answer it."""
    is_container: bool = False
    problem: str = ""
    """Why it cannot be enforced. Its interface is then treated as unknown, and passes nothing."""

    @classmethod
    def parse(cls, id: WorkloadID, message: pb.WorkloadEndpoint, prefixes: tuple[str, ...]) -> Self:
        """A broken one keeps its addresses if it can, so that the flow log can name it."""
        addresses: tuple[bytes, ...] = ()
        try:
            addresses = _addresses(message.ipv4_nets, 4) + _addresses(message.ipv6_nets, 6)
            _check_workload_interface(message.name, prefixes)
            return cls(
                id,
                message.name,
                addresses,
                mac=_mac(message.mac),
                active=message.state == "active",
                policies=PolicyList.parse(message.tiers, message.profile_ids),
                allowed_sources=tuple(map(_source_prefix, message.allowed_source_prefixes)),
                floating=(
                    *_floating(message.ipv4_nat, 4, addresses),
                    *_floating(message.ipv6_nat, 6, addresses),
                ),
                published=tuple(map(_published, message.published_ports)),
                names_namespace=message.names_namespace,
                is_container=message.is_container,
            )
        except ValueError as error:
            return cls(id, message.name, addresses, problem=str(error))

    @property
    def families(self) -> set[Family]:
        return set(map(family_of, self.addresses))

    @property
    def routed_addresses(self) -> tuple[bytes, ...]:
        """Its own and its floating ones."""
        return (*self.addresses, *(pair.external for pair in self.floating))

    def keys(self) -> Iterator[PolicyKey]:
        return self.policies.keys()

    def sources(self, family: Family) -> list[Cidr]:
        """The addresses from which it may send."""
        nets = (*map(Cidr.of, self.routed_addresses), *self.allowed_sources)
        return [net for net in nets if net.family == family]

    def without(self, lost: Collection[bytes]) -> Self:
        """Less these addresses and the floating addresses that lead to them."""
        if not lost:
            return self
        return replace(
            self,
            addresses=tuple(address for address in self.addresses if address not in lost),
            floating=tuple(pair for pair in self.floating if set(pair).isdisjoint(lost)),
        )


def _check_workload_interface(name: str, prefixes: tuple[str, ...]) -> None:
    check_interface(name)
    if not name.startswith(prefixes):
        raise ValueError(
            f"the interface {name} is not a workload's: "
            f"its name must start with {' or '.join(prefixes)}"
        )


def _addresses(texts: Iterable[str], family: Family) -> tuple[bytes, ...]:
    addresses = tuple(dict.fromkeys(parse_address(text, family) for text in texts))
    for address in addresses:
        ip = ip_address(address)
        mapped = getattr(ip, "ipv4_mapped", None)
        if ip.is_loopback or ip.is_multicast or ip.is_unspecified or mapped is not None:
            raise ValueError(f"{ip} is a special address, which a workload cannot have")
    return addresses


def _mac(text: str) -> str:
    mac = text.lower().replace("-", ":")
    if mac and (not _MAC.fullmatch(mac) or int(mac[:2], 16) & 1 or not mac.strip("0:")):
        raise ValueError(f"{text[:64]!r} is not a unicast MAC address, such as 02:00:00:00:00:01")
    return mac


def _source_prefix(text: str) -> Cidr:
    try:
        return Cidr.parse(text)
    except ValueError as error:
        raise ValueError(f"an allowed source prefix is not a network: {error}") from None


def _floating(
    messages: Iterable[pb.FloatingAddress], family: Family, own: Collection[bytes]
) -> Iterator[FloatingIP]:
    for message in messages:
        what = f"the floating address {message.external[:64]!r}"
        try:
            if "/" in message.external + message.internal:
                raise ValueError("leave out the prefix length")
            [external] = _addresses([message.external], family)
            internal = parse_address(message.internal, family)
        except ValueError as error:
            raise ValueError(f"{what} needs two IPv{family} ends: {error}") from None
        if internal not in own:
            raise ValueError(
                f"{what} leads to {unpack(internal)}, which is not an address of this workload"
            )
        yield FloatingIP(external, internal)


def _published(message: pb.PublishedPort) -> PublishedPort:
    if message.protocol not in PORT_PROTOCOLS:
        raise ValueError(f"cannot publish {message.protocol[:64]!r}: use tcp, udp or sctp")
    try:
        for port in (message.host_port, message.port):
            check_ports(port, port)
        address = pack(message.host_address) if message.host_address else b""
    except ValueError as error:
        raise ValueError(f"cannot publish {message.host_port}:{message.port}: {error}") from None
    return PublishedPort(PORT_PROTOCOLS[message.protocol], address, message.host_port, message.port)
