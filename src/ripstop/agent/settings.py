"""What can be chosen about how a host enforces policy."""

import re
from dataclasses import dataclass
from ipaddress import ip_address, ip_network
from typing import Literal, Self

from ripstop.host import settings as host_settings

BACKENDS = ("auto", "nftables", "iptables", "iptables-nft", "iptables-legacy")
FAILSAFE_PRESETS = ("minimal", "calico", "none")
FLOW_LOGS = ("off", "denied", "all")
FLOW_LOG_GROUP = 7643

_MAX_GRACE = 86_400
_FAILSAFE = re.compile(
    r"(?:(?P<protocol>[a-z]+):(?:\[(?P<v6>[^]]+)\]:|(?P<v4>[^:]+):)?)?(?P<port>[0-9]{1,5})"
)


@dataclass(frozen=True)
class Failsafe:
    """A port that host policy cannot close, to or from `net` if that is given."""

    protocol: str
    port: int
    net: str = ""

    def __post_init__(self) -> None:
        if self.protocol not in ("tcp", "udp"):
            raise ValueError(f"a failsafe's protocol is tcp or udp, not {self.protocol!r}")
        if not 0 < self.port < 65536:
            raise ValueError(f"a failsafe's port is 1 to 65535, not {self.port}")
        if self.net:
            object.__setattr__(self, "net", str(ip_network(self.net, strict=False)))

    @classmethod
    def parse(cls, text: str) -> Self:
        found = _FAILSAFE.fullmatch(text.strip().lower())
        if not found:
            raise ValueError(
                f"{text!r} is not a failsafe: write tcp:22, tcp:10.0.0.0/8:22 or tcp:[fd00::/8]:22"
            )
        return cls(found["protocol"] or "tcp", int(found["port"]), found["v6"] or found["v4"] or "")


@dataclass(frozen=True)
class DataplaneSettings:
    backend: str = "auto"
    interface_prefixes: tuple[str, ...] = ("cali",)
    failsafe_preset: str = "minimal"
    failsafe_inbound: tuple[Failsafe, ...] = ()
    failsafe_outbound: tuple[Failsafe, ...] = ()
    """Both are added to the preset."""
    workload_to_host: Literal["accept", "drop", "return"] = "accept"
    """What becomes of a packet to the host that the workload's egress policy allowed."""
    mark_mask: int = 0xFFFF0000
    cut_established: bool = False
    optimise: bool = True
    node: str = ""
    """This host's name. Without it, routes to other hosts are somebody else's business."""
    addresses: tuple[str, ...] = ()
    """Where the other hosts reach this one; by default on the way to one of `controllers`."""
    controllers: tuple[str, ...] = ()
    vxlan_port: int = 4789
    drop_workload_vxlan: bool = False
    drop_workload_ipip: bool = False
    dns_upstreams: tuple[str, ...] = ()
    """The servers that the resolver asks; by default the host's own."""
    cluster_dns: tuple[str, ...] = ()
    """More servers whose answers open addresses, for workloads that ask them directly."""
    dns_grace: float = 30.0
    """Seconds that an address stays open beyond its TTL."""
    dns_strict: bool = False
    flow_log: str = "off"
    flow_log_rate: int = host_settings.Settings.log_rate
    audit: bool = False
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
        self.for_rules()

    def for_rules(self) -> host_settings.Settings:
        """Without the failsafes, which can change while the agent runs."""
        return host_settings.Settings(
            interface_prefixes=self.interface_prefixes,
            workload_to_host=self.workload_to_host,
            mark_mask=self.mark_mask,
            cut_established=self.cut_established,
            optimise=self.optimise,
            vxlan_port=self.vxlan_port,
            drop_workload_vxlan=self.drop_workload_vxlan,
            drop_workload_ipip=self.drop_workload_ipip,
            decision_log_group=None if self.flow_log == "off" else FLOW_LOG_GROUP,
            log_allowed=self.flow_log == "all",
            log_rate=self.flow_log_rate,
            audit=self.audit,
        )


def _check_choice(what: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{value!r} is not a {what}: use {', '.join(choices)}")
