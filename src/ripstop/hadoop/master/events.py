"""What an ApplicationMaster asks for, and what it hears."""

from dataclasses import dataclass

from ripstop.hadoop.yarn.records import ContainerId, NodeId, Resource

# YARN's own exit statuses, for a container that ended through no fault of its command.
ABORTED = -100
DISKS_FAILED = -101
PREEMPTED = -102
KILLED_BY_MASTER = -105
KILLED_BY_RESOURCE_MANAGER = -106


@dataclass(frozen=True, slots=True)
class ContainerRequest:
    number: int
    resource: Resource
    priority: int = 0
    node_label: str | None = None


@dataclass(frozen=True, slots=True)
class Container:
    container_id: ContainerId
    node_id: NodeId
    resource: Resource
    """What was granted; YARN rounds a request up."""
    request: ContainerRequest


@dataclass(frozen=True, slots=True)
class ContainerAllocated:
    """Start the container, or release it."""

    container: Container


@dataclass(frozen=True, slots=True)
class ContainerCompleted:
    container: Container
    exit_status: int
    diagnostics: str

    @property
    def preempted(self) -> bool:
        return self.exit_status == PREEMPTED

    @property
    def lost(self) -> bool:
        """The cluster took it away, so its work may well succeed in another."""
        return self.exit_status in (ABORTED, DISKS_FAILED, PREEMPTED, KILLED_BY_RESOURCE_MANAGER)


@dataclass(frozen=True, slots=True)
class PreemptionNotice:
    """The scheduler wants the container back, and will soon kill it unless it ends."""

    container: Container


Event = ContainerAllocated | ContainerCompleted | PreemptionNotice
