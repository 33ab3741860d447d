"""Looks for what would keep the agent from working on this host. Changes nothing on it."""

from ripstop.host.settings import DataplaneSettings
from ripstop.kernel.diagnosis.finding import Finding, Level
from ripstop.kernel.diagnosis.firewalls import check_other_firewalls
from ripstop.kernel.diagnosis.system import check_features, check_privileges, check_sysctls

__all__ = ["Finding", "Level", "diagnose"]


def diagnose(backend: str, settings: DataplaneSettings) -> list[Finding]:
    privileges = check_privileges()
    if privileges.level is Level.PROBLEM:
        return [privileges]
    return [
        privileges,
        *check_features(backend, settings),
        *check_sysctls(),
        *check_other_firewalls(settings),
    ]
