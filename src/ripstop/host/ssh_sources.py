"""The addresses from which a host's policy admits SSH, for when only `nft` can run.

A rule that also goes by something else, such as an interface, counts as matching if it admits and
as not matching if it denies. So nobody whom the policy admits is left out.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from ipaddress import IPv4Address, IPv6Address, summarize_address_range
from operator import and_, gt, or_
from typing import NamedTuple, Self

from ripstop.host.addresses import ADDRESS_BYTES, FAMILIES, Cidr, Family
from ripstop.host.encryption import Encryption
from ripstop.host.failsafes import Failsafe
from ripstop.host.host_endpoints import ANY_INTERFACE
from ripstop.host.ip_sets import MemberType
from ripstop.host.policies import EntityRule, PolicyRule
from ripstop.host.ssh import SshFailsafe, ssh_failsafes, ssh_policies
from ripstop.host.state import DesiredState

MAX_NETWORKS = 1000
"""In the rules of one endpoint that have one action. A rule past it counts as having none."""

Nets = tuple[Cidr, ...]
_Edges = list[int]
"""A set of addresses: where each of its ranges starts, and the address after its end."""


class _Step(NamedTuple):
    action: str
    """A rule's, or "next" where a tier or a profile ends."""
    within: tuple[Nets, ...] = ()
    outside: Nets = ()
    family: int = 0
    is_exact: bool = True


class SshSources(NamedTuple):
    where: str
    """An interface, one of the host's addresses, or `*`."""
    port: int
    nets: Nets


class Failsafes(NamedTuple):
    """Taken from the rules in force. It is quick to make and to compare; `ssh_sources` is not."""

    inbound: tuple[Failsafe, ...]
    ssh_ports: tuple[int, ...]
    steps: dict[tuple[str, int], tuple[_Step, ...]]
    pools: Nets
    encryption: Encryption | None = None

    @classmethod
    def of(cls, desired: DesiredState) -> Self:
        settings = desired.settings
        named = sorted(desired.policed_hosts(), key=lambda name: (name == ANY_INTERFACE, name))
        steps = {
            (where, port): tuple(_steps(desired, where, port))
            for where in (*desired.policed_addresses(), *named)
            for port in settings.ssh_ports
            if where != "lo"
        }
        pools = tuple(desired.pools)
        return cls(settings.failsafe_inbound, settings.ssh_ports, steps, pools, desired.encryption)

    def ssh_sources(self) -> list[SshSources]:
        """The first that fits a packet decides. There are none if nobody could get in."""
        found, admits_somebody = [], False
        for (where, port), steps in self.steps.items():
            nets: list[Cidr] = []
            for family in FAMILIES:
                admitted = _admitted(steps, family)
                # No workload is reached while Ripstop cannot run.
                admits_somebody |= bool(_combine(gt, admitted, _edges(self.pools, family)))
                nets += _nets(admitted, family)
            found.append(SshSources(where, port, tuple(nets)))
        return found if admits_somebody else []


def _steps(desired: DesiredState, where: str, port: int) -> Iterator[_Step]:
    kept = next((each for each in ssh_failsafes(desired, where) if each.port == port), None)
    if kept is None or kept.is_narrowed:
        usable, used = ssh_policies(desired, where), Counter[str]()
        names = tuple(name for name, number in desired.hosts[where].tcp_ports if number == port)
        ssh = SshFailsafe(port, names)
        tiers = [(tier.policies, tier.passes) for tier in usable.ingress]
        for keys, passes in (*tiers, *(((key,), True) for key in usable.profiles)):
            for rule in (rule for key in keys for rule in desired.policies[key].ingress):
                if rule.action != "log" and _may_match(rule, ssh) and (not kept or ssh.heeds(rule)):
                    yield _step(desired, rule, used)
            if passes or kept:
                yield _Step("pass")
            yield _Step("next")
    if kept:
        yield _Step("allow")


def _may_match(rule: PolicyRule, ssh: SshFailsafe) -> bool:
    to = rule.destination
    is_in, is_out = (
        any(low <= ssh.port <= high for low, high in ranges) for ranges in (to.ports, to.not_ports)
    )
    is_named = bool(to.named_ports) and any(name in rule.singled_out for name in ssh.names)
    has_port = is_in or is_named or not (to.ports or to.named_ports)
    return has_port and not is_out and rule.may_match_tcp(ssh.port)


def _step(desired: DesiredState, rule: PolicyRule, used: Counter[str]) -> _Step:
    source = rule.source

    def parts(names: Iterable[str]) -> list[dict[bytes | Cidr, None]]:
        kinds = MemberType.ADDRESS, MemberType.NET
        sets = (desired.ip_sets[name] for name in names)
        return [each.part(family, kind) for each in sets for family in FAMILIES for kind in kinds]

    def members(*names: str) -> Nets:
        found = (each for part in parts(names) for each in part)
        return tuple(each if isinstance(each, Cidr) else Cidr.of(each) for each in found)

    size = len(source.nets + source.not_nets) + sum(map(len, parts(source.sets + source.not_sets)))
    if used[rule.action] + size > MAX_NETWORKS:
        return _Step(rule.action, is_exact=False)
    used[rule.action] += size
    others = (
        source._replace(nets=(), not_nets=(), sets=(), not_sets=()),
        rule.destination._replace(ports=(), not_ports=(), named_ports=()),
    )
    return _Step(
        rule.action,
        (*filter(None, [source.nets]), *map(members, source.sets)),
        source.not_nets + members(*source.not_sets),
        rule.family,
        others == (EntityRule(), EntityRule()) and not (rule.interfaces or rule.not_interfaces),
    )


def _admitted(steps: Iterable[_Step], family: Family) -> _Edges:
    undecided = [0, 1 << 8 * ADDRESS_BYTES[family]]
    taken: dict[str, _Edges] = {"allow": [], "pass": []}
    for step in steps:
        if step.action == "next":
            undecided, taken["pass"] = taken["pass"], []
        elif step.family in (0, family):
            matched = _combine(gt, undecided, _edges(step.outside, family))
            for nets in step.within:
                matched = _combine(and_, matched, _edges(nets, family))
            if step.action in taken:
                taken[step.action] = _combine(or_, taken[step.action], matched)
            if step.is_exact:
                undecided = _combine(gt, undecided, matched)
    return taken["allow"]


def _combine(operation: Callable[[int, int], int], one: _Edges, other: _Edges) -> _Edges:
    """With `gt`, it gives what is in the first and not in the second."""
    edges: _Edges = []
    for edge in sorted({*one, *other}):
        if operation(bisect_right(one, edge) % 2, bisect_right(other, edge) % 2) != len(edges) % 2:
            edges.append(edge)
    return edges


def _edges(nets: Nets, family: Family) -> _Edges:
    edges: _Edges = []
    for net in sorted(each for each in nets if each.family == family):
        start, end = int.from_bytes(net.first), int.from_bytes(net.last) + 1
        if edges and start <= edges[-1]:
            edges[-1] = max(edges[-1], end)
        else:
            edges += start, end
    return edges


def _nets(edges: _Edges, family: Family) -> Iterator[Cidr]:
    address = IPv4Address if family == 4 else IPv6Address
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        for net in summarize_address_range(address(start), address(end - 1)):
            yield Cidr(net.network_address.packed, net.prefixlen)
