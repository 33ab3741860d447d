"""The way of a packet: what each hook calls, and in which order.

Only a workload's traffic is ever accepted outright. All else that we allow is left to whatever
other firewall the host has.
"""

from collections.abc import Iterator

from ripstop.host.addresses import family_of
from ripstop.host.marks import Marks
from ripstop.host.policies import Direction
from ripstop.host.settings import OVERLAY_DEVICE
from ripstop.host.state import DesiredState
from ripstop.rules.compiler.bans import BanRules
from ripstop.rules.compiler.connections import Connections
from ripstop.rules.compiler.dns import ResolverRules, WatchRules, copy_answers
from ripstop.rules.compiler.endpoint_chains import NEIGHBOUR_DISCOVERY
from ripstop.rules.compiler.forwarded import Forwarded
from ripstop.rules.compiler.hosts import Hosts
from ripstop.rules.compiler.ipvs import Ipvs
from ripstop.rules.compiler.nat import in_cluster
from ripstop.rules.compiler.outcomes import Outcomes
from ripstop.rules.compiler.replies import Replies
from ripstop.rules.compiler.workloads import (
    CHECK_SOURCE,
    FROM_CONTAINER,
    FROM_WORKLOAD,
    OPEN_WORKLOAD,
    TO_WORKLOAD,
)
from ripstop.rules.form import (
    ICMP,
    IPIP,
    UDP,
    Action,
    Chain,
    Connection,
    Goto,
    Hook,
    Icmp,
    InSet,
    Interface,
    Jump,
    Key,
    Local,
    Mark,
    Match,
    Ports,
    Protocol,
    Reason,
    Rule,
    Set,
    SetMark,
    Side,
    Stage,
    State,
    Statement,
    rule,
)
from ripstop.rules.ruleset import Ruleset

_IN, _OUT = Direction.INGRESS, Direction.EGRESS
_LEAVES = Interface(Side.DESTINATION, "lo", negated=True)


def _call(target: str | None, *matches: Match) -> list[Rule]:
    return [rule(*matches, Jump(target))] if target else []


class Hooks:
    def __init__(
        self, ruleset: Ruleset, desired: DesiredState, hosts: Hosts, connections: Connections
    ) -> None:
        self._connections = connections
        self._accept = connections.accept
        self._ruleset = ruleset
        self._settings = desired.settings
        self._vxlan_peers = desired.vxlan_peers
        self._pools = desired.pools
        self._hosts = hosts
        self._bans = BanRules(ruleset, desired, connections)
        self._forwarded = Forwarded(ruleset, desired)
        self._drop = Outcomes(ruleset, desired.settings).drop
        self._resolver = ResolverRules(ruleset, desired)
        self._watch = WatchRules(ruleset, desired)
        self._copy_answers = list(copy_answers(ruleset, desired))
        self._ipvs = None
        if desired.ipvs_host_addresses is not None:
            self._ipvs = Ipvs(ruleset, desired, hosts, connections.is_nftables)
        self._untracked = {direction: hosts.untracked(direction) for direction in Direction}
        self._pre_dnat = hosts.pre_dnat()

        self._marks = Marks(self._settings.mark_mask)
        self._admitted = self._marks.admitted
        admits = self._pre_dnat or any(self._untracked.values())
        self.not_admitted = (Mark(0, self._admitted),) if admits else ()
        self._forget_admission = [rule(SetMark(0, self._admitted))] if admits else []
        self._replies = Replies(ruleset, desired, hosts, connections, self.not_admitted)
        self.hand_over = bool(admits or self._ipvs)
        """Whether one hook leaves part of a packet's verdict to another."""

    def rules(self) -> dict[Hook, list[Rule]]:
        return {
            Hook.RAW_PREROUTING: [
                *self._workloads(Side.SOURCE, Goto(CHECK_SOURCE)),
                *self._except_vxlan(_IN, _call(self._untracked[_IN])),
            ],
            Hook.RAW_OUTPUT: [
                *self._watch.sent_on(Statement.NOTRACK),
                *self._watch.questions(),
                *self._except_vxlan(_OUT, _call(self._untracked[_OUT])),
            ],
            Hook.MANGLE_PREROUTING: [
                *self._watch.sent_on(Statement.RETURN, Interface(Side.SOURCE, "lo")),
                *self._copy_answers,
                *self._bans.requests(),
                *self._except_vxlan(_IN, _call(self._early(), *self.not_admitted)),
                *self._watch.questions(),
                *self._mark_for_tunnel(),
            ],
            Hook.INPUT: list(self._input()),
            Hook.AFTER_IPVS: list(self._after_ipvs()),
            Hook.NAT_INPUT: list(self._ipvs.nat_input_rules()) if self._ipvs else [],
            Hook.FORWARD: list(self._forward()),
            Hook.OUTPUT: list(self._output()),
            Hook.MANGLE_OUTPUT: [],
            Hook.MANGLE_POSTROUTING: [*self._bans.replies(), *self._postrouting()],
        }

    def _early(self) -> str | None:
        if self._pre_dnat and (start := list(self._connections.start(Stage.MANGLE))):
            chain = Chain(Stage.MANGLE, (*start, rule(Goto(self._pre_dnat))))
            return self._ruleset.put("pre-dnat", chain)
        return self._pre_dnat

    def _stamp(self, *matches: Match) -> Iterator[Rule]:
        return self._connections.stamp(Stage.FILTER, *matches)

    def _stamp_on_input(self) -> Iterator[Rule]:
        """What IPVS may yet take has still to be judged on output."""
        return self._stamp(*([self._ipvs.is_unmarked] if self._ipvs else []))

    def _input(self) -> Iterator[Rule]:
        if self._vxlan_peers is not None:
            yield rule(SetMark(0, self._marks.tunnel))
        yield from self._connections.start(
            Stage.FILTER,
            *([self._ipvs.clear] if self._ipvs else []),
            *self._forget_admission,
            *self._watch.answers(),
            *self._connections.accept_workloads(Side.SOURCE),
        )
        if self._vxlan_peers is not None:
            vxlan = *self._vxlan(), Local(Side.DESTINATION)
            yield rule(*vxlan, self._is_peer(Side.SOURCE), Statement.RETURN)
            yield rule(*vxlan, self._drop(Reason.TUNNEL), note="VXLAN from a stranger")
        if self._ipvs:
            yield from self._ipvs.input_rules()
        if self._vxlan_peers is not None:
            is_new = Interface(Side.SOURCE, OVERLAY_DEVICE), Connection(State.KNOWN, negated=True)
            stranger = in_cluster(self._ruleset, self._pools, Side.SOURCE, negated=True)
            yield rule(*is_new, stranger, self._drop(Reason.TUNNEL))
        to_host = self._chain("workload-to-host", *self._workload_to_host())
        yield from self._workloads(Side.SOURCE, Goto(to_host))
        yield from self._watch.sent_on(Statement.RETURN, Interface(Side.SOURCE, "lo"))
        yield from self._resolver.strangers()
        yield from self._replies.to_host()
        yield from _call(self._hosts.normal(_IN, Stage.FILTER), *self.not_admitted)
        yield from self._forget_admission
        yield from self._stamp_on_input()
        yield from self._watch.answers()

    def _after_ipvs(self) -> Iterator[Rule]:
        if self._ipvs and self._connections.is_nftables:
            to_host = self._chain("workload-to-host", *self._workload_to_host())
            yield self._ipvs.local_rule(
                *self._workloads(Side.SOURCE, Goto(to_host)),
                *_call(self._hosts.normal(_IN, Stage.FILTER)),
                *self._stamp(),
            )

    def _workload_to_host(self) -> Iterator[Rule]:
        yield from self._neighbour_discovery()
        yield from self._tunnels()
        yield from self._resolver.admissions(self._accept)
        yield rule(Jump(FROM_WORKLOAD))
        yield rule(*self.not_admitted, Jump(FROM_CONTAINER))
        yield from self._watch.answers()
        actions = {"accept": self._accept, "return": Statement.RETURN}
        allowed = actions.get(self._settings.workload_to_host)
        if allowed or not self._settings.cut_established:
            yield from self._stamp_on_input()
            yield rule(Connection(State.KNOWN), self._accept)
        else:
            yield rule(Connection(State.RELATED), self._accept)
            yield from self._connections.replies(self._accept)
        yield rule(allowed or self._drop(Reason.POLICY))

    def _forward(self) -> Iterator[Rule]:
        if self._vxlan_peers is not None:
            yield rule(SetMark(0, self._marks.tunnel))
        yield from self._connections.start(
            Stage.FILTER,
            *self._forget_admission,
            *self._watch.answers(),
            *self._connections.accept_workloads(*Side),
        )
        yield from self._replies.forwarded()
        yield from _call(self._hosts.forwarded(_IN), *self.not_admitted)
        egress = FROM_WORKLOAD
        if tunnels := list(self._tunnels()):
            egress = self._chain("workload-egress", *tunnels, rule(Goto(FROM_WORKLOAD)))
        yield from self._workloads(Side.SOURCE, Jump(egress))
        yield from self._onwards()
        if docker := self._hosts.docker_ports():
            inwards = Connection(State.REPLY, negated=True), *self.not_admitted
            yield rule(*inwards, Jump(self._forwarded.published_ports(docker)))
        yield from self._forget_admission
        yield from self._stamp()
        yield from self._watch.answers()
        transit = list(self._forwarded.transit())
        for side in Side if transit or self._accept is Statement.ACCEPT else ():
            yield from self._workloads(side, self._accept)
        yield from transit

    def _onwards(self) -> Iterator[Rule]:
        yield from self._workloads(Side.DESTINATION, Jump(TO_WORKLOAD))
        yield from _call(self._hosts.forwarded(_OUT))

    def _output(self) -> Iterator[Rule]:
        if self._ipvs:
            yield self._ipvs.unknown_service_rule()
        yield from self._connections.start(Stage.FILTER, *self._forget_admission)
        if self._ipvs:
            yield self._ipvs.output_rule([*self._tunnels(), *self._onwards(), *self._stamp()])
        # What IPVS forwards is judged above, and what goes round loopback once more on input.
        stamp = list(self._stamp(_LEAVES, *([Local(Side.SOURCE)] if self._ipvs else [])))
        is_open = self._chain(
            "host-to-workload",
            *self._neighbour_discovery(),
            *self._resolver.silence(),
            *self._replies_to_workloads(),
            rule(Jump(OPEN_WORKLOAD)),
            *stamp,
        )
        yield from self._workloads(Side.DESTINATION, Goto(is_open))
        if egress := self._hosts.normal(_OUT, Stage.FILTER):
            if self._vxlan_peers is not None:
                yield rule(*self._vxlan(), self._is_peer(Side.DESTINATION), Statement.RETURN)
            yield from self._watch.sent_on(Statement.RETURN, Interface(Side.DESTINATION, "lo"))
            yield from self._replies.from_host()
            if self._settings.cut_established and self._forget_admission:
                yield from self._connections.replies(SetMark(0, self._admitted))
            yield rule(Connection(State.DNAT), Statement.RETURN, note="judged after routing")
            yield rule(*self.not_admitted, Jump(egress))
        yield from self._forget_admission
        yield from stamp

    def _replies_to_workloads(self) -> Iterator[Rule]:
        """The host may reach its workloads, but may not answer what they may no longer ask."""
        if self._settings.cut_established:
            yield rule(Connection(State.RELATED), Goto(OPEN_WORKLOAD))
            yield from self._resolver.answers(Goto(OPEN_WORKLOAD))
            if self._settings.workload_to_host == "drop":
                yield from self._connections.replies(self._drop(Reason.POLICY))
            yield from self._replies.from_host_to_workload()
            yield from self._connections.replies(Jump(TO_WORKLOAD))
            yield from self._forget_admission

    def _postrouting(self) -> Iterator[Rule]:
        """After DNAT, OUTPUT is still told the interface of the old destination; so judge here."""
        if egress := self._hosts.normal(_OUT, Stage.MANGLE):
            yield from self._workloads(Side.DESTINATION, Statement.RETURN)
            start = self._connections.start(Stage.MANGLE)
            if stamp := list(self._connections.stamp(Stage.MANGLE, _LEAVES)):
                chain = Chain(Stage.MANGLE, (*start, rule(Jump(egress)), *stamp))
                egress = self._ruleset.put("after-routing", chain)
            yield rule(Connection(State.DNAT), Local(Side.SOURCE), Jump(egress))

    def _mark_for_tunnel(self) -> Iterator[Rule]:
        """A routing rule sends what has this mark to other hosts' own addresses through VXLAN."""
        if self._vxlan_peers is not None:
            # A host that called a published port did so directly, and is answered that way.
            answer = rule(Connection(State.DNAT), Connection(State.REPLY), Statement.RETURN)
            mark = rule(SetMark(self._marks.tunnel, self._marks.tunnel))
            chain = self._ruleset.put("mark-for-tunnel", Chain(Stage.MANGLE, (answer, mark)))
            yield from self._workloads(Side.SOURCE, Jump(chain))

    def _except_vxlan(self, direction: Direction, rules: list[Rule]) -> Iterator[Rule]:
        """Policy judges what the tunnel carries, and not the tunnel."""
        if rules and self._vxlan_peers is not None:
            ends = self._is_peer(direction.peer), Local(direction.peer.other)
            yield rule(*self._vxlan(), *ends, Statement.RETURN)
        yield from rules

    def _tunnels(self) -> Iterator[Rule]:
        """Masqueraded, a workload's own tunnel would pass for the host's."""
        if self._settings.drop_workload_vxlan or self._vxlan_peers is not None:
            yield rule(*self._vxlan(), self._drop(Reason.TUNNEL))
        if self._settings.drop_workload_ipip:
            yield rule(Protocol(IPIP), self._drop(Reason.TUNNEL))

    def _neighbour_discovery(self) -> Iterator[Rule]:
        if self._ruleset.family == 6:
            for kind in NEIGHBOUR_DISCOVERY:
                yield rule(Protocol(ICMP[6]), Icmp(kind), self._accept)

    def _vxlan(self) -> tuple[Match, ...]:
        port = self._settings.vxlan_port
        return Protocol(UDP), Ports(Side.DESTINATION, port, port)

    def _is_peer(self, side: Side) -> InSet:
        peers = [a for a in self._vxlan_peers or () if family_of(a) == self._ruleset.family]
        name = self._ruleset.put("vxlan-peers", Set(Key.ADDRESS, dict.fromkeys(peers)))
        return InSet(name, Key.ADDRESS, side)

    def _workloads(self, side: Side, action: Action) -> Iterator[Rule]:
        for prefix in self._settings.interface_prefixes:
            yield rule(Interface(side, prefix, is_prefix=True), action)

    def _chain(self, name: str, *rules: Rule) -> str:
        return self._ruleset.put(name, Chain(Stage.FILTER, rules))
