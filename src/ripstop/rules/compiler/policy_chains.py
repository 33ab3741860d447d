"""One chain a policy, and one a tier that calls them in order.

These chains drop what is denied, and return with the `allowed` or the `passed` mark set, or with
neither if no rule decided.
"""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import NamedTuple

from ripstop.host.marks import Marks
from ripstop.host.policies import Direction, PolicyKey, PolicyRule
from ripstop.host.ssh import SshFailsafe
from ripstop.host.state import DesiredState, Dirty, ReverseIndex
from ripstop.rules.compiler.encryption import interface_cases
from ripstop.rules.compiler.matches import Choice, Conditions, Matcher
from ripstop.rules.compiler.original import OriginalDestinations
from ripstop.rules.compiler.outcomes import PLAIN, Outcomes
from ripstop.rules.compiler.rate_limits import RateLimits
from ripstop.rules.compiler.walks import walk
from ripstop.rules.decisions import Decision, owner_label
from ripstop.rules.form import (
    Action,
    Chain,
    Jump,
    Log,
    Mark,
    Match,
    Rule,
    SetMark,
    Side,
    Stage,
    rule,
)
from ripstop.rules.names import name_for, sanitise
from ripstop.rules.optimiser.partition import Context
from ripstop.rules.optimiser.records import Records
from ripstop.rules.optimiser.tiers import Optimiser, Tier
from ripstop.rules.ruleset import Ruleset

_KERNEL_LOG_PREFIX = "ripstop: "


class Use(NamedTuple):
    """How a policy is applied."""

    stage: Stage
    direction: Direction
    to_replies: bool = False
    """The packet goes the other way than the one that the rules describe."""
    before_dnat: bool = False
    """The rules describe the destination that the connection had at first."""
    ssh: SshFailsafe | None = None
    """Only the rules that this failsafe heeds apply."""

    @property
    def peer(self) -> Side:
        return self.direction.peer.other if self.to_replies else self.direction.peer

    @property
    def server(self) -> Side:
        return Side.SOURCE if self.to_replies else Side.DESTINATION

    def __repr__(self) -> str:
        more = " before DNAT" * self.before_dnat + (f" {self.ssh}" if self.ssh else "")
        return f"{self.stage} {self.direction} {self.to_replies}{more}"


class PolicyChains:
    def __init__(
        self, ruleset: Ruleset, desired: DesiredState, is_nftables: bool, records: Records
    ) -> None:
        self._ruleset = ruleset
        self._desired = desired
        self._marks = Marks(desired.settings.mark_mask)
        self.outcomes = Outcomes(ruleset, desired.settings)
        self._matcher = Matcher(ruleset, desired.ip_sets, has_port_sets=is_nftables)
        self._rate_limits = RateLimits(ruleset, self._marks, is_nftables)
        optimise = is_nftables and desired.settings.optimise
        self._optimiser = Optimiser(ruleset, self._marks.passed, records) if optimise else None
        self._policies: dict[str, tuple[PolicyKey, Use]] = {}
        self._tiers: dict[str, tuple[tuple[PolicyKey, ...], Use]] = {}
        self._users: ReverseIndex[PolicyKey, str] = ReverseIndex()
        self._names: dict[tuple[PolicyKey, Use], str] = {}
        self._stale_tiers: set[str] = set()
        self._before_dnat: set[PolicyKey] = set()

    def policy(self, key: PolicyKey, use: Use) -> str:
        if name := self._names.get((key, use)):
            return name
        name = self._names[key, use] = name_for("policy", key, use)
        self._policies[name] = key, use
        self._users.move(name, (), [key])
        if use.before_dnat:
            self._before_dnat.add(key)
        return self._ruleset.put(name, Chain(use.stage, tuple(self._rules(key, use))))

    def tier(self, keys: tuple[PolicyKey, ...], use: Use) -> str:
        policies = [self.policy(key, use) for key in keys]
        name = name_for("tier", policies)
        if name not in self._tiers:
            self._tiers[name] = keys, use
            self._users.move(name, (), keys)
            self._ruleset.put(name, self._walk(policies, use))
            self._stale_tiers.add(name)
        return name

    def chains(self) -> dict[PolicyKey, list[str]]:
        """Of each policy that is in use."""
        found: dict[PolicyKey, list[str]] = {}
        for name, (key, _) in self._policies.items():
            found.setdefault(key, []).append(name)
        return found

    def outcome(self, decision: Decision, use: Use) -> Action:
        """What a rule does when it has decided."""
        return self.outcomes.decided(decision, use.stage, use.to_replies)

    def begin(self, dirty: Dirty) -> None:
        """Brings sets and policies up to date. Their tiers wait, as they may be about to go."""
        for ip_set, edits in dirty.members.items():
            for name, addresses in self._matcher.members_changed(ip_set, edits):
                if self._optimiser:
                    self._optimiser.members_changed(name, addresses)
        for name in self._users.of(dirty.policies | self._outdated_lookups(dirty)):
            if name in self._tiers:
                self._stale_tiers.add(name)
                continue
            key, use = self._policies[name]
            if not self._desired.policy_problem(key):
                self._ruleset.put(name, Chain(use.stage, tuple(self._rules(key, use))))

    def _outdated_lookups(self, dirty: Dirty) -> set[PolicyKey]:
        """The policies in whose rules `OriginalDestinations` may now find other addresses."""
        policies = self._desired.policies
        self._before_dnat &= policies.keys()
        return {
            key
            for key in self._before_dnat
            if dirty.host or any(name in dirty.members for name, _ in policies[key].sets())
        }

    def finish(self) -> None:
        self._collect()
        if self._optimiser:
            stale = self._stale_tiers & self._tiers.keys()
            tiers = {name: self._tiers[name] for name in stale}
            self._optimiser.optimise(
                {name: self._to_search(*t) for name, t in tiers.items() if not t[1].before_dnat}
            )
        self._stale_tiers = set()
        self._collect()

    def _to_search(self, keys: tuple[PolicyKey, ...], use: Use) -> Tier:
        names = [self.policy(key, use) for key in keys]
        chains = {name: chain for name in names if (chain := self._ruleset.chain(name)).rules}
        context = Context(use.peer, use.server, PLAIN[use.stage])
        return Tier(chains, self._walk(names, use), context, use.to_replies)

    def _collect(self) -> None:
        for name in self._ruleset.collect():
            if name in self._policies:
                key, use = self._policies.pop(name)
                del self._names[key, use]
                self._users.move(name, [key], ())
            elif name in self._tiers:
                self._users.move(name, self._tiers.pop(name)[0], ())
                if self._optimiser:
                    self._optimiser.forget(name)

    def _walk(self, policies: list[str], use: Use) -> Chain:
        in_parts = self._optimiser is not None
        return walk(self._ruleset, policies, use.stage, self._marks, in_parts)

    def _rules(self, key: PolicyKey, use: Use) -> Iterable[Rule]:
        owner = owner_label(key.kind, key.name, key.namespace)
        for asked, conditions in self._conditions(key, use):
            note = sanitise(f"{key} rule {asked.number}")
            if asked.action != "log":
                decision = Decision(asked.action, use.direction, owner, asked.number)
                # SSH's failsafe gives way only to a rule that takes its port over.
                if asked.rate_limit and not use.to_replies and not use.ssh:
                    identity = key, use.direction, asked._replace(number=0)
                    counter = self._rate_limits.chain(identity, asked.rate_limit, use.stage)
                    yield from self._count(conditions, counter, use, note)
                    over = self.outcome(decision._replace(verdict="deny"), use)
                    yield rule(Mark(self._marks.verdict, self._marks.verdict), over, note=note)
                decide = self.outcomes.rejected if asked.rejects else self.outcomes.decided
                action = decide(decision, use.stage, use.to_replies)
                yield from self._if(conditions, action, use, note, is_log=False)
            elif not use.to_replies:
                yield from self._if(conditions, Log(_KERNEL_LOG_PREFIX), use, note, is_log=True)

    def _conditions(self, key: PolicyKey, use: Use) -> Iterator[tuple[PolicyRule, Conditions]]:
        desired = self._desired
        for asked in desired.policies[key].rules(use.direction):
            if use.ssh and not use.ssh.heeds(asked):
                continue
            cases: Iterable[tuple[PolicyRule, list[Choice]]] = [(asked, [])]
            if use.before_dnat:
                cases = OriginalDestinations(self._ruleset.family, desired).cases(asked)
            ways = interface_cases(self._ruleset, desired, asked, use.direction, use.peer)
            for (case, original), way in product(cases, ways):
                more = *original, *way
                if use.to_replies:
                    case = case._replace(source=case.destination, destination=case.source)
                yield asked, self._matcher.conditions(case, *more)
                if desired.settings.cut_established and self._matcher.names_domains(case):
                    yield asked, self._matcher.conditions(case, *more, if_open=True)

    def _count(self, conditions: Conditions, counter: str, use: Use, note: str) -> Iterator[Rule]:
        """Calls the chain once for a packet that matches."""
        if conditions.is_small and not conditions.may_overlap:
            return (Rule(each, Jump(counter), note) for each in conditions.combinations())
        return self._in_turn(conditions, (), Jump(counter), use, note)

    def _if(
        self, conditions: Conditions, action: Action, use: Use, note: str, is_log: bool
    ) -> Iterator[Rule]:
        once = self.outcomes.first_packets() if is_log else ()
        if conditions.is_small and not (is_log and conditions.may_overlap):
            yield from (Rule((*each, *once), action, note) for each in conditions.combinations())
            return
        yield from self._in_turn(conditions, once, action, use, note)
        if is_log:
            yield rule(SetMark(0, self._marks.verdict))

    def _in_turn(
        self, conditions: Conditions, more: tuple[Match, ...], action: Action, use: Use, note: str
    ) -> Iterator[Rule]:
        # No rule has decided yet, so the verdict marks are free to carry the answer.
        both = self._marks.verdict
        test = Chain(use.stage, tuple(conditions.in_turn(self._marks)))
        yield Rule(conditions.start, Jump(self._ruleset.put(name_for("match", test), test)), note)
        yield Rule((Mark(both, both), *more), action, note)
