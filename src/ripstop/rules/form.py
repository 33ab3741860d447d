"""The neutral rule form: what both nftables and iptables can be told, for one address family.

A rule is some matches, all of which must hold, and one action. Falling off the end of a chain
returns to the last `Jump`; off the end of a hook's chain, it leaves the packet to other firewalls.

A new form needs a case in each of `render.nftables`, `render.nft_syntax` and `render.iptables`,
and a rule in tests/support/every_form.py. Some chains are named by a digest of their `repr`, so
renaming a class or a field here makes an upgraded agent rewrite those chains.
"""

from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any

from ripstop.host.addresses import Cidr
from ripstop.host.packets import ICMP as ICMP
from ripstop.host.packets import IPIP as IPIP
from ripstop.host.packets import PORT_PROTOCOLS as PORT_PROTOCOLS
from ripstop.host.packets import SCTP as SCTP
from ripstop.host.packets import TCP as TCP
from ripstop.host.packets import UDP as UDP
from ripstop.host.packets import Icmp as Icmp
from ripstop.host.packets import Side as Side
from ripstop.host.policies import RateLimit

MAX_METERED_SOURCES = 65_536


class Stage(StrEnum):
    RAW = auto()
    MANGLE = auto()
    NAT = auto()
    FILTER = auto()


class Hook(StrEnum):
    """Where the kernel hands us a packet. The value names the chain that a ruleset has for it."""

    RAW_PREROUTING = "raw-prerouting"
    RAW_OUTPUT = "raw-output"
    MANGLE_PREROUTING = "mangle-prerouting"
    MANGLE_OUTPUT = "mangle-output"  # routes a packet again if its mark has changed
    MANGLE_POSTROUTING = "mangle-postrouting"
    NAT_PREROUTING = "nat-prerouting"
    NAT_INPUT = "nat-input"  # the only one of iptables that comes after IPVS
    NAT_OUTPUT = "nat-output"
    NAT_POSTROUTING = "nat-postrouting"
    INPUT = "filter-input"
    FORWARD = "filter-forward"
    OUTPUT = "filter-output"
    AFTER_IPVS = "mangle-input"  # only on nftables, where it can come that late

    @property
    def stage(self) -> Stage:
        return Stage(self.partition("-")[0])

    @property
    def point(self) -> str:
        return self.partition("-")[2]


class Reason(StrEnum):
    """Why a packet was dropped; each has a counter."""

    POLICY = auto()
    CLOSED = auto()
    SPOOFED = auto()
    INVALID = auto()
    TUNNEL = auto()
    TRANSIT = auto()
    UNPUBLISHED = auto()
    BANNED = auto()
    CLEARTEXT = auto()


class State(StrEnum):
    """What connection tracking says of a packet."""

    KNOWN = auto()  # established or related
    RELATED = auto()
    INVALID = auto()
    REPLY = auto()
    DNAT = auto()
    EXPECTED = auto()  # opened on behalf of another connection, as FTP's data is
    CONFIRMED = auto()  # an earlier packet of it got through


class Key(StrEnum):
    """What a set or dispatch is looked up by, and so what its elements are."""

    ADDRESS = auto()  # packed bytes
    NET = auto()  # Cidr, none overlapping
    PREFIX = auto()  # Cidr, all of one length
    ADDRESS_AND_PORT = auto()  # (address, protocol, port)
    INTERFACE_AND_ADDRESS = auto()  # (name, address)
    INTERFACE = auto()  # name
    MARK = auto()  # the bits under the dispatch's mask
    SWITCH = auto()  # True: one element that every packet matches
    EXPIRING = auto()  # an address, in a set that both banks share and no ruleset holds
    METER = auto()  # likewise, but packets add their source to it
    # The rest need nftables.
    CONNECTION_MARK = auto()  # all of it
    IDENTITY = auto()  # an address, mapped to a number
    FLOW = auto()  # addresses, protocol and one port, mapped to a number by `Remember` alone
    SCRATCH = auto()  # a number
    SCRATCH_AND_PORT = auto()  # (number, protocol, port), mapped to a number
    ADDRESS_RANGE = auto()  # (first, last) as numbers, none overlapping
    PORT_RANGE = auto()  # likewise
    PORT_PREFIX = auto()  # the first port of a block, all of one length


RANGED = frozenset({Key.NET, Key.ADDRESS_RANGE, Key.PORT_RANGE})


@dataclass(frozen=True, slots=True)
class Protocol:
    number: int
    negated: bool = False


@dataclass(frozen=True, slots=True)
class Net:
    side: Side
    cidr: Cidr
    negated: bool = False


@dataclass(frozen=True, slots=True)
class Ports:
    """Follows a `Protocol` that has ports."""

    side: Side
    first: int
    last: int
    negated: bool = False


@dataclass(frozen=True, slots=True)
class InSet:
    name: str
    key: Key
    side: Side = Side.SOURCE
    negated: bool = False
    length: int = field(default=0, repr=False)
    """That of the networks in a set with `Key.PREFIX`."""


@dataclass(frozen=True, slots=True)
class Interface:
    side: Side
    name: str
    is_prefix: bool = False
    negated: bool = False


@dataclass(frozen=True, slots=True)
class Mark:
    value: int
    mask: int
    negated: bool = False


@dataclass(frozen=True, slots=True)
class Connection:
    """A packet without a connection matches neither REPLY, DNAT, EXPECTED nor their negations."""

    state: State
    negated: bool = False


@dataclass(frozen=True, slots=True)
class OriginalDestination:
    """Where the connection's first packet was sent, before any translation."""

    address: bytes
    port: int | None = None


@dataclass(frozen=True, slots=True)
class OriginalNet:
    """Holds the address to which the connection's first packet was sent."""

    cidr: Cidr
    negated: bool = False


@dataclass(frozen=True, slots=True)
class OriginalPorts:
    """Likewise for its port. Follows a `Protocol` that has ports."""

    first: int
    last: int
    negated: bool = False


@dataclass(frozen=True, slots=True)
class ConnectionMark:
    """A packet without a connection matches neither this nor its negation."""

    value: int
    mask: int
    negated: bool = False


@dataclass(frozen=True, slots=True)
class Syn:
    """Follows the `Protocol` TCP."""

    negated: bool = False


@dataclass(frozen=True, slots=True)
class Local:
    """The address is one of this host's."""

    side: Side


@dataclass(frozen=True, slots=True)
class FromIpvs:
    """IPVS has chosen its backend. Only on iptables, and in a kernel that has IPVS."""


@dataclass(frozen=True, slots=True)
class FromSocket:
    """A program on this host sent it. Only on output."""


@dataclass(frozen=True, slots=True)
class NoReversePath:
    """A strict `rp_filter` would drop it. Only before routing."""


@dataclass(frozen=True, slots=True)
class ScratchAbove:
    """The scratch is a 32-bit field of the packet that the optimiser borrows while it is zero."""

    value: int
    negated: bool = False


@dataclass(frozen=True, slots=True)
class ScratchBits:
    value: int
    mask: int


@dataclass(frozen=True, slots=True)
class Rate:
    """Holds for this many packets a second, and for as many at once."""

    per_second: int


@dataclass(frozen=True, slots=True)
class OverRate:
    """Counts the packet against its source. One that finds the meter full is never over.

    On iptables, `AddSource` must come first.
    """

    meter: str
    limit: RateLimit


Match = (
    Protocol
    | Rate
    | OverRate
    | Net
    | Ports
    | Icmp
    | InSet
    | Interface
    | Mark
    | Connection
    | ConnectionMark
    | OriginalDestination
    | OriginalNet
    | OriginalPorts
    | Syn
    | Local
    | FromIpvs
    | FromSocket
    | NoReversePath
    | ScratchAbove
    | ScratchBits
)


@dataclass(frozen=True, slots=True)
class Jump:
    target: str


@dataclass(frozen=True, slots=True)
class Goto:
    target: str


class Statement(StrEnum):
    ACCEPT = auto()  # not on nftables, where it would skip the shield's witness
    RETURN = auto()
    DISCARD = auto()  # a drop that is no verdict, and is not counted
    NOTRACK = auto()
    MASQUERADE = auto()
    COUNT = auto()  # only as a chain's last rule


@dataclass(frozen=True, slots=True)
class Drop:
    reason: Reason


@dataclass(frozen=True, slots=True)
class SetMark:
    value: int
    mask: int


@dataclass(frozen=True, slots=True)
class SetConnectionMark:
    value: int
    mask: int


@dataclass(frozen=True, slots=True)
class Log:
    """To the kernel's log, or to an NFLOG group."""

    prefix: str
    group: int | None = None


@dataclass(frozen=True, slots=True)
class Translate:
    side: Side
    address: bytes
    port: int | None = None


@dataclass(frozen=True, slots=True)
class SetScratch:
    value: int


@dataclass(frozen=True, slots=True)
class LoadScratch:
    """The packet's number in a set that maps to numbers; if it has none, nothing changes."""

    name: str
    key: Key
    side: Side


@dataclass(frozen=True, slots=True)
class Remember:
    """Adds the scratch to a flow set, for a while. Any change to the ruleset empties those."""

    name: str
    side: Side


@dataclass(frozen=True, slots=True)
class AddSource:
    meter: str
    seconds: int


@dataclass(frozen=True, slots=True)
class Reject:
    """Only at the filter stage. A reset follows the `Protocol` TCP."""

    with_reset: bool = False


Action = (
    Jump
    | Goto
    | Statement
    | Drop
    | Reject
    | AddSource
    | SetMark
    | SetConnectionMark
    | Log
    | Translate
    | SetScratch
    | LoadScratch
    | Remember
)


@dataclass(frozen=True, slots=True)
class Rule:
    matches: tuple[Match, ...]
    action: Action
    note: str = ""


def rule(*parts: Any, note: str = "") -> Rule:
    """Matches, then the action."""
    return Rule(parts[:-1], parts[-1], note)


@dataclass(frozen=True, slots=True)
class Chain:
    stage: Stage
    rules: tuple[Rule, ...]
    hook: Hook | None = None
    """Set if the kernel itself calls this chain."""


@dataclass(slots=True)
class Set:
    key: Key
    elements: dict[Any, Any] = field(default_factory=dict)
    """Each with the value None, except in a set that maps to numbers."""
    size: int = 0
    """The most that it will ever hold, if that is known: nftables then has a quicker hash."""


@dataclass(slots=True)
class Dispatch:
    """Called like a chain: goes to the chain that a lookup names, or else does `otherwise`."""

    stage: Stage
    key: Key
    side: Side
    otherwise: Action
    elements: dict[Any, Any] = field(default_factory=dict)
    mask: int = 0
    """That of a mark, or the length of a prefix."""
    size: int = 0


Item = Chain | Set | Dispatch
