"""Traffic of a host that policy cannot deny by accident.

SSH's failsafe is for people who forgot SSH. An Allow or a Pass that names its port takes the port
over, and then there is no failsafe. Otherwise only a Deny that names the port, or the source's
addresses, can stop SSH. The other failsafes yield to nothing.
"""

from typing import NamedTuple

from ripstop.policy.entities import Entity
from ripstop.policy.flow import Flow
from ripstop.policy.network import ICMPV6, TCP, UDP, Network, PortRange
from ripstop.policy.policies import Action, Direction, Rule


class Failsafe(NamedTuple):
    direction: Direction
    protocol: int
    port: int
    """The destination port, or for ICMP the type."""
    net: Network | None = None
    """Limits the other end."""
    is_ssh: bool = False

    def covers(self, direction: Direction, flow: Flow) -> bool:
        port = flow.message.type if flow.message else flow.port
        if (direction, flow.protocol, port) != (self.direction, self.protocol, self.port):
            return False
        other = flow.source if direction is Direction.INGRESS else flow.destination
        address = other.address(flow.version)
        return self.net is None or (address is not None and address in self.net)

    def is_taken_by(self, rule: Rule, host: Entity) -> bool:
        admits = rule.action in (Action.ALLOW, Action.PASS)
        return self.is_ssh and admits and self._is_named_by(rule, host)

    def passes_over(self, rule: Rule, host: Entity) -> bool:
        """Whether the rule is a Deny that is not aimed at SSH."""
        is_aimed = self._is_named_by(rule, host) or _names_sources(rule)
        return rule.action is Action.DENY and not is_aimed

    def _is_named_by(self, rule: Rule, host: Entity) -> bool:
        """A range that holds the port does not name it."""
        names = (name for name, *port in host.ports if port == [self.protocol, self.port])
        listed = rule.destination.ports + rule.destination.not_ports
        is_listed = any(each in listed for each in (PortRange(self.port, self.port), *names))
        return is_listed and rule.protocol in (None, self.protocol)


def _names_sources(rule: Rule) -> bool:
    source = rule.source
    has_nets = bool(source.nets) and all(net.prefixlen for net in source.nets)
    has_named_ports = any(isinstance(port, str) for port in source.ports)
    selects = source.selector is not None or source.not_selector is not None
    return has_nets or has_named_ports or selects or bool(source.not_nets)


def _each(direction: Direction, protocol: int, *ports: int) -> tuple[Failsafe, ...]:
    return tuple(Failsafe(direction, protocol, port) for port in ports)


_NEIGHBOUR_DISCOVERY = (130, 131, 132, 133, 134, 135, 136, 143)

NEIGHBOUR_DISCOVERY = (
    *_each(Direction.INGRESS, ICMPV6, *_NEIGHBOUR_DISCOVERY),
    *_each(Direction.EGRESS, ICMPV6, *_NEIGHBOUR_DISCOVERY),
)
DEFAULT_FAILSAFES = (
    Failsafe(Direction.INGRESS, TCP, 22, is_ssh=True),
    *_each(Direction.INGRESS, UDP, 68, 546),
    *_each(Direction.EGRESS, TCP, 53),
    *_each(Direction.EGRESS, UDP, 53, 67, 547),
    *NEIGHBOUR_DISCOVERY,
)
