"""Traffic of a host that no policy can deny."""

from typing import NamedTuple

from ripstop.policy.flow import Flow
from ripstop.policy.network import ICMPV6, TCP, UDP, Network
from ripstop.policy.policies import Direction


class Failsafe(NamedTuple):
    direction: Direction
    protocol: int
    port: int
    """The destination port, or for ICMP the type."""
    net: Network | None = None
    """Limits the other end."""

    def covers(self, direction: Direction, flow: Flow) -> bool:
        port = flow.message.type if flow.message else flow.port
        if (direction, flow.protocol, port) != (self.direction, self.protocol, self.port):
            return False
        other = flow.source if direction is Direction.INGRESS else flow.destination
        address = other.address(flow.version)
        return self.net is None or (address is not None and address in self.net)


def _each(direction: Direction, protocol: int, *ports: int) -> tuple[Failsafe, ...]:
    return tuple(Failsafe(direction, protocol, port) for port in ports)


_NEIGHBOUR_DISCOVERY = (130, 131, 132, 133, 134, 135, 136)

DEFAULT_FAILSAFES = (
    *_each(Direction.INGRESS, TCP, 22),
    *_each(Direction.INGRESS, UDP, 68, 546),
    *_each(Direction.INGRESS, ICMPV6, *_NEIGHBOUR_DISCOVERY),
    *_each(Direction.EGRESS, TCP, 53),
    *_each(Direction.EGRESS, UDP, 53, 67, 547),
    *_each(Direction.EGRESS, ICMPV6, *_NEIGHBOUR_DISCOVERY),
)
