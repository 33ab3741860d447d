"""The settings that shape a host's rules."""

import re
from dataclasses import dataclass
from typing import Literal

from ripstop.host.addresses import Cidr
from ripstop.host.marks import Marks
from ripstop.rules.form import PORT_PROTOCOLS

OVERLAY_DEVICE = "ripstop.vx"

_INTERFACE = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.@=-]{0,14}")


def is_interface(name: str) -> bool:
    return bool(_INTERFACE.fullmatch(name))


def check_interface(name: str) -> None:
    if not is_interface(name):
        raise ValueError(
            f"{name!r} is not an interface name: use 1 to 15 letters, digits, '_', '.' and '-'"
        )


def check_ports(first: int, last: int, lowest: int = 1) -> None:
    if not lowest <= first <= last <= 65535:
        ports = first if first == last else f"{first}:{last}"
        raise ValueError(f"{ports} is not a port or a rising range of ports up to 65535")


def port_protocol(name: str) -> int:
    if name.lower() not in PORT_PROTOCOLS:
        raise ValueError(f"the protocol {name!r} has no ports: use tcp, udp or sctp")
    return PORT_PROTOCOLS[name.lower()]


@dataclass(frozen=True)
class Failsafe:
    """A port of the host (in) or of its peers (out) that no host policy can close."""

    direction: Literal["in", "out"]
    protocol: str
    port: int
    net: str = ""
    """The peers for which this holds; empty for all."""

    def __post_init__(self) -> None:
        if self.direction not in ("in", "out"):
            raise ValueError(f"a failsafe's direction is 'in' or 'out', not {self.direction!r}")
        port_protocol(self.protocol)
        check_ports(self.port, self.port)
        if self.net:
            Cidr.parse(self.net)


_FELIX_TCP = (179, 2379, 2380, 5473, 6443, 6666, 6667)
FELIX_FAILSAFES = (
    *(Failsafe("in", "tcp", port) for port in (22, *_FELIX_TCP)),
    Failsafe("in", "udp", 68),
    *(Failsafe("out", "tcp", port) for port in _FELIX_TCP),
    *(Failsafe("out", "udp", port) for port in (53, 67)),
)


@dataclass(frozen=True)
class Settings:
    interface_prefixes: tuple[str, ...] = ("cali",)
    mark_mask: int = 0xFFFF0000
    failsafes: tuple[Failsafe, ...] = ()
    failsafe_neighbour_discovery: bool = True
    workload_to_host: Literal["accept", "drop", "return"] = "accept"
    """What becomes of a packet to its own host that the workload's egress policy allows."""
    vxlan_port: int = 4789
    drop_workload_vxlan: bool = False
    """While the overlay is on, workloads may never send to its port."""
    drop_workload_ipip: bool = False
    node_ports: tuple[tuple[int, int], ...] = ((30000, 32767),)
    """The ports of the host's own addresses that IPVS forwards."""
    ipv6: bool = True
    cut_established: bool = False
    """Judge every packet, not only a connection's first."""
    optimise: bool = True
    log_prefix: str = "ripstop"
    decision_log_group: int | None = None
    """The NFLOG group that is told which rule decided; see `Decision`."""
    log_allowed: bool = True
    log_rate: int = 1000
    """Packets a second. Allowed and denied ones, in each family and stage, have a limit each."""
    audit: bool = False
    """What policy denies is only logged."""

    def __post_init__(self) -> None:
        if not self.interface_prefixes:
            raise ValueError("at least one prefix for workload interfaces is needed")
        for prefix in self.interface_prefixes:
            check_interface(prefix)
            if len(prefix) > 14:
                raise ValueError(f"the interface prefix {prefix!r} leaves no room for a name")
        Marks(self.mark_mask)
        if self.workload_to_host not in ("accept", "drop", "return"):
            raise ValueError(
                f"workload_to_host is accept, drop or return, not {self.workload_to_host!r}"
            )
        for first, last in ((self.vxlan_port, self.vxlan_port), *self.node_ports):
            check_ports(first, last)
        if not 0 <= (self.decision_log_group or 0) <= 65535:
            raise ValueError(f"an NFLOG group is 0 to 65535, not {self.decision_log_group}")
        if not 1 <= self.log_rate <= 10_000:
            raise ValueError(f"the flow log's rate is 1 to 10000 a second, not {self.log_rate}")
