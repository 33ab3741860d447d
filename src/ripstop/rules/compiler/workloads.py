"""What a ruleset has for each workload. An interface that is in none of this passes nothing."""

from collections.abc import Callable, Iterator
from functools import cache

from ripstop.host.addresses import Cidr, disjoint
from ripstop.host.policies import Direction
from ripstop.host.tiers import PolicyList
from ripstop.host.workloads import Workload
from ripstop.rules.compiler.endpoint_chains import EndpointChains
from ripstop.rules.form import (
    Chain,
    Dispatch,
    InSet,
    Interface,
    Key,
    Net,
    Reason,
    Rule,
    Set,
    Side,
    Stage,
    Statement,
    rule,
)
from ripstop.rules.ruleset import ABSENT, Ruleset

FROM_WORKLOAD, TO_WORKLOAD, OPEN_WORKLOAD = "from-workload", "to-workload", "open-workload"
FROM_CONTAINER, CONTAINER_TO_HOST = "from-container", "container-to-host"
CHECK_SOURCE = "check-source"
NOTHING = "nothing"
_SOURCES = "sources"
IS_OWN_SOURCE = InSet(_SOURCES, Key.INTERFACE_AND_ADDRESS)

LOOPBACK = {4: Cidr.parse("127.0.0.0/8"), 6: Cidr.parse("::1")}
LINK_LOCAL = Cidr.parse("fe80::/10")
_UNSPECIFIED = Cidr.parse("::")


class Workloads:
    def __init__(self, ruleset: Ruleset, chains: EndpointChains) -> None:
        self._ruleset = ruleset
        self._chains = chains
        self._open: dict[str, Workload] = {}
        self._prefixes: dict[str, list[Cidr]] = {}
        self.translated: dict[str, Workload] = {}
        """The open workloads with floating addresses or published ports."""

        closed = chains.drop(Reason.CLOSED)
        ruleset.put(FROM_WORKLOAD, Dispatch(Stage.FILTER, Key.INTERFACE, Side.SOURCE, closed))
        for name in (TO_WORKLOAD, OPEN_WORKLOAD):
            ruleset.put(name, Dispatch(Stage.FILTER, Key.INTERFACE, Side.DESTINATION, closed))
        others = Statement.RETURN
        ruleset.put(FROM_CONTAINER, Dispatch(Stage.FILTER, Key.INTERFACE, Side.SOURCE, others))
        ruleset.put(_SOURCES, Set(Key.INTERFACE_AND_ADDRESS))
        self._put_source_check()

    @property
    def has_containers(self) -> bool:
        return bool(self._ruleset.elements(FROM_CONTAINER))

    def update(self, workloads: dict[str, Workload | None]) -> bool:
        """None closes an interface. Returns whether an open one may send from less than before."""
        family = self._ruleset.family
        prefixes = dict(self._prefixes)
        narrowed = False
        judge = cache(self._chains.workload)
        for interface, workload in workloads.items():
            old = self._open.pop(interface, None)
            before = set(old.sources(family) if old else ())
            after = set(workload.sources(family) if workload else ())
            self._prefixes.pop(interface, None)
            self.translated.pop(interface, None)
            self._set_sources(interface, before, after)
            self._set_chains(interface, workload if after else None, judge)
            narrowed |= bool(after and before - after)
        if prefixes != self._prefixes:
            self._put_source_check()
        return narrowed

    def _set_sources(self, interface: str, before: set[Cidr], after: set[Cidr]) -> None:
        for net in before ^ after:
            if net.is_single:
                self._ruleset.assign(
                    _SOURCES, (interface, net.first), None if net in after else ABSENT
                )
        if wide := [net for net in after if not net.is_single]:
            self._prefixes[interface] = disjoint(wide)

    def _set_chains(
        self,
        interface: str,
        workload: Workload | None,
        judge: Callable[[PolicyList, Direction, bool], str],
    ) -> None:
        ruleset = self._ruleset
        is_container = workload is not None and workload.is_container
        ruleset.assign(FROM_CONTAINER, interface, CONTAINER_TO_HOST if is_container else ABSENT)
        if workload is None:
            for name in (FROM_WORKLOAD, TO_WORKLOAD, OPEN_WORKLOAD):
                ruleset.assign(name, interface, ABSENT)
            return
        self._open[interface] = workload
        if workload.floating or workload.published:
            self.translated[interface] = workload
        for name, direction in (
            (FROM_WORKLOAD, Direction.EGRESS),
            (TO_WORKLOAD, Direction.INGRESS),
        ):
            ruleset.assign(name, interface, judge(workload.policies, direction, is_container))
        ruleset.assign(OPEN_WORKLOAD, interface, ruleset.put(NOTHING, Chain(Stage.FILTER, ())))

    def _put_source_check(self) -> None:
        self._ruleset.put(CHECK_SOURCE, Chain(Stage.RAW, tuple(self._source_check())))

    def _source_check(self) -> Iterator[Rule]:
        """Ahead of connection tracking, so that a forged packet cannot ride on a connection."""
        spoofed = self._chains.drop(Reason.SPOOFED, Stage.RAW)
        if self._ruleset.family == 4:
            # route_localnet is on for workload interfaces, so the kernel would let these in.
            yield from (rule(Net(side, LOOPBACK[4]), spoofed) for side in Side)
        yield rule(IS_OWN_SOURCE, Statement.RETURN)
        for interface, nets in sorted(self._prefixes.items()):
            for net in nets:
                yield rule(
                    Interface(Side.SOURCE, interface), Net(Side.SOURCE, net), Statement.RETURN
                )
        if self._ruleset.family == 6:
            # Neighbour discovery needs these, and neither is ever forwarded.
            yield from (
                rule(Net(Side.SOURCE, n), Statement.RETURN) for n in (LINK_LOCAL, _UNSPECIFIED)
            )
        yield rule(spoofed)
