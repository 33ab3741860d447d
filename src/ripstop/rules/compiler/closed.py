"""The rules that stand in for a ruleset that was flushed, until it is whole again.

They drop all that the ruleset might, but for failsafes. They name no set and no other chain, so
that one small write puts them in force.
"""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from ripstop.host.addresses import Cidr, Family
from ripstop.host.encryption import WIREGUARD_DEVICE
from ripstop.host.host_endpoints import ANY_INTERFACE, HostPolicies
from ripstop.host.packets import port_protocol
from ripstop.host.policies import Direction
from ripstop.host.protection import is_default_allow
from ripstop.host.settings import OVERLAY_DEVICE, DataplaneSettings
from ripstop.host.ssh import ssh_failsafes
from ripstop.host.state import DesiredState
from ripstop.rules.compiler.endpoint_chains import NEIGHBOUR_DISCOVERY
from ripstop.rules.form import (
    ICMP,
    TCP,
    UDP,
    Connection,
    Hook,
    Icmp,
    Interface,
    Net,
    Ports,
    Protocol,
    Rule,
    Side,
    State,
    Statement,
    rule,
)

ClosedRules = Mapping[Hook, tuple[Rule, ...]]

_PASS, _DROP = Statement.RETURN, Statement.DISCARD


class _Policed(NamedTuple):
    interfaces: tuple[tuple[str, bool], ...]
    """Each with whether its endpoint allows everything."""
    addresses: tuple[Cidr, ...]
    guarded_ssh_ports: frozenset[int]
    """Those that some policy does not leave open to all."""
    has_overlay: bool


def closed_rules(desired: DesiredState, family: Family) -> ClosedRules:
    settings, guarded = desired.settings, set[int]()
    interfaces = tuple(
        (name, name not in desired.problems and (settings.audit or _allows_all(host)))
        for name, host in sorted(desired.policed_hosts().items())
    )
    if desired.encryption and interfaces:
        interfaces += ((WIREGUARD_DEVICE, all(is_open for _, is_open in interfaces)),)
    for name in desired.hosts:
        whole = {ssh.port for ssh in ssh_failsafes(desired, name) if not ssh.is_narrowed}
        guarded |= set(settings.ssh_ports) - whole
    addresses = tuple(map(Cidr.parse, desired.policed_addresses()))
    has_overlay = desired.vxlan_peers is not None
    return _rules(
        family, settings, _Policed(interfaces, addresses, frozenset(guarded), has_overlay)
    )


def _allows_all(host: HostPolicies) -> bool:
    keys = list(host.keys())
    return bool(keys) and all(key.is_profile and is_default_allow(key.name) for key in keys)


@lru_cache(maxsize=4)
def _rules(family: Family, settings: DataplaneSettings, policed: _Policed) -> ClosedRules:
    vxlan = Protocol(UDP), Ports(Side.DESTINATION, settings.vxlan_port, settings.vxlan_port)
    overlay = [rule(*vxlan, _DROP), rule(Interface(Side.SOURCE, OVERLAY_DEVICE), _DROP)]
    own = {direction: _own(family, settings, policed, direction) for direction in Direction}
    return {
        Hook.INPUT: (*overlay * policed.has_overlay, *own[Direction.INGRESS]),
        Hook.FORWARD: (rule(_DROP),),
        Hook.OUTPUT: tuple(own[Direction.EGRESS]),
    }


def _own(
    family: Family, settings: DataplaneSettings, policed: _Policed, direction: Direction
) -> Iterator[Rule]:
    side = direction.peer
    if family == 6:
        for kind in NEIGHBOUR_DISCOVERY:
            yield rule(Protocol(ICMP[6]), Icmp(kind), _PASS)
    for prefix in settings.interface_prefixes:
        yield rule(Interface(side, prefix, is_prefix=True), _DROP)
    if all(is_open for _, is_open in policed.interfaces) and not policed.addresses:
        return
    yield from _failsafes(family, settings, direction)
    for port in settings.ssh_ports:
        if direction is Direction.EGRESS:
            state = [Connection(State.REPLY)]
        else:
            state = [Connection(State.KNOWN)] * (port in policed.guarded_ssh_ports)
        yield rule(Protocol(TCP), Ports(side.other, port, port), *state, _PASS, note="failsafe")
    for address in policed.addresses:
        if address.family == family:
            yield rule(Net(side.other, address), Interface(side, "lo", negated=True), _DROP)
    for name, is_open in policed.interfaces:
        if name != ANY_INTERFACE:
            yield rule(Interface(side, name), _PASS if is_open else _DROP)
    if (ANY_INTERFACE, False) in policed.interfaces:
        yield rule(_DROP)


def _failsafes(family: Family, settings: DataplaneSettings, direction: Direction) -> Iterator[Rule]:
    """With the replies to those of the other direction."""
    failsafes = {
        Direction.INGRESS: settings.failsafe_inbound,
        Direction.EGRESS: settings.failsafe_outbound,
    }
    for opened, end, state in (
        (direction, Side.DESTINATION, ()),
        (direction.other, Side.SOURCE, (Connection(State.REPLY),)),
    ):
        for failsafe in failsafes[opened]:
            net = Cidr.parse(failsafe.net) if failsafe.net else None
            if net and net.family != family:
                continue
            peer = [Net(direction.peer, net)] if net and net.length else []
            port = Ports(end, failsafe.port, failsafe.port)
            protocol = Protocol(port_protocol(failsafe.protocol))
            yield rule(protocol, port, *peer, *state, _PASS, note="failsafe")
