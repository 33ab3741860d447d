"""Host endpoints: for each flavour of policy, the dispatch by interface to their chains."""

from collections.abc import Callable, Iterator, Mapping
from copy import copy
from dataclasses import replace

from ripstop.host.addresses import Cidr, family_of
from ripstop.host.encryption import WIREGUARD_DEVICE
from ripstop.host.host_endpoints import ANY_INTERFACE, HostPolicies
from ripstop.host.interfaces import Bridge
from ripstop.host.policies import Direction
from ripstop.host.settings import OVERLAY_DEVICE
from ripstop.host.ssh import ssh_failsafes, ssh_policies
from ripstop.host.state import DesiredState
from ripstop.host.tiers import NO_POLICY
from ripstop.rules.compiler.encryption import usual_ways
from ripstop.rules.compiler.endpoint_chains import EndpointChains, oriented
from ripstop.rules.compiler.nesting import flattened
from ripstop.rules.compiler.policy_chains import Use
from ripstop.rules.compiler.workloads import NOTHING
from ripstop.rules.form import (
    Action,
    Chain,
    Connection,
    Dispatch,
    Goto,
    Interface,
    Item,
    Jump,
    Key,
    Match,
    Net,
    Rule,
    Side,
    Stage,
    State,
    Statement,
    rule,
)
from ripstop.rules.names import digest
from ripstop.rules.ruleset import Ruleset

_WORDS = {Direction.INGRESS: "in", Direction.EGRESS: "out"}


class Hosts:
    """Each method gives the name of a dispatch, or None if no endpoint has such policy.

    What comes from a container or through the tunnel has passed none of the host's interfaces. It
    meets the endpoint of the interface that has the address to which it was sent.

    The endpoint of an address, such as one on `lo`, judges first, and then that of the interface.
    """

    def __init__(
        self,
        ruleset: Ruleset,
        chains: EndpointChains,
        desired: DesiredState,
        hosts: dict[str, HostPolicies],
        broken: set[str],
    ) -> None:
        self._ruleset = ruleset
        self._chains = chains
        self._desired = desired
        self._hosts = hosts
        self._to_replies = False
        self._addresses = desired.policed_addresses()
        self._all = hosts | self._addresses
        self._broken = broken | (self._addresses.keys() & desired.problems.keys())
        self.ssh = {interface: ssh_failsafes(desired, interface) for interface in self._all}

    def for_replies(self) -> "Hosts":
        """Its chains judge a reply as these would judge the connection's first packet."""
        mirrored = copy(self)
        mirrored._to_replies = True
        return mirrored

    def normal(self, direction: Direction, stage: Stage) -> str | None:
        def chain(interface: str, _: HostPolicies) -> str:
            return self._normal_chain(interface, direction, stage)

        flavour = "host" if stage is Stage.FILTER else "dnat"
        tunnelled = self._own_ports(before_dnat=False) if direction is Direction.INGRESS else None
        return self._dispatch(flavour, direction, stage, chain, tunnelled)

    def own_ports(self, before_dnat: bool = False) -> str | None:
        """Ingress by address. With no wildcard, one that is on no uplink meets every endpoint."""

        def chain(address: str, _: HostPolicies) -> str:
            return self._normal_chain(address, Direction.INGRESS, Stage.FILTER, before_dnat)

        name, rest = "own" + "-published" * before_dnat, self._own_ports(before_dnat)
        return self._addresses_first(
            name, Direction.INGRESS, Stage.FILTER, chain, rest, before_dnat
        )

    def _own_ports(self, before_dnat: bool) -> str | None:
        found = {
            name: self._normal_chain(name, Direction.INGRESS, Stage.FILTER, before_dnat)
            for name in sorted(self._hosts)
        }
        if not found:
            return None
        if found.keys() == {ANY_INTERFACE}:
            return found[ANY_INTERFACE]
        if wildcard := found.pop(ANY_INTERFACE, None):
            known, otherwise = [], [rule(Goto(wildcard))]
        else:
            known, otherwise = self._uplinks(), [rule(Jump(chain)) for chain in found.values()]
        rules = self._by_address(dict.fromkeys(known) | found, Side.DESTINATION, before_dnat)
        name = "published-by-address" if before_dnat else "host-by-address"
        return self._put(name, Chain(Stage.FILTER, (*rules, *otherwise)))

    def published_ports(self) -> str | None:
        """Judges a connection as if it had not been translated, and had gone to the host."""

        def chain(interface: str, _: HostPolicies) -> str:
            return self._normal_chain(interface, Direction.INGRESS, Stage.FILTER, before_dnat=True)

        by_address = self.own_ports(before_dnat=True)
        dispatch = self._dispatch("published", Direction.INGRESS, Stage.FILTER, chain, by_address)
        if not dispatch or not by_address:
            return None
        prefixes = self._desired.settings.interface_prefixes
        workloads = (Interface(Side.SOURCE, start, True) for start in prefixes)
        rules = (rule(oriented(each, self._to_replies), Goto(by_address)) for each in workloads)
        return self._put("published", Chain(Stage.FILTER, (*rules, rule(Goto(dispatch)))))

    def docker_ports(self) -> str | None:
        """Likewise, but only on the endpoints that are not bound to Calico's verdicts."""

        def chain(interface: str, host: HostPolicies) -> str | None:
            if not host.generated:
                return None
            return self._normal_chain(interface, Direction.INGRESS, Stage.FILTER, before_dnat=True)

        return self._dispatch("docker", Direction.INGRESS, Stage.FILTER, chain)

    def _normal_chain(
        self, interface: str, direction: Direction, stage: Stage, before_dnat: bool = False
    ) -> str:
        use = Use(stage, direction, self._to_replies, before_dnat)
        if interface in self._broken:
            for_ssh = ssh_policies(self._desired, interface)
            return self._chains.broken_host(for_ssh, use, self.ssh[interface])
        return self._chains.host(self._all[interface].normal, use, self.ssh[interface])

    def untracked(self, direction: Direction) -> str | None:
        def chain(interface: str, host: HostPolicies) -> str | None:
            if interface in self._broken or not host.untracked.tiers(direction):
                return None
            if self._to_replies:
                ssh = self.ssh[interface]
                return self._chains.early_replies(host.untracked, direction, ssh, is_pre_dnat=False)
            return self._chains.untracked(host.untracked, direction, self.ssh[interface])

        return self._dispatch("untracked", direction, Stage.RAW, chain)

    def pre_dnat(self) -> str | None:
        def chain(interface: str, host: HostPolicies) -> str | None:
            if interface in self._broken or not host.pre_dnat.ingress:
                return None
            if self._to_replies:
                ssh = self.ssh[interface]
                return self._chains.early_replies(
                    host.pre_dnat, Direction.INGRESS, ssh, is_pre_dnat=True
                )
            return self._chains.pre_dnat(host.pre_dnat, self.ssh[interface])

        return self._dispatch("pre-dnat", Direction.INGRESS, Stage.MANGLE, chain)

    def forwarded(self, direction: Direction) -> str | None:
        def chain(interface: str, _: HostPolicies) -> str | None:
            return self.forward_chain(interface, direction)

        return self._dispatch("forward", direction, Stage.FILTER, chain)

    def forward_chain(self, interface: str, direction: Direction) -> str | None:
        host = self._all.get(interface)
        if host is None:
            return None
        if interface in self._broken:
            # Forwarded traffic is only its concern if it has, or may have had, policy for that.
            return (
                None
                if host
                == replace(
                    host, untracked=NO_POLICY, pre_dnat=NO_POLICY, forward=NO_POLICY, problem=""
                )
                else self._chains.nothing_new()
            )
        if not host.forward.tiers(direction):
            return None
        return self._chains.forwarded(host.forward, Use(Stage.FILTER, direction, self._to_replies))

    def _dispatch(
        self,
        flavour: str,
        direction: Direction,
        stage: Stage,
        chain: Callable[[str, HostPolicies], str | None],
        tunnelled: str | None = None,
    ) -> str | None:
        rest = self._by_interface(flavour, direction, stage, chain, tunnelled)
        is_forwarded = flavour in ("published", "docker", "forward")
        if is_forwarded and direction is Direction.EGRESS:
            return rest
        return self._addresses_first(flavour, direction, stage, chain, rest, is_forwarded)

    def _addresses_first(
        self,
        flavour: str,
        direction: Direction,
        stage: Stage,
        chain: Callable[[str, HostPolicies], str | None],
        rest: str | None,
        before_dnat: bool,
    ) -> str | None:
        rules = []
        for name, host in self._addresses.items():
            match = Net(direction.peer.other, Cidr.parse(name))
            if match.cidr.family == self._ruleset.family and (target := chain(name, host)):
                matches: list[Match] = [match, Interface(direction.peer, "lo", negated=True)]
                matches = [oriented(each, self._to_replies, before_dnat) for each in matches]
                if before_dnat and not self._to_replies:
                    matches.append(Connection(State.REPLY, negated=True))
                rules.append(rule(*matches, Jump(target)))
        if not rules:
            return rest
        rules += [rule(Goto(rest))] if rest else []
        stage = Stage.FILTER if self._to_replies else stage
        return self._put(f"{flavour}-{_WORDS[direction]}-at", Chain(stage, tuple(rules)))

    def _by_interface(
        self,
        flavour: str,
        direction: Direction,
        stage: Stage,
        chain: Callable[[str, HostPolicies], str | None],
        tunnelled: str | None,
    ) -> str | None:
        found = {interface: chain(interface, host) for interface, host in self._hosts.items()}
        if not any(found.values()):
            return None
        side = direction.peer
        if self._to_replies:
            stage, side = Stage.FILTER, side.other
        otherwise: Action = Statement.RETURN
        targets = {interface: name for interface, name in found.items() if name}
        if wildcard := targets.pop(ANY_INTERFACE, None):
            otherwise = Goto(wildcard)
            # An interface with an endpoint of its own is not covered by the wildcard.
            for interface in found.keys() - targets.keys() - {ANY_INTERFACE}:
                name = NOTHING if stage is Stage.FILTER else f"{NOTHING}-{stage}"
                targets[interface] = self._put(name, Chain(stage, ()))
        if direction is Direction.EGRESS and not self._to_replies:
            # A packet passes a VRF before it is tracked, and is then judged on the VRF's port.
            for vrf in self._desired.interfaces.vrfs:
                name = NOTHING if stage is Stage.FILTER else f"{NOTHING}-{stage}"
                targets[vrf] = self._put(name, Chain(stage, ()))
        name = f"{flavour}-{_WORDS[direction]}"
        has_named = bool(found.keys() - {ANY_INTERFACE})
        if self._desired.vxlan_peers is not None and has_named and OVERLAY_DEVICE not in found:
            rules = *self._by_address(found, direction.peer.other), rule(otherwise)
            by_address = tunnelled or self._put(f"{name}-vxlan", Chain(stage, rules))
            targets[OVERLAY_DEVICE] = by_address
        if (encryption := self._desired.encryption) and has_named:
            rules = tuple(
                rule(*matches, Goto(targets[way]) if way in targets else otherwise)
                for way, matches in usual_ways(self._ruleset, encryption, direction, side)
            )
            usual = Chain(stage, (*rules, rule(otherwise)))
            targets[WIREGUARD_DEVICE] = self._put(f"{name}-wg", usual)
        dispatch = Dispatch(stage, Key.INTERFACE, side, otherwise, targets)
        return self._put(name, dispatch)

    def _put(self, name: str, item: Item) -> str:
        if isinstance(item, Chain):
            item = replace(item, rules=flattened(self._ruleset, item.rules))
        return self._ruleset.put(f"reply-{digest(name, 8)}" if self._to_replies else name, item)

    def _by_address(
        self, chains: Mapping[str, str | None], side: Side, before_dnat: bool = False
    ) -> Iterator[Rule]:
        for address, interface in sorted(self._desired.interfaces.addresses.items()):
            if interface in chains and family_of(address) == self._ruleset.family:
                match, chain = Net(side, Cidr.of(address)), chains[interface]
                action = Goto(chain) if chain else Statement.RETURN
                yield rule(oriented(match, self._to_replies, before_dnat), action)

    def _uplinks(self) -> list[str]:
        """The interfaces that lead to other machines."""
        interfaces = self._desired.interfaces
        inner = {name for name, kind in interfaces.bridges.items() if kind is not Bridge.OTHER}
        return sorted(set(interfaces.addresses.values()) - inner - {"lo", OVERLAY_DEVICE})
