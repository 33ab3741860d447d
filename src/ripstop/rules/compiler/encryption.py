"""Drops clear text from and to the cluster, and has policy see through the WireGuard device.

The device itself takes from a peer only that peer's addresses. So once all else with a source in
the cluster is dropped, an address proves which host a packet came from.
"""

from collections.abc import Iterable, Iterator
from itertools import product

from ripstop.host.addresses import Cidr, disjoint
from ripstop.host.encryption import WIREGUARD_DEVICE, WIREGUARD_PORT, ClearPort, Encryption
from ripstop.host.marks import Marks
from ripstop.host.policies import Direction, PolicyRule
from ripstop.host.settings import OVERLAY_DEVICE
from ripstop.host.state import DesiredState
from ripstop.rules.compiler.matches import Choice, interface_choices
from ripstop.rules.compiler.outcomes import Outcomes
from ripstop.rules.form import (
    ICMP,
    TCP,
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
    Match,
    Net,
    NoReversePath,
    OriginalNet,
    OriginalPorts,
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
from ripstop.rules.names import name_for
from ripstop.rules.ruleset import Ruleset

_FROM, _TO, _PASS = Side.SOURCE, Side.DESTINATION, Statement.RETURN
_TURNED_ASIDE = Connection(State.DNAT), Connection(State.REPLY, negated=True)
_NEIGHBOUR_DISCOVERY = range(133, 138)


def _among(ruleset: Ruleset, name: str, nets: Iterable[Cidr], side: Side) -> InSet:
    ours = disjoint(net for net in nets if net.family == ruleset.family)
    name = name or name_for("list", ours)
    return InSet(ruleset.put(name, Set(Key.NET, dict.fromkeys(ours))), Key.NET, side)


def usual_ways(
    ruleset: Ruleset, encryption: Encryption, direction: Direction, far: Side
) -> Iterator[tuple[str, tuple[InSet, ...]]]:
    """Each interface that the tunnel stands in for, with what tells its packets from the others.

    Policy judges those as if they had crossed that interface, so encryption changes no verdict.
    """

    def among(nets: Iterable[Cidr], side: Side = far) -> InSet:
        return _among(ruleset, "", nets, side)

    by_vxlan = encryption.by_vxlan if direction is Direction.EGRESS else frozenset()
    if by_vxlan:
        is_workload = among(encryption.pools, far.other)
        is_host = InSet(is_workload.name, Key.NET, far.other, negated=True)
        yield OVERLAY_DEVICE, (among(by_vxlan), is_workload)
    for interface, nets in sorted(encryption.usual_ways.items()):
        if nets & by_vxlan:
            yield interface, (among(nets & by_vxlan), is_host)
        if nets - by_vxlan:
            yield interface, (among(nets - by_vxlan),)


def interface_cases(
    ruleset: Ruleset, desired: DesiredState, asked: PolicyRule, direction: Direction, far: Side
) -> list[list[Choice]]:
    """The ways in which a packet can meet what a rule asks of its interface. None meets two."""
    named = list(interface_choices(asked, far))
    if not (named and desired.encryption):
        return [named]
    cases: list[list[Choice]] = [[*named, [Interface(far, WIREGUARD_DEVICE, negated=True)]]]
    for interface, matches in usual_ways(ruleset, desired.encryption, direction, far):
        if all(any(_names(each, interface) for each in choice) for choice in named):
            cases.append([[Interface(far, WIREGUARD_DEVICE)], *([match] for match in matches)])
    return cases


def _names(match: Match, interface: str) -> bool:
    assert isinstance(match, Interface)
    is_named = interface.startswith(match.name) if match.is_prefix else interface == match.name
    return is_named != match.negated


def with_guards(
    ruleset: Ruleset, desired: DesiredState, hooks: dict[Hook, list[Rule]]
) -> dict[Hook, list[Rule]]:
    """Ahead of each hook's other rules, which let an open connection pass unseen."""
    guards = _Guards(ruleset, desired, desired.encryption).rules() if desired.encryption else {}
    return hooks | {hook: [*rules, *hooks.get(hook, ())] for hook, rules in guards.items()}


class _Guards:
    def __init__(self, ruleset: Ruleset, desired: DesiredState, encryption: Encryption) -> None:
        self._ruleset = ruleset
        self._encryption = encryption
        self._served = sorted(encryption.served | encryption.accepted)
        self._calls = sorted(encryption.called.union(map(ClearPort, encryption.accepted)))
        self._prefixes = desired.settings.interface_prefixes
        self._bridges = desired.interfaces.container_bridges
        self._has_ipvs = desired.ipvs_host_addresses is not None
        self._flag = Marks(desired.settings.mark_mask).allowed
        self._outcomes = Outcomes(ruleset, desired.settings)

    def rules(self) -> dict[Hook, list[Rule]]:
        always = self._rerouting() if self._has_ipvs else {}
        if not self._encryption.is_required:
            return always | {Hook.RAW_PREROUTING: list(self._reverse_path())}
        return always | {
            Hook.RAW_PREROUTING: [*self._reverse_path(), self._incoming()],
            Hook.MANGLE_PREROUTING: list(self._false_replies()),
            Hook.INPUT: [self._to_host()],
            Hook.FORWARD: [self._forwarded_in(), self._forwarded_out()],
            Hook.MANGLE_POSTROUTING: [self._outgoing()],
        }

    def _rerouting(self) -> dict[Hook, list[Rule]]:
        """IPVS routes by address alone, so a call to a controller's Service would take the tunnel.

        A change of its mark has the kernel route it again, now with its port.
        """
        flag, is_misrouted = self._flag, (Interface(_TO, WIREGUARD_DEVICE), Local(_FROM))
        calls = [rule(*each, *is_misrouted, SetMark(flag, flag)) for each in self._called(_TO)]
        return {Hook.MANGLE_OUTPUT: calls, Hook.OUTPUT: [rule(SetMark(0, flag))]}

    def _reverse_path(self) -> Iterator[Rule]:
        for name in sorted(self._encryption.strict) if self._ruleset.family == 4 else ():
            drop = self._outcomes.drop(Reason.SPOOFED, Stage.RAW)
            rules = rule(self._cluster(_FROM), _PASS), rule(NoReversePath(), drop)
            yield rule(Interface(_FROM, name), self._jump("reverse-path", Stage.RAW, *rules))

    def _incoming(self) -> Rule:
        """Before connection tracking, so that a forged packet cannot disturb a connection."""
        drop = self._drop(Stage.RAW)
        to_host = self._jump("clear-to-host", Stage.RAW, *self._exempt(_FROM), rule(drop))
        rules = (
            *self._inside(_FROM),
            rule(Local(_TO), Goto(to_host.target)),
            rule(self._pools(_TO), drop),
            rule(self._pools(_FROM), self._cluster(_TO), drop),
            *self._transit(),
            rule(self._cluster(_TO), drop),
        )
        return rule(self._cluster(_FROM), self._jump("clear-in", Stage.RAW, *rules))

    def _false_replies(self) -> Iterator[Rule]:
        """A controller's port as the source must not be a way in."""
        for port in sorted({each.port for each in self._calls}):
            rules = *self._inside(_FROM), rule(self._drop(Stage.MANGLE))
            yield rule(
                *_port(TCP, _FROM, port),
                Connection(State.KNOWN, negated=True),
                self._cluster(_FROM),
                self._jump("clear-reply", Stage.MANGLE, *rules),
            )

    def _to_host(self) -> Rule:
        """What passed for transit before routing: a broadcast, or what DNAT has turned aside."""
        drop = self._drop(Stage.FILTER)
        rules = (
            *self._inside(_FROM),
            *self._exempt(_FROM),
            rule(*_TURNED_ASIDE, drop),
            *(rule(Local(side), _PASS) for side in Side),
            rule(Protocol(UDP), drop),
        )
        return rule(self._cluster(_FROM), self._jump("clear-input", Stage.FILTER, *rules))

    def _forwarded_in(self) -> Rule:
        """Likewise for a Service's or a floating address, and for whatever runs here."""
        drop = self._drop(Stage.FILTER)
        ways = [Interface(_TO, name) for name in (WIREGUARD_DEVICE, *self._bridges)]
        ways += (Interface(_TO, start, is_prefix=True) for start in self._prefixes)
        rules = (
            *self._inside(_FROM),
            # The other host takes a masqueraded caller for this one, and answers it in clear.
            *(rule(*each, Connection(State.REPLY), _PASS) for each in self._called(_FROM)),
            *(rule(*each, _PASS) for each in self._published()),
            rule(*_TURNED_ASIDE, drop),
            *(rule(way, drop) for way in ways),
        )
        return rule(self._cluster(_FROM), self._jump("clear-transit", Stage.FILTER, *rules))

    def _published(self) -> Iterator[tuple[Match, ...]]:
        """A call to a clear port of this host that a container serves, as etcd's often is."""
        own = (
            net for net in sorted(self._encryption.unrouted) if net.family == self._ruleset.family
        )
        for net, port in product(own, self._served):
            yield Protocol(TCP), *_TURNED_ASIDE, OriginalPorts(port, port), OriginalNet(net)

    def _forwarded_out(self) -> Rule:
        """Such as Docker's containers, which have yet to get the host's address."""
        jump = self._jump(
            "clear-forward", Stage.FILTER, *self._transit(), rule(self._drop(Stage.FILTER))
        )
        return rule(Interface(_TO, WIREGUARD_DEVICE, negated=True), self._hosts(_TO), jump)

    def _outgoing(self) -> Rule:
        drop, encryption = self._drop(Stage.MANGLE), self._encryption
        rules = (
            *self._inside(_TO),
            *(rule(self._pools(side), drop) for side in Side),
            *self._exempt(_TO),
            rule(Local(_FROM), drop),
        )
        routed = _among(self._ruleset, "wg-routed", encryption.hosts | encryption.pools, _TO)
        return rule(routed, self._jump("clear-out", Stage.MANGLE, *rules))

    def _inside(self, side: Side) -> Iterator[Rule]:
        """The interfaces that are no network."""
        yield from (rule(Interface(side, name), _PASS) for name in (WIREGUARD_DEVICE, "lo"))
        yield from (rule(Interface(side, start, is_prefix=True), _PASS) for start in self._prefixes)

    def _transit(self) -> Iterator[Rule]:
        return (rule(Interface(_FROM, name), _PASS) for name in sorted(self._encryption.transit))

    def _exempt(self, far: Side) -> Iterator[Rule]:
        """What the tunnel needs before it can work."""
        yield rule(*_port(UDP, far.other, WIREGUARD_PORT), _PASS)
        for kind in _NEIGHBOUR_DISCOVERY if self._ruleset.family == 6 else ():
            yield rule(Protocol(ICMP[6]), Icmp(kind), _PASS)
        for port in self._served:
            yield rule(*_port(TCP, far.other, port), _PASS)
        yield from (rule(*each, _PASS) for each in self._called(far))

    def _called(self, far: Side) -> Iterator[tuple[Match, ...]]:
        for port, address in self._calls:
            if not address:
                yield _port(TCP, far, port)
            elif (net := Cidr.parse(address)).family == self._ruleset.family:
                yield *_port(TCP, far, port), Net(far, net)

    def _cluster(self, side: Side) -> InSet:
        nets = self._encryption.hosts | self._encryption.unrouted | self._encryption.pools
        return _among(self._ruleset, "wg-cluster", nets, side)

    def _hosts(self, side: Side) -> InSet:
        return _among(self._ruleset, "wg-hosts", self._encryption.hosts, side)

    def _pools(self, side: Side) -> InSet:
        return _among(self._ruleset, "wg-pools", self._encryption.pools, side)

    def _drop(self, stage: Stage) -> Action:
        return self._outcomes.drop(Reason.CLEARTEXT, stage)

    def _jump(self, name: str, stage: Stage, *rules: Rule) -> Jump:
        return Jump(self._ruleset.put(name, Chain(stage, rules)))


def _port(protocol: int, side: Side, port: int) -> tuple[Match, ...]:
    return Protocol(protocol), Ports(side, port, port)
