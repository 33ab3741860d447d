"""Routing rules, as `ip rule` lists them, that send marked packets of a network to a table."""

import errno
import socket
from dataclasses import dataclass

from ripstop.kernel.netlink import codec
from ripstop.kernel.netlink.channel import Channel
from ripstop.kernel.routes import RIPSTOP, RTMSG

RTM_NEWRULE, RTM_DELRULE, RTM_GETRULE = 32, 33, 34
FRA_SRC, FRA_PRIORITY, FRA_FWMARK, FRA_TABLE, FRA_FWMASK, FRA_PROTOCOL = 2, 6, 10, 15, 16, 21
FR_ACT_TO_TBL = 1

_PRIORITY = 32082
"""Shortly before the main table's."""


@dataclass(frozen=True, slots=True)
class RouteRule:
    source: str
    mark: int
    """One bit, which must be set."""
    table: int
    protocol: int = RIPSTOP
    index: int = 0
    """It belongs to no link."""


def _decode(body: bytes) -> RouteRule | None:
    family, _, length, *_ = RTMSG.unpack_from(body)
    found = codec.decode_attributes(body, RTMSG.size)
    if family not in (socket.AF_INET, socket.AF_INET6) or FRA_SRC not in found:
        return None
    mark, table = (codec.decode_u32(found.get(kind)) for kind in (FRA_FWMARK, FRA_TABLE))
    protocol = int.from_bytes(found.get(FRA_PROTOCOL, b""))
    return RouteRule(f"{codec.decode_ip(found[FRA_SRC])}/{length}", mark, table, protocol)


def _encode(rule: RouteRule) -> bytes:
    network, _, length = rule.source.partition("/")
    return b"".join(
        (
            # A rule's header is laid out like a route's, with its action in place of the type.
            RTMSG.pack(codec.family_of(network), 0, int(length), 0, 0, 0, 0, FR_ACT_TO_TBL, 0),
            codec.ip(FRA_SRC, network),
            codec.u32(FRA_PRIORITY, _PRIORITY),
            codec.u32(FRA_FWMARK, rule.mark),
            codec.u32(FRA_FWMASK, rule.mark),
            codec.u32(FRA_TABLE, rule.table),
            codec.attribute(FRA_PROTOCOL, bytes([rule.protocol])),
        )
    )


class RouteRules:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def all(self) -> list[RouteRule]:
        answers = self._channel.dump(RTM_GETRULE, bytes(RTMSG.size))
        return [rule for answer in answers if (rule := _decode(answer.body))]

    def replace(self, rule: RouteRule) -> None:
        self._request(RTM_NEWRULE, rule, errno.EEXIST, codec.NLM_F_CREATE | codec.NLM_F_EXCL)

    def delete(self, rule: RouteRule) -> None:
        self._request(RTM_DELRULE, rule, errno.ENOENT)

    def _request(self, kind: int, rule: RouteRule, done_already: int, flags: int = 0) -> None:
        try:
            self._channel.request(kind, _encode(rule), flags)
        except OSError as error:
            if error.errno != done_already:
                raise
