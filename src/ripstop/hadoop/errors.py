"""The errors of Hadoop's own services, and of its configuration files."""

from ripstop import rpc

_YARN = "org.apache.hadoop.yarn.exceptions"


class ConfigurationError(ValueError):
    """A configuration file cannot be read, or lacks what the client needs."""


class HdfsError(OSError):
    """The contents of a file in HDFS could not be read or written."""


class LogsUnavailableError(OSError):
    """The logs are gone, not there yet, or cannot be reached or read."""


class HealthCheckFailedError(
    rpc.RemoteError, java_class="org.apache.hadoop.ha.HealthCheckFailedException"
):
    """A server of a highly available service finds itself unwell."""


class ServiceFailedError(rpc.RemoteError, java_class="org.apache.hadoop.ha.ServiceFailedException"):
    """The server could not change to the state that was asked for."""


class YarnError(rpc.RemoteError, java_class=f"{_YARN}.YarnException"):
    """YARN refused the call. Java clients do not retry this class."""


class ApplicationNotFoundError(YarnError, java_class=f"{_YARN}.ApplicationNotFoundException"):
    """The ResourceManager does not know, or no longer remembers, the application."""


class AttemptNotFoundError(YarnError, java_class=f"{_YARN}.ApplicationAttemptNotFoundException"):
    """The application has no such attempt."""


class ContainerNotFoundError(YarnError, java_class=f"{_YARN}.ContainerNotFoundException"):
    """The attempt has no such live container."""


class InvalidResourceError(YarnError, java_class=f"{_YARN}.InvalidResourceRequestException"):
    """The cluster or the queue allows no container of that size."""


class InvalidLabelError(
    InvalidResourceError, java_class=f"{_YARN}.InvalidLabelResourceRequestException"
):
    """The node label is unknown, or closed to the queue."""


class InvalidContainerError(YarnError, java_class=f"{_YARN}.InvalidContainerException"):
    """The container was granted by an earlier ResourceManager."""


class NodeNotReadyError(YarnError, java_class=f"{_YARN}.NMNotYetReadyException"):
    """The NodeManager has not yet registered with the ResourceManager."""


class MasterNotRegisteredError(
    YarnError, java_class=f"{_YARN}.ApplicationMasterNotRegisteredException"
):
    """The ResourceManager has restarted since the master registered."""


class InvalidMasterRequestError(
    YarnError, java_class=f"{_YARN}.InvalidApplicationMasterRequestException"
):
    """The attempt has a registered master already, or the master's calls are out of order."""
