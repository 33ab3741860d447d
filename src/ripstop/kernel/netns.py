"""Network namespaces held by a file descriptor, so that they end with their last user."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Self

from ripstop.kernel.libc import system_call

CLONE_NEWNET = 0x40000000
_NS_GET_NSTYPE = 0xB703
_THIS_THREAD = "/proc/thread-self/ns/net"


class NetNamespace:
    """An open network namespace. Sockets and child processes made inside it stay there."""

    def __init__(self, path: str = _THIS_THREAD) -> None:
        self.fd = os.open(path, os.O_RDONLY | os.O_CLOEXEC)

    @classmethod
    def create(cls) -> Self:
        """A new, empty namespace. The calling thread stays where it is."""
        with cls() as home:
            system_call("unshare", CLONE_NEWNET)
            try:
                return cls()
            finally:
                home.join()

    @classmethod
    def from_fd(cls, fd: int) -> Self:
        """The caller keeps its descriptor. Raises OSError if it is of anything else."""
        with suppress(OSError):
            is_namespace = os.fstat(fd).st_dev == Path(_THIS_THREAD).stat().st_dev
            if is_namespace and fcntl.ioctl(fd, _NS_GET_NSTYPE) == CLONE_NEWNET:
                return cls(f"/proc/self/fd/{fd}")
        raise OSError(errno.EINVAL, "that file is not a network namespace")

    @property
    def path(self) -> str:
        """A name for other programs, valid while this object is open."""
        return f"/proc/{os.getpid()}/fd/{self.fd}"

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Move the calling thread here for the block. Other tasks on its loop would move too."""
        with NetNamespace() as home:
            self.join()
            try:
                yield
            finally:
                home.join()

    def visited(self) -> AbstractContextManager[None]:
        """As `entered`, but it needs no privilege if the thread is here already."""
        with NetNamespace() as here:
            return nullcontext() if os.path.sameopenfile(here.fd, self.fd) else self.entered()

    def join(self) -> None:
        """Move the calling thread here for good."""
        system_call("setns", self.fd, CLONE_NEWNET)

    def close(self) -> None:
        if self.fd >= 0:
            os.close(self.fd)
            self.fd = -1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
