"""Keeps the failsafes up to date with where SSH and the controller listen, and tells them."""

from dataclasses import replace

from ripstop.agent.control_plane import ControlPlanePorts
from ripstop.agent.manager import Manager, PeriodicCheck
from ripstop.agent.ssh import SshPorts
from ripstop.host.addresses import FAMILIES
from ripstop.host.encryption import WIREGUARD_PORT
from ripstop.host.failsafes import CONTROL_PLANE, PRESETS, Failsafe, on_ports
from ripstop.host.packets import port_protocol
from ripstop.host.ssh import ssh_failsafes
from ripstop.host.state import DesiredState
from ripstop.kernel.controller_ports import ControllerPorts
from ripstop.messages import feed_pb2 as pb


class FailsafeManager(Manager):
    """Adds the preset, WireGuard's and a local controller's ports and, except to `none`, SSH's."""

    def __init__(self, rules: DesiredState) -> None:
        settings = rules.settings
        preset = PRESETS[settings.failsafe_preset]
        self._rules = rules
        self._preset = settings.failsafe_preset
        self._given_ssh_ports = settings.ssh_ports
        self._ssh = SshPorts()
        self._controller_ports = ControllerPorts()
        self._control_plane = ControlPlanePorts()
        self._inbound = preset.inbound + settings.failsafe_inbound
        self._outbound = preset.outbound + settings.failsafe_outbound
        self._wireguard: tuple[Failsafe, ...] = ()
        self._due = True

    def on_update(self, update: object) -> None:
        self._due |= isinstance(update, PeriodicCheck)

    def complete_deferred_work(self) -> None:
        wireguard = on_ports("udp", WIREGUARD_PORT) if self._rules.encryption else ()
        if not self._due and wireguard == self._wireguard:
            return
        self._wireguard = wireguard
        ssh = self._given_ssh_ports
        if not ssh and self._preset != "none":
            ssh = tuple(sorted(self._ssh.current()))
        ports: dict[str, list[int]] = {"in": [], "out": []}
        if self._preset == "calico":  # Calico's failsafes yield to nothing.
            ports["in"], ssh = list(ssh), ()
        elif self._preset == "minimal" and (served := self._control_plane.served()):
            ports = {"in": served, "out": list(CONTROL_PLANE)}
        for direction, port in sorted(self._controller_ports.current()):
            ports[direction].append(port)
        inbound = tuple(dict.fromkeys(on_ports("tcp", *ports["in"]) + self._inbound + wireguard))
        outbound = tuple(dict.fromkeys(on_ports("tcp", *ports["out"]) + self._outbound + wireguard))
        settings = replace(self._rules.settings, ssh_ports=ssh)
        self._rules.set_settings(
            replace(settings, failsafe_inbound=inbound, failsafe_outbound=outbound)
        )
        self._due = False


def failsafe_facts(rules: DesiredState) -> pb.HostFacts:
    """For the host's report, of rules that have just been applied."""
    settings = rules.settings
    kept = [
        {each.port: each for each in ssh_failsafes(rules, interface)}
        for interface in rules.policed_hosts()
        if interface != "lo"
    ]
    routes = (family for family in FAMILIES if family not in rules.interfaces.no_transit)
    facts = pb.HostFacts(ssh_ports=settings.ssh_ports, routes=routes)
    facts.container_bridges.extend(rules.interfaces.container_bridges)
    for port in settings.ssh_ports:
        facts.failsafes.add(
            is_inbound=True,
            protocol=port_protocol("tcp"),
            port=port,
            is_ssh=True,
            is_narrowed=any(port not in each or each[port].is_narrowed for each in kept),
            is_taken_over=bool(kept) and all(port not in each for each in kept),
        )
    ways = (True, settings.failsafe_inbound), (False, settings.failsafe_outbound)
    for is_inbound, failsafes in ways:
        for each in failsafes:
            protocol = port_protocol(each.protocol)
            facts.failsafes.add(
                is_inbound=is_inbound, protocol=protocol, port=each.port, net=each.net
            )
    return facts
