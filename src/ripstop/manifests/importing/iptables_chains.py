"""Flattens a built-in chain, and the chains that it jumps to, into one list.

A chain is read from its end, so that what follows each line is already flat. A jump becomes the
other chain's rules, each narrowed by the jump's own match. Where one of them returns, what follows
the jump takes its place, narrowed likewise.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ripstop.manifests.importing.firewall import (
    MAX_RULES,
    Action,
    Effect,
    Firewall,
    Rate,
    Rule,
    refusal,
    too_many,
)
from ripstop.manifests.importing.iptables_files import VERDICTS, Chain, Line
from ripstop.manifests.importing.iptables_matches import Conditions, conditions
from ripstop.manifests.importing.match import ANYTHING, LOOPBACK, Match, UnsupportedError
from ripstop.manifests.problems import quoted
from ripstop.policy.base import Origin
from ripstop.policy.policies import Direction

MAX_DEPTH = 32
CHAINS = {Direction.INGRESS: "INPUT", Direction.EGRESS: "OUTPUT"}

_MAX_COMPARISONS = 20 * MAX_RULES
_LOGGING = ("LOG", "NFLOG", "ULOG")


class _Step(NamedTuple):
    action: Action | None
    """None returns from the chain."""
    match: Match
    origin: Origin
    comment: str = ""
    rate: Rate | None = None
    """An Allow holds up to this rate, and a Deny above it."""


def add_filter(firewall: Firewall, chains: dict[str, Chain], version: int) -> None:
    for direction, name in CHAINS.items():
        chain = chains.get(name) or Chain(firewall.origin)
        flattener = _Flattener(firewall, {**chains, name: chain}, direction, version)
        rules = flattener.rules(name)
        firewall.put(direction, version, rules)
        if not flattener.passes_replies and any(rule.action != Action.ALLOW for rule in rules):
            message = f"{name} has no rule for all replies, but Ripstop always lets them through"
            firewall.differs(chain.origin, Effect.NOTE, message)


class _Flattener:
    def __init__(
        self, firewall: Firewall, chains: dict[str, Chain], direction: Direction, version: int
    ) -> None:
        self._firewall, self._chains = firewall, chains
        self._direction, self._version = direction, version
        self._flat: dict[str, list[_Step]] = {}
        self._entered: list[str] = []
        self._comparisons = 0
        self.passes_replies = False

    def rules(self, name: str) -> list[Rule]:
        chain = self._chains[name]
        rules: list[Rule] = []
        limits: list[_Step] = []
        for step in [*self._steps(name, chain.origin), _Step(None, ANYTHING, chain.origin)]:
            action = step.action or chain.policy
            rule = Rule(action, step.match, step.origin, step.comment, step.rate)
            if step.match.interfaces == (LOOPBACK,):
                if action is not Action.ALLOW or step.rate:
                    self._firewall.leaves_out(step.origin, Effect.OPENS, "a say over loopback")
            elif action is Action.ALLOW:
                # Ripstop's rate is part of an Allow, so each later one takes it on.
                for limit in list(limits):
                    if both := self._both(limit.match, step.match, step.origin):
                        rules.append(rule._replace(match=both, rate=limit.rate))
                    if both == limit.match:
                        limits.remove(limit)
                rules.append(rule)
            elif step.rate:
                if any(self._both(limit.match, step.match, step.origin) for limit in limits):
                    self._firewall.leaves_out(step.origin, Effect.OPENS, "a second rate")
                limits.append(step)
            else:
                rules.append(rule)
        return rules

    def _steps(self, name: str, caller: Origin) -> list[_Step]:
        if name in self._flat:
            return self._flat[name]
        if name in self._entered or len(self._entered) >= MAX_DEPTH:
            message = f"the jump to {quoted(name)} makes a loop, or is over {MAX_DEPTH} deep"
            raise refusal(caller, message, "remove it")
        self._entered.append(name)
        lines = self._chains[name].lines
        if len(lines) > MAX_RULES:
            raise too_many(lines[MAX_RULES].origin)
        read = [(line, conditions(line, self._direction, self._version)) for line in lines]
        counted = {(line.value("--name"), found.match) for line, found in read if line.has("--set")}
        backwards: list[_Step] = []
        for line, found in reversed(read):
            # A list that other traffic fills is a ban, and no rate.
            if found.excess_of and (line.value("--name"), found.match) not in counted:
                found.lacking = "lists of recent addresses"
            for step in reversed(self._of_line(line, found, backwards)):
                if step.match == ANYTHING and not step.rate:
                    backwards.clear()
                if step.action or backwards:
                    backwards.append(step)
            if len(backwards) > MAX_RULES:
                raise too_many(line.origin)
        self._entered.pop()
        self._flat[name] = backwards[::-1]
        return self._flat[name]

    def _of_line(self, line: Line, found: Conditions, following: list[_Step]) -> list[_Step]:
        """`following` is the rest of the chain, last first."""
        target, origin, firewall = line.target, line.origin, self._firewall
        if target in _LOGGING:
            firewall.logs(origin)
        if not target or target in _LOGGING:
            return []
        if target in VERDICTS or target == "RETURN":
            steps = [_Step(VERDICTS.get(target), ANYTHING, origin)]
        elif target in self._chains:
            steps = self._steps(target, origin)
        else:
            firewall.leaves_out(origin, Effect.EITHER, f"the target {quoted(target)}")
            return []
        self._see_to_other_packets(line, found, steps)
        is_idle = not following and not any(step.action for step in steps)
        if not found.match or is_idle or not (steps or line.has("-g")):
            return []
        actions = {step.action for step in steps}
        if found.shared_rate and actions != {Action.ALLOW}:
            found.lacking = "a rate for all sources together"
        if found.excess_of and not actions <= {Action.DENY, Action.REJECT}:
            found.lacking = "lists of recent addresses"
        if found.lacking:
            firewall.leaves_out(origin, Effect.of_losing(*actions), found.lacking)
            return []
        if found.shared_rate:
            firewall.shares_rate(origin)
        if rate := found.excess_of:
            message = (
                f"the limit becomes {rate.number}/{rate.unit} with a burst of {rate.burst}: the "
                "excess is dropped, and a source that keeps trying still gets that rate"
            )
            firewall.differs(origin, Effect.NOTE, message)
        if line.has("-g"):
            steps = [*steps, _Step(None, ANYTHING, origin)]
        elif target in self._chains:
            steps = list(self._called(steps, following))
        return [
            step._replace(
                match=both,
                origin=origin if step.match == ANYTHING else step.origin,
                comment=step.comment or line.comment,
                rate=step.rate or found.excess_of or found.shared_rate,
            )
            for step in steps
            if (both := self._both(found.match, step.match, origin))
        ]

    def _called(self, steps: list[_Step], following: list[_Step]) -> Iterator[_Step]:
        for step in steps:
            if step.action:
                yield step
                continue
            for later in [*reversed(following), _Step(None, ANYTHING, step.origin)]:
                if both := self._both(step.match, later.match, step.origin):
                    yield later._replace(match=both)

    def _see_to_other_packets(self, line: Line, found: Conditions, steps: list[_Step]) -> None:
        denies = any(step.action in (Action.DENY, Action.REJECT) for step in steps)
        if found.is_for_replies and line.target == "ACCEPT":
            self.passes_replies |= not line.has("--dport") and not line.has("--sport")
        elif found.is_for_replies and denies and not found.match:
            self._firewall.leaves_out(line.origin, Effect.OPENS, "a say over replies")
        elif found.is_for_odd_flags and denies:
            message = "checks of TCP's flags are left out; invalid packets are dropped anyway"
            self._firewall.differs(line.origin, Effect.NOTE, message)

    def _both(self, one: Match, other: Match, origin: Origin) -> Match | None:
        self._comparisons += 1
        if self._comparisons > _MAX_COMPARISONS:
            raise too_many(origin)
        try:
            return one & other
        except UnsupportedError as error:
            self._firewall.leaves_out(origin, Effect.EITHER, error)
            return None
