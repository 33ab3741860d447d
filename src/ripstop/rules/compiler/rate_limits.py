"""Counting the new connections of each source.

The counts are in a set that both banks share, and that is named after the rule's content. So they
outlive a restart, and every change but one to the rule itself.
"""

from collections.abc import Iterator

from ripstop.host.marks import Marks
from ripstop.host.policies import RateLimit
from ripstop.rules.form import (
    TCP,
    AddSource,
    Chain,
    Connection,
    OverRate,
    Protocol,
    Rule,
    SetMark,
    Stage,
    State,
    Statement,
    Syn,
    rule,
)
from ripstop.rules.names import METER, name_for
from ripstop.rules.ruleset import Ruleset


class RateLimits:
    def __init__(self, ruleset: Ruleset, marks: Marks, is_nftables: bool) -> None:
        self._ruleset = ruleset
        self._marks = marks
        self._is_nftables = is_nftables

    def chain(self, identity: object, limit: RateLimit, stage: Stage) -> str:
        """It counts the packet, and sets both verdict marks if that is over the rate."""
        meter = self._ruleset.use_expiring(name_for(METER, identity))
        chain = Chain(stage, tuple(self._rules(meter, limit)))
        return self._ruleset.put(name_for("limit", meter, stage), chain)

    def _rules(self, meter: str, limit: RateLimit) -> Iterator[Rule]:
        both = self._marks.verdict
        yield rule(SetMark(0, both))
        # An open connection comes here when it is judged again, or picked up in the middle.
        yield rule(Connection(State.KNOWN), Statement.RETURN)
        yield rule(Protocol(TCP), Syn(negated=True), Statement.RETURN)
        yield rule(Protocol(TCP, negated=True), Connection(State.CONFIRMED), Statement.RETURN)
        if not self._is_nftables:
            yield rule(AddSource(meter, limit.refill_seconds))
        yield rule(OverRate(meter, limit), SetMark(both, both))
