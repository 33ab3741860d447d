"""Opens the addresses that allowed names resolve to, and closes them again."""

import time
from collections.abc import Iterable, Sequence

from ripstop.agent.names.answers import RecentAnswers
from ripstop.agent.names.domains import Domains
from ripstop.agent.names.internal_networks import InternalNetworks
from ripstop.host.addresses import FAMILIES, family_of
from ripstop.kernel.reconciler import Reconciler
from ripstop.plumbing.clock import now_ms
from ripstop.rules.dns import WATCHED, kept_set, learned_set

MAX_TTL = 7 * 86_400
KEPT_SECONDS = 3600.0
"""How long an open connection may outlive its address, if the agent does not renew that."""
_RENEWALS = 6
"""In that time."""


class Learner:
    def __init__(self, kernel: Reconciler, grace: float, answers: RecentAnswers) -> None:
        self._answers = answers
        self._kernel = kernel
        self._grace = grace
        self._sets: dict[str, str] = {}
        self._next_renewal = 0.0
        self.domains = Domains()
        self.internal = InternalNetworks()

    def set_domains(self, domains: Iterable[str]) -> None:
        self.domains = Domains(domains)
        self._sets = {each: self._sets.get(each) or learned_set(each) for each in self.domains.all}

    def record(self, names: Sequence[str], addresses: Iterable[bytes], ttl: int) -> None:
        """For the flow log. It opens nothing."""
        external = [address for address in addresses if address not in self.internal]
        self._answers.add(names, external, now_ms() + round(self._lifetime(ttl) * 1000))

    def _lifetime(self, ttl: int) -> float:
        return min(ttl, MAX_TTL) + self._grace

    def learn(self, names: Sequence[str], addresses: Iterable[bytes], ttl: int) -> None:
        external = [address for address in addresses if address not in self.internal]
        seconds = self._lifetime(ttl)
        self.record(names, external, ttl)
        for domain in {domain for name in names for domain in self.domains.matching(name)}:
            for family in FAMILIES:
                if ours := [address for address in external if family_of(address) == family]:
                    sets = self._kernel.firewall.expiring(family)
                    sets.hold(self._sets[domain], ours, seconds)
                    sets.hold(kept_set(domain), ours, seconds + KEPT_SECONDS)

    def revoke_internal(self) -> None:
        """An address may become a workload's or a host's after it was learned."""
        for sets in map(self._kernel.firewall.expiring, FAMILIES):
            for name in sets.names - {WATCHED}:
                sets.release(name, self.internal.__contains__)
        self.internal.has_grown = False

    def keep_connections(self) -> None:
        """Any change has them judged again, so their addresses are kept while they are open."""
        if time.monotonic() < self._next_renewal:
            return
        tables = (self._kernel.firewall.expiring(family) for family in FAMILIES)
        names = [kept_set(domain) for domain in self._sets]
        ending = [(t, name, t.ending(name, KEPT_SECONDS)) for t in tables for name in names]
        if addresses := {address for _, _, some in ending for address in some}:
            in_use = self._kernel.conntrack.destinations_in_use(addresses)
            for table, name, some in ending:
                table.hold(name, in_use.intersection(some), KEPT_SECONDS)
        self._next_renewal = time.monotonic() + KEPT_SECONDS / _RENEWALS
