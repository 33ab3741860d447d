"""Serves the socket that `call` speaks to: one request a connection, for root and the owner."""

import asyncio
import contextlib
import errno
import logging
import os
import re
import socket
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ripstop.agent.attach.attacher import AttachError
from ripstop.agent.local.call import LATER, MAX_REQUEST, OK, PROTOCOL, REFUSED, ShortPath
from ripstop.kernel.netns import NetNamespace
from ripstop.plumbing.sockets import peer_credentials
from ripstop.plumbing.waiting import accept, readable

log = logging.getLogger(__name__)

TRANSFER_SECONDS = 5.0
_MAX_CONCURRENT_CALLS = 256
_HEAD = re.compile(rf"{PROTOCOL} ([a-z-]{{1,32}}) ([0-9]{{1,12}})".encode())
_MAX_HEAD = 64


@dataclass(frozen=True)
class Request:
    body: bytes
    namespace: NetNamespace | None
    """Open until the verb returns."""
    pid: int
    """0 if the caller's process cannot be seen from here."""

    def require_namespace(self) -> NetNamespace:
        if self.namespace is None:
            raise AttachError("the request came without a network namespace")
        return self.namespace


Verb = Callable[[Request], Awaitable[bytes]]
"""Refuses by raising `AttachError`."""


class SocketError(Exception):
    pass


@contextlib.contextmanager
def listening(path: Path) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as listener:
        try:
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with ShortPath(str(path)) as address:
                _remove_stale(path, address)
                listener.bind(address)
            path.chmod(0o600)
            listener.listen(socket.SOMAXCONN)
        except OSError as error:
            reason = error.strerror or error
            raise SocketError(f"cannot listen on {path}: {reason}; see --socket") from error
        try:
            yield listener
        finally:
            path.unlink(missing_ok=True)


def _remove_stale(path: Path, address: str) -> None:
    if not path.is_socket():
        return
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as probe:
        if probe.connect_ex(address) != errno.ECONNREFUSED:
            raise OSError(errno.EADDRINUSE, "another agent is running, and listens there")
    path.unlink()


async def serve(listener: socket.socket, verbs: Mapping[str, Verb]) -> None:
    await accept_calls(listener, lambda connection: _answer(connection, verbs))


async def accept_calls(
    listener: socket.socket, answer: Callable[[socket.socket], Coroutine[object, object, None]]
) -> None:
    room = asyncio.Semaphore(_MAX_CONCURRENT_CALLS)
    async with asyncio.TaskGroup() as calls:
        while True:
            await room.acquire()
            try:
                connection = await accept(listener)
            except OSError as error:
                log.warning("cannot accept a local call: %s", error)
                room.release()
                await asyncio.sleep(1)
            else:
                calls.create_task(answer(connection)).add_done_callback(lambda _: room.release())


async def _answer(connection: socket.socket, verbs: Mapping[str, Verb]) -> None:
    with connection:
        try:
            word, body = OK, await _perform(connection, verbs)
        except AttachError as error:
            word, body = LATER if error.temporary else REFUSED, str(error).encode(errors="replace")
        except Exception:
            log.exception("a local call failed")
            word, body = REFUSED, b"the agent failed; its log says why"
        with contextlib.suppress(OSError):
            async with asyncio.timeout(TRANSFER_SECONDS):
                await asyncio.get_running_loop().sock_sendall(connection, word + b"\n" + body)


async def _perform(connection: socket.socket, verbs: Mapping[str, Verb]) -> bytes:
    peer = peer_credentials(connection)
    with contextlib.closing(_Reader(connection)) as reader:
        try:
            async with asyncio.timeout(TRANSFER_SECONDS):
                name, body = await reader.request()
        except OSError as error:
            raise AttachError("the request did not arrive whole", temporary=True) from error
        if not peer.is_root_or_us:
            raise AttachError("only root and the agent's own user may use this socket")
        if name not in verbs:
            raise AttachError(f"this agent does not know the verb {name}; is it an older version?")
        return await verbs[name](Request(body, reader.namespace(), peer.pid))


class _Reader:
    """Owns the file descriptors that arrive."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._fds: list[int] = []
        self._opened = contextlib.ExitStack()

    async def request(self) -> tuple[str, bytes]:
        data = bytearray()
        while b"\n" not in data and len(data) < _MAX_HEAD:
            data += await self._receive()
        line, _, body = data.partition(b"\n")
        if not (head := _HEAD.fullmatch(line)):
            raise AttachError(f"that is no {PROTOCOL} request; is the plugin of another version?")
        if (length := int(head[2])) > MAX_REQUEST:
            raise AttachError(f"the request is larger than {MAX_REQUEST} bytes")
        while len(body) < length:
            body += await self._receive()
        return head[1].decode(), bytes(body[:length])

    def namespace(self) -> NetNamespace | None:
        if not self._fds:
            return None
        try:
            return self._opened.enter_context(NetNamespace.from_fd(self._fds[0]))
        except OSError as error:
            raise AttachError(str(error.strerror)) from error

    async def _receive(self) -> bytes:
        while True:
            try:
                data, extras, _, _ = self._connection.recvmsg(
                    65536, socket.CMSG_LEN(4), socket.MSG_CMSG_CLOEXEC
                )
                break
            except BlockingIOError:
                await readable(self._connection.fileno())
        for _, _, numbers in extras:
            for fd in memoryview(numbers).cast("i"):
                self._opened.callback(os.close, fd)
                self._fds.append(fd)
        if len(self._fds) > 1:
            raise AttachError("a request carries at most one file descriptor")
        if not data:
            raise ConnectionResetError
        return data

    def close(self) -> None:
        self._opened.close()
