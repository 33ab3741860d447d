"""One turn of the agent's loop, with no clock and no thread of its own."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace

from ripstop.agent.bans import BanManager
from ripstop.agent.callbacks import Callbacks
from ripstop.agent.connections import ConnectionManager
from ripstop.agent.encryption.keys import Keys
from ripstop.agent.encryption.manager import EncryptionManager
from ripstop.agent.endpoints.ipvs import IpvsManager
from ripstop.agent.endpoints.manager import EndpointManager
from ripstop.agent.endpoints.status import EndpointID, Status, StatusReporter
from ripstop.agent.failsafes import FailsafeManager
from ripstop.agent.forwarding import ForwardingManager
from ripstop.agent.manager import Manager, PeriodicCheck
from ripstop.agent.names.answers import RecentAnswers
from ripstop.agent.names.manager import NamesManager
from ripstop.agent.overlay.manager import HostNetwork, OverlayManager
from ripstop.agent.policies import PolicyManager
from ripstop.agent.published import PublishedPortManager
from ripstop.host.settings import DataplaneSettings
from ripstop.host.state import DesiredState
from ripstop.host.updates import InSync
from ripstop.kernel.reconciler import Reconciler

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Health:
    in_sync: bool = False
    """A complete picture has been enforced."""
    backend: str = ""
    problem: str = ""
    """What keeps failing for the whole host. One endpoint's trouble is in its status instead."""
    repairs: int = 0
    last_repair: str = ""

    @property
    def healthy(self) -> bool:
        return not self.problem


@dataclass(frozen=True, slots=True)
class Turn:
    enforced: bool
    """Everything received so far is in the kernel, except as the statuses say."""
    unfinished: bool
    """Something failed, so another turn is due even if nothing happens."""
    statuses: dict[EndpointID, Status | None]
    health: Health
    host_network: HostNetwork


class Engine:
    """Belongs to the network namespace that it is made in."""

    def __init__(
        self,
        settings: DataplaneSettings,
        answers: RecentAnswers | None = None,
        keys: Keys | None = None,
    ) -> None:
        self.kernel = kernel = Reconciler(settings.backend, DesiredState(settings))
        self.callbacks = callbacks = Callbacks()
        self._reporter = StatusReporter()
        self.bans = BanManager(kernel.rules)
        self._overlay = OverlayManager(kernel, settings)
        self.encryption = EncryptionManager(kernel, self._overlay, settings, keys or Keys())
        self._names = NamesManager(kernel, callbacks, settings, answers or RecentAnswers())
        self.resolver = self._names.resolver
        self._ipvs = IpvsManager(kernel.rules, kernel.firewall.backend)
        # Deferred work is done in this order: a manager comes after those that it listens to.
        self._managers: list[Manager] = [
            PolicyManager(kernel.rules, callbacks),
            self.bans,
            EndpointManager(kernel, callbacks, self._reporter),
            self._ipvs,
            ForwardingManager(kernel, callbacks, settings),
            PublishedPortManager(kernel, callbacks),
            ConnectionManager(kernel),
            self._overlay,
            self.encryption,
            FailsafeManager(kernel.rules),
            self._names,
        ]
        self._health = Health(backend=kernel.firewall.backend)
        self._guarded = False
        self._picture_complete = False
        self._check_failed = False

    def turn(self, updates: Iterable[object] = (), *, check: bool = False) -> Turn:
        """Take in the decoded messages and the kernel's news, and apply all of it as one change."""
        for update in updates:
            self._picture_complete |= isinstance(update, InSync)
            self._dispatch(update)
        self.bans.end_due()
        problems: list[str] = []
        if self._guarded and (check or self._check_failed):
            self._check(problems)
        enforced = unfinished = False
        try:
            if not self._guarded:
                self.kernel.firewall.guard()
                self._guarded = True
            for update in self.kernel.poll():
                self._dispatch(update)
            if self._picture_complete:
                unfinished = self._apply(problems)
                if self._overlay.awaits_device and not problems:
                    # It was just made. Until its routes are in, the host is not ready.
                    for update in self.kernel.poll():
                        self._dispatch(update)
                    unfinished = self._apply(problems)
                enforced = True
        except OSError as error:
            problems.insert(0, f"cannot program the kernel: {error}")
        # Only the operator can cure IPVS's, so it is no reason for another turn.
        self._update_health(enforced, problems[0] if problems else self._ipvs.problem)
        statuses = self._reporter.take_changes()
        return Turn(
            enforced,
            unfinished or bool(problems),
            statuses,
            self._health,
            self._overlay.host_network,
        )

    def _dispatch(self, update: object) -> None:
        for manager in self._managers:
            manager.on_update(update)

    def _check(self, problems: list[str]) -> None:
        self._dispatch(PeriodicCheck())
        try:
            self.kernel.check()
        except OSError as error:
            problems.append(f"cannot check or repair the firewall: {error}")
        self._check_failed = bool(problems)

    def _apply(self, problems: list[str]) -> bool:
        """Returns whether anything is left to try again."""
        self.kernel.catch_up()
        for manager in self._managers:
            manager.complete_deferred_work()
        outcome = self.kernel.apply()
        for manager in self._managers:
            manager.on_applied(outcome)
        problems += (str(failure) for failure in outcome.failures if not failure.index)
        problems += filter(None, (self._names.problem, self.encryption.problem))
        return bool(outcome.failures)

    def _update_health(self, enforced: bool, problem: str) -> None:
        health = self._health
        if problem != health.problem:
            log.log(logging.ERROR if problem else logging.INFO, "%s", problem or "healthy again")
        for repair in self.kernel.take_repairs():
            log.warning("repaired: %s", repair)
            health = replace(health, repairs=health.repairs + 1, last_repair=repair)
        self._health = replace(health, in_sync=health.in_sync or enforced, problem=problem)

    def rest(self) -> None:
        """Use an idle moment for the work that would otherwise delay the next change."""
        if self.kernel.firewall.unsettled:
            try:
                self.kernel.firewall.settle()
            except OSError as error:
                log.warning("left for the next change: %s", error)

    def close(self) -> None:
        self._names.close()
        self.kernel.close()
