"""One agent to a network namespace: two would undo each other's work for ever."""

import errno
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from ripstop.plumbing.sockets import peer_credentials

# An abstract socket belongs to its network namespace, and ends with its process.
_NAME = "\0ripstop/dataplane"


class LockHeld(OSError):
    def __init__(self, pid: int) -> None:
        super().__init__(errno.EBUSY, f"a Ripstop agent is running here (process {pid})")


def running_agent() -> int | None:
    """The process that manages this namespace. Anyone can take the name, so the user is checked."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as probe:
        if probe.connect_ex(_NAME) != 0:
            return None
        peer = peer_credentials(probe)
    return peer.pid if peer.is_root_or_us else None


@contextmanager
def agent_lock() -> Iterator[None]:
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM) as holder:
        try:
            holder.bind(_NAME)
            holder.listen(socket.SOMAXCONN)
        except OSError:
            if (pid := running_agent()) is not None:
                raise LockHeld(pid) from None
        yield
