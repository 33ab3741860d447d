"""Who can reach each listening socket and published port of a live cluster's hosts, and why.

Senders that nothing on the host tells apart make one group, and `policy.verdict` judges one member
of each. Only the host's own checks count: what a sender's machine lets out protects nobody here.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from ipaddress import ip_address
from typing import Literal, NamedTuple

from ripstop.analysis import addresses
from ripstop.analysis.bitsets import members, union
from ripstop.analysis.equivalence import Partition
from ripstop.analysis.rule_matching import RuleMatcher
from ripstop.analysis.scope import Scope
from ripstop.analysis.traffic import Ranges
from ripstop.policy.base import Origin
from ripstop.policy.cluster import Cluster
from ripstop.policy.facts import Listener
from ripstop.policy.flow import EPHEMERAL_PORT, End, Flow, Stage
from ripstop.policy.inventory import HostEndpoint, Workload
from ripstop.policy.network import LINK_LOCAL, Address, PortRange
from ripstop.policy.policies import Action, Direction, Rule
from ripstop.policy.trace import Check
from ripstop.policy.verdict import verdict

Reach = Literal["everyone", "some", "this host", "nobody"]

_ANYWHERE = ip_address("::")
_OWN_SOCKETS = {
    "hosts": "the overlay takes VXLAN from the cluster's hosts alone",
    "workloads": "the resolver answers this host's workloads alone",
}


@dataclass(frozen=True, slots=True)
class Decision:
    """One rule, failsafe or default, and the senders whose fate it decides."""

    allowed: bool
    reason: str
    origin: Origin | None = None
    by_rule: bool = False
    selector: str = ""
    """The labels that its rule asks of the source."""
    networks: tuple[str, ...] = ()
    ends: tuple[str, ...] = ()
    """Workloads and hosts."""
    by_ban: bool = False


@dataclass(frozen=True, slots=True)
class Exposure:
    host: str
    listener: Listener
    """A published port stands here too, with its workload as the container."""
    is_published: bool
    reach: Reach
    networks: tuple[str, ...] = ()
    """All the outside addresses that can reach it."""
    decisions: tuple[Decision, ...] = ()
    interfaces: tuple[str, ...] = ()
    """Set if the answer differs between the host's interfaces, and this is the one for these."""


def exposed(cluster: Cluster, hosts: Collection[str] = ()) -> list[Exposure]:
    """For the hosts of these names, or all. `cluster.facts[host].problem` says what may lack."""
    senders = _Senders(cluster)
    nodes = (node for node in sorted(cluster.facts) if not hosts or node in hosts)
    return [exposure for node in nodes for exposure in _Host(cluster, senders, node).exposures()]


class _Senders:
    """The cluster's equivalence classes, as sets of bits."""

    def __init__(self, cluster: Cluster) -> None:
        partition = Partition([cluster], Scope())
        self.classes = partition.classes
        self.matcher = RuleMatcher(partition, 0)
        self.examples = {
            index: end
            for index, each in enumerate(self.classes)
            if each.is_source and (end := each.examples[0])
        }

    def outside(self, classes: int) -> Ranges:
        return addresses.merged(
            r for index in members(classes) for r in self.classes[index].outside
        )

    def names(self, classes: int) -> tuple[str, ...]:
        ends = (end for index in members(classes) for end in self.classes[index].ends[0])
        return tuple(sorted(end.name for end in ends))


@dataclass
class _Tally:
    """The answers for one socket, at the addresses of one interface."""

    asked: Ranges = ()
    """The outside addresses that could send to those."""
    outside: dict[Decision, Ranges] = field(default_factory=lambda: defaultdict(tuple))
    inside: dict[Decision, int] = field(default_factory=lambda: defaultdict(int))


class _Group(NamedTuple):
    example: End
    inside: int
    outside: Ranges


class _Host:
    def __init__(self, cluster: Cluster, senders: _Senders, node: str) -> None:
        self._cluster, self._senders, self._node = cluster, senders, node
        self._facts = cluster.facts[node]
        self._interfaces = dict.fromkeys(self._facts.addresses, "") | dict(self._facts.interfaces)
        self._published = cluster.routing.published_on(node)
        self._endpoints = [
            each
            for each in cluster.entities
            if isinstance(each.endpoint, HostEndpoint) and each.endpoint.node == node
        ]
        self._rules = list({id(rule): rule for rule in self._governing_rules()}.values())
        # A sender chooses its own port, so a rule for any one of them is a way in.
        listed = (
            port for rule in self._rules for port in rule.source.ports + rule.source.not_ports
        )
        edges = (n for r in listed if isinstance(r, PortRange) for n in (r.first, r.last + 1))
        self._source_ports = sorted({EPHEMERAL_PORT, *edges} - {0, 65536}, reverse=True)
        self._groups: dict[Address, list[_Group]] = {}

    def exposures(self) -> Iterator[Exposure]:
        sockets: list[tuple[Listener, End | None]] = [
            (each, None) for each in self._facts.listeners
        ]
        for port, workload in self._published:
            address = port.host_address or _ANYWHERE
            is_dual_stack = port.host_address is None
            listener = Listener(port.protocol, address, port.host_port, is_dual_stack)
            sockets.append((listener._replace(container=workload.name), workload))
        sockets.sort(key=lambda pair: (pair[0].protocol, pair[0].port, pair[0].address.version))
        for each in sockets:
            yield from self._of(*each)

    def _of(self, listener: Listener, workload: End | None) -> Iterator[Exposure]:
        blank = Exposure(self._node, listener, workload is not None, "nobody")
        if listener.serves in _OWN_SOCKETS:
            yield self._of_the_agent(blank)
            return
        if listener.address.is_loopback:
            decision = Decision(False, "it is bound to loopback")
            yield replace(blank, reach="this host", decisions=(decision,))
            return
        own = self._interfaces if listener.address.is_unspecified else [listener.address]
        tallies: dict[str, _Tally] = defaultdict(_Tally)
        for address in (each for each in own if listener.is_at(each, each.version)):
            self._ask(tallies[self._interfaces.get(address, "")], listener, workload, address)
        alike: dict[Exposure, list[str]] = defaultdict(list)
        for interface, tally in sorted(tallies.items()):
            if tally.asked:
                alike[self._sum_up(blank, tally)].append(interface)
        if not alike:
            reason = "nothing that is sent to one of the host's addresses arrives here"
            yield replace(blank, reach="this host", decisions=(Decision(False, reason),))
        for exposure, interfaces in alike.items():
            yield replace(exposure, interfaces=tuple(interfaces) if len(alike) > 1 else ())

    def _of_the_agent(self, blank: Exposure) -> Exposure:
        cluster, serves = self._cluster, blank.listener.serves
        if serves == "hosts":
            ends = [end for end in cluster.hosts.values() if end.node != self._node]
            ends = [end for end in ends if end.node in cluster.facts]
        else:
            ends = [end for end in cluster.workloads.values() if end.node == self._node]
        decision = Decision(True, _OWN_SOCKETS[serves], ends=tuple(sorted(e.name for e in ends)))
        return replace(blank, reach="some" if ends else "nobody", decisions=(decision,))

    def _ask(self, tally: _Tally, listener: Listener, workload: End | None, own: Address) -> None:
        host = self._cluster.directory.host_at(self._node, own)
        asked = Flow(host, host, listener.protocol, listener.port, ip_version=own.version)
        # A published port takes the packets of a socket, or of a later claim, on the same port.
        translated = self._cluster.routing.translated(asked)
        if (translated.destination if translated else None) != workload:
            return
        window = addresses.FAMILIES[own.version]
        if own.is_link_local:
            window = addresses.extent(LINK_LOCAL[own.version])
        tally.asked += (window,)
        for example, inside, outside in self._groups_at(host, own):
            outside = addresses.clipped(outside, window)
            if outside or (inside and not own.is_link_local):
                decision = self._decide(replace(asked, source=example))
                tally.outside[decision] += outside
                tally.inside[decision] |= 0 if own.is_link_local else inside

    def _decide(self, flow: Flow) -> Decision:
        if self._facts.audits:
            if ban := next(
                (each for each in verdict(self._cluster, flow).checks if each.ban), None
            ):
                return Decision(False, ban.reason, ban.origin, by_ban=True)
            return Decision(True, "its agent runs with --audit, which denies nothing")
        usual = self._judge(flow)
        for port in () if usual.allowed else self._source_ports:
            if (
                port != flow.source_port
                and (other := self._judge(replace(flow, source_port=port))).allowed
            ):
                return replace(other, reason=f"{other.reason}, from source port {port}")
        return usual

    def _judge(self, flow: Flow) -> Decision:
        interface = self._interfaces.get(flow.destination.addresses[0])
        answer = verdict(self._cluster.on_interface(interface), flow)
        checks = [each for each in answer.checks if self._is_here(each)]
        denying = [each for each in checks if each.action is Action.DENY and not each.ban]
        if not denying and (ban := next((each for each in checks if each.ban), None)):
            return Decision(False, ban.reason, ban.origin, by_ban=True)
        allowing = [
            each
            for each in checks
            if each.action is Action.ALLOW and each.direction is Direction.INGRESS
            if not each.is_reply
        ]
        if not denying and not allowing:
            if flow.source.node == self._node:
                return Decision(True, "a workload reaches its own host if its egress policy allows")
            return Decision(True, "no host endpoint covers the interface")
        # A Profile that allows everything says less than the policy that was asked after it.
        check = denying[0] if denying else allowing[-1]
        source = check.decided_by[1].source if check.decided_by else None
        selector = ""
        if source and source.selector:
            written = source.written
            is_plain = list(written) == ["selector"]
            texts = written.values() if is_plain else (" ".join(item) for item in written.items())
            selector = ", ".join(texts) or source.selector.text
        return Decision(not denying, check.reason, check.origin, source is not None, selector)

    def _is_here(self, check: Check) -> bool:
        endpoint = check.entity.endpoint
        return (endpoint.node if endpoint else check.entity.key.name) == self._node

    def _sum_up(self, blank: Exposure, tally: _Tally) -> Exposure:
        decisions = [
            replace(
                decision,
                networks=_blocks(tally.outside[decision]),
                ends=self._senders.names(tally.inside[decision]),
            )
            for decision in sorted(tally.inside, key=lambda each: (not each.allowed, each.reason))
        ]
        let_in = addresses.merged(r for d, rs in tally.outside.items() if d.allowed for r in rs)
        reach: Reach = "some" if any(each.allowed for each in decisions) else "nobody"
        is_wide = any(window in addresses.FAMILIES.values() for window in tally.asked)
        shut = (each for each in decisions if not each.allowed and not each.by_ban)
        # What its own workloads may send is their policy's business, and hides it from nobody.
        if (
            is_wide
            and let_in
            and not any(each.networks or (each.by_rule and self._is_remote(each)) for each in shut)
        ):
            reach = "everyone"
        return replace(blank, reach=reach, networks=_blocks(let_in), decisions=tuple(decisions))

    def _is_remote(self, decision: Decision) -> bool:
        return any(self._cluster.end(name).node != self._node for name in decision.ends)

    def _governing_rules(self) -> Iterator[Rule]:
        behind = (workload.entity for _, workload in self._published if workload.entity)
        for entity in (*self._endpoints, *behind):
            assert isinstance(entity.endpoint, HostEndpoint | Workload)
            profiles = filter(None, map(self._cluster.profile, entity.endpoint.profiles))
            yield from (rule for profile in profiles for rule in profile.ingress)
            for stage in Stage:
                # Egress too: policy for the way out sees what is forwarded, and untracked replies.
                is_hosts = isinstance(entity.endpoint, HostEndpoint) and stage is not Stage.NORMAL
                for direction in Direction if is_hosts else [Direction.INGRESS]:
                    for _, policies in self._cluster.tiers_for(entity, direction, stage):
                        yield from (rule for each in policies for rule in each.rules(direction))

    def _groups_at(self, host: End, own: Address) -> list[_Group]:
        if own not in self._groups:
            senders, version = self._senders, own.version
            alike: dict[Hashable, int] = defaultdict(int)
            for index, end in senders.examples.items():
                is_local = end.node == self._node
                if end.address(version) and not (is_local and end.is_host):
                    is_tunnelled = self._cluster.routing.is_tunnelled(end, host, version)
                    is_inside = self._cluster.is_inside(end, version)
                    ban = self._cluster.ban_on(end, version)
                    key = is_local and (index,), is_tunnelled, is_inside, ban and ban.key
                    alike[key] |= 1 << index
            groups = list(alike.values())
            for part in self._distinctions():
                groups = [half for each in groups for half in (each & part, each & ~part) if half]
            outside = union(1 << i for i in senders.examples if senders.classes[i].outside)
            self._groups[own] = [
                _Group(
                    senders.examples[next(members(each))], each & ~outside, senders.outside(each)
                )
                for each in groups
            ]
        return self._groups[own]

    def _distinctions(self) -> set[int]:
        matcher = self._senders.matcher
        nets = (each.net for each in self._facts.failsafes if each.net)
        parts = {matcher.within([net], net.version) for net in nets}
        for rule in self._rules:
            match = matcher.of(rule, reply=False)
            parts.update(match.sources.values(), match.destinations.values())
        return parts


@lru_cache(maxsize=8)  # A block list cuts the same pieces out for every socket.
def _blocks(ranges: Ranges) -> tuple[str, ...]:
    return tuple(map(str, addresses.blocks(addresses.merged(ranges))))
