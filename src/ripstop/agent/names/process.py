"""Holds the resolver's sockets, and starts it when the first question comes.

After a restart the earlier agent's resolver still runs. It is told all that ours is, and is retired
once ours is ready.
"""

import logging
import select
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from ripstop.agent.names.channel import Channel
from ripstop.agent.names.sockets import open_listeners, take_over
from ripstop.kernel.nflog import open_log
from ripstop.rules.dns import LISTENER_PORT

log = logging.getLogger(__name__)

_RESTART_SECONDS = 1.0
_MAX_BACKLOG = 64 << 20
_PORT = f"port {LISTENER_PORT}"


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
        self._predecessor: Channel | None = None
        self._is_waiting = False
        self._next_start = 0.0

    def fileno(self) -> int:
        return self._events.fileno()

    @property
    def is_running(self) -> bool:
        return bool(self._channel or self._predecessor)

    @property
    def is_ready(self) -> bool:
        """False during the pause after a failure."""
        return bool(self._channel) or self._is_waiting

    def listen(self) -> None:
        self._open(_PORT, self._listeners)

    def _listeners(self) -> list[socket.socket]:
        if not (found := take_over()):
            return open_listeners()
        self._predecessor = Channel(found[0])
        self._events.register(found[0], select.EPOLLIN)
        self._on_start()
        return found[1]

    def tap(self, group: int) -> None:
        self._open(f"the NFLOG group {group}", lambda: [open_log(group)])

    def start_early(self) -> None:
        """Without waiting for a question."""
        if self._is_waiting:
            try:
                self._start()
            except OSError:
                self._stop()
                raise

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
        for channel in filter(None, (self._channel, self._predecessor)):
            channel.send(*message)
            self._flush(channel)

    def serve(self) -> None:
        try:
            if self._channel:
                self._answer(self._channel)
            elif self._is_waiting and self._events.poll(0):
                self._start()
        except (OSError, ValueError, TypeError) as error:
            log.error("the resolver failed, and will be started again: %s", error)
            self._stop()
            self.revive()
        try:
            if self._predecessor:
                self._answer(self._predecessor)
        except (OSError, ValueError, TypeError):
            self._drop_predecessor()

    def _answer(self, channel: Channel) -> None:
        for request in channel.receive():
            if request != ["ready"]:
                channel.send("opened", self._on_request(request))
            elif self._predecessor and channel is self._channel:
                self._predecessor.send("retire")
        self._flush(channel)

    def revive(self) -> None:
        if self._sockets and not self._channel and time.monotonic() >= self._next_start:
            self._await_questions(True)

    def _flush(self, channel: Channel) -> None:
        self._events.modify(
            channel.socket, select.EPOLLIN | select.EPOLLOUT * (not channel.flush())
        )
        if channel.backlog <= _MAX_BACKLOG:
            return
        if channel is self._predecessor:
            self._drop_predecessor()
        else:
            log.error("the resolver does not listen, and will be started again")
            self._stop()

    def _drop_predecessor(self) -> None:
        if self._predecessor:
            self._events.unregister(self._predecessor.socket)
            self._predecessor.socket.close()
            self._predecessor = None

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
                if each.family == socket.AF_UNIX:
                    continue
                if is_waiting:
                    self._events.register(each, select.EPOLLIN)
                else:
                    self._events.unregister(each)

    def _stop(self) -> None:
        self._await_questions(False)
        if self._channel:
            self._channel.send("retire")
            self._channel.flush()
            self._events.unregister(self._channel.socket)
            self._channel.socket.close()
        if self._process:
            try:
                self._process.kill()
            except PermissionError:  # It is another user by now, and ends as it was told to.
                log.debug("cannot signal the resolver")
            else:
                self._process.wait()
        self._channel = self._process = None

    def close(self) -> None:
        """A resolver that workloads ask is left running, for the next agent to take over."""
        if self._channel and self._process and _PORT in self._sockets:
            self._channel.socket.close()
            threading.Thread(target=self._process.wait, daemon=True).start()
        else:
            self._stop()
        self._drop_predecessor()
        for each in self._all_sockets():
            each.close()
        self._events.close()
