"""What the ResourceManager reports of applications, containers, nodes and queues."""

from dataclasses import dataclass
from datetime import datetime
from enum import Enum

from ripstop.hadoop.yarn.records import (
    ApplicationId,
    AttemptId,
    ContainerId,
    ContainerState,
    NodeId,
    Resource,
)


class ApplicationState(Enum):
    UNKNOWN = 0
    NEW = 1
    NEW_SAVING = 2
    SUBMITTED = 3
    ACCEPTED = 4
    RUNNING = 5
    FINISHED = 6
    FAILED = 7
    KILLED = 8


class FinalStatus(Enum):
    """The application's own verdict. One that reports a failure still ends as FINISHED."""

    UNDEFINED = 0
    SUCCEEDED = 1
    FAILED = 2
    KILLED = 3
    ENDED = 4


class AttemptState(Enum):
    UNKNOWN = 0
    NEW = 1
    SUBMITTED = 2
    SCHEDULED = 3
    ALLOCATED_SAVING = 4
    ALLOCATED = 5
    LAUNCHED = 6
    FAILED = 7
    RUNNING = 8
    FINISHING = 9
    FINISHED = 10
    KILLED = 11


class NodeState(Enum):
    UNKNOWN = 0
    NEW = 1
    RUNNING = 2
    UNHEALTHY = 3
    DECOMMISSIONED = 4
    LOST = 5
    REBOOTED = 6
    DECOMMISSIONING = 7
    SHUTDOWN = 8


class QueueState(Enum):
    UNKNOWN = 0
    STOPPED = 1
    RUNNING = 2
    DRAINING = 3


class LogAggregationStatus(Enum):
    UNKNOWN = 0
    DISABLED = 1
    NOT_START = 2
    RUNNING = 3
    SUCCEEDED = 4
    FAILED = 5
    TIME_OUT = 6
    RUNNING_WITH_FAILURE = 7


@dataclass(frozen=True, slots=True)
class QueueReport:
    path: str
    state: QueueState
    capacity: float
    """Its guaranteed share, from 0 to 1."""
    maximum_capacity: float
    used_capacity: float
    """The part of its share that is in use; over 1 when it borrows."""
    node_labels: frozenset[str]
    children: tuple[str, ...]
    """Their paths. Only a queue with none takes applications."""


@dataclass(frozen=True, slots=True)
class ResourceUsage:
    containers: int
    used: Resource
    reserved: Resource
    memory_mb_seconds: int
    """With `vcore_seconds`, the total since the application began."""
    vcore_seconds: int


@dataclass(frozen=True, slots=True)
class ApplicationReport:
    application_id: ApplicationId
    name: str
    type: str
    user: str
    queue: str
    tags: frozenset[str]
    state: ApplicationState
    final_status: FinalStatus
    progress: float
    """From 0 to 1."""
    started: datetime | None
    finished: datetime | None
    current_attempt: AttemptId | None
    tracking_url: str
    diagnostics: str
    usage: ResourceUsage | None = None
    """None if the caller may not view the application."""
    log_aggregation: LogAggregationStatus = LogAggregationStatus.UNKNOWN

    @property
    def has_ended(self) -> bool:
        ends = ApplicationState.FINISHED, ApplicationState.FAILED, ApplicationState.KILLED
        return self.state in ends


@dataclass(frozen=True, slots=True)
class AttemptReport:
    attempt_id: AttemptId
    state: AttemptState
    host: str
    """With `rpc_port`, where the ApplicationMaster says that it listens."""
    rpc_port: int
    master_container: ContainerId | None
    diagnostics: str


@dataclass(frozen=True, slots=True)
class ContainerReport:
    container_id: ContainerId
    node_id: NodeId
    state: ContainerState
    resource: Resource
    created: datetime | None
    finished: datetime | None
    exit_status: int
    log_url: str
    diagnostics: str
    node_http_address: str = ""


@dataclass(frozen=True, slots=True)
class NodeReport:
    node_id: NodeId
    state: NodeState
    http_address: str
    rack: str
    labels: frozenset[str]
    capacity: Resource
    used: Resource
    containers: int
    health_report: str
