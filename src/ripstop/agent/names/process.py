"""Holds the resolver's sockets, and starts it when the first question comes."""

import errno
import logging
import select
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from ripstop.agent.names.channel import Channel
from ripstop.kernel.nflog import open_log
from ripstop.rules.dns import LISTENER, LISTENER_PORT, LOG_GROUP

log = logging.getLogger(__name__)

_RESTART_SECONDS = 1.0
_MAX_BACKLOG = 64 << 20


def _listener(family: int, kind: int) -> socket.socket:
    with ExitStack() as on_failure:
        opened = on_failure.enter_context(socket.socket(family, kind))
        if kind == socket.SOCK_STREAM:
            opened.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if family == socket.AF_INET6:
            opened.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
            opened.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_RECVPKTINFO, 1)
        # Each workload's link has the IPv6 address, and a socket can be bound to only one link.
        opened.bind((LISTENER[4] if family == socket.AF_INET else "::", LISTENER_PORT))
        if kind == socket.SOCK_STREAM:
            opened.listen()
        on_failure.pop_all()
    return opened


def _listeners() -> list[socket.socket]:
    opened: list[socket.socket] = []
    for family in (socket.AF_INET, socket.AF_INET6):
        try:
            opened += (_listener(family, k) for k in (socket.SOCK_DGRAM, socket.SOCK_STREAM))
        except OSError as error:
            if error.errno != errno.EAFNOSUPPORT:
                for each in opened:
                    each.close()
                raise
    return opened


class ResolverProcess:
    """Call `serve` whenever `fileno` is readable, and `revive` now and then."""

    def __init__(
        self, on_start: Callable[[], None], on_request: Callable[[list[Any]], bool]
    ) -> None:
        self._on_start = on_start
        self._on_request = on_request
        self._events = select.epoll()
        self._sockets: dict[str, list[socket.socket]] = {}
        self._process: subprocess.Popen[bytes] | None = None
        self._channel: Channel | None = None
        self._is_waiting = False
        self._next_start = 0.0

    def fileno(self) -> int:
        return self._events.fileno()

    @property
    def is_running(self) -> bool:
        return self._channel is not None

    @property
    def is_ready(self) -> bool:
        """False during the pause after a failure."""
        return self.is_running or self._is_waiting

    def listen(self) -> None:
        self._open(f"port {LISTENER_PORT}", _listeners)

    def tap(self) -> None:
        self._open(f"the NFLOG group {LOG_GROUP}", lambda: [open_log(LOG_GROUP)])

    def _open(self, what: str, make: Callable[[], list[socket.socket]]) -> None:
        if what in self._sockets:
            return
        try:
            opened = make()
        except OSError as error:
            raise OSError(f"the resolver cannot have {what}: {error.strerror}") from error
        # A running resolver cannot be given more sockets. The next question starts another.
        self._stop()
        self._sockets[what] = opened
        self._await_questions(True)

    def send(self, *message: object) -> None:
        """Only a running resolver is told; a new one hears everything from `on_start`."""
        if self._channel:
            self._channel.send(*message)
            self._flush(self._channel)

    def serve(self) -> None:
        try:
            if self._channel:
                channel = self._channel
                for request in channel.receive():
                    channel.send("opened", self._on_request(request))
                self._flush(channel)
            elif self._events.poll(0):
                self._start()
        except (OSError, ValueError, TypeError) as error:
            log.error("the resolver failed, and will be started again: %s", error)
            self._stop()
            self.revive()

    def revive(self) -> None:
        if self._sockets and not self._channel and time.monotonic() >= self._next_start:
            self._await_questions(True)

    def _flush(self, channel: Channel) -> None:
        self._events.modify(
            channel.socket, select.EPOLLIN | select.EPOLLOUT * (not channel.flush())
        )
        if channel.backlog > _MAX_BACKLOG:
            log.error("the resolver does not listen, and will be started again")
            self._stop()

    def _start(self) -> None:
        self._await_questions(False)
        self._next_start = time.monotonic() + _RESTART_SECONDS
        ours, theirs = socket.socketpair()
        self._channel = Channel(ours)
        self._events.register(ours, select.EPOLLIN)
        with theirs:
            descriptors = [theirs.fileno(), *(each.fileno() for each in self._all_sockets())]
            command = [sys.executable, "-P", "-m", f"{__package__}.resolver"]
            self._process = subprocess.Popen(
                [*command, *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                start_new_session=True,
            )
        self._on_start()

    def _all_sockets(self) -> list[socket.socket]:
        return [each for opened in self._sockets.values() for each in opened]

    def _await_questions(self, is_waiting: bool) -> None:
        if is_waiting != self._is_waiting:
            self._is_waiting = is_waiting
            for each in self._all_sockets():
                if is_waiting:
                    self._events.register(each, select.EPOLLIN)
                else:
                    self._events.unregister(each)

    def _stop(self) -> None:
        self._await_questions(False)
        if self._channel:
            self._events.unregister(self._channel.socket)
            self._channel.socket.close()
        if self._process:
            try:
                self._process.kill()
            except PermissionError:  # It is another user by now, and ends when its channel does.
                log.debug("cannot signal the resolver")
            else:
                self._process.wait()
        self._channel = self._process = None

    def close(self) -> None:
        self._stop()
        for each in self._all_sockets():
            each.close()
        self._events.close()
