"""One call to the agent's socket. A plugin starts for every call, so this imports next to nothing.

A request is `ripstop1 VERB LENGTH`, a newline and the body, with at most one file descriptor.
The reply is one of the three words below, a newline, and a body or a message up to the end.
"""

import _socket
import posix
import sys

DEFAULT_SOCKET = "/run/ripstop/agent.sock"
SOCKET_VARIABLE = "RIPSTOP_AGENT_SOCKET"

PROTOCOL = "ripstop1"
OK, REFUSED, LATER = b"ok", b"refused", b"later"
MAX_REQUEST = 1 << 20

# The agent gives up first, and says why.
_TIMEOUT_SECONDS = 60.0


class AgentError(Exception):
    """`temporary`: the same call may work later."""

    def __init__(self, message: str, *, temporary: bool = False) -> None:
        super().__init__(message)
        self.temporary = temporary


class AgentDown(AgentError):
    def __init__(self, path: str, reason: str) -> None:
        super().__init__(
            f"no Ripstop agent answers at {path} ({reason}); start `ripstop agent` or `ripstop up`",
            temporary=True,
        )


class ShortPath:
    """Another name for a socket's path, which may be longer than the 107 bytes of an address."""

    def __init__(self, path: str) -> None:
        folder, slash, self._name = path.rpartition("/")
        self._folder = posix.open(folder or slash or ".", posix.O_PATH | posix.O_CLOEXEC)

    def __enter__(self) -> str:
        return f"/proc/self/fd/{self._folder}/{self._name}"

    def __exit__(self, *_: object) -> None:
        posix.close(self._folder)


def call(path: str, verb: str, body: bytes, fd: int | None = None) -> bytes:
    if len(body) > MAX_REQUEST:
        raise AgentError(f"the request is larger than {MAX_REQUEST} bytes")
    try:
        reply = _exchange(path, f"{PROTOCOL} {verb} {len(body)}\n".encode() + body, fd)
    except PermissionError:
        raise AgentError(f"only root and the agent's own user may use {path}") from None
    except OSError as error:
        raise AgentDown(path, error.strerror or str(error)) from None
    word, _, rest = reply.partition(b"\n")
    if word == OK:
        return rest
    if word in (REFUSED, LATER):
        raise AgentError(rest.decode(errors="replace"), temporary=word == LATER)
    raise AgentDown(path, "it ended during the call")


def _exchange(path: str, request: bytes, fd: int | None) -> bytes:
    connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    try:
        connection.settimeout(_TIMEOUT_SECONDS)
        with ShortPath(path) as address:
            connection.connect(address)
        if fd is not None:
            rights = _socket.SOL_SOCKET, _socket.SCM_RIGHTS, fd.to_bytes(4, sys.byteorder)
            request = request[connection.sendmsg([request], [rights]) :]
        if request:
            connection.sendall(request)
        return b"".join(iter(lambda: connection.recv(65536), b""))
    finally:
        connection.close()
