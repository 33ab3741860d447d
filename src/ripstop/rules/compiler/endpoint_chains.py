"""The chain that judges an endpoint's packets in one direction: it drops them, or returns.

It is named after the policies that it applies, so endpoints with equal lists share it.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ripstop.host.addresses import Cidr
from ripstop.host.marks import Marks
from ripstop.host.packets import port_protocol
from ripstop.host.policies import Direction
from ripstop.host.settings import DataplaneSettings
from ripstop.host.ssh import SshFailsafe
from ripstop.host.tiers import NO_POLICY, PolicyList
from ripstop.rules.compiler.connections import from_server, unjudged_replies
from ripstop.rules.compiler.original import as_original
from ripstop.rules.compiler.policy_chains import PolicyChains, Use
from ripstop.rules.decisions import Decision, owner_label
from ripstop.rules.form import (
    ICMP,
    Action,
    Chain,
    Connection,
    Goto,
    Icmp,
    Interface,
    Jump,
    Local,
    Mark,
    Match,
    Net,
    Ports,
    Protocol,
    Reason,
    Rule,
    SetMark,
    Side,
    Stage,
    State,
    Statement,
    rule,
)
from ripstop.rules.names import name_for, sanitise
from ripstop.rules.ruleset import Ruleset

# Multicast listeners, router solicitation, neighbour solicitation and advertisement.
NEIGHBOUR_DISCOVERY = (130, 131, 132, 133, 135, 136, 143)
_ROUTER_ADVERTISEMENT = 134

UNDECIDED = "container-undecided"
"""The chain for what reaches a container when none of its policies has decided."""
UNDECIDED_REPLY, HOST_TO_CONTAINER = "container-undecided-re", "host-to-container"
"""For replies: the mirror images of that chain, and of the one from a container to its host."""


def oriented(match: Match, to_replies: bool, before_dnat: bool = False) -> Match:
    """A test that is written for a connection's first packet, as it arrives."""
    match = as_original(match) if before_dnat else match
    if to_replies and isinstance(match, Net | Ports | Interface):
        return replace(match, side=match.side.other)
    return match


class EndpointChains:
    def __init__(
        self, ruleset: Ruleset, settings: DataplaneSettings, policies: PolicyChains
    ) -> None:
        self._ruleset = ruleset
        self._settings = settings
        self._marks = Marks(settings.mark_mask)
        self._policies = policies
        self.drop = policies.outcomes.drop

    def workload(self, policies: PolicyList, direction: Direction, is_container: bool) -> str:
        replies: Action = Statement.RETURN
        if self._settings.cut_established:
            rules = self._workload_replies(policies, direction.other, is_container)
            replies = Goto(self._put(Stage.FILTER, rules))
        use = Use(Stage.FILTER, direction)
        undecided = (
            [rule(Jump(UNDECIDED))] if is_container and direction is Direction.INGRESS else []
        )
        verdict = self._to_a_verdict(policies, use, *undecided)
        return self._put(use.stage, [*self._tracked(use.stage, replies), *verdict])

    def _workload_replies(
        self, policies: PolicyList, direction: Direction, is_container: bool
    ) -> Iterator[Rule]:
        """`direction` is that in which the connection was opened."""
        yield from unjudged_replies(self._ruleset.family)
        undecided = []
        if direction is Direction.INGRESS:
            yield rule(Local(Side.DESTINATION), Statement.RETURN, note="the host is not policed")
            undecided = [rule(Jump(UNDECIDED_REPLY))] if is_container else []
        elif is_container:
            yield rule(Local(Side.SOURCE), Jump(HOST_TO_CONTAINER))
        use = Use(Stage.FILTER, direction, to_replies=True)
        yield from self._to_a_verdict(policies, use, *undecided)

    def host(self, policies: PolicyList, use: Use, ssh: Sequence[SshFailsafe]) -> str:
        """For the host's own traffic, or with `before_dnat` for a port that it publishes."""
        start = self._start(policies, use, ssh)
        return self._put(use.stage, [*start, *self._to_a_verdict(policies, use)])

    def broken_host(self, for_ssh: PolicyList, use: Use, ssh: Sequence[SshFailsafe]) -> str:
        """What its policy says is not known, so it keeps its open connections."""
        keep = rule(Connection(State.KNOWN), Statement.RETURN)
        start = list(self._start(for_ssh, use, ssh))
        taken_over = set(self._settings.ssh_ports) - {each.port for each in ssh}
        for port in sorted(taken_over) if use.direction is Direction.INGRESS else ():
            to_port = oriented(Ports(Side.DESTINATION, port, port), use.to_replies, use.before_dnat)
            start += (
                replace(each, matches=(Protocol(port_protocol("tcp")), to_port, *each.matches))
                for each in self._to_a_verdict(for_ssh, use)
            )
        return self._put(use.stage, [keep, *start, *self._to_a_verdict(NO_POLICY, use)])

    def forwarded(self, policies: PolicyList, use: Use) -> str:
        """What every tier passes is allowed."""
        tiers = self._tiers(policies, use, self._allowed(use.stage), tiers_deny=True)
        return self._put(use.stage, [*(() if use.to_replies else self._tracked(use.stage)), *tiers])

    def nothing_new(self) -> str:
        keep = rule(Connection(State.KNOWN), Statement.RETURN)
        invalid = rule(Connection(State.INVALID), self.drop(Reason.INVALID))
        return self._put(Stage.FILTER, [keep, invalid, rule(self.drop(Reason.CLOSED))])

    def pre_dnat(self, policies: PolicyList, ssh: Sequence[SshFailsafe]) -> str:
        return self._early(policies, Use(Stage.MANGLE, Direction.INGRESS), ssh, admits_ssh=True)

    def early_replies(
        self,
        policies: PolicyList,
        direction: Direction,
        ssh: Sequence[SshFailsafe],
        is_pre_dnat: bool,
    ) -> str:
        """Untracked or pre-DNAT policy. Both describe a connection as it was before DNAT."""
        use = Use(Stage.FILTER, direction, to_replies=True)
        translated = self._early(policies, use._replace(before_dnat=True), ssh, is_pre_dnat)
        plain = self._early(policies, use, ssh, is_pre_dnat)
        rules = rule(Connection(State.DNAT), Goto(translated)), rule(Goto(plain))
        return self._put(use.stage, rules)

    def _early(
        self, policies: PolicyList, use: Use, ssh: Sequence[SshFailsafe], admits_ssh: bool
    ) -> str:
        start = self._start(policies, use, ssh, admits_ssh)
        tiers = self._tiers(policies, use, self._admitted(use.stage), tiers_deny=False)
        return self._put(use.stage, [*start, *tiers])

    def _start(
        self, policies: PolicyList, use: Use, ssh: Sequence[SshFailsafe], admits_ssh: bool = False
    ) -> Iterator[Rule]:
        """What comes before a host's policy, once connections are tracked."""
        yield from () if use.to_replies else self._tracked(use.stage)
        for each in (*self._failsafes(use.direction), *self._ssh(policies, use, ssh, admits_ssh)):
            matches = (oriented(match, use.to_replies, use.before_dnat) for match in each.matches)
            yield replace(each, matches=tuple(matches))

    def untracked(
        self, policies: PolicyList, direction: Direction, ssh: Sequence[SshFailsafe]
    ) -> str:
        use = Use(Stage.RAW, direction)
        start = [*self._failsafes(direction), *self._failsafes(direction.other, replies=True)]
        start += self._ssh(policies, use, ssh)
        admitted = self._admitted(use.stage, rule(Statement.NOTRACK))
        return self._put(use.stage, [*start, *self._tiers(policies, use, admitted, False)])

    def _put(self, stage: Stage, rules: Iterable[Rule]) -> str:
        chain = Chain(stage, tuple(rules))
        return self._ruleset.put(name_for("judge", chain), chain)

    def _tracked(self, stage: Stage, replies: Action = Statement.RETURN) -> Iterator[Rule]:
        cutting = self._settings.cut_established
        yield rule(Connection(State.RELATED if cutting else State.KNOWN), Statement.RETURN)
        yield rule(Connection(State.INVALID), self.drop(Reason.INVALID, stage))
        if cutting:
            yield rule(Connection(State.EXPECTED), Statement.RETURN)
            yield from (rule(*reply, replies) for reply in from_server(self._marks))

    def _to_a_verdict(self, policies: PolicyList, use: Use, *undecided: Rule) -> Iterator[Rule]:
        allowed = self._allowed(use.stage)
        yield from self._tiers(policies, use, allowed, tiers_deny=True)
        yield from undecided
        for profile in policies.profiles:
            yield rule(Jump(self._policies.policy(profile, use)))
            yield rule(self._is_allowed(), allowed)
        nothing = Decision("deny", use.direction, "", 0)
        yield rule(self._policies.outcome(nothing, use), note="no profile allows it")

    def _tiers(
        self, policies: PolicyList, use: Use, allowed: Action, tiers_deny: bool
    ) -> Iterator[Rule]:
        verdict = self._marks.verdict
        clear = rule(Mark(0, verdict, negated=True), SetMark(0, verdict))  # A test costs less.
        yield clear
        for tier in policies.tiers(use.direction):
            note = sanitise(f"tier {tier.name}")
            yield rule(Jump(self._policies.tier(tier.policies, use)), note=note)
            yield rule(self._is_allowed(), allowed)
            if tiers_deny and not tier.passes:
                end = Decision("deny", use.direction, owner_label("Tier", tier.name), 0)
                undecided = Mark(0, self._marks.passed)
                yield rule(undecided, self._policies.outcome(end, use), note=f"end of {note}")
            yield clear

    def _is_allowed(self) -> Mark:
        return Mark(self._marks.allowed, self._marks.allowed)

    def _allowed(self, stage: Stage) -> Goto:
        chain = Chain(stage, (rule(SetMark(0, self._marks.verdict)),))
        return Goto(self._ruleset.put(f"allowed-{stage}", chain))

    def _admitted(self, stage: Stage, *more: Rule) -> Goto:
        """Allowed early: later host policy for this direction is skipped."""
        marks = self._marks
        chain = Chain(stage, (rule(SetMark(marks.admitted, marks.admitted | marks.verdict)), *more))
        return Goto(self._ruleset.put(f"admitted-{stage}", chain))

    def _ssh(
        self, policies: PolicyList, use: Use, failsafes: Sequence[SshFailsafe], admits: bool = False
    ) -> Iterator[Rule]:
        """`host.ssh` says how these failsafes differ from the others."""
        for ssh in failsafes:
            side = Side.DESTINATION
            rules: Iterable[Rule] = [rule(Statement.RETURN, note="failsafe")]
            if use.direction is Direction.EGRESS:
                if use.stage is not Stage.RAW:
                    return
                side = side.other  # Before connection tracking, replies are told by their port.
            elif ssh.is_narrowed or admits:
                # Not a chain of its own, which would nest one deeper than the kernel allows.
                rules = self._ssh_walk(policies, use._replace(ssh=ssh), admits)
            is_ssh = Protocol(port_protocol("tcp")), Ports(side, ssh.port, ssh.port)
            yield from (replace(each, matches=(*is_ssh, *each.matches)) for each in rules)

    def _ssh_walk(self, policies: PolicyList, use: Use, admits: bool) -> Iterator[Rule]:
        """What no rule denies gets in. An untracked Allow leaves it tracked, for its replies."""
        allowed = self._admitted(use.stage) if admits else self._allowed(use.stage)
        yield from self._tiers(policies, use, allowed, tiers_deny=False)
        for profile in policies.profiles:
            yield rule(Jump(self._policies.policy(profile, use)))
            yield rule(self._is_allowed(), allowed)
        yield rule(self._allowed(use.stage), note="failsafe")

    def _failsafes(self, direction: Direction, replies: bool = False) -> Iterator[Rule]:
        family = self._ruleset.family
        port_side = Side.SOURCE if replies else Side.DESTINATION
        peer = direction.peer.other if replies else direction.peer
        settings, is_inbound = self._settings, direction is Direction.INGRESS
        for failsafe in settings.failsafe_inbound if is_inbound else settings.failsafe_outbound:
            net = Cidr.parse(failsafe.net) if failsafe.net else None
            if net and net.family != family:
                continue
            yield rule(
                Protocol(port_protocol(failsafe.protocol)),
                Ports(port_side, failsafe.port, failsafe.port),
                *([Net(peer, net)] if net and net.length else []),
                Statement.RETURN,
                note="failsafe",
            )
        if family == 6 and not replies:
            for kind in (*NEIGHBOUR_DISCOVERY, _ROUTER_ADVERTISEMENT):
                yield rule(Protocol(ICMP[6]), Icmp(kind), Statement.RETURN, note="failsafe")
