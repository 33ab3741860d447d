"""The ResourceTracker protocol as callers see it: three calls on plain records."""

from dataclasses import dataclass, field
from enum import Enum
from typing import Protocol

from ripstop.hadoop.yarn.records import (
    ApplicationId,
    ContainerId,
    ContainerState,
    NodeId,
    Resource,
)

HADOOP_VERSION = "3.4.1"
"""What we tell a peer that insists on a minimum release."""

NO_RESOURCE = Resource()


class NodeAction(Enum):
    NORMAL = 0
    RESYNC = 1
    SHUTDOWN = 2


@dataclass(frozen=True, slots=True)
class NodeHealth:
    healthy: bool = True
    report: str = ""


@dataclass(frozen=True, slots=True)
class MasterKey:
    """A secret with which YARN signs tokens for containers, or for nodes."""

    key_id: int
    secret: bytes = field(repr=False)


@dataclass(frozen=True, slots=True)
class ContainerStatus:
    container_id: ContainerId
    state: ContainerState
    resource: Resource = NO_RESOURCE
    exit_status: int = -1000
    diagnostics: str = ""


@dataclass(frozen=True, slots=True)
class RegisterNodeManagerRequest:
    node_id: NodeId
    resource: Resource = NO_RESOURCE
    http_port: int = 0
    version: str = HADOOP_VERSION
    health: NodeHealth = NodeHealth()
    containers: tuple[ContainerStatus, ...] = ()


@dataclass(frozen=True, slots=True)
class RegisterNodeManagerResponse:
    action: NodeAction
    diagnostics: str = ""
    rm_identifier: int = 0
    """When the ResourceManager started, in ms since 1970."""
    rm_version: str = ""
    container_token_key: MasterKey | None = None
    node_token_key: MasterKey | None = None
    resource: Resource | None = None
    """The node's size, if an administrator has changed it."""


@dataclass(frozen=True, slots=True)
class NodeHeartbeatRequest:
    node_id: NodeId
    response_id: int
    """That of the last response; 0 after registering."""
    health: NodeHealth = NodeHealth()
    containers: tuple[ContainerStatus, ...] = ()
    container_token_key: MasterKey | None = None
    node_token_key: MasterKey | None = None
    token_sequence_number: int = 0
    """That of the last response. While it differs, YARN sends every job's tokens again."""


@dataclass(frozen=True, slots=True)
class NodeHeartbeatResponse:
    action: NodeAction
    diagnostics: str = ""
    response_id: int = 0
    next_heartbeat: float = 0.0
    """Seconds to wait; 0 leaves it to the node."""
    containers_to_kill: tuple[ContainerId, ...] = ()
    containers_to_forget: tuple[ContainerId, ...] = ()
    applications_to_clean_up: tuple[ApplicationId, ...] = ()
    container_token_key: MasterKey | None = None
    node_token_key: MasterKey | None = None
    resource: Resource | None = None
    """The node's size, if an administrator has changed it."""
    token_sequence_number: int = 0


class ResourceTracker(Protocol):
    """What a node calls on its ResourceManager."""

    async def register_node_manager(
        self, request: RegisterNodeManagerRequest
    ) -> RegisterNodeManagerResponse: ...

    async def node_heartbeat(self, request: NodeHeartbeatRequest) -> NodeHeartbeatResponse: ...

    async def unregister_node_manager(self, node_id: NodeId) -> None: ...
