"""Another firewall's filter rules, and what they do with the first packet of a connection."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from ipaddress import IPv4Address, IPv6Address, ip_network
from typing import Literal, NamedTuple

Hook = Literal["input", "forward", "output"]
Address = IPv4Address | IPv6Address
Action = Literal["accept", "drop", "return", "jump", "goto"]

CLIENT_PORT = 49152


class Packet(NamedTuple):
    """An address that is None may be any."""

    family: int
    hook: Hook
    protocol: str
    port: int
    in_interface: str = ""
    out_interface: str = ""
    source: Address | None = None
    destination: Address | None = None
    is_translated: bool = False
    is_workloads: bool = False


Match = Callable[[Packet], bool | None]
"""None if that depends on something that is not known."""


def unknown(_: Packet) -> None:
    return None


def negated(match: Match) -> Match:
    return lambda packet: None if (found := match(packet)) is None else not found


def is_in(address: Address | None, network: str) -> bool | None:
    try:
        parsed = ip_network(network, strict=False)
    except ValueError:  # A mask with holes.
        return None
    return (address in parsed) if address else None if parsed.prefixlen else True


def is_named(interface: str, pattern: str, wildcard: str) -> bool:
    if pattern.endswith(wildcard):
        return interface.startswith(pattern[:-1])
    return interface == pattern


@dataclass(frozen=True, eq=False)
class Rule:
    matches: tuple[Match, ...]
    action: Action
    target: str = ""
    names_port: bool = False


ACCEPT, RETURN = Rule((), "accept"), Rule((), "return")
DROP_BY_POLICY = Rule((), "drop")


class BaseChain(NamedTuple):
    name: str
    hook: str
    drops_the_rest: bool


class Fate(Enum):
    PASSES = auto()
    DEPENDS = auto()
    """It passes only if it meets a condition that is not known, such as the right source."""
    DROPPED = auto()


@dataclass
class Table:
    family: str
    """`ip`, `ip6` or `inet`."""
    name: str
    program: str = ""
    """The iptables command that manages it, if one does."""
    base_chains: list[BaseChain] = field(default_factory=list)
    chains: dict[str, list[Rule]] = field(default_factory=dict)

    def __str__(self) -> str:
        return self.program or f"table {self.family} {self.name}"

    def sees(self, chain: BaseChain, packet: Packet) -> bool:
        family = "ip" if packet.family == 4 else "ip6"
        return chain.hook == packet.hook and self.family in (family, "inet")

    def fate(self, chain: BaseChain, packet: Packet) -> tuple[Fate, Rule]:
        """With the rule that decides if the packet meets none of the unknown conditions."""

        def ends(tries_unknown: bool) -> list[Rule]:
            policy = DROP_BY_POLICY if chain.drops_the_rest else ACCEPT
            found = _Walk(self.chains, packet, tries_unknown).ends(chain.name)
            return [policy if rule is RETURN else rule for rule in found]

        [usual] = ends(tries_unknown=False)
        if usual.action == "accept":
            return Fate.PASSES, usual
        may_pass = any(rule.action == "accept" for rule in ends(tries_unknown=True))
        return Fate.DEPENDS if may_pass else Fate.DROPPED, usual


class _Walk:
    def __init__(self, chains: dict[str, list[Rule]], packet: Packet, tries_unknown: bool) -> None:
        self._chains = chains
        self._packet = packet
        self._tries_unknown = tries_unknown
        self._known: dict[str, set[Rule]] = {}

    def ends(self, chain: str) -> set[Rule]:
        """The rules that may accept or drop it, and `RETURN` if it may leave the chain."""
        if chain not in self._known:
            self._known[chain] = self._walk(chain)
        return self._known[chain]

    def _walk(self, chain: str) -> set[Rule]:
        found: set[Rule] = set()
        for rule in self._chains.get(chain, ()):
            results = {match(self._packet) for match in rule.matches}
            if False in results or (None in results and not self._tries_unknown):
                continue
            if rule.action in ("jump", "goto"):
                ends = self.ends(rule.target)
            else:
                ends = {RETURN if rule.action == "return" else rule}
            goes_on = rule.action == "jump" and RETURN in ends
            found |= ends - {RETURN} if goes_on else ends
            if None not in results and not goes_on:
                return found
        return found | {RETURN}
