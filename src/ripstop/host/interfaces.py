"""What the rules need to know of the host's own interfaces."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from ripstop.host.addresses import Family


class Bridge(Enum):
    """Whose it is."""

    DOCKER = auto()
    LIBVIRT = auto()
    CONTAINERS = auto()
    """Another runtime's."""
    OTHER = auto()


BRIDGE_PREFIXES = {
    "docker": Bridge.DOCKER,
    "br-": Bridge.DOCKER,
    "virbr": Bridge.LIBVIRT,
    "podman": Bridge.CONTAINERS,
    "cni-podman": Bridge.CONTAINERS,
}


@dataclass(frozen=True, slots=True)
class HostInterfaces:
    addresses: Mapping[bytes, str] = field(default_factory=dict)
    """Each with the interface that has it."""
    bridges: Mapping[str, Bridge] = field(default_factory=dict)
    no_transit: frozenset[Family] = frozenset()
    """The families that the host forwards only for the sake of its workloads."""
    forwarded_before: frozenset[str] = frozenset()
    """The interfaces from which it forwarded IPv4 all the same."""
    vrfs: frozenset[str] = frozenset()

    @property
    def container_bridges(self) -> list[str]:
        return sorted(name for name, kind in self.bridges.items() if kind is not Bridge.OTHER)
