"""Host endpoints: for each flavour of policy, the dispatch by interface to their chains."""

from collections.abc import Callable

from ripstop.host.host_endpoints import ANY_INTERFACE, HostPolicies
from ripstop.host.policies import Direction
from ripstop.host.tiers import NO_POLICY
from ripstop.rules.compiler.endpoint_chains import EndpointChains
from ripstop.rules.compiler.workloads import NOTHING
from ripstop.rules.form import Action, Chain, Dispatch, Goto, Key, Stage, Statement
from ripstop.rules.ruleset import Ruleset

_WORDS = {Direction.INGRESS: "in", Direction.EGRESS: "out"}


class Hosts:
    """Each method gives the name of a dispatch, or None if no endpoint has such policy."""

    def __init__(
        self,
        ruleset: Ruleset,
        chains: EndpointChains,
        hosts: dict[str, HostPolicies],
        broken: set[str],
    ) -> None:
        self._ruleset = ruleset
        self._chains = chains
        self._hosts = hosts
        self._broken = broken

    def normal(self, direction: Direction, stage: Stage) -> str | None:
        def chain(interface: str, host: HostPolicies) -> str:
            policies = NO_POLICY if interface in self._broken else host.normal
            return self._chains.host(policies, direction, stage)

        return self._dispatch("host" if stage is Stage.FILTER else "dnat", direction, stage, chain)

    def untracked(self, direction: Direction) -> str | None:
        def chain(interface: str, host: HostPolicies) -> str | None:
            if interface in self._broken or not host.untracked.tiers(direction):
                return None
            return self._chains.untracked(host.untracked, direction)

        return self._dispatch("untracked", direction, Stage.RAW, chain)

    def pre_dnat(self) -> str | None:
        def chain(interface: str, host: HostPolicies) -> str | None:
            if interface in self._broken or not host.pre_dnat.ingress:
                return None
            return self._chains.pre_dnat(host.pre_dnat)

        return self._dispatch("pre-dnat", Direction.INGRESS, Stage.MANGLE, chain)

    def forwarded(self, direction: Direction) -> str | None:
        def chain(interface: str, _: HostPolicies) -> str | None:
            return self.forward_chain(interface, direction)

        return self._dispatch("forward", direction, Stage.FILTER, chain)

    def forward_chain(self, interface: str, direction: Direction) -> str | None:
        host = self._hosts.get(interface)
        if host is None:
            return None
        if interface in self._broken:
            # Forwarded traffic is only its concern if it has, or may have had, policy for that.
            return (
                None
                if host == HostPolicies(host.normal, generated=host.generated)
                else self._chains.nothing_new()
            )
        if not host.forward.tiers(direction):
            return None
        return self._chains.forwarded(host.forward, direction)

    def _dispatch(
        self,
        flavour: str,
        direction: Direction,
        stage: Stage,
        chain: Callable[[str, HostPolicies], str | None],
    ) -> str | None:
        found = {interface: chain(interface, host) for interface, host in self._hosts.items()}
        if not any(found.values()):
            return None
        otherwise: Action = Statement.RETURN
        targets = {interface: name for interface, name in found.items() if name}
        if wildcard := targets.pop(ANY_INTERFACE, None):
            otherwise = Goto(wildcard)
            # An interface with an endpoint of its own is not covered by the wildcard.
            for interface in found.keys() - targets.keys() - {ANY_INTERFACE}:
                name = NOTHING if stage is Stage.FILTER else f"{NOTHING}-{stage}"
                targets[interface] = self._ruleset.put(name, Chain(stage, ()))
        dispatch = Dispatch(stage, Key.INTERFACE, direction.peer, otherwise, targets)
        return self._ruleset.put(f"{flavour}-{_WORDS[direction]}", dispatch)
