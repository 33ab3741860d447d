"""What only a running host can tell about itself. Manifests hold none of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ripstop.policy.failsafes import Failsafe
from ripstop.policy.network import Address, Network


class Listener(NamedTuple):
    """A listening TCP socket, or a UDP one with no fixed peer."""

    protocol: int
    address: Address
    port: int
    is_dual_stack: bool = False
    """It is on `::`, and takes IPv4 too."""
    process: str = ""
    pid: int = 0
    container: str = ""
    forwards_to: tuple[Address, int] | None = None
    """For a port that Docker publishes, the container's address and port."""
    serves: str = ""
    """`hosts` or `workloads`, for a socket of the agent's that it opens to those alone."""

    def is_at(self, address: Address | None, ip_version: int) -> bool:
        if self.address.is_unspecified:
            return self.is_dual_stack or self.address.version == ip_version
        return self.address == address


class Login(NamedTuple):
    """An SSH connection whose user has authenticated."""

    user: str
    source: Address
    source_port: int
    address: Address
    port: int


class Encrypted(NamedTuple):
    """Of a host that takes the other hosts' packets only from WireGuard."""

    unlisted: frozenset[Address] = frozenset()
    """The addresses, its own or its workloads', that the tunnel does not carry."""
    clear_ports: frozenset[int] = frozenset()
    """The TCP ports at which the others call it outside the tunnel."""
    unreached: frozenset[str] = frozenset()
    """The hosts with which it has no session."""
    has_key: bool = True


@dataclass(frozen=True, slots=True)
class HostFacts:
    failsafes: tuple[Failsafe, ...]
    routes: frozenset[int] = frozenset()
    """The IP versions in which it routes between other machines."""
    audits: bool = False
    """What its policy denies is only logged."""
    drops_workloads: bool = False
    """It takes no connection from its own workloads."""
    addresses: tuple[Address, ...] = ()
    """Where the other hosts reach it."""
    interfaces: Mapping[Address, str] = field(default_factory=dict)
    """All its addresses but loopback's and those for its workloads, each with its interface."""
    listeners: tuple[Listener, ...] = ()
    logins: tuple[Login, ...] = ()
    hits: Mapping[str, int] = field(default_factory=dict)
    """How often the policy of each one-line rule has decided, by its name."""
    container_networks: frozenset[Network] = frozenset()
    """On the bridges of Docker, libvirt and the like."""
    problem: str = ""
    """Why the listeners may be incomplete, or all of it out of date."""
    encrypted: Encrypted | None = None
