"""The errors of Hadoop's own services, and of its configuration files."""

from ripstop import rpc

_YARN = "org.apache.hadoop.yarn.exceptions"


class ConfigurationError(ValueError):
    """A configuration file cannot be read, or lacks what the client needs."""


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
