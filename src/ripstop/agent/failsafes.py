"""Keeps the failsafes up to date with where SSH and the controller listen."""

from dataclasses import replace

from ripstop.agent.manager import Manager, PeriodicCheck
from ripstop.agent.ssh import SshPorts
from ripstop.host.failsafes import PRESETS, on_ports
from ripstop.host.state import DesiredState
from ripstop.kernel.controller_ports import ControllerPorts


class FailsafeManager(Manager):
    """Adds the preset, the ports of a controller on this host and, except to `none`, SSH's."""

    def __init__(self, rules: DesiredState) -> None:
        settings = rules.settings
        preset = PRESETS[settings.failsafe_preset]
        self._rules = rules
        self._ssh = None if settings.failsafe_preset == "none" else SshPorts()
        self._controller_ports = ControllerPorts()
        self._inbound = preset.inbound + settings.failsafe_inbound
        self._outbound = preset.outbound + settings.failsafe_outbound
        self._due = True

    def on_update(self, update: object) -> None:
        self._due |= isinstance(update, PeriodicCheck)

    def complete_deferred_work(self) -> None:
        if not self._due:
            return
        ports = {"in": sorted(self._ssh.current()) if self._ssh else [], "out": []}
        for direction, port in sorted(self._controller_ports.current()):
            ports[direction].append(port)
        inbound = tuple(dict.fromkeys(on_ports("tcp", *ports["in"]) + self._inbound))
        outbound = tuple(dict.fromkeys(on_ports("tcp", *ports["out"]) + self._outbound))
        self._rules.set_settings(
            replace(self._rules.settings, failsafe_inbound=inbound, failsafe_outbound=outbound)
        )
        self._due = False
