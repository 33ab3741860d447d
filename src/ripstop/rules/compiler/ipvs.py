"""Policy for traffic that IPVS forwards.

Such a packet passes INPUT and then OUTPUT, never FORWARD, and on the way forgets the interface on
which it arrived. So INPUT marks it with its endpoint, and OUTPUT judges it by that mark.

Only what goes to a virtual service that we know skips the host's policy. Any other marked packet
may be for a program on the host or for a service that has just been made, so it meets both.
A new service at one of the host's own addresses gets no mark, so until we know of it, OUTPUT drops
what IPVS sends on.

For a backend on the host itself, IPVS rewrites the packet and lets it go on through INPUT. So what
is still marked after IPVS is judged there, as a packet for the host. iptables has no filter that
late, so there a service that has such a backend is closed. Until we know of the backend, the nat
table, which sees only a connection's first packet, drops what IPVS gives it.
"""

from collections.abc import Iterable, Iterator

from ripstop.host.addresses import family_of
from ripstop.host.host_endpoints import ANY_INTERFACE
from ripstop.host.marks import Marks
from ripstop.host.policies import Direction
from ripstop.host.state import DesiredState, VirtualService
from ripstop.rules.compiler.hosts import Hosts
from ripstop.rules.compiler.outcomes import Outcomes
from ripstop.rules.compiler.workloads import FROM_WORKLOAD, LINK_LOCAL, LOOPBACK, NOTHING
from ripstop.rules.form import (
    PORT_PROTOCOLS,
    Chain,
    Connection,
    Dispatch,
    FromIpvs,
    FromSocket,
    Goto,
    InSet,
    Interface,
    Jump,
    Key,
    Local,
    Mark,
    Net,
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

_NODE_PORTS = Ports(Side.DESTINATION, 30000, 32767)


class Ipvs:
    def __init__(
        self, ruleset: Ruleset, desired: DesiredState, hosts: Hosts, is_nftables: bool
    ) -> None:
        self._ruleset = ruleset
        self._unjudged = None if is_nftables else desired.ipvs_local_services
        self._drop = Outcomes(ruleset, desired.settings).drop
        self._desired = desired
        self._marks = Marks(desired.settings.mark_mask)
        self._is_marked = Mark(0, self._marks.endpoint, negated=True)
        self.is_unmarked = Mark(0, self._marks.endpoint)
        self.clear = rule(SetMark(0, self._marks.endpoint))
        self._is_service = self._is_one_of("ipvs-services", desired.ipvs_services)

        workloads = ruleset.elements(FROM_WORKLOAD)
        nothing = self._chain(NOTHING)
        wildcard = hosts.forward_chain(ANY_INTERFACE, Direction.INGRESS)
        self._judges = {self._marks.no_endpoint: wildcard or nothing}
        self._setters = {}
        for interface, mark in desired.endpoint_marks.items():
            judge = workloads.get(interface)
            if interface in desired.hosts:
                judge = hosts.forward_chain(interface, Direction.INGRESS) or nothing
            elif judge is None:
                continue
            self._judges[mark] = judge
            self._setters[interface] = self._chain(f"mark-{mark:08x}", self._set(mark))

    def input_rules(self) -> Iterator[Rule]:
        yield self.clear
        check = self._chain("ipvs-check", *self._check())
        yield rule(Connection(State.KNOWN, negated=True), Local(Side.DESTINATION), Jump(check))
        if self._desired.settings.cut_established:
            is_open = Connection(State.KNOWN), Connection(State.REPLY, negated=True)
            yield rule(*is_open, Local(Side.DESTINATION), Jump(check))
        if self._unjudged:
            is_unjudged = self._is_one_of("ipvs-unjudged", self._unjudged)
            yield rule(self._is_marked, is_unjudged, self._drop(Reason.CLOSED))
        is_for_ipvs = self._is_marked, self._is_service
        yield rule(*is_for_ipvs, Statement.RETURN, note="for IPVS: judged on output")

    def nat_input_rules(self) -> Iterator[Rule]:
        if self._unjudged is not None:
            yield rule(FromIpvs(), Statement.DISCARD, note="no policy can judge it")
            yield rule(self._is_marked, self._is_service, Statement.DISCARD, note="service deleted")

    def unknown_service_rule(self) -> Rule:
        """Comes first on output, since input took the packet for the host's, and stamped it."""
        drop = self._drop(Reason.CLOSED)
        unknown = self._chain(
            "ipvs-unknown",
            rule(Local(Side.SOURCE), Statement.RETURN),
            rule(FromSocket(), Statement.RETURN, note="a transparent proxy"),
            *(rule(Protocol(each), drop) for each in PORT_PROTOCOLS.values()),
        )
        return rule(Connection(State.KNOWN, negated=True), self.is_unmarked, Jump(unknown))

    def output_rule(self, onwards: list[Rule]) -> Rule:
        """`onwards` judges the packet by where it is going."""
        dispatch = Dispatch(
            Stage.FILTER,
            Key.MARK,
            Side.SOURCE,
            self._drop(Reason.CLOSED),
            self._judges,
            mask=self._marks.endpoint,
        )
        by_mark = rule(Jump(self._ruleset.put("from-mark", dispatch)))
        return rule(self._is_marked, Goto(self._chain("ipvs-out", by_mark, *onwards, self.clear)))

    def local_rule(self, *judge: Rule) -> Rule:
        return rule(self._is_marked, Goto(self._chain("ipvs-local", self.clear, *judge)))

    def _is_one_of(self, name: str, services: Iterable[VirtualService]) -> InSet:
        ours = sorted(each for each in services if family_of(each[0]) == self._ruleset.family)
        self._ruleset.put(name, Set(Key.ADDRESS_AND_PORT, dict.fromkeys(ours)))
        return InSet(name, Key.ADDRESS_AND_PORT, Side.DESTINATION)

    def _check(self) -> Iterator[Rule]:
        """Marks what goes to a service, a node port, or a local address that is not the host's."""
        family = self._ruleset.family
        for net in (LOOPBACK[family], *([LINK_LOCAL] if family == 6 else [])):
            yield rule(Net(Side.DESTINATION, net), Statement.RETURN)
        mark = Goto(self._marking())
        yield rule(self._is_service, mark)
        for protocol in PORT_PROTOCOLS.values():
            yield rule(Protocol(protocol), _NODE_PORTS, mark)
        addresses = [a for a in self._desired.ipvs_host_addresses or () if family_of(a) == family]
        own = self._ruleset.put("this-host", Set(Key.ADDRESS, dict.fromkeys(addresses)))
        yield rule(InSet(own, Key.ADDRESS, Side.DESTINATION, negated=True), mark)

    def _marking(self) -> str:
        # Besides unknown workloads, that is host endpoints which are broken or have no mark.
        closed = [
            *(Interface(Side.SOURCE, p, True) for p in self._desired.settings.interface_prefixes),
            *(Interface(Side.SOURCE, name) for name in self._unmarked_hosts()),
        ]
        others = self._chain(
            "mark-other",
            *(rule(interface, self._drop(Reason.CLOSED)) for interface in closed),
            self._set(self._marks.no_endpoint),
        )
        dispatch = Dispatch(Stage.FILTER, Key.INTERFACE, Side.SOURCE, Goto(others), self._setters)
        return self._ruleset.put("set-mark", dispatch)

    def _unmarked_hosts(self) -> list[str]:
        return sorted(self._desired.policed_hosts().keys() - self._setters.keys() - {ANY_INTERFACE})

    def _set(self, mark: int) -> Rule:
        return rule(SetMark(mark, self._marks.endpoint))

    def _chain(self, name: str, *rules: Rule) -> str:
        return self._ruleset.put(name, Chain(Stage.FILTER, rules))
