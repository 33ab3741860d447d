"""Keeps the resolver and the rules for DNS in step with the host's workloads and policies."""

import logging
from contextlib import suppress
from typing import Any

from ripstop.agent.callbacks import Callbacks
from ripstop.agent.manager import Manager, PeriodicCheck
from ripstop.agent.names.answers import RecentAnswers
from ripstop.agent.names.clients import Clients
from ripstop.agent.names.learner import Learner
from ripstop.agent.names.process import ResolverProcess
from ripstop.agent.names.servers import Servers, find_servers
from ripstop.host.addresses import FAMILIES, family_of, pack, unpack
from ripstop.host.settings import DataplaneSettings
from ripstop.host.updates import IpSetDelta, IpSetUpdate
from ripstop.kernel.reconciler import Outcome, Reconciler
from ripstop.messages.names import WORKLOAD_NAMES
from ripstop.rules.dns import COPY_GROUP, LOG_GROUP, WATCHED

log = logging.getLogger(__name__)

_CHECKS_PER_LEASE = 2.5
"""Answers come by way of the resolver only on a lease, so DNS goes on if the agent is killed."""


class NamesManager(Manager):
    """Also call `resolver.serve` whenever `resolver` is readable."""

    def __init__(
        self,
        kernel: Reconciler,
        callbacks: Callbacks,
        settings: DataplaneSettings,
        answers: RecentAnswers,
    ) -> None:
        self._kernel = kernel
        self._settings = settings
        self._clients = Clients(kernel.rules, callbacks)
        self._learner = Learner(kernel, settings.dns_grace, answers)
        self._names: set[str] = set()
        self._servers = Servers()
        self._answers = False
        self._watched: set[bytes] = set()
        self._logs_domains = self._is_stale = settings.flow_log == "all"
        self._log_problem = ""
        self._is_check_due = self._is_lease_due = self._has_applied = False
        self.resolver = ResolverProcess(self._on_start, self._on_request)
        self.problem = ""

    def on_update(self, update: object) -> None:
        self._learner.internal.on_update(update)
        match update:
            case PeriodicCheck():
                self._is_check_due = True
            case IpSetUpdate(name, members) if name == WORKLOAD_NAMES:
                self._names = set(members or ())
                self.resolver.send("names", True, [*(members or ())], [])
            case IpSetDelta(name, added, removed) if name == WORKLOAD_NAMES:
                self._names.difference_update(removed)
                self._names.update(added)
                self.resolver.send("names", False, [*added], [*removed])

    def complete_deferred_work(self) -> None:
        if self._clients.refresh():
            clients = self._clients.by_interface.values()
            self._answers = any(client.namespace for client in clients)
            lists = {client.domains for client in clients}
            self._learner.set_domains(self._clients.host_domains.union(*lists))
            self._is_stale = True
        if self._learner.internal.has_grown:
            self._learner.revoke_internal()
        if not (self._is_stale or self._is_check_due):
            return
        learns = bool(self._learner.domains.all)
        needs_servers = self._answers or learns or self._logs_domains
        servers = find_servers(self._settings) if needs_servers else Servers()
        if self._is_stale or servers != self._servers:
            self._servers = servers
            self._configure_resolver()
        self._open_sockets(learns)
        # The rules could not tell the answers of a server on this host from the resolver's copies.
        others = set(map(pack, servers.trusted)) - self._learner.internal.own
        self._kernel.rules.set_name_service(self._answers, others if learns else ())
        if self._logs_domains and others:
            self._receive_copies()
        self._kernel.rules.set_logged_name_servers(others if self._logs_domains else ())
        self._is_stale, self._is_lease_due = False, True

    def on_applied(self, outcome: Outcome) -> None:
        if not self._has_applied:  # Only now is it known what an earlier run has left open.
            self._learner.revoke_internal()
            self._has_applied = True
        try:
            if self._is_lease_due:
                self._watch(self._to_watch())
            if self._is_check_due and self._settings.cut_established:
                self._learner.keep_connections()
        except OSError as error:
            log.warning("left for the next check: %s", error)
        self._is_check_due = self._is_lease_due = False

    def _open_sockets(self, learns: bool) -> None:
        """Policy is enforced even if this fails."""
        self.problem = ""
        self.resolver.revive()
        try:
            if self._answers:
                self.resolver.listen()
            if learns:
                self.resolver.tap(LOG_GROUP)
        except OSError as error:
            self.problem = str(error)

    def _receive_copies(self) -> None:
        """A failure is not `problem`, which would stop domain rules from opening addresses."""
        problem = ""
        try:
            self.resolver.tap(COPY_GROUP)
            # No client waits for it, so the first flows would be written before it had started.
            self.resolver.start_early()
        except OSError as error:
            if (problem := str(error)) != self._log_problem:
                log.warning("the flow log lacks domains: %s", problem)
        self._log_problem = problem

    def _to_watch(self) -> set[bytes]:
        if self.problem or not self.resolver.is_ready:
            return set()
        everyone = bool(self._clients.host_domains)
        clients = (c for c in self._clients.by_interface.values() if everyone or c.domains)
        addresses = {address for client in clients for address in client.addresses}
        return addresses | self._learner.internal.own if everyone else addresses

    def _watch(self, addresses: set[bytes]) -> None:
        seconds = _CHECKS_PER_LEASE * self._settings.check_interval
        for family in FAMILIES if addresses or self._watched else ():
            sets = self._kernel.firewall.expiring(family)
            sets.release(WATCHED, lambda address: address not in addresses)
            sets.hold(WATCHED, [a for a in addresses if family_of(a) == family], seconds)
        self._watched = addresses

    def _configure_resolver(self) -> None:
        if not self.resolver.is_running:
            return
        strict = self._settings.dns_strict
        clients = [
            (
                [*map(unpack, client.addresses)],
                client.namespace,
                [*client.domains] if strict else None,
            )
            for client in self._clients.by_interface.values()
            if client.namespace
        ]
        domains = [*self._learner.domains.all]
        self.resolver.send("report all", self._logs_domains)
        self.resolver.send("configure", self._servers.upstream, domains, clients)

    def _on_start(self) -> None:
        self.resolver.send("names", True, [*self._names], [])
        self._configure_resolver()

    def _on_request(self, request: list[Any]) -> bool:
        *kind, names, addresses, ttl = request
        take = self._learner.record if kind == ["seen"] else self._learner.learn
        try:
            take([*map(str, names)], map(pack, addresses), max(int(ttl), 0))
        except OSError as error:
            log.warning("cannot open the addresses of %s: %s", names[0], error)
            return False
        return True

    def close(self) -> None:
        with suppress(OSError):
            self._watch(set())
        self.resolver.close()
