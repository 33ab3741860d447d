"""The question that is put to the evaluator: the first packet of a new connection."""

from dataclasses import dataclass, replace
from enum import StrEnum

from ripstop.policy.entities import Entity
from ripstop.policy.inventory import POSSIBLE_POD, Workload
from ripstop.policy.network import ICMP_VERSIONS, Address, Icmp

EPHEMERAL_PORT = 49152


class Stage(StrEnum):
    """Where on a packet's way a policy applies. Workloads have only the normal stage."""

    UNTRACKED = "untracked"
    PRE_DNAT = "pre-DNAT"
    FORWARD = "forward"
    NORMAL = "normal"


@dataclass(frozen=True, slots=True)
class End:
    """A workload, a host, an outside address or a domain."""

    name: str
    addresses: tuple[Address, ...] = ()
    entity: Entity | None = None
    """The endpoint that polices it, if one does."""
    node: str = ""
    is_host: bool = False
    domain: str = ""

    @property
    def is_container(self) -> bool:
        endpoint = self.entity and self.entity.endpoint
        return isinstance(endpoint, Workload) and endpoint.is_container

    @property
    def is_possible(self) -> bool:
        return self.entity is not None and self.entity.key.kind == POSSIBLE_POD

    def address(self, ip_version: int) -> Address | None:
        for address in self.addresses:
            if address.version == ip_version:
                return address
        return None


@dataclass(frozen=True, slots=True)
class Flow:
    source: End
    destination: End
    protocol: int
    port: int = 0
    source_port: int = EPHEMERAL_PORT
    icmp: Icmp | None = None
    """An ICMP flow without this is an echo request."""
    ip_version: int | None = None
    via: End | None = None
    """A host that is asked to route between two outside addresses."""
    service: str = ""
    """The Service, and its port, that was asked about. The destination is one of its backends."""

    @property
    def version(self) -> int:
        if version := self.ip_version or ICMP_VERSIONS.get(self.protocol):
            return version
        ends = self.source, self.destination
        return 6 if any(end.addresses and not end.address(4) for end in ends) else 4

    @property
    def message(self) -> Icmp | None:
        """The ICMP type and code that the packet carries."""
        if self.protocol not in ICMP_VERSIONS:
            return None
        if self.icmp:
            return Icmp(self.icmp.type, self.icmp.code or 0)
        return Icmp(8 if self.version == 4 else 128, 0)

    def reply(self) -> "Flow":
        return replace(
            self,
            source=self.destination,
            destination=self.source,
            port=self.source_port,
            source_port=self.port,
        )
