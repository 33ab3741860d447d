"""The controller link at both ends: TLS, the addresses to give out, and the failsafes."""

import socket
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from ipaddress import ip_address
from pathlib import Path
from typing import TYPE_CHECKING

from ripstop.cli.connection import DEFAULT_ADDRESS, is_local
from ripstop.cli.output import BadInput
from ripstop.cli.this_host import uplink_addresses
from ripstop.daemons.options import DEFAULT_DATA
from ripstop.host.failsafes import Failsafe
from ripstop.host.settings import DataplaneSettings

if TYPE_CHECKING:
    from ripstop import rpc
    from ripstop.controller.controller import Controller
    from ripstop.protocols.target import Target


def with_local_socket(listen: Sequence[str], data: Path) -> list[str]:
    """The first admin has no certificate yet, so there is always a Unix socket. It comes first."""
    own = DEFAULT_ADDRESS if data == DEFAULT_DATA else f"unix:{data / 'controller.sock'}"
    local = list(filter(is_local, listen)) or [own]
    return local + [address for address in listen if not is_local(address)]


async def serve(
    stack: AsyncExitStack, controller: "Controller", listen: Sequence[str], advertise: str | None
) -> list["rpc.Address"]:
    """Until the stack closes. Returns the addresses, with their real ports."""
    from ripstop import rpc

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
        raise BadInput(f"cannot listen on {', '.join(listen)}: {error}") from error
    controller.server = server
    # Long polls would use up any grace, and their callers simply ask again.
    stack.push_async_callback(server.stop_async, grace=0.1)
    public = [address for address in server.addresses if not address.path]
    controller.authority.controllers = (
        advertise.split(",") if advertise else list(dict.fromkeys(map(_reachable, public)))
    )
    if public and sys.platform == "linux":
        from ripstop.kernel.controller_ports import announce

        for port in {address.port for address in public}:
            await stack.enter_async_context(announce("in", port))
    return list(server.addresses)


def _reachable(address: "rpc.Address") -> str:
    if address.host not in ("0.0.0.0", "::"):
        return str(address)
    own = uplink_addresses() if sys.platform == "linux" else []
    served = [each for each in own if address.host == "::" or ":" not in each]
    return str(address._replace(host=served[0] if served else socket.gethostname()))


def with_link(settings: DataplaneSettings, target: "Target") -> DataplaneSettings:
    """Keeps the way to each controller open. A name may move, so its port is open to anywhere."""
    from ripstop import rpc

    remote = [each for each in map(rpc.Address.parse, target.addresses) if each.port]
    link = tuple(Failsafe("tcp", each.port, _as_ip(each.host)) for each in remote)
    return replace(
        settings,
        failsafe_outbound=settings.failsafe_outbound + link,
        controllers=tuple(filter(None, (_as_ip(each.host) for each in remote))),
    )


def _as_ip(host: str) -> str:
    try:
        return str(ip_address(host.partition("%")[0]))
    except ValueError:
        return ""
