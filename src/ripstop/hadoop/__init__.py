"""Hadoop's own protocols: YARN's node membership, and small YARN and HDFS clients."""

from ripstop.hadoop.conf.configuration import Configuration
from ripstop.hadoop.conf.services import ConfiguredService
from ripstop.hadoop.errors import (
    ApplicationNotFoundError,
    AttemptNotFoundError,
    ConfigurationError,
    ContainerNotFoundError,
    HealthCheckFailedError,
    ServiceFailedError,
    YarnError,
)
from ripstop.hadoop.ha.client import (
    AsyncHAServiceClient,
    HAServiceClient,
    HAServiceProtocol,
    HAServiceState,
    HAServiceStatus,
)
from ripstop.hadoop.hdfs.client import AsyncHdfsClient, FileStatus, FileType, HdfsClient
from ripstop.hadoop.proxy import get_proxy
from ripstop.hadoop.tracker.records import (
    ContainerStatus,
    MasterKey,
    NodeAction,
    NodeHealth,
    NodeHeartbeatRequest,
    NodeHeartbeatResponse,
    RegisterNodeManagerRequest,
    RegisterNodeManagerResponse,
    ResourceTracker,
)
from ripstop.hadoop.tracker.rm_proxy import RMProxy
from ripstop.hadoop.tracker.service import NodeListener, ResourceTrackerService, TrackedNode
from ripstop.hadoop.tracker.updater import NodeStatusUpdater
from ripstop.hadoop.yarn.client import AsyncYarnClient, YarnClient
from ripstop.hadoop.yarn.records import (
    ApplicationId,
    AttemptId,
    ContainerId,
    ContainerState,
    NodeId,
    Resource,
)
from ripstop.hadoop.yarn.reports import (
    ApplicationReport,
    ApplicationState,
    AttemptReport,
    AttemptState,
    ContainerReport,
    FinalStatus,
    NodeReport,
    NodeState,
)

__all__ = [
    "ApplicationId",
    "ApplicationNotFoundError",
    "ApplicationReport",
    "ApplicationState",
    "AsyncHAServiceClient",
    "AsyncHdfsClient",
    "AsyncYarnClient",
    "AttemptId",
    "AttemptNotFoundError",
    "AttemptReport",
    "AttemptState",
    "Configuration",
    "ConfigurationError",
    "ConfiguredService",
    "ContainerId",
    "ContainerNotFoundError",
    "ContainerReport",
    "ContainerState",
    "ContainerStatus",
    "FileStatus",
    "FileType",
    "FinalStatus",
    "HAServiceClient",
    "HAServiceProtocol",
    "HAServiceState",
    "HAServiceStatus",
    "HdfsClient",
    "HealthCheckFailedError",
    "MasterKey",
    "NodeAction",
    "NodeHealth",
    "NodeHeartbeatRequest",
    "NodeHeartbeatResponse",
    "NodeId",
    "NodeListener",
    "NodeReport",
    "NodeState",
    "NodeStatusUpdater",
    "RMProxy",
    "RegisterNodeManagerRequest",
    "RegisterNodeManagerResponse",
    "Resource",
    "ResourceTracker",
    "ResourceTrackerService",
    "ServiceFailedError",
    "TrackedNode",
    "YarnClient",
    "YarnError",
    "get_proxy",
]
