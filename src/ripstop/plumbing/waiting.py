"""Waits that asyncio lacks."""

import asyncio
import socket
from contextlib import suppress


async def wait_at_most(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


async def readable(fd: int) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(fd, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(fd)


async def accept(listener: socket.socket) -> socket.socket:
    """Both sockets are non-blocking.

    Cancelled just as a peer connects, `loop.sock_accept` drops that peer and logs a trace.
    """
    while True:
        try:
            connection, _ = listener.accept()
        except BlockingIOError:
            await readable(listener.fileno())
        else:
            connection.setblocking(False)
            return connection
