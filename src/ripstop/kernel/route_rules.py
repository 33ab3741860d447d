"""Routing rules, as `ip rule` lists them."""

import errno
import socket
import struct
from dataclasses import dataclass

from ripstop.kernel.netlink import codec
from ripstop.kernel.netlink.channel import Channel
from ripstop.kernel.routes import RIPSTOP, RTMSG

RTM_NEWRULE, RTM_DELRULE, RTM_GETRULE = 32, 33, 34
FRA_DST, FRA_SRC, FRA_IIFNAME, FRA_GOTO, FRA_PRIORITY = 1, 2, 3, 4, 6
FRA_FWMARK, FRA_TABLE, FRA_FWMASK, FRA_PROTOCOL = 10, 15, 16, 21
FRA_IP_PROTO, FRA_SPORT_RANGE, FRA_DPORT_RANGE = 22, 23, 24
FR_ACT_TO_TBL, FR_ACT_GOTO, FR_ACT_NOP = 1, 2, 3

_PORT_RANGE = struct.Struct("=HH")
_ANY_ADDRESS: dict[int, str] = {socket.AF_INET: "0.0.0.0", socket.AF_INET6: "::"}


@dataclass(frozen=True, slots=True)
class RouteRule:
    """With neither a table nor a `goto`, it is only a place to go to."""

    source: str
    mark: int = 0
    """One bit, which must be set."""
    table: int = 0
    protocol: int = RIPSTOP
    index: int = 0
    """It belongs to no link."""
    priority: int = 32082
    """By default, shortly before the main table's."""
    goto: int = 0
    destination: str = ""
    interface: str = ""
    """The one that the packet came by; `lo` for the host's own."""
    ip_protocol: int = 0
    source_port: int = 0
    port: int = 0


def _decode(body: bytes) -> RouteRule | None:
    family, destination_length, length, *_ = RTMSG.unpack_from(body)
    found = codec.decode_attributes(body, RTMSG.size)
    protocol = int.from_bytes(found.get(FRA_PROTOCOL, b""))
    if family not in _ANY_ADDRESS or not (FRA_SRC in found or protocol == RIPSTOP):
        return None
    source = codec.decode_ip(found[FRA_SRC]) if length else _ANY_ADDRESS[family]
    to = f"{codec.decode_ip(found[FRA_DST])}/{destination_length}" if FRA_DST in found else ""
    source_port, port = (
        _PORT_RANGE.unpack(found[kind])[0] if kind in found else 0
        for kind in (FRA_SPORT_RANGE, FRA_DPORT_RANGE)
    )
    return RouteRule(
        f"{source}/{length}",
        codec.decode_u32(found.get(FRA_FWMARK)),
        codec.decode_u32(found.get(FRA_TABLE)),
        protocol,
        priority=codec.decode_u32(found.get(FRA_PRIORITY)),
        goto=codec.decode_u32(found.get(FRA_GOTO)),
        destination=to,
        interface=codec.decode_text(found.get(FRA_IIFNAME, b"")),
        ip_protocol=int.from_bytes(found.get(FRA_IP_PROTO, b"")),
        source_port=source_port,
        port=port,
    )


def _encode(rule: RouteRule) -> bytes:
    source, _, length = rule.source.partition("/")
    destination, _, destination_length = rule.destination.partition("/")
    action = FR_ACT_TO_TBL if rule.table else FR_ACT_GOTO if rule.goto else FR_ACT_NOP
    lengths = int(destination_length or 0), int(length)
    # A rule's header is laid out like a route's, with its action in place of the type.
    body = RTMSG.pack(codec.family_of(source), *lengths, 0, 0, 0, 0, action, 0)
    body += codec.u32(FRA_PRIORITY, rule.priority)
    body += codec.attribute(FRA_PROTOCOL, bytes([rule.protocol]))
    if int(length):
        body += codec.ip(FRA_SRC, source)
    if destination:
        body += codec.ip(FRA_DST, destination)
    if rule.interface:
        body += codec.text(FRA_IIFNAME, rule.interface)
    if rule.ip_protocol:
        body += codec.attribute(FRA_IP_PROTO, bytes([rule.ip_protocol]))
    for kind, port in ((FRA_SPORT_RANGE, rule.source_port), (FRA_DPORT_RANGE, rule.port)):
        body += codec.attribute(kind, _PORT_RANGE.pack(port, port)) if port else b""
    numbers = {FRA_FWMARK: rule.mark, FRA_FWMASK: rule.mark}
    numbers |= {FRA_TABLE: rule.table, FRA_GOTO: rule.goto}
    return body + b"".join(codec.u32(kind, value) for kind, value in numbers.items() if value)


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
