"""What is asked of the prober, and what it answers."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

from ripstop.kernel.netns import NetNamespace
from ripstop.policy.network import Address, Icmp


class NetnsAddress(NamedTuple):
    namespace: NetNamespace
    address: Address


@dataclass(frozen=True, slots=True)
class Probe:
    """One attempt to start a flow."""

    source: NetnsAddress
    destination: NetnsAddress
    protocol: int
    port: int = 0
    source_port: int = 49152
    icmp: Icmp | None = None
    """For ICMP; an echo request if not given."""
    published: tuple[NetnsAddress, int] | None = None
    """Where the destination's port leads, if it is a published one."""

    def delivered(self) -> "Probe":
        """As it is after DNAT."""
        if self.published is None:
            return self
        return replace(self, destination=self.published[0], port=self.published[1], published=None)


class Outcome(StrEnum):
    ALLOWED = "allowed"
    DENIED = "denied"
    """A host's firewall was seen to take a packet in and not let it out."""
    LOST = "lost"
    """It neither arrived nor was dropped by a firewall: a route is missing, or the like."""
    IMPOSSIBLE = "impossible"
    """No such packet can be sent."""


@dataclass(frozen=True, slots=True)
class Observation:
    outcome: Outcome
    detail: str = ""
    answer_dropped: bool = False
    """The first packet arrived, but its answer did not. That denies TCP, and still allows UDP."""

    @property
    def allowed(self) -> bool | None:
        """None if what happened is no verdict."""
        return {Outcome.ALLOWED: True, Outcome.DENIED: False}.get(self.outcome)
