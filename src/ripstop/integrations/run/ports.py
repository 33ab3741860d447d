"""Ports as `ripstop run` is given them, read into a WorkloadSpec's JSON form."""

import re
import socket
from ipaddress import ip_address
from typing import Any

from ripstop.kernel.listeners import Socket, listening

_TAIL = r"(?P<port>[0-9]{1,5})(/(?P<protocol>tcp|udp|sctp))?"
_PUBLISHED = re.compile(
    rf"(((?P<ip>[0-9.]+|\[[0-9a-f:.]+\]):)?(?P<host>[0-9]{{1,5}}):)?{_TAIL}", re.I
)
_NAMED = re.compile(rf"(?P<name>[a-z0-9_.-]+)={_TAIL}", re.I)


def published_port(text: str) -> dict[str, Any]:
    if not (found := _PUBLISHED.fullmatch(text)):
        raise ValueError(f"{text!r} is not [[IP:]HOSTPORT:]PORT[/udp]; write it like 8080:80")
    return {
        **_port(found),
        "host_port": _number(found["host"] or found["port"]),
        "host_address": str(ip_address(found["ip"].strip("[]"))) if found["ip"] else "",
    }


def socket_on(published: dict[str, Any]) -> Socket | None:
    """One of the host's own, whose clients the port would take. Raises OSError."""
    protocol = {"tcp": socket.IPPROTO_TCP, "udp": socket.IPPROTO_UDP}.get(published["protocol"])
    wanted = ip_address(published["host_address"]) if published["host_address"] else None

    def clashes(held: Socket) -> bool:
        if held.address.is_loopback:
            return held.address == wanted
        if wanted is None or held.is_dual_stack:
            return True
        is_wide = wanted.is_unspecified or held.address.is_unspecified
        return held.address.version == wanted.version if is_wide else held.address == wanted

    sockets = listening(protocol) if protocol else []
    return next((s for s in sockets if s.port == published["host_port"] and clashes(s)), None)


def named_port(text: str) -> dict[str, Any]:
    if not (found := _NAMED.fullmatch(text)):
        raise ValueError(f"{text!r} is not NAME=PORT[/udp]; write it like http=80")
    return {**_port(found), "name": found["name"]}


def _port(found: re.Match[str]) -> dict[str, Any]:
    return {"protocol": (found["protocol"] or "tcp").lower(), "port": _number(found["port"])}


def _number(text: str) -> int:
    if not 0 < int(text) < 65536:
        raise ValueError(f"the port {text} is not between 1 and 65535")
    return int(text)
