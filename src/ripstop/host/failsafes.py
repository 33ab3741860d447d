"""The ports that stay open whatever host policy says, and the presets of them."""

import re
from dataclasses import dataclass
from ipaddress import ip_network
from typing import NamedTuple, Self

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


class Preset(NamedTuple):
    inbound: tuple[Failsafe, ...] = ()
    outbound: tuple[Failsafe, ...] = ()


def on_ports(protocol: str, *ports: int) -> tuple[Failsafe, ...]:
    return tuple(Failsafe(protocol, port) for port in ports)


CONTROL_PLANE = (2379, 2380, 6443)
"""The usual ports of etcd and of Kubernetes' API server."""
_CALICO_TCP = (179, 2379, 2380, 5473, 6443, 6666, 6667)
PRESETS = {
    # DNS, DHCP and DHCPv6. The agent adds the ports on which it finds the SSH server.
    "minimal": Preset(
        on_ports("udp", 68, 546),
        on_ports("udp", 53) + on_ports("tcp", 53) + on_ports("udp", 67, 547),
    ),
    "calico": Preset(
        on_ports("tcp", 22, *_CALICO_TCP) + on_ports("udp", 68),
        on_ports("tcp", *_CALICO_TCP) + on_ports("udp", 53, 67),
    ),
    "none": Preset(),
}
