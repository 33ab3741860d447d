"""Who on this host asks the resolver, and whose rules name which domains."""

from collections.abc import Iterable
from typing import NamedTuple

from ripstop.agent.callbacks import Callbacks
from ripstop.host.policies import Direction, PolicyKey
from ripstop.host.state import DesiredState
from ripstop.host.tiers import PolicyList
from ripstop.host.workloads import Workload

_NONE: frozenset[str] = frozenset()


class Client(NamedTuple):
    addresses: tuple[bytes, ...]
    namespace: str
    """Empty if the resolver does not answer it."""
    domains: frozenset[str]


class Clients:
    """A workload with neither names nor domain rules is left out."""

    def __init__(self, rules: DesiredState, callbacks: Callbacks) -> None:
        self.by_interface: dict[str, Client] = {}
        self.host_domains = _NONE
        self._rules = rules
        self._workloads: dict[str, Workload] = {}
        self._changed: set[str] = set()
        self._changed_sets: set[str] = set()
        self._sets: dict[str, frozenset[str]] = {}
        self._rules_changed = False
        callbacks.workload.subscribe(self._on_workload)
        callbacks.ip_set.subscribe(lambda update: self._changed_sets.add(update.id))
        for event in (callbacks.policy, callbacks.profile, callbacks.interface):
            event.subscribe(self._on_rules)
        callbacks.host_endpoint.subscribe(self._on_rules)

    def _on_rules(self, *_: object) -> None:
        self._rules_changed |= bool(self._sets)

    def _on_workload(self, old: Workload | None, new: Workload | None) -> None:
        if old:
            self._workloads.pop(old.interface, None)
            self._changed.add(old.interface)
        if new and new.active:
            self._workloads[new.interface] = new
            self._changed.add(new.interface)

    def refresh(self) -> bool:
        """Whether anything changed."""
        self._read_sets()
        changed = False
        if self._rules_changed:
            hosts = self._rules.hosts.values()
            domains = self._domains({key for host in hosts for key in host.keys()}, *Direction)  # noqa: SIM118
            changed, self.host_domains = domains != self.host_domains, domains
            self._changed.update(self._workloads)
        known: dict[PolicyList, frozenset[str]] = {}
        for interface in self._changed:
            old = self.by_interface.pop(interface, None)
            if new := self._client(interface, known):
                self.by_interface[interface] = new
            changed |= new != old
        self._changed, self._rules_changed = set(), False
        return changed

    def _read_sets(self) -> None:
        for name in self._changed_sets:
            before = self._sets.pop(name, _NONE)
            if domains := self._rules.domains_in(name):
                self._sets[name] = domains
            self._rules_changed |= domains != before
        self._changed_sets.clear()

    def _client(self, interface: str, known: dict[PolicyList, frozenset[str]]) -> Client | None:
        workload, wanted = self._workloads.get(interface), self._rules.workloads.get(interface)
        if not workload or not wanted:
            return None
        domains = _NONE
        if self._sets:
            if (policies := wanted.policies) not in known:
                keys = [key for tier in policies.egress for key in tier.policies]
                known[policies] = self._domains([*keys, *policies.profiles], Direction.EGRESS)
            domains = known[policies]
        namespace = workload.names_namespace
        # The host's rules may judge what it forwards for any workload.
        matters = namespace or domains or self.host_domains
        return Client(workload.addresses, namespace, domains) if matters else None

    def _domains(self, keys: Iterable[PolicyKey], *directions: Direction) -> frozenset[str]:
        policies = filter(None, map(self._rules.policies.get, keys))
        rules = (rule for policy in policies for way in directions for rule in policy.rules(way))
        ends = (rule.destination for rule in rules if rule.destination.by_name)
        return _NONE.union(*(self._sets.get(name, _NONE) for end in ends for name in end.sets))
