"""Keeps one family's ruleset equal to the desired state."""

from collections.abc import Iterable

from ripstop.host.addresses import Family
from ripstop.host.host_endpoints import HostPolicies
from ripstop.host.policies import PolicyKey
from ripstop.host.ssh import SshFailsafe, ssh_failsafes
from ripstop.host.state import DesiredState, Dirty
from ripstop.host.workloads import Workload
from ripstop.rules.compiler.bans import note_edits
from ripstop.rules.compiler.connections import Connections
from ripstop.rules.compiler.containers import put_container_chains
from ripstop.rules.compiler.dns import ResolverRules
from ripstop.rules.compiler.encryption import with_guards
from ripstop.rules.compiler.endpoint_chains import EndpointChains
from ripstop.rules.compiler.hooks import Hooks
from ripstop.rules.compiler.hosts import Hosts
from ripstop.rules.compiler.nat import nat_rules
from ripstop.rules.compiler.policy_chains import PolicyChains
from ripstop.rules.compiler.workloads import Workloads
from ripstop.rules.form import Chain, Hook, Rule
from ripstop.rules.optimiser.records import Records
from ripstop.rules.ruleset import Changes, Ruleset


class Compiler:
    """Good for the settings that `desired` has now. Its first `compile` takes in everything."""

    def __init__(
        self,
        desired: DesiredState,
        family: Family,
        is_nftables: bool,
        records: Records | None = None,
    ) -> None:
        self.ruleset = Ruleset(family)
        self._desired = desired
        self._policies = PolicyChains(self.ruleset, desired, is_nftables, records or {})
        self._chains = EndpointChains(self.ruleset, desired.settings, self._policies)
        self._connections = Connections(self.ruleset, desired.settings, is_nftables)
        self._workloads = Workloads(self.ruleset, self._chains)
        self._hosts: dict[str, HostPolicies] = {}
        self._ssh: dict[str, tuple[SshFailsafe, ...]] = {}
        self._hand_over = False

    def compile(self, dirty: Dirty) -> Changes:
        desired = self._desired
        if Hook.FORWARD not in self.ruleset:
            dirty = Dirty({*desired.workloads, *desired.hosts}, host=True)
        self._policies.begin(dirty)

        translated = dict(self._workloads.translated)
        had_containers = self._workloads.has_containers
        workloads = {name: self._if_open(name) for name in sorted(dirty.interfaces)}
        spans_hooks = self._workloads.update(workloads) or self._hand_over
        # Or a packet that met the old bans could have its connection stamped as judged by the new.
        spans_hooks |= note_edits(self.ruleset, dirty.bans) or (dirty.host and bool(desired.bans))
        if dirty.host or translated != self._workloads.translated:
            nat = nat_rules(self.ruleset, self._workloads.translated, desired.pools)
            nat[Hook.NAT_PREROUTING][:0] = ResolverRules(self.ruleset, desired).redirects()
            self._put(nat)
        containers_changed = had_containers != self._workloads.has_containers
        if (
            dirty.host
            or containers_changed
            or self._concerns_hooks(dirty.interfaces)
            or (dirty.policies and self._ssh_changed())
        ):
            self._put_hooks()

        self._policies.finish()
        self.ruleset.pins_packets = self._hand_over or bool(desired.bans)
        changes = self.ruleset.take_changes()
        changes.spans_hooks = bool(changes) and (
            spans_hooks or self._hand_over or Hook.NAT_PREROUTING in changes.items
        )
        return changes

    def policy_rules(self, keys: Iterable[PolicyKey]) -> Ruleset:
        """Only what these policies have in the ruleset."""
        chains = self._policies.chains()
        return self.ruleset.excerpt(name for key in keys for name in chains.get(key, ()))

    def _if_open(self, interface: str) -> Workload | None:
        workload = self._desired.workloads.get(interface)
        if not workload or not workload.active or interface in self._desired.problems:
            return None
        return workload if interface.startswith(self._desired.settings.interface_prefixes) else None

    def _concerns_hooks(self, interfaces: set[str]) -> bool:
        if self._desired.ipvs_host_addresses is not None:
            return bool(interfaces)
        return any(name in self._hosts or name in self._desired.hosts for name in interfaces)

    def _ssh_changed(self) -> bool:
        """On an endpoint in error, a policy that is mended may join those that judge SSH."""
        return any(
            name in self._desired.problems or ssh_failsafes(self._desired, name) != was
            for name, was in self._ssh.items()
        )

    def _put_hooks(self) -> None:
        self._hosts = self._desired.policed_hosts()
        broken = self._hosts.keys() & self._desired.problems.keys()
        hosts = Hosts(self.ruleset, self._chains, self._desired, self._hosts, broken)
        self._ssh = hosts.ssh
        hooks = Hooks(self.ruleset, self._desired, hosts, self._connections)
        self._hand_over = hooks.hand_over
        self._put(with_guards(self.ruleset, self._desired, hooks.rules()))
        if self._workloads.has_containers:
            put_container_chains(self.ruleset, self._desired, hosts, hooks.not_admitted)

    def _put(self, rules: dict[Hook, list[Rule]]) -> None:
        for hook, chain in rules.items():
            self.ruleset.put(hook.value, Chain(hook.stage, tuple(chain)))
