"""Where a controller listens, the addresses that it gives out, and its failsafes."""

import socket
import sys
from collections.abc import Iterable, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Literal

from ripstop import rpc
from ripstop.controller.controller import Controller
from ripstop.daemons.defaults import DEFAULT_ADDRESS, DEFAULT_DATA, is_local
from ripstop.daemons.errors import DaemonError


def with_local_socket(listen: Sequence[str], data: Path) -> list[str]:
    """The first admin has no certificate yet, so there is always a Unix socket. It comes first."""
    own = DEFAULT_ADDRESS if data == DEFAULT_DATA else f"unix:{data / 'controller.sock'}"
    local = list(filter(is_local, listen)) or [own]
    return local + [address for address in listen if not is_local(address)]


async def serve(
    stack: AsyncExitStack, controller: Controller, listen: Sequence[str], advertise: str | None
) -> list[rpc.Address]:
    """Until the stack closes. Returns the addresses, with their real ports."""
    tls = None if all(map(is_local, listen)) else await controller.authority.open()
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
    controller.server = server
    # Long polls would use up any grace, and their callers simply ask again.
    stack.push_async_callback(server.stop_async, grace=0.1)
    public = [address for address in server.addresses if not address.path]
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
