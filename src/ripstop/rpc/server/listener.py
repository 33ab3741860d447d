"""A Listener accepts connections on one address, and deals them to the Readers in turn."""

import asyncio
import contextlib
import errno
import logging
import os
import socket
import ssl
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from weakref import WeakSet

from ripstop.plumbing.sockets import peer_credentials
from ripstop.rpc.server.metrics import Counters
from ripstop.rpc.server.reader import Reader
from ripstop.rpc.transport.address import Address
from ripstop.rpc.transport.caller import Peer

log = logging.getLogger("ripstop.rpc.server")

_BACKLOG = 4096
_MAX_ACCEPTS_PER_TURN = 64
_ACCEPT_PAUSE = 0.05
_OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)

_sockets: WeakSet[socket.socket] = WeakSet()


def _close_inherited() -> None:
    """Else a forked worker would keep a dead server's port open, and its clients waiting."""
    for sock in _sockets:
        sock.close()


os.register_at_fork(after_in_child=_close_inherited)


@dataclass(frozen=True, slots=True)
class ListenAddress:
    address: Address
    tls: ssl.SSLContext | None
    mode: int
    reuse_port: bool


class Listener:
    def __init__(
        self, listen: ListenAddress, readers: Iterator[Reader], counters: Counters
    ) -> None:
        self._tls = listen.tls
        self._readers = readers
        self._counters = counters
        self._loop = asyncio.get_running_loop()
        self._pause: asyncio.TimerHandle | None = None
        self._warned = False
        self.address = address = listen.address
        try:
            if address.path:
                self._path = Path(address.path).absolute()
                self._socket = _bind_unix(address.path, listen.mode)
                self._inode = self._path.stat().st_ino
            else:
                self._socket = _bind_tcp(address, listen.reuse_port)
                self.address = Address(address.host, self._socket.getsockname()[1])
        except OSError as error:
            reason = error.strerror or str(error)
            raise OSError(error.errno, f"cannot listen on {address}: {reason}") from error
        _sockets.add(self._socket)
        self._socket.setblocking(False)
        self._watch()

    def close(self) -> None:
        if self._pause:
            self._pause.cancel()
        self._loop.remove_reader(self._socket.fileno())
        if self.address.path:
            with contextlib.suppress(OSError):
                if self._path.stat().st_ino == self._inode:
                    self._path.unlink()
        self._socket.close()

    def _watch(self) -> None:
        self._loop.add_reader(self._socket.fileno(), self._accept)

    def _accept(self) -> None:
        for _ in range(_MAX_ACCEPTS_PER_TURN):
            try:
                sock, remote = self._socket.accept()
            except OSError as error:
                if error.errno in _OUT_OF_RESOURCES:
                    self._make_room(error)
                return
            _sockets.add(sock)
            try:
                peer = self._prepare(sock, remote)
            except OSError:  # It has gone again already.
                sock.close()
            else:
                self._counters.accepted_connections += 1
                next(self._readers).adopt(sock, peer, self._tls)

    def _prepare(self, sock: socket.socket, remote: Any) -> Peer:
        sock.setblocking(False)
        if self.address.path:
            uid = peer_credentials(sock).uid if hasattr(socket, "SO_PEERCRED") else None
            return Peer(listener=self.address, uid=uid)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        return Peer(remote[0].removeprefix("::ffff:"), remote[1], self.address)

    def _make_room(self, error: OSError) -> None:
        if not self._warned:
            self._warned = True
            log.warning("%s: %s; closing idle connections (see ulimit -n)", self.address, error)
        next(self._readers).close_idle()
        self._loop.remove_reader(self._socket.fileno())
        self._pause = self._loop.call_later(_ACCEPT_PAUSE, self._watch)


def _bind_tcp(address: Address, reuse_port: bool) -> socket.socket:
    found = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
    # Where a name has both, IPv4 is the one that Java clients try.
    family, _, _, _, local = min(found, key=lambda each: each[0] != socket.AF_INET)
    return socket.create_server(
        local,
        family=family,
        backlog=_BACKLOG,
        reuse_port=reuse_port,
        dualstack_ipv6=address.host == "::",
    )


def _bind_unix(path: str, mode: int) -> socket.socket:
    if _is_stale(path):
        Path(path).unlink(missing_ok=True)
    sock = socket.socket(socket.AF_UNIX)
    try:
        sock.bind(path)
        # Nobody can connect before listen(), so the wider mode that bind() gave lets no one in.
        Path(path).chmod(mode)
        sock.listen(_BACKLOG)
    except OSError:
        sock.close()
        raise
    return sock


def _is_stale(path: str) -> bool:
    """Whether it is a socket file that a dead server left behind."""
    try:
        if not stat.S_ISSOCK(Path(path).lstat().st_mode):
            return False
    except FileNotFoundError:
        return False
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        return probe.connect_ex(path) == errno.ECONNREFUSED
