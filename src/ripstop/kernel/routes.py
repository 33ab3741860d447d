"""Routes in the main table, and in our own."""

import errno
import socket
import struct
from dataclasses import dataclass

from ripstop.kernel.netlink import codec
from ripstop.kernel.netlink.channel import Channel

RTM_NEWROUTE, RTM_DELROUTE, RTM_GETROUTE = 24, 25, 26

RTPROT_STATIC = 4
RIPSTOP = 82
"""The protocol number that marks a route or a neighbour as the agent's."""

RTMSG = struct.Struct("=BBBBBBBBI")
RTA_DST, RTA_OIF, RTA_GATEWAY, RTA_PRIORITY, RTA_PREFSRC, RTA_TABLE = 1, 4, 5, 6, 7, 15
RT_TABLE_MAIN = 254
RTN_UNICAST, RTN_BLACKHOLE, RTN_THROW = 1, 6, 9
RT_SCOPE_UNIVERSE, RT_SCOPE_LINK, RT_SCOPE_NOWHERE = 0, 253, 255
RTNH_F_ONLINK, RTM_F_CLONED = 0x4, 0x200
_ANY_ADDRESS = {socket.AF_INET: "0.0.0.0", socket.AF_INET6: "::"}


@dataclass(frozen=True, slots=True)
class Route:
    destination: str
    """A network with its prefix length, such as `10.0.0.7/32`."""
    index: int = 0
    gateway: str = ""
    onlink: bool = False
    metric: int = 0
    protocol: int = RTPROT_STATIC
    blackhole: bool = False
    table: int = RT_TABLE_MAIN
    source: str = ""
    """For what the host itself sends."""
    throw: bool = False
    """The lookup goes on with the next routing rule."""


def decode_route(body: bytes) -> Route | None:
    """None for anything but our IP routes, and the main table's unicast and blackhole ones."""
    family, length, _, _, table, protocol, _, kind, flags = RTMSG.unpack_from(body)
    if family not in _ANY_ADDRESS or flags & RTM_F_CLONED:
        return None
    kinds = (RTN_UNICAST, RTN_BLACKHOLE, *[RTN_THROW] * (protocol == RIPSTOP))
    if kind not in kinds or (table != RT_TABLE_MAIN and protocol != RIPSTOP):
        return None
    found = codec.decode_attributes(body, RTMSG.size)
    network = codec.decode_ip(found[RTA_DST]) if length else _ANY_ADDRESS[family]
    return Route(
        destination=f"{network}/{length}",
        index=codec.decode_u32(found.get(RTA_OIF)) if kind == RTN_UNICAST else 0,
        gateway=codec.decode_ip(found[RTA_GATEWAY]) if RTA_GATEWAY in found else "",
        onlink=bool(flags & RTNH_F_ONLINK),
        metric=codec.decode_u32(found.get(RTA_PRIORITY)),
        protocol=protocol,
        blackhole=kind == RTN_BLACKHOLE,
        table=codec.decode_u32(found.get(RTA_TABLE)) or table,
        source=codec.decode_ip(found[RTA_PREFSRC]) if RTA_PREFSRC in found else "",
        throw=kind == RTN_THROW,
    )


def _encode(route: Route, scope: int) -> bytes:
    network, _, length = route.destination.partition("/")
    family = codec.family_of(network)
    flags = RTNH_F_ONLINK if route.onlink else 0
    kind = RTN_BLACKHOLE if route.blackhole else RTN_THROW if route.throw else RTN_UNICAST
    body = RTMSG.pack(family, int(length), 0, 0, 0, route.protocol, scope, kind, flags)
    body += codec.ip(RTA_DST, network) + codec.u32(RTA_TABLE, route.table)
    if route.index:
        body += codec.u32(RTA_OIF, route.index)
    if route.gateway:
        body += codec.ip(RTA_GATEWAY, route.gateway)
    if route.source:
        body += codec.ip(RTA_PREFSRC, route.source)
    if route.metric:
        body += codec.u32(RTA_PRIORITY, route.metric)
    return body


class Routes:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def all(self) -> list[Route]:
        answers = self._channel.dump(RTM_GETROUTE, bytes(RTMSG.size))
        return [route for answer in answers if (route := decode_route(answer.body))]

    def replace(self, route: Route) -> None:
        """Add the route, in place of any with the same destination and metric."""
        body = _encode(
            route, RT_SCOPE_LINK if route.index and not route.gateway else RT_SCOPE_UNIVERSE
        )
        self._channel.request(RTM_NEWROUTE, body, codec.NLM_F_CREATE | codec.NLM_F_REPLACE)

    def delete(self, route: Route) -> None:
        """Only a route of the same protocol goes. One that is gone already is no error."""
        try:
            self._channel.request(RTM_DELROUTE, _encode(route, RT_SCOPE_NOWHERE))
        except OSError as error:
            if error.errno not in (errno.ESRCH, errno.ENODEV):
                raise
