"""The resolver's listening sockets, and how they pass from one run of the agent to the next.

A resolver outlives its agent for a while, and goes on answering. The next agent calls it on an
abstract Unix socket, which belongs to the network namespace, and is sent the sockets. They are
never closed in between, so no question is lost.
"""

import asyncio
import errno
import os
import socket
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from ripstop.plumbing.sockets import peer_credentials
from ripstop.plumbing.waiting import accept
from ripstop.rules.dns import LISTENER, LISTENER_PORT

MAX_SECONDS_ALONE = 30.0
_HANDOVER = "\0ripstop-resolver"
_PATIENCE_SECONDS = 2.0
_MAX_SOCKETS = 5


def open_listeners() -> list[socket.socket]:
    with ExitStack() as on_failure:
        opened = []
        for family in (socket.AF_INET, socket.AF_INET6):
            try:
                for kind in (socket.SOCK_DGRAM, socket.SOCK_STREAM):
                    opened.append(on_failure.enter_context(socket.socket(family, kind)))
                    _bind(opened[-1])
            except OSError as error:
                if error.errno != errno.EAFNOSUPPORT:
                    raise
        handover = socket.socket(socket.AF_UNIX)
        try:
            handover.bind(_HANDOVER)
            handover.listen()
            opened.append(handover)
        except OSError:  # Any user can take such a name. Then there is no handover.
            handover.close()
        on_failure.pop_all()
    return opened


def _bind(opened: socket.socket) -> None:
    if opened.type == socket.SOCK_STREAM:
        opened.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    if opened.family == socket.AF_INET6:
        opened.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
        opened.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_RECVPKTINFO, 1)
    # Each workload's link has the IPv6 address, and a socket can be bound to only one link.
    opened.bind((LISTENER[4] if opened.family == socket.AF_INET else "::", LISTENER_PORT))
    if opened.type == socket.SOCK_STREAM:
        opened.listen()


def take_over() -> tuple[socket.socket, list[socket.socket]] | None:
    """A connection to the resolver that an earlier agent left, and its sockets.

    That resolver ends when the connection does.
    """
    connected = socket.socket(socket.AF_UNIX)
    connected.settimeout(_PATIENCE_SECONDS)
    with suppress(OSError):
        connected.connect(_HANDOVER)
        if peer_credentials(connected).uid == os.geteuid():
            descriptors = socket.recv_fds(connected, 1, _MAX_SOCKETS)[1]
            for each in descriptors:
                os.set_inheritable(each, False)
            if descriptors:
                return connected, [socket.socket(fileno=each) for each in descriptors]
    connected.close()
    return None


def end_leftover_resolver() -> None:
    if found := take_over():
        for each in (found[0], *found[1]):
            each.close()


async def hand_over(
    handover: socket.socket, sockets: Sequence[socket.socket], agent_uid: int
) -> socket.socket:
    """Waits for the next agent. Raises OSError, also when none comes in time."""
    handover.setblocking(False)
    async with asyncio.timeout(MAX_SECONDS_ALONE):
        while True:
            connected = await accept(handover)
            if peer_credentials(connected).uid == agent_uid:
                socket.send_fds(connected, [b"\n"], [each.fileno() for each in sockets])
                return connected
            connected.close()
