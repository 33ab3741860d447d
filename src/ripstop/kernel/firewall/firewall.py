"""A host's firewall: compiles the desired state, and keeps the kernel equal to it."""

import errno
import logging
import time
from collections.abc import Callable
from dataclasses import replace

from ripstop.host.addresses import FAMILIES, Family
from ripstop.host.marks import Marks
from ripstop.host.policies import PolicyKey
from ripstop.host.settings import DataplaneSettings
from ripstop.host.state import DesiredState, Dirty
from ripstop.kernel.conntrack import Conntrack
from ripstop.kernel.firewall import banks
from ripstop.kernel.firewall.backends import (
    NFTABLES,
    is_enforced_elsewhere,
    open_both_families,
    remove_firewall,
)
from ripstop.kernel.firewall.banks import Banks
from ripstop.kernel.firewall.expiring import ExpiringSets
from ripstop.kernel.firewall.grace import GracePeriod
from ripstop.kernel.firewall.refusals import find_refused
from ripstop.kernel.firewall.stamps import Stamps
from ripstop.kernel.firewall.tables import FirewallError
from ripstop.kernel.netns import NetNamespace
from ripstop.rules.compiler.closed import closed_rules
from ripstop.rules.compiler.compiler import Compiler

_RETRY_REFUSED_SECONDS = 60.0
"""The kernel may have lacked only memory, or a module."""

_log = logging.getLogger(__name__)


class Firewall:
    """Blocking, and for one thread at a time. It stays in the namespace where it was opened.

    After a FirewallError the kernel enforces the old policy or the new one; call again later.
    """

    def __init__(self, backend: str, desired: DesiredState) -> None:
        self.backend = backend
        self._desired = desired
        self._tables = open_both_families(backend)
        self._conntrack = Conntrack()
        self._grace = GracePeriod()
        self._banks: dict[Family, Banks] = {}
        self._compilers: dict[Family, Compiler] = {}
        self._compiled_for: DataplaneSettings | None = None
        self._is_guarding = False
        self._may_have_leftovers = False
        self._retry_refused_at = 0.0
        self._home = NetNamespace()

    @property
    def writes(self) -> int:
        return sum(tables.writes for tables in self._tables.values())

    @property
    def unsettled(self) -> bool:
        return self._may_have_leftovers or any(b.unsettled for b in self._banks.values())

    @property
    def events_fd(self) -> int | None:
        """A descriptor that becomes readable when `needs_repair` is worth asking, if any."""
        return self._tables[4].events_fd

    def expiring(self, family: Family) -> ExpiringSets:
        """Their members are written at once, and wait for no commit."""
        return self._tables[family].expiring

    def needs_repair(self) -> bool:
        """Whether something else is known to have touched our rules since the last `repair`."""
        if any(family.drift for family in self._banks.values()):
            return True
        if self.events_fd is None:
            return False
        try:
            return any(self._tables[family].has_news() for family in FAMILIES)
        except OSError:
            return True

    def guard(self) -> None:
        """Until the first commit: keeps any rules of ours, or else closes workload interfaces."""
        self._is_guarding = True
        self.repair()

    def commit(self) -> dict[str, str]:
        """Every edit so far takes effect at one instant. Returns the interfaces that are closed
        because of a problem, each with the reason."""
        is_start = self._compile()
        try:
            self._attempt(self._enforce)
        except FirewallError as error:
            if not (self._stop_optimising(error) or self._set_refused_aside()):
                raise
            is_start |= self._compile()
            self._attempt(self._enforce)
        if is_start:
            self._take_drift()  # What an earlier process left is not drift.
        return dict(self._desired.problems)

    def _compile(self) -> bool:
        """Returns whether it began afresh."""
        dirty = self._desired.publish()
        if is_start := self._compiled_for != self._desired.settings:
            self._start_compiling()
        try:
            for family, compiler in self._compilers.items():
                self._banks[family].add_changes(compiler.compile(dirty))
                if dirty.host or dirty.interfaces or dirty.policies:
                    self._banks[family].closed_rules = closed_rules(self._desired, family)
        except BaseException:
            # A ruleset that is half edited must never reach the kernel.
            self._banks, self._compiled_for, self._may_have_leftovers = {}, None, False
            raise
        return is_start

    def _stop_optimising(self, error: FirewallError) -> bool:
        """Walking a tier gives the same verdicts as searching it, with fewer nested chains."""
        settings, cause = self._desired.settings, error.__cause__
        if not (settings.optimise and isinstance(cause, OSError) and cause.errno == errno.EMLINK):
            return False
        _log.warning("the searches of long tiers nest too deeply for the kernel, so they are off")
        self._desired.set_settings(replace(settings, optimise=False))
        return True

    def _set_refused_aside(self) -> bool:
        """So that they close their own endpoints, and hold up no other policy."""
        keys = list(self._desired.policies)
        refused: dict[PolicyKey, str] = {}
        for family, compiler in self._compilers.items():
            refused |= find_refused(self._tables[family], compiler, keys)
        for key, error in refused.items():
            self._desired.set_refused(key, error)
            self._retry_refused_at = time.monotonic() + _RETRY_REFUSED_SECONDS
        return bool(refused)

    def settle(self) -> None:
        """The part of a commit that can wait. The next commit does it if nobody else has."""
        self._attempt(self._settle)

    def repair(self) -> list[str]:
        """Puts back what something else disturbed, and says what that was."""
        self._attempt(self._repair)
        if time.monotonic() >= self._retry_refused_at:
            for key in list(self._desired.refused):
                self._desired.set_refused(key, "")
        return self._take_drift()

    def close(self) -> None:
        """The rules stay in force."""
        for tables in self._tables.values():
            tables.close()
        self._conntrack.close()
        self._home.close()

    def _take_drift(self) -> list[str]:
        drift = []
        for family in self._banks.values():
            drift += family.drift
            family.drift = []
        return drift

    def _new_compiler(self, desired: DesiredState, family: Family) -> Compiler:
        records = banks.search_records(self._tables[family])
        compiler = Compiler(desired, family, self.backend == NFTABLES, records)
        marks = Marks(desired.settings.mark_mask)
        stamps = Stamps(compiler.ruleset, marks, self._conntrack)
        self._banks[family] = Banks(
            self._tables[family], compiler.ruleset, marks, self._grace, stamps
        )
        self._banks[family].closed_rules = closed_rules(desired, family)
        return compiler

    def _start_compiling(self) -> None:
        self._is_guarding = False
        self._compiled_for = self._desired.settings
        self._may_have_leftovers = True
        self._banks = {}
        self._compilers = {f: self._new_compiler(self._desired, f) for f in FAMILIES}

    def _enforce(self) -> None:
        for step in (Banks.resync, Banks.prepare, Banks.switch, Banks.reopen):
            for family in self._banks.values():
                step(family)

    def _settle(self) -> None:
        self._enforce()
        for family in self._banks.values():
            family.settle()
        if self._may_have_leftovers:
            self._may_have_leftovers = False
            self._remove_leftovers()
        for family in self._banks.values():
            family.stamps.settle()

    def _remove_leftovers(self) -> None:
        """Rules of ours in another backend are out of date."""
        try:
            with self._home.visited():
                remove_firewall(keep=[(self.backend, family) for family in FAMILIES])
        except OSError as error:
            _log.warning("could not look for rules of ours in other backends: %s", error)

    def _repair(self) -> None:
        if self._is_guarding:
            for family in set(FAMILIES) - self._banks.keys():
                if self._needs_guard(family):
                    bare = DesiredState(self._desired.settings)
                    bare.set_interfaces(self._desired.interfaces)
                    self._new_compiler(bare, family).compile(Dirty())
        self._settle()
        for family_banks in self._banks.values():
            family_banks.check()
        self._settle()

    def _needs_guard(self, family: Family) -> bool:
        tables = self._tables[family]
        if not tables.may_be_disturbed() or banks.is_enforcing(tables):
            return False
        with self._home.visited():
            return not is_enforced_elsewhere(self.backend, family)

    def _attempt(self, step: Callable[[], None]) -> None:
        """A write mostly fails because the kernel is not as we left it: look, and try again."""
        for is_last in (False, True):
            try:
                return step()
            except BaseException as error:
                for family in self._banks.values():
                    family.invalidate()
                if not isinstance(error, OSError):
                    raise
                if is_last:
                    raise FirewallError(f"{self.backend}: {error}") from error
        return None
