"""Hadoop's own protocols: YARN's applications and node membership, and a small HDFS client."""

from typing import TYPE_CHECKING

from ripstop.hadoop.conf.configuration import Configuration
from ripstop.hadoop.conf.services import ConfiguredService
from ripstop.hadoop.errors import (
    ApplicationNotFoundError,
    AttemptNotFoundError,
    ConfigurationError,
    ContainerNotFoundError,
    HdfsError,
    HealthCheckFailedError,
    InvalidResourceError,
    LogsUnavailableError,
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
from ripstop.hadoop.master.events import (
    Container,
    ContainerAllocated,
    ContainerCompleted,
    ContainerRequest,
    PreemptionNotice,
)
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
from ripstop.hadoop.yarn.applications import ApplicationFailedError, ApplicationKilledError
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
    LogAggregationStatus,
    NodeReport,
    NodeState,
    QueueReport,
    QueueState,
    ResourceUsage,
)

if TYPE_CHECKING:
    from ripstop.hadoop.master.application_master import ApplicationMaster
else:

    def __getattr__(name):
        """The master brings SASL with it, which the daemons that import this package do without."""
        if name != "ApplicationMaster":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from ripstop.hadoop.master.application_master import ApplicationMaster

        return ApplicationMaster


__all__ = [
    "ApplicationFailedError",
    "ApplicationId",
    "ApplicationKilledError",
    "ApplicationMaster",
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
    "Container",
    "ContainerAllocated",
    "ContainerCompleted",
    "ContainerId",
    "ContainerNotFoundError",
    "ContainerReport",
    "ContainerRequest",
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
    "HdfsError",
    "HealthCheckFailedError",
    "InvalidResourceError",
    "LogAggregationStatus",
    "LogsUnavailableError",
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
    "PreemptionNotice",
    "QueueReport",
    "QueueState",
    "RMProxy",
    "RegisterNodeManagerRequest",
    "RegisterNodeManagerResponse",
    "Resource",
    "ResourceTracker",
    "ResourceTrackerService",
    "ResourceUsage",
    "ServiceFailedError",
    "TrackedNode",
    "YarnClient",
    "YarnError",
    "get_proxy",
]
