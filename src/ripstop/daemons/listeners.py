"""Where a controller listens, the addresses that it gives out, and its failsafes."""

import asyncio
import errno
import logging
import socket
import ssl
import sys
from collections.abc import Iterable, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Literal

from ripstop import rpc
from ripstop.controller.controller import Controller
from ripstop.daemons.defaults import DEFAULT_ADDRESS, DEFAULT_DATA, is_local
from ripstop.daemons.errors import DaemonError

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.5


def with_local_socket(listen: Sequence[str], data: Path) -> list[str]:
    """The first admin has no certificate yet, so there is always a Unix socket. It comes first."""
    own = DEFAULT_ADDRESS if data == DEFAULT_DATA else f"unix:{data / 'controller.sock'}"
    local = list(filter(is_local, listen)) or [own]
    return local + [address for address in listen if not is_local(address)]


def is_absent(text: str) -> bool:
    """Whether the host lacks that address now, or cannot resolve it."""
    address = rpc.Address.parse(text)
    if address.path:
        return False
    try:
        found = socket.getaddrinfo(address.host, 0, type=socket.SOCK_STREAM)
        family, *_, local = min(found, key=lambda each: each[0] != socket.AF_INET)
        with socket.socket(family) as probe:
            probe.bind(local)
    except OSError as error:
        return isinstance(error, socket.gaierror) or error.errno == errno.EADDRNOTAVAIL
    return False


async def serve_when_present(controller: Controller, address: str) -> None:
    log.warning("this host has no address %s yet; waiting for it", address)
    while await asyncio.to_thread(is_absent, address):
        await asyncio.sleep(_LOOK_SECONDS)
    async with AsyncExitStack() as stack:
        await _start(stack, controller, [address], await controller.authority.open())
        log.info("listening on %s", address)
        await asyncio.Event().wait()


async def _start(
    stack: AsyncExitStack, controller: Controller, listen: Sequence[str], tls: ssl.SSLContext | None
) -> rpc.Server:
    builder = rpc.ServerBuilder()
    controller.add_to(builder)
    try:
        for address in map(rpc.Address.parse, listen):
            if address.path:
                Path(address.path).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            builder.listen(address, tls=None if address.path else tls)
        server = builder.build()
        await server.start_async()
    except OSError as error:
        raise DaemonError(f"cannot listen on {', '.join(listen)}: {error}") from error
    # Long polls would use up any grace, and their callers simply ask again.
    stack.push_async_callback(server.stop_async, grace=0.1)
    return server


async def serve(
    stack: AsyncExitStack,
    controller: Controller,
    listen: Sequence[str],
    advertise: str | None,
    late: Sequence[str] = (),
) -> list[rpc.Address]:
    """Until the stack closes, except on those that are `late`. Returns the addresses in use."""
    tls = None if all(map(is_local, listen)) else await controller.authority.open()
    present = [address for address in listen if address not in late]
    server = controller.server = await _start(stack, controller, present, tls)
    public = [address for address in server.addresses if not address.path]
    public += map(rpc.Address.parse, late)
    controller.authority.controllers = (
        advertise.split(",") if advertise else list(dict.fromkeys(map(_reachable, public)))
    )
    await keep_open(stack, "in", {address.port for address in public})
    return list(server.addresses)


def _reachable(address: rpc.Address) -> str:
    if address.host not in ("0.0.0.0", "::"):
        return str(address)
    own = []
    if sys.platform == "linux":
        from ripstop.daemons.host_addresses import uplink_addresses

        own = uplink_addresses()
    served = [each for each in own if address.host == "::" or ":" not in each]
    return str(address._replace(host=served[0] if served else socket.gethostname()))


async def keep_open(
    stack: AsyncExitStack, direction: Literal["in", "out"], ports: Iterable[int]
) -> None:
    """Has an agent on this host treat the ports as failsafes, until the stack closes."""
    if sys.platform == "linux":
        from ripstop.kernel.controller_ports import announce

        for port in ports:
            await stack.enter_async_context(announce(direction, port))
