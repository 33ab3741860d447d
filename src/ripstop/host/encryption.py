"""What a host is told about encryption, and what its rules must know of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from ripstop.host.addresses import Cidr
from ripstop.messages import dataplane_pb2 as pb
from ripstop.messages.encryption import CLEAR, KEY_BYTES

WIREGUARD_DEVICE = "ripstop.wg"
WIREGUARD_PORT = 7644


class Phase(NamedTuple):
    """The default is that of a cluster which has never encrypted."""

    step: int = 0
    sends: int = CLEAR
    accepts: frozenset[int] = frozenset({CLEAR})
    store_ports: frozenset[int] = frozenset()
    """Those of etcd, which stay outside the tunnel on every host."""
    next_store_ports: frozenset[int] = frozenset()

    @classmethod
    def parse(cls, message: pb.EncryptionPhase) -> Self:
        accepts = frozenset({message.sends, *message.accepts})
        ports = frozenset(message.store_ports), frozenset(message.next_store_ports)
        return cls(message.step, message.sends, accepts, *ports)

    @property
    def generations(self) -> list[int]:
        """Those for which the host needs a key, oldest first."""
        return sorted(self.accepts - {CLEAR})

    @property
    def is_required(self) -> bool:
        return CLEAR not in self.accepts


class Member(NamedTuple):
    """A host of the cluster. One that is revoked, or has yet to report, has no keys."""

    announced: tuple[str, ...] = ()
    declared: tuple[str, ...] = ()
    seen_from: str = ""
    keys: tuple[tuple[int, bytes], ...] = ()
    """Each with its generation, oldest first."""
    clear_ports: frozenset[int] = frozenset()
    is_revoked: bool = False
    withdrawn_keys: frozenset[bytes] = frozenset()
    """Those that it had when it was revoked. It must make others."""

    @classmethod
    def parse(cls, message: pb.WireguardHost) -> Self:
        keys = ((k.generation, k.key) for k in message.keys if len(k.key) == KEY_BYTES)
        return cls(
            tuple(message.announced_addrs),
            tuple(message.declared_addrs),
            message.seen_from,
            tuple(sorted(keys)),
            frozenset(message.clear_ports),
            message.is_revoked,
            frozenset(message.withdrawn_keys),
        )


class MemberUpdate(NamedTuple):
    name: str
    member: Member | None


class ClearPort(NamedTuple):
    """A TCP port that this host calls outside the tunnel."""

    port: int
    address: str = ""
    """Empty for every host."""


@dataclass(frozen=True, slots=True)
class Encryption:
    is_required: bool = False
    """Until then, clear text passes too."""
    hosts: frozenset[Cidr] = frozenset()
    """The other hosts' addresses."""
    unrouted: frozenset[Cidr] = frozenset()
    """This host's addresses, and those that float between hosts."""
    pools: frozenset[Cidr] = frozenset()
    served: frozenset[int] = frozenset()
    """The TCP ports at which the others call this host outside the tunnel."""
    called: frozenset[ClearPort] = frozenset()
    accepted: frozenset[int] = frozenset()
    """TCP ports that may pass in clear both ways, though this host does not yet send so."""
    transit: frozenset[str] = frozenset()
    """The interfaces from which this host only routes, so that the tunnel would be refused."""
    strict: frozenset[str] = frozenset()
    """Those whose strict reverse-path filter the rules have taken over from the kernel."""
    usual_ways: Mapping[str, frozenset[Cidr]] = field(default_factory=dict)
    """By interface: the hosts and blocks that it would lead to without the tunnel."""
    by_vxlan: frozenset[Cidr] = frozenset()
    """The hosts that workloads would reach through VXLAN."""
