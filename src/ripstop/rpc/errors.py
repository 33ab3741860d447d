"""What can go wrong with a call, sorted by whose fault it is and whether the call may have run."""

from enum import IntEnum
from functools import partial
from typing import ClassVar


class ErrorCode(IntEnum):
    """Hadoop's error details. From 10 up they are fatal: the server closes the connection."""

    APPLICATION = 1
    NO_SUCH_METHOD = 2
    NO_SUCH_PROTOCOL = 3
    RPC_SERVER = 4
    SERIALIZING_RESPONSE = 5
    PROTOCOL_VERSION_MISMATCH = 6
    FATAL_UNKNOWN = 10
    FATAL_UNSUPPORTED_SERIALIZATION = 11
    FATAL_INVALID_HEADER = 12
    FATAL_DESERIALIZING_REQUEST = 13
    FATAL_VERSION_MISMATCH = 14
    FATAL_UNAUTHORIZED = 15


class RpcError(Exception):
    """The base of every error that a call raises."""


class ConnectError(RpcError, ConnectionError):
    """The server could not be reached, so the call was never sent."""


class ConnectionLostError(RpcError, ConnectionError):
    """The connection ended before the reply came. The call may have run."""


class DeadlineExceededError(RpcError, TimeoutError):
    """No reply came in time. The call may have run, or may still."""


class ProtocolError(RpcError):
    """The peer sent something that is not Hadoop RPC."""


class MessageTooLargeError(RpcError):
    """A request or a reply is over the limit."""


class AuthenticationError(RpcError):
    """This side could not prove who it is, or did not accept the server's terms."""


_BY_JAVA_CLASS: dict[str, type["RemoteError"]] = {}


class RemoteError(RpcError):
    """An exception as it crosses the wire: a Java class name and a text.

    A handler raises one to choose the class that its caller sees. A subclass declared with
    ``java_class=`` is what clients raise for that name; no name from the wire ever loads code.
    If several are declared for one name, the error is an instance of them all.
    """

    java_class = "org.apache.hadoop.ipc.RemoteException"
    default_code: ClassVar[ErrorCode] = ErrorCode.APPLICATION

    def __init_subclass__(cls, java_class: str | None = None) -> None:
        if java_class is not None:
            cls.java_class = java_class
            earlier = _BY_JAVA_CLASS.get(java_class, RemoteError)
            _BY_JAVA_CLASS[java_class] = cls if issubclass(cls, earlier) else _both(cls, earlier)

    def __init__(
        self, message: str, *, java_class: str | None = None, code: ErrorCode | None = None
    ) -> None:
        super().__init__(message)
        self.message = message
        self.java_class = java_class or self.java_class
        self.code = code or self.default_code
        self.fatal = self.code >= ErrorCode.FATAL_UNKNOWN
        self.remote_trace = ""

    def __str__(self) -> str:
        return f"{self.java_class}: {self.message}"


def _both(later: type[RemoteError], earlier: type[RemoteError]) -> type[RemoteError]:
    """Retries, and other parts of the program, still have to catch the earlier class."""

    def reduce(error: RemoteError) -> tuple[object, ...]:  # pickle cannot find this class by name
        rebuild = partial(rebuild_remote_error, fatal=error.fatal)
        return rebuild, (error.java_class, error.message, error.code), vars(error)

    members = {"__module__": later.__module__, "__reduce__": reduce}
    return type(later.__name__, (later, earlier), members)


def rebuild_remote_error(java_class: str, text: str, code: int, *, fatal: bool) -> RemoteError:
    """The error that a response header describes, with Java's stack trace set apart."""
    message, separator, trace = text.partition("\n\tat ")
    kind = _BY_JAVA_CLASS.get(java_class, RemoteError)
    # A subclass may have a constructor of its own, which the wire cannot satisfy.
    error = kind.__new__(kind)
    RemoteError.__init__(
        error, message.rstrip("\n"), java_class=java_class, code=ErrorCode(code) if code else None
    )
    error.fatal = fatal
    error.remote_trace = separator[1:] + trace
    return error


class StandbyError(RemoteError, java_class="org.apache.hadoop.ipc.StandbyException"):
    """This server is not the active one: clients try the next."""


class RetriableError(RemoteError, java_class="org.apache.hadoop.ipc.RetriableException"):
    """The call did not run, and may be sent again."""


class AccessControlError(
    RemoteError, java_class="org.apache.hadoop.security.AccessControlException"
):
    """The caller may not do this."""


class AuthorizationError(
    AccessControlError, java_class="org.apache.hadoop.security.authorize.AuthorizationException"
):
    """The caller may not use this protocol, or may not act for that user."""


class InvalidTokenError(
    RemoteError, java_class="org.apache.hadoop.security.token.SecretManager$InvalidToken"
):
    """The token is unknown, cancelled or expired."""


class SaslError(RemoteError, java_class="javax.security.sasl.SaslException"):
    """The server did not accept the SASL exchange."""


class RpcServerError(RemoteError, java_class="org.apache.hadoop.ipc.RpcServerException"):
    """The server's RPC layer failed the call, not its handler."""

    default_code = ErrorCode.RPC_SERVER


class RequestTooLargeError(
    RpcServerError, MessageTooLargeError, java_class="ripstop.rpc.RequestTooLargeException"
):
    """Over a Ripstop server's limit. Hadoop has no such class: it hangs up without a word."""

    default_code = ErrorCode.FATAL_DESERIALIZING_REQUEST


class NoSuchMethodError(
    RpcServerError, java_class="org.apache.hadoop.ipc.RpcNoSuchMethodException"
):
    default_code = ErrorCode.NO_SUCH_METHOD


class NoSuchProtocolError(
    RpcServerError, java_class="org.apache.hadoop.ipc.RpcNoSuchProtocolException"
):
    default_code = ErrorCode.NO_SUCH_PROTOCOL


class VersionMismatchError(RpcServerError, java_class="org.apache.hadoop.ipc.RPC$VersionMismatch"):
    default_code = ErrorCode.PROTOCOL_VERSION_MISMATCH


# Only a name crosses the wire, so Hadoop's subclasses of the classes above have to be listed.
_BY_JAVA_CLASS |= {
    "org.apache.hadoop.ipc.ObserverRetryOnActiveException": StandbyError,
    "org.apache.hadoop.hdfs.protocol.SnapshotAccessControlException": AccessControlError,
    "org.apache.hadoop.hdfs.server.namenode.FSPermissionChecker$TraverseAccessControlException": (
        AccessControlError
    ),
}
