"""What the agent wants of the kernel, and the one safe order in which to bring it about."""

from collections.abc import Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass

from ripstop.host.addresses import Cidr
from ripstop.host.state import DesiredState
from ripstop.kernel.conntrack import Conntrack
from ripstop.kernel.firewall import open_firewall
from ripstop.kernel.lock import agent_lock
from ripstop.kernel.masquerade import keeping_connections
from ripstop.kernel.monitor import InterfaceMonitor, InterfaceUpdate
from ripstop.kernel.network import Network
from ripstop.kernel.owned import Failure, OwnedEntries, OwnedSysctls
from ripstop.kernel.revoked_connections import RevokedConnections
from ripstop.kernel.tunnel import OwnedTunnel
from ripstop.kernel.wireguard_device import OwnedWireguard


@dataclass(frozen=True, slots=True)
class Outcome:
    closed: dict[str, str]
    """The interfaces that the firewall had to close, and why."""
    failures: list[Failure]
    """What the kernel refused. It is tried again by the next `apply`."""


class Reconciler:
    """Managers edit `rules`, `routes`, `neighbours`, `sysctls` and the devices; `apply` writes."""

    def __init__(self, backend: str, rules: DesiredState) -> None:
        with ExitStack() as opened:
            opened.enter_context(agent_lock())
            self.network = opened.enter_context(Network())
            self.firewall = opened.enter_context(closing(open_firewall(backend, rules)))
            self._monitor = opened.enter_context(closing(InterfaceMonitor(self.network)))
            self.conntrack = opened.enter_context(closing(Conntrack()))
            self._opened = opened.pop_all()
        self.rules = rules
        self.routes = OwnedEntries(self.network.routes)
        self.route_rules = OwnedEntries(self.network.route_rules)
        self.neighbours = OwnedEntries(self.network.neighbours)
        self.tunnel = OwnedTunnel(self.network)
        self.wireguard = OwnedWireguard(self.network)
        self.sysctls = OwnedSysctls(self.network.sysctls)
        self.revoked = RevokedConnections(self.conntrack, self.routes)
        """The next `apply` deletes them."""
        self._rerouted: set[Cidr] = set()
        self._repairs: list[str] = []
        self._stale = True

    def fileno(self) -> int:
        """Readable when the kernel has announced a change."""
        return self._monitor.fileno()

    def poll(self) -> list[InterfaceUpdate]:
        changes = self._monitor.poll()
        self._stale |= changes.incomplete
        self.routes.notice(changes.routes, changes.reset)
        self.neighbours.notice(changes.neighbours, changes.reset)
        self.sysctls.notice(changes.reset)
        return changes.interfaces

    def catch_up(self) -> None:
        """Read what the kernel has, if that is not known: at first, and after lost events."""
        if self._stale:
            self.routes.reload()
            self.revoked.forget_unused()
            self.route_rules.reload()
            self.neighbours.reload()
            self.sysctls.reload()
            self._stale = False

    def reroute(self, destinations: Iterable[Cidr]) -> None:
        """Have the connections to these outlive the next `apply`, and a change of interface."""
        self._rerouted.update(destinations)

    def apply(self) -> Outcome:
        """Raises OSError if the firewall or conntrack fails; then no route has been added."""
        with ExitStack() as pause:
            # The pause begins as late as it can, so the retries of a failing firewall have none.
            if withdraws_routes := self.routes.has_surplus:
                self._keep_connections(pause)
            # Routes come out before their rules and go in after them. Connections are deleted in
            # between, when an address's old holder can make no more and its new one has made none.
            failures = self._withdraw()
            closed = self.firewall.commit()
            self.revoked.delete()
            if not withdraws_routes:
                self._keep_connections(pause)
            failures += self._install()
        self._rerouted.clear()
        return Outcome(closed, failures)

    def _keep_connections(self, pause: ExitStack) -> None:
        if nets := self._rerouted:
            pause.enter_context(keeping_connections(self.conntrack, self.network.addresses, nets))

    def _withdraw(self) -> list[Failure]:
        self.revoked.forget_routed()
        failures = self.routes.withdraw() + self.neighbours.withdraw() + self.tunnel.withdraw()
        return failures + self.route_rules.withdraw() + self.wireguard.withdraw()

    def _install(self) -> list[Failure]:
        failures = self.sysctls.install(self._repairs)
        failures += self.tunnel.install(self._repairs) + self.wireguard.install(self._repairs)
        failures += self.neighbours.install(self._repairs)
        failures += self.routes.install(self._repairs)
        failures += self.route_rules.install(self._repairs)
        self.wireguard.reroute_sockets(self.routes.written, self.route_rules.written)
        return failures

    def check(self) -> None:
        """Look for the tampering that the kernel does not announce."""
        self.sysctls.check()
        if self.route_rules.installed:
            self.route_rules.reload()
        self.tunnel.check()
        self.wireguard.check()
        self._repairs += self.firewall.repair()

    def take_repairs(self) -> list[str]:
        repairs, self._repairs = self._repairs, []
        return repairs

    def close(self) -> None:
        """Everything stays in force."""
        self._opened.close()
