"""What can be said of a packet besides its addresses: protocol, ports and interface."""

import re
from dataclasses import dataclass
from enum import StrEnum, auto

from ripstop.host.addresses import Family

TCP, UDP, SCTP, IPIP = 6, 17, 132, 4
ICMP: dict[Family, int] = {4: 1, 6: 58}
PORT_PROTOCOLS = {"tcp": TCP, "udp": UDP, "sctp": SCTP}
FIRST_EPHEMERAL_PORT = 32768
"""Linux gives clients their ports from here up, and other systems from higher still."""

_INTERFACE = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.@=-]{0,14}")


class Side(StrEnum):
    """An end of the packet; for interfaces, the source is the one it arrived on."""

    SOURCE = auto()
    DESTINATION = auto()

    @property
    def other(self) -> "Side":
        return Side.DESTINATION if self is Side.SOURCE else Side.SOURCE


@dataclass(frozen=True, slots=True)
class Icmp:
    """Means something only after a match on the family's ICMP protocol."""

    type: int
    code: int | None = None
    negated: bool = False


def is_interface(name: str) -> bool:
    return bool(_INTERFACE.fullmatch(name))


def check_interface(name: str) -> None:
    if not is_interface(name):
        raise ValueError(
            f"{name!r} is not an interface name: use 1 to 15 letters, digits, '_', '.' and '-'"
        )


def check_ports(first: int, last: int, lowest: int = 1) -> None:
    if not lowest <= first <= last <= 65535:
        ports = first if first == last else f"{first}:{last}"
        raise ValueError(f"{ports} is not a port or a rising range of ports from {lowest} to 65535")


def port_protocol(name: str) -> int:
    if name.lower() not in PORT_PROTOCOLS:
        raise ValueError(f"the protocol {name!r} has no ports: use tcp, udp or sctp")
    return PORT_PROTOCOLS[name.lower()]
