"""Forwarded traffic that is no workload's: other runtimes' containers, and transit."""

from collections.abc import Iterator, Mapping

from ripstop.host.interfaces import BRIDGE_PREFIXES, Bridge
from ripstop.host.state import DesiredState
from ripstop.rules.compiler.nat import in_cluster
from ripstop.rules.compiler.nesting import flattened
from ripstop.rules.compiler.outcomes import Outcomes
from ripstop.rules.form import (
    Action,
    Chain,
    Connection,
    Goto,
    Interface,
    Jump,
    Reason,
    Rule,
    Side,
    Stage,
    State,
    Statement,
    rule,
)
from ripstop.rules.ruleset import Ruleset

_FROM, _TO = Side.SOURCE, Side.DESTINATION
_DNAT = Connection(State.DNAT)


class Forwarded:
    """A bridge counts by the start of its name until the agent has seen it, so there is no gap."""

    def __init__(self, ruleset: Ruleset, desired: DesiredState, to_replies: bool = False) -> None:
        self._to_replies = to_replies
        self._ruleset = ruleset
        self._desired = desired
        self._bridges = dict(sorted(desired.interfaces.bridges.items()))

    def published_ports(self, judge: str) -> str:
        """Calls `judge` for what enters Docker's bridges, or is published on another runtime's."""
        from_docker = self._by_bridge("from-docker", _FROM, {Bridge.DOCKER: ()}, rule(Goto(judge)))
        # Docker lets a neighbour with a route reach a published port at the container's address.
        to_docker = rule(_DNAT, Goto(judge)), rule(Goto(from_docker))
        return self._by_bridge(
            "to-bridge", _TO, {Bridge.DOCKER: to_docker, Bridge.CONTAINERS: to_docker[:1]}
        )

    def transit(self) -> Iterator[Rule]:
        """Where forwarding is on only for our sake, closes what its being off had kept closed."""
        if self._ruleset.family in self._desired.interfaces.no_transit:
            chain = self._chain("transit", *self._transit())
            yield rule(Connection(State.KNOWN, negated=True), Jump(chain))

    def _transit(self) -> Iterator[Rule]:
        family = self._ruleset.family
        for name in sorted(self._desired.interfaces.forwarded_before) if family == 4 else ():
            yield rule(Interface(_FROM, name), Statement.RETURN, note="it forwarded before")
        for name, kind in self._bridges.items():
            if kind is Bridge.OTHER:
                # With br_netfilter, what a bridge only switches comes here too.
                yield rule(Interface(_FROM, name), Interface(_TO, name), Statement.RETURN)
        to_cluster = in_cluster(self._ruleset, self._desired.pools, _TO)
        yield rule(_DNAT, to_cluster, Statement.RETURN, note="a Kubernetes service")
        closed = rule(Outcomes(self._ruleset, self._desired.settings).drop(Reason.TRANSIT))
        # Docker guards its bridges only if it was the one to turn forwarding on; libvirt always.
        published = rule(_DNAT, Statement.RETURN), closed
        inwards = {Bridge.DOCKER: published, Bridge.CONTAINERS: published, Bridge.LIBVIRT: ()}
        to_bridge = rule(Goto(self._by_bridge("transit-to", _TO, inwards, closed)))
        outwards = dict.fromkeys(inwards, ())
        yield rule(Goto(self._by_bridge("transit-from", _FROM, outwards, to_bridge)))

    def _by_bridge(
        self, name: str, side: Side, cases: Mapping[Bridge, tuple[Rule, ...]], *otherwise: Rule
    ) -> str:
        side = side.other if self._to_replies else side

        def action(kind: Bridge) -> Action:
            rules = cases.get(kind, otherwise)
            if not rules:
                return Statement.RETURN
            return Goto(self._chain(f"{name}-{kind.name[:3].lower()}", *rules))

        known = (rule(Interface(side, bridge), action(k)) for bridge, k in self._bridges.items())
        new = (
            rule(Interface(side, start, True), action(k)) for start, k in BRIDGE_PREFIXES.items()
        )
        return self._chain(name, *known, *new, *otherwise)

    def _chain(self, name: str, *rules: Rule) -> str:
        rules = flattened(self._ruleset, rules)
        return self._ruleset.put("re-" * self._to_replies + name, Chain(Stage.FILTER, rules))
