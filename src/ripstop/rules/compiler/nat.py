"""Address translation: floating addresses, published ports and outgoing NAT.

Policy is applied between the two halves, so it sees the workload's own address and port.
"""

from collections.abc import Iterable, Iterator, Mapping

from ripstop.host.addresses import Cidr, disjoint, family_of
from ripstop.host.workloads import FloatingIP, PublishedPort, Workload
from ripstop.rules.compiler.workloads import LOOPBACK
from ripstop.rules.form import (
    Connection,
    Hook,
    InSet,
    Interface,
    Key,
    Local,
    Match,
    Net,
    Ports,
    Protocol,
    Rule,
    Set,
    Side,
    State,
    Statement,
    Translate,
    rule,
)
from ripstop.rules.ruleset import Ruleset

_SOURCE, _DESTINATION = Side.SOURCE, Side.DESTINATION


def nat_rules(
    ruleset: Ruleset, workloads: Mapping[str, Workload], pools: Mapping[Cidr, bool]
) -> dict[Hook, list[Rule]]:
    family = ruleset.family
    inbound: list[Rule] = []
    outbound: list[Rule] = []
    for external, internal in _floating(workloads.values()):
        if family_of(external) == family:
            inbound.append(rule(_is(_DESTINATION, external), Translate(_DESTINATION, internal)))
            outbound.append(rule(*_hairpin(internal), Translate(_SOURCE, external)))
    for interface, workload in sorted(workloads.items()):
        own = next((a for a in workload.addresses if family_of(a) == family), None)
        if own and (published := list(_published(workload.published, own))):
            inbound += published
            outbound += _published_sources(interface, own)
    # Only the host itself may reach a port on loopback, and in IPv6 not even that works.
    skip_loopback = [rule(Net(_DESTINATION, LOOPBACK[family]), Statement.RETURN)] if inbound else []
    return {
        Hook.NAT_PREROUTING: skip_loopback + inbound,
        Hook.NAT_OUTPUT: inbound if family == 4 else skip_loopback + inbound,
        Hook.NAT_POSTROUTING: [*outbound, *_outgoing(ruleset, pools)],
    }


def in_cluster(ruleset: Ruleset, pools: Iterable[Cidr], side: Side, negated: bool = False) -> InSet:
    """The address is in a pool, or is that of a host with an agent."""
    ours = disjoint(net for net in pools if net.family == ruleset.family)
    return InSet(ruleset.put("pools", Set(Key.NET, dict.fromkeys(ours))), Key.NET, side, negated)


def _is(side: Side, address: bytes) -> Net:
    return Net(side, Cidr.of(address))


def _hairpin(address: bytes) -> tuple[Match, ...]:
    """A workload that reaches itself would not take an answer from its own address."""
    return _is(_SOURCE, address), _is(_DESTINATION, address)


def _floating(workloads: Iterable[Workload]) -> list[FloatingIP]:
    """Of several claims to an external address, the lowest internal one wins."""
    claims = sorted((pair for workload in workloads for pair in workload.floating), reverse=True)
    return sorted({pair.external: pair for pair in claims}.values())


def _published(ports: Iterable[PublishedPort], own: bytes) -> Iterator[Rule]:
    for port in ports:
        if port.host_address and len(port.host_address) != len(own):
            continue
        host = port.host_address if any(port.host_address) else None
        yield rule(
            Protocol(port.protocol),
            Ports(_DESTINATION, port.host_port, port.host_port),
            _is(_DESTINATION, host) if host else Local(_DESTINATION),
            Translate(_DESTINATION, own, port.port),
            note="published port",
        )


def _published_sources(interface: str, own: bytes) -> Iterator[Rule]:
    translated = Interface(_DESTINATION, interface), Connection(State.DNAT)
    yield rule(*translated, *_hairpin(own), Statement.MASQUERADE)
    if family_of(own) == 4:
        yield rule(*translated, Net(_SOURCE, LOOPBACK[4]), Statement.MASQUERADE)


def _outgoing(ruleset: Ruleset, pools: Mapping[Cidr, bool]) -> Iterator[Rule]:
    ours = [net for net in pools if net.family == ruleset.family]
    if masqueraded := disjoint(net for net in ours if pools[net]):
        sources = ruleset.put("nat-pools", Set(Key.NET, dict.fromkeys(masqueraded)))
        yield rule(
            InSet(sources, Key.NET, _SOURCE),
            in_cluster(ruleset, pools, _DESTINATION, negated=True),
            Statement.MASQUERADE,
            note="outgoing NAT",
        )
