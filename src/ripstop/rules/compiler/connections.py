"""The rules by which open connections are judged again. `rules.generations` has the idea.

Conntrack takes whoever it hears first for the client. For a TCP connection that it picks up in the
middle that may be the server, and then the connection's mark gets the bit `reversed`.
"""

from collections.abc import Iterator

from ripstop.host.addresses import Family
from ripstop.host.marks import Marks
from ripstop.host.packets import FIRST_EPHEMERAL_PORT
from ripstop.host.settings import DataplaneSettings
from ripstop.rules.compiler.outcomes import Outcomes
from ripstop.rules.form import (
    ICMP,
    TCP,
    Action,
    Chain,
    Connection,
    ConnectionMark,
    Goto,
    InSet,
    Interface,
    Jump,
    Key,
    Mark,
    Match,
    Ports,
    Protocol,
    Reason,
    Rule,
    SetConnectionMark,
    SetMark,
    Side,
    Stage,
    State,
    Statement,
    Syn,
    rule,
)
from ripstop.rules.generations import CURRENT, IS_CURRENT, STAMP, generation_item
from ripstop.rules.names import name_for
from ripstop.rules.ruleset import Ruleset


def from_server(marks: Marks) -> Iterator[tuple[Match, ...]]:
    """The two ways in which a packet can be a reply."""
    bit = marks.connection.reversed
    yield Connection(State.REPLY), ConnectionMark(0, bit)
    yield ConnectionMark(bit, bit), Connection(State.REPLY, negated=True)


def unjudged_replies(family: Family) -> Iterator[Rule]:
    """No rule describes these. An echo's replies end when its requests do."""
    yield rule(Protocol(ICMP[family]), Statement.RETURN)
    yield rule(Connection(State.EXPECTED), Statement.RETURN)
    yield rule(Connection(State.RELATED), Statement.RETURN)  # a Reject's own reset


class Connections:
    """Gives no rules where open connections outlive a change, as they do under Felix."""

    def __init__(self, ruleset: Ruleset, settings: DataplaneSettings, is_nftables: bool) -> None:
        self._ruleset = ruleset
        self.is_nftables = is_nftables
        self.accept = Statement.RETURN if is_nftables else Statement.ACCEPT
        """For a hook's own chain, and those that it reaches by gotos alone."""
        self._prefixes = settings.interface_prefixes
        self._marks = Marks(settings.mark_mask)
        self._drop = Outcomes(ruleset, settings).drop
        self._is_cutting = settings.cut_established
        self._has_stamps = self._is_cutting and self._marks.connection.generations > 0

    def accept_workloads(self, *sides: Side) -> Iterator[Rule]:
        """On nftables, to return from a hook is to accept."""
        for side in () if self.is_nftables else sides:
            for prefix in self._prefixes:
                yield rule(Interface(side, prefix, is_prefix=True), Statement.ACCEPT)

    def start(self, stage: Stage, *if_judged: Rule) -> Iterator[Rule]:
        """The head of a hook. A packet that needs no judging meets only the rules `if_judged`."""
        if not self._is_cutting:
            return
        bit = self._marks.connection.reversed
        is_original = Connection(State.REPLY, negated=True)
        # Or a stray packet, taken for a reply, would make way for a connection.
        opens = ConnectionMark(bit, bit), is_original, Protocol(TCP), Syn()
        yield rule(*opens, self._drop(Reason.INVALID, stage), note="a SYN from the server")
        if self._has_stamps:
            yield from self._shortcut(stage, if_judged)
        yield rule(
            Protocol(TCP),
            Syn(negated=True),
            Connection(State.KNOWN, negated=True),
            Ports(Side.SOURCE, 0, FIRST_EPHEMERAL_PORT - 1),
            Ports(Side.DESTINATION, FIRST_EPHEMERAL_PORT, 65535),
            SetConnectionMark(bit, bit),
            note="picked up from the server",
        )

    def _shortcut(self, stage: Stage, if_judged: tuple[Rule, ...]) -> Iterator[Rule]:
        is_current: Match = InSet(CURRENT, Key.CONNECTION_MARK)
        if self.is_nftables:
            self._put(CURRENT)
        else:
            both = self._marks.verdict
            is_current, if_judged = Mark(both, both), (rule(SetMark(0, both)), *if_judged)
            yield rule(Jump(self._put(IS_CURRENT[stage])))
        action: Action = Statement.RETURN
        if if_judged:
            chain = Chain(stage, if_judged)
            action = Goto(self._ruleset.put(name_for("open", chain), chain))
        yield rule(Connection(State.KNOWN), is_current, action, note="judged already")
        if not self.is_nftables:
            yield if_judged[0]

    def stamp(self, stage: Stage, *matches: Match) -> Iterator[Rule]:
        """For a packet that has passed all policy on this host.

        Only the client's packets stamp: they are the ones that policy is written for. An ICMP
        error has the connection of the packet that it is about, and has not been judged.
        """
        if self._has_stamps:
            rules = (
                rule(Connection(State.RELATED), Statement.RETURN),
                *(rule(*reply, Statement.RETURN) for reply in from_server(self._marks)),
                rule(Goto(self._put(STAMP[stage]))),
            )
            yield rule(*matches, Jump(self._ruleset.put(f"passed-{stage}", Chain(stage, rules))))

    def replies(self, action: Action) -> Iterator[Rule]:
        for reply in from_server(self._marks) if self._is_cutting else ():
            yield rule(*reply, action)

    def ways_to_reply(self) -> list[tuple[Match, ...]]:
        return list(from_server(self._marks)) if self._is_cutting else [(Connection(State.REPLY),)]

    def _put(self, name: str) -> str:
        return self._ruleset.put(name, generation_item(name, self._marks, self._ruleset.generation))
