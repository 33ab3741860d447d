"""A workload endpoint, checked once on arrival so that the other parts can trust it."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from ipaddress import ip_interface, ip_network
from typing import NamedTuple, Self

from ripstop.host.packets import check_interface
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


@dataclass(frozen=True, slots=True)
class Workload:
    id: WorkloadID
    interface: str
    endpoint: pb.WorkloadEndpoint
    mac: str = ""
    addresses: tuple[str, ...] = ()
    floating: tuple[str, ...] = ()
    """Its external addresses."""
    problem: str = ""
    """Why it cannot be enforced. Its interface is then treated as unknown, and passes nothing."""

    @property
    def active(self) -> bool:
        return self.endpoint.state == "active"

    @property
    def has_ipv6(self) -> bool:
        return any(":" in address for address in self.addresses)

    def without(self, lost: Collection[str]) -> pb.WorkloadEndpoint:
        """Its endpoint, less these addresses and the floating addresses that lead to them."""
        if not lost:
            return self.endpoint
        rest = pb.WorkloadEndpoint()
        rest.CopyFrom(self.endpoint)
        for nets in (rest.ipv4_nets, rest.ipv6_nets):
            nets[:] = [net for net in nets if read_address(net) not in lost]
        for mappings in (rest.ipv4_nat, rest.ipv6_nat):
            for position, mapping in reversed(list(enumerate(mappings))):
                if any(read_address(end) in lost for end in (mapping.external, mapping.internal)):
                    del mappings[position]
        return rest


def read_workload(update: pb.WorkloadEndpointUpdate, prefixes: tuple[str, ...]) -> Workload:
    workload_id, endpoint = WorkloadID.of(update.id), update.endpoint
    try:
        check_interface(endpoint.name)
        if not endpoint.name.startswith(prefixes):
            raise ValueError(
                f"the interface {endpoint.name} is not a workload's: "
                f"its name must start with {' or '.join(prefixes)}"
            )
        addresses = read_addresses(endpoint.ipv4_nets, 4) + read_addresses(endpoint.ipv6_nets, 6)
        floating = _read_floating(endpoint.ipv4_nat, 4, addresses)
        floating += _read_floating(endpoint.ipv6_nat, 6, addresses)
        _check_prefixes(endpoint.allowed_source_prefixes)
        _check_published_ports(endpoint.published_ports)
        mac = _read_mac(endpoint.mac)
    except ValueError as error:
        return Workload(workload_id, endpoint.name, endpoint, problem=str(error))
    return Workload(workload_id, endpoint.name, endpoint, mac, addresses, floating)


def _shown(text: str) -> str:
    return ascii(text[:64])


def read_address(text: str, version: int | None = None) -> str:
    """One address, spelt the usual way. A /32 or /128 may follow it."""
    try:
        parsed = ip_interface(text)
    except ValueError:
        parsed = None
    if parsed is None or "%" in text or version not in (None, parsed.version):
        raise ValueError(f"{_shown(text)} is not an IP{f'v{version}' if version else ''} address")
    if parsed.network.num_addresses != 1:
        raise ValueError(f"{_shown(text)} is a network, not one address")
    return str(parsed.ip)


def read_addresses(texts: Iterable[str], version: int) -> tuple[str, ...]:
    addresses = tuple(dict.fromkeys(read_address(text, version) for text in texts))
    for address in addresses:
        ip = ip_interface(address).ip
        mapped = getattr(ip, "ipv4_mapped", None)
        if ip.is_loopback or ip.is_multicast or ip.is_unspecified or mapped is not None:
            raise ValueError(f"{address} is a special address, which a workload cannot have")
    return addresses


def _read_floating(
    mappings: Iterable[pb.FloatingAddress], version: int, addresses: tuple[str, ...]
) -> tuple[str, ...]:
    for mapping in mappings:
        if read_address(mapping.internal, version) not in addresses:
            raise ValueError(
                f"the floating address {_shown(mapping.external)} leads to {mapping.internal}, "
                "which is not an address of this workload"
            )
    return read_addresses((mapping.external for mapping in mappings), version)


def _check_prefixes(prefixes: Iterable[str]) -> None:
    for prefix in prefixes:
        try:
            ip_network(prefix, strict=False)
        except ValueError:
            raise ValueError(f"the source prefix {_shown(prefix)} is not a network") from None


def _check_published_ports(ports: Iterable[pb.PublishedPort]) -> None:
    for port in ports:
        if port.protocol not in ("tcp", "udp", "sctp"):
            raise ValueError(f"cannot publish {_shown(port.protocol)}: use tcp, udp or sctp")
        if not (0 < port.host_port < 65536 and 0 < port.port < 65536):
            raise ValueError(f"cannot publish {port.host_port}:{port.port}: use 1 to 65535")
        if port.host_address:
            read_address(port.host_address)


def _read_mac(text: str) -> str:
    mac = text.lower().replace("-", ":")
    if mac and (not _MAC.fullmatch(mac) or int(mac[:2], 16) & 1 or not mac.strip("0:")):
        raise ValueError(f"{_shown(text)} is not a unicast MAC address, such as 02:00:00:00:00:01")
    return mac
