"""The owner of connections."""

import itertools
import os
import threading
import uuid
import weakref
from typing import Self

from ripstop.rpc.client.channel import Channel
from ripstop.rpc.client.dial import ConnectionId, Settings
from ripstop.rpc.transport.frames import MAX_FRAME_SIZE

_clients: "weakref.WeakSet[Client]" = weakref.WeakSet()


class Client:
    """Shares connections among its proxies. One serves the whole process unless you make more.

    :param connect_timeout: for one dial, with its TLS and SASL handshakes.
    :param ping_interval: how long a call waits in silence before the connection sends a ping.
    :param idle_timeout: how long a connection stays open with no calls.
    """

    def __init__(
        self,
        *,
        connect_timeout: float = 10.0,
        ping_interval: float = 60.0,
        idle_timeout: float = 10.0,
        max_request_size: int = MAX_FRAME_SIZE,
        max_response_size: int = MAX_FRAME_SIZE,
    ) -> None:
        self._settings = Settings(
            connect_timeout, ping_interval, idle_timeout, max_request_size, max_response_size
        )
        self._channels: weakref.WeakValueDictionary[ConnectionId, Channel] = (
            weakref.WeakValueDictionary()
        )
        self.call_ids = itertools.count()
        self.closed = False
        self._reset()
        _clients.add(self)

    def acquire(self, target: ConnectionId, user: object) -> Channel:
        with self._lock:
            channel = self._channels.get(target)
            if channel is None:
                channel = self._channels[target] = Channel(target, self.id, self._settings)
            channel.users.add(user)
            return channel

    def release(self, channel: Channel, user: object) -> None:
        with self._lock:
            channel.users.discard(user)
            if not channel.users:
                channel.close()

    def reconnect(self, tls: object) -> None:
        """Later calls with that TLS context use new connections. Those that wait go on."""
        with self._lock:
            for target, channel in self._channels.items():
                if target.tls is tls:
                    channel.retire()

    def close(self) -> None:
        """Closes every connection and ends every proxy. Calls that still wait fail."""
        with self._lock:
            self.closed = True
            for channel in self._channels.values():
                channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _reset(self) -> None:
        # A forked child that kept its parent's id would get its parent's replies from retry caches.
        self.id = uuid.uuid4().bytes
        self._lock = threading.Lock()
        for channel in self._channels.values():
            channel.reset(self.id)


def _after_fork() -> None:
    for client in _clients:
        client._reset()


os.register_at_fork(after_in_child=_after_fork)
DEFAULT_CLIENT = Client()
