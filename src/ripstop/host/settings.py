"""What can be chosen about how a host enforces policy."""

from dataclasses import dataclass
from ipaddress import ip_address
from typing import Literal

from ripstop.host.failsafes import PRESETS, Failsafe
from ripstop.host.marks import Marks
from ripstop.host.packets import check_interface, check_ports

BACKENDS = ("auto", "nftables", "iptables", "iptables-nft", "iptables-legacy")
FAILSAFE_PRESETS = tuple(PRESETS)
FLOW_LOGS = ("off", "denied", "all")
FLOW_LOG_GROUP = 7643
"""The NFLOG group that is told which rule decided."""
OVERLAY_DEVICE = "ripstop.vx"

_MAX_GRACE = 86_400
_MAX_LOG_RATE = 10_000


@dataclass(frozen=True)
class DataplaneSettings:
    backend: str = "auto"
    interface_prefixes: tuple[str, ...] = ("cali",)
    failsafe_preset: str = "minimal"
    failsafe_inbound: tuple[Failsafe, ...] = ()
    failsafe_outbound: tuple[Failsafe, ...] = ()
    """The compiler reads only these two. `FailsafeManager` adds the preset to them."""
    ssh_ports: tuple[int, ...] = ()
    """Their failsafe yields to rules aimed at it. With none, `FailsafeManager` finds them."""
    workload_to_host: Literal["accept", "drop", "return"] = "accept"
    """What becomes of a packet to the host that the workload's egress policy allowed."""
    transit: bool = False
    """Turning forwarding on makes the host a router for everybody, as it does in Calico."""
    mark_mask: int = 0xFFFF0000
    cut_established: bool = True
    """Judge open connections again after each change."""
    optimise: bool = True
    node: str = ""
    """This host's name. Without it, routes to other hosts are somebody else's business."""
    addresses: tuple[str, ...] = ()
    """Where the other hosts reach this one; by default on the way to one of `controllers`."""
    controllers: tuple[str, ...] = ()
    controller_links: tuple[Failsafe, ...] = ()
    """The agent's own connections, which have TLS, and must not wait for WireGuard's keys."""
    vxlan_port: int = 4789
    drop_workload_vxlan: bool = False
    """While the overlay is on, workloads may never send to its port."""
    drop_workload_ipip: bool = False
    dns_upstreams: tuple[str, ...] = ()
    """The servers that the resolver asks; by default the host's own."""
    cluster_dns: tuple[str, ...] = ()
    """More servers whose answers open addresses, for workloads that ask them directly."""
    dns_grace: float = 30.0
    """Seconds that an address stays open beyond its TTL."""
    dns_strict: bool = False
    flow_log: str = "off"
    flow_log_rate: int = 1000
    """Packets a second. Allowed and denied ones, in each family and stage, have a limit each."""
    audit: bool = False
    """What policy denies is only logged."""
    check_interval: float = 2.0
    """Seconds between looks for tampering."""

    def __post_init__(self) -> None:
        _check_choice("backend", self.backend, BACKENDS)
        _check_choice("failsafe preset", self.failsafe_preset, FAILSAFE_PRESETS)
        _check_choice("flow log", self.flow_log, FLOW_LOGS)
        if not self.check_interval > 0:
            raise ValueError("the check interval must be more than 0 seconds")
        if not 0 < self.dns_grace <= _MAX_GRACE:
            raise ValueError(f"the grace must be above 0 and at most {_MAX_GRACE} seconds")
        for server in (*self.dns_upstreams, *self.cluster_dns):
            ip_address(server)
        versions = [ip_address(address).version for address in self.addresses]
        if len(set(versions)) < len(versions):
            raise ValueError("give at most one --address of each IP family")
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
        for port in (self.vxlan_port, *self.ssh_ports):
            check_ports(port, port)
        if not 1 <= (rate := self.flow_log_rate) <= _MAX_LOG_RATE:
            raise ValueError(f"the flow log's rate is 1 to {_MAX_LOG_RATE} a second, not {rate}")


def _check_choice(what: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{value!r} is not a {what}: use {', '.join(choices)}")
