"""Drops both directions of the connections that a banned address has opened.

There is a hash set for each prefix length, and not one set of ranges: the kernel's cost of
changing one of those grows with its size. Only packets that have not been judged try them all.
"""

from collections.abc import Iterator

from ripstop.host.addresses import Cidr, family_of
from ripstop.host.bans import BanEdits
from ripstop.host.ip_sets import MemberType
from ripstop.host.packets import port_protocol
from ripstop.host.state import DesiredState
from ripstop.messages.names import INTERNAL_ADDRESSES
from ripstop.rules.compiler.connections import Connections
from ripstop.rules.compiler.endpoint_chains import NEIGHBOUR_DISCOVERY
from ripstop.rules.compiler.nat import in_cluster
from ripstop.rules.compiler.outcomes import Outcomes
from ripstop.rules.form import (
    ICMP,
    Chain,
    Connection,
    Icmp,
    InSet,
    Interface,
    Jump,
    Key,
    Local,
    Net,
    Ports,
    Protocol,
    Reason,
    Rule,
    Set,
    Side,
    Stage,
    State,
    Statement,
    rule,
)
from ripstop.rules.ruleset import ABSENT, Ruleset

_SPARE = Statement.RETURN


def _set_name(length: int) -> str:
    return f"banned-{length}"


def note_edits(ruleset: Ruleset, edits: BanEdits) -> bool:
    """Of the sets, which the ruleset shares with the desired state. True if it has any."""
    ours = {length: nets for (family, length), nets in edits.items() if family == ruleset.family}
    for length, nets in ours.items():
        if _set_name(length) in ruleset:
            earlier = {net: ABSENT if is_banned else None for net, is_banned in nets.items()}
            ruleset.edited(_set_name(length), earlier)
    return bool(ours)


class BanRules:
    """There are none in a family in which nothing is banned."""

    def __init__(self, ruleset: Ruleset, desired: DesiredState, connections: Connections) -> None:
        self._ruleset = ruleset
        self._desired = desired
        self._connections = connections
        parts = desired.bans.parts.items()
        self._sets = {length: nets for (family, length), nets in parts if family == ruleset.family}

    def requests(self) -> Iterator[Rule]:
        """Before DNAT, and whatever untracked policy has allowed."""
        if self._sets:
            replies = (rule(*reply, _SPARE) for reply in self._connections.ways_to_reply())
            yield rule(Jump(self._chain("bans-in", Side.SOURCE, *replies)))

    def replies(self) -> Iterator[Rule]:
        if self._sets:
            chain = self._chain("bans-out", Side.DESTINATION)
            yield from (rule(*reply, Jump(chain)) for reply in self._connections.ways_to_reply())

    def _chain(self, name: str, client: Side, *first: Rule) -> str:
        drop = Outcomes(self._ruleset, self._desired.settings).drop(Reason.BANNED, Stage.MANGLE)
        rules = (
            *self._connections.start(Stage.MANGLE),
            *first,
            rule(Connection(State.RELATED), _SPARE),
            *self._own(client),
            *self._failsafes(client),
            *(rule(self._is_banned(client, length), drop) for length in sorted(self._sets)),
        )
        return self._ruleset.put(name, Chain(Stage.MANGLE, rules))

    def _is_banned(self, side: Side, length: int) -> InSet:
        name = _set_name(length)
        if name not in self._ruleset:
            self._ruleset.put(name, Set(Key.PREFIX, self._sets[length]))
        return InSet(name, Key.PREFIX, side, length=length)

    def _own(self, side: Side) -> Iterator[Rule]:
        desired, family = self._desired, self._ruleset.family
        for name in ("lo", *desired.interfaces.container_bridges):
            yield rule(Interface(side, name), _SPARE)
        for prefix in desired.settings.interface_prefixes:
            yield rule(Interface(side, prefix, is_prefix=True), _SPARE)
        own = {address: None for address in desired.host_addresses if family_of(address) == family}
        if endpoints := desired.ip_sets.get(INTERNAL_ADDRESSES):
            own |= endpoints.part(family, MemberType.ADDRESS)
        name = self._ruleset.put("never-banned", Set(Key.ADDRESS, own))
        yield rule(InSet(name, Key.ADDRESS, side), _SPARE)
        yield rule(in_cluster(self._ruleset, desired.pools, side), _SPARE)

    def _failsafes(self, client: Side) -> Iterator[Rule]:
        """All but SSH's. So no list keeps a host from its DHCP server, or from joining."""
        family = self._ruleset.family
        for kind in NEIGHBOUR_DISCOVERY if family == 6 else ():
            yield rule(Protocol(ICMP[6]), Icmp(kind), _SPARE)
        for each in self._desired.settings.failsafe_inbound:
            nets = [Cidr.parse(each.net)] if each.net else []
            if all(net.family == family for net in nets):
                yield rule(
                    Protocol(port_protocol(each.protocol)),
                    Ports(client.other, each.port, each.port),
                    *(Net(client, net) for net in nets if net.length),
                    Local(client.other),
                    _SPARE,
                    note="failsafe",
                )
