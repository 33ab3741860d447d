"""What becomes of a packet once it is decided, and how the flow log hears of that."""

from collections.abc import Iterator

from ripstop.host.marks import Marks
from ripstop.host.one_line import COUNTED
from ripstop.host.settings import FLOW_LOG_GROUP, DataplaneSettings
from ripstop.rules.decisions import Decision, owner_label
from ripstop.rules.form import (
    TCP,
    Action,
    Chain,
    Connection,
    Drop,
    Goto,
    Jump,
    Log,
    Mark,
    Match,
    Protocol,
    Rate,
    Reason,
    Reject,
    Rule,
    SetMark,
    Stage,
    State,
    Statement,
    rule,
)
from ripstop.rules.names import name_for
from ripstop.rules.ruleset import Ruleset

GATES = {
    (stage, is_allowed): f"log-{'allowed' if is_allowed else 'denied'}-{stage}"
    for stage in (Stage.RAW, Stage.MANGLE, Stage.FILTER)
    for is_allowed in (True, False)
}
"""The chains that hold the log's rate limits. Each counts what it turns away."""
_GLOBAL = "GlobalNetworkPolicy"
_COUNTED_OWNERS = tuple(owner_label(_GLOBAL, start) for start in COUNTED)


def hit_counters(policy: str) -> list[str]:
    """The chains that may count what this global policy decides."""
    owner = owner_label(_GLOBAL, policy)
    return [name_for("hits", owner, stage) for stage in (Stage.MANGLE, Stage.FILTER)]


def _plain_name(kind: str, stage: Stage) -> str:
    return f"{kind}-{stage}"


PLAIN = {stage: [_plain_name(kind, stage) for kind in ("allow", "deny", "pass")] for stage in Stage}
"""The outcomes that all rules share, when they are not logged."""


class Outcomes:
    def __init__(self, ruleset: Ruleset, settings: DataplaneSettings) -> None:
        self._ruleset = ruleset
        self._settings = settings
        self._marks = Marks(settings.mark_mask)

    def decided(self, decision: Decision, stage: Stage, is_reply: bool) -> Goto:
        """By policy. A reply follows its connection, which is in the log already."""
        if decision.verdict == "deny" and self._settings.audit:
            decision = decision._replace(verdict="would-deny")
        action = self._action(decision, stage)
        if is_reply or not (records := self._records(decision, stage)):
            kind = decision.verdict
            name = (
                name_for("audit", action, stage)
                if kind == "would-deny"
                else _plain_name(kind, stage)
            )
            return self._put(name, stage, rule(action))
        name = name_for(decision.verdict[:5], decision, stage)
        return self._put(name, stage, *records, rule(action))

    def rejected(self, decision: Decision, stage: Stage, is_reply: bool) -> Goto:
        """Only the client is told, and the kernel can do that only at the filter stage."""
        if is_reply or stage is not Stage.FILTER or self._settings.audit:
            return self.decided(decision, stage, is_reply)
        answers = rule(Protocol(TCP), Reject(with_reset=True)), rule(Reject())
        if not (records := self._records(decision, stage)):
            return self._put(_plain_name("reject", stage), stage, *answers)
        return self._put(name_for("reject", decision), stage, *records, *answers)

    def drop(self, reason: Reason, stage: Stage = Stage.FILTER) -> Action:
        """For what no policy decides. Audit mode leaves these in force."""
        if not self._is_logged("deny"):
            return Drop(reason)
        decision = Decision("deny", "", "to-host" if reason is Reason.POLICY else reason, 0)
        rules = *self._log(decision, stage), rule(Drop(reason))
        return self._put(f"drop-{reason}-{stage}", stage, *rules)

    def first_packets(self) -> tuple[Match, ...]:
        return (Connection(State.KNOWN, negated=True),) if self._settings.cut_established else ()

    def _action(self, decision: Decision, stage: Stage) -> Action:
        marks = self._marks
        if decision.verdict == "deny":
            return Drop(Reason.POLICY)
        if decision.verdict != "would-deny":
            is_allowed = decision.verdict == "allow"
            return SetMark(marks.allowed if is_allowed else marks.passed, marks.verdict)
        if not decision.rule:
            return SetMark(0, marks.verdict)  # This is the end of the endpoint's chain.
        # An early Allow would also skip later policy, and connection tracking.
        return SetMark(marks.allowed if stage is Stage.FILTER else marks.passed, marks.verdict)

    def _records(self, decision: Decision, stage: Stage) -> list[Rule]:
        """The rules that count a decision and log it, if either is wanted."""
        records = []
        if decision.owner.startswith(_COUNTED_OWNERS):
            name = name_for("hits", decision.owner, stage)
            counter = self._put(name, stage, rule(Statement.COUNT))
            once = () if decision.verdict == "deny" else self.first_packets()
            records.append(rule(*once, Jump(counter.target)))
        if self._is_logged(decision.verdict):
            records += self._log(decision, stage)
        return records

    def _is_logged(self, verdict: str) -> bool:
        if self._settings.flow_log == "off" or verdict == "pass":
            return False
        return verdict != "allow" or self._settings.flow_log == "all"

    def _log(self, decision: Decision, stage: Stage) -> Iterator[Rule]:
        """The gate answers in the two verdict marks, which the outcome then overwrites."""
        both = self._marks.verdict
        gate = self._put(
            GATES[stage, decision.verdict == "allow"],
            stage,
            rule(SetMark(both, both)),
            rule(Rate(self._settings.flow_log_rate), Statement.RETURN),
            rule(SetMark(0, both)),
            rule(Statement.COUNT, note="unlogged"),
        )
        once = () if decision.verdict == "deny" else self.first_packets()
        yield rule(*once, Jump(gate.target))
        yield rule(Mark(both, both), Log(decision.prefix, FLOW_LOG_GROUP))

    def _put(self, name: str, stage: Stage, *rules: Rule) -> Goto:
        if name not in self._ruleset:
            self._ruleset.put(name, Chain(stage, rules))
        return Goto(name)
