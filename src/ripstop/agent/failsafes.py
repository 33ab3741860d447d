"""The ports that stay open whatever host policy says."""

from dataclasses import replace

from ripstop.agent.manager import Manager, PeriodicCheck
from ripstop.agent.settings import DataplaneSettings
from ripstop.agent.ssh import SshPorts
from ripstop.host.settings import FELIX_FAILSAFES, Failsafe
from ripstop.host.state import DesiredState
from ripstop.kernel.controller_ports import ControllerPorts

_DNS = (Failsafe("out", "udp", 53), Failsafe("out", "tcp", 53))
_DHCP = (Failsafe("in", "udp", 68), Failsafe("out", "udp", 67))
_DHCP_V6 = (Failsafe("in", "udp", 546), Failsafe("out", "udp", 547))
PRESETS = {"minimal": _DNS + _DHCP + _DHCP_V6, "calico": FELIX_FAILSAFES, "none": ()}


class FailsafeManager(Manager):
    """Adds the ports of a controller on this host and, except to `none`, the SSH server's."""

    def __init__(self, rules: DesiredState, settings: DataplaneSettings) -> None:
        self._rules = rules
        self._ssh = None if settings.failsafe_preset == "none" else SshPorts()
        self._controller_ports = ControllerPorts()
        self._fixed = (
            *PRESETS[settings.failsafe_preset],
            *(Failsafe("in", f.protocol, f.port, f.net) for f in settings.failsafe_inbound),
            *(Failsafe("out", f.protocol, f.port, f.net) for f in settings.failsafe_outbound),
        )
        self._due = True

    def on_update(self, update: object) -> None:
        self._due |= isinstance(update, PeriodicCheck)

    def complete_deferred_work(self) -> None:
        if not self._due:
            return
        ssh_ports = sorted(self._ssh.current()) if self._ssh else []
        ssh = (Failsafe("in", "tcp", port) for port in ssh_ports)
        link = (
            Failsafe(way, "tcp", port) for way, port in sorted(self._controller_ports.current())
        )
        failsafes = tuple(dict.fromkeys((*ssh, *link, *self._fixed)))
        if failsafes != self._rules.settings.failsafes:
            self._rules.set_settings(replace(self._rules.settings, failsafes=failsafes))
        self._due = False
