"""Turns the cluster's phase of encryption, and the hosts' keys, into the device, routes and rules.

The routes encrypt, and the rules drop what is not encrypted, so either is enough to keep clear text
from leaving. Where WireGuard cannot be had, the host stays as it was until encryption is required,
and is then closed to the other hosts.
"""

import math
import time
from collections.abc import Iterable
from dataclasses import replace
from ipaddress import ip_interface

from ripstop.agent.control_plane import ControlPlanePorts, is_node
from ripstop.agent.encryption.connections import InUse, in_use, nat_addresses
from ripstop.agent.encryption.keys import Keys, public_key
from ripstop.agent.encryption.plan import (
    BLOCKS_TABLE,
    HOSTS_TABLE,
    Plan,
    Surroundings,
    make_plan,
    route_rules,
    routes,
)
from ripstop.agent.endpoints.ipvs import SERVICE_INTERFACE
from ripstop.agent.manager import Manager, PeriodicCheck
from ripstop.agent.overlay.manager import Overlay, OverlayManager
from ripstop.agent.overlay.uplink import Interface
from ripstop.host.addresses import Cidr
from ripstop.host.encryption import WIREGUARD_DEVICE, ClearPort, Member, MemberUpdate, Phase
from ripstop.host.packets import is_interface
from ripstop.host.settings import DataplaneSettings
from ripstop.kernel import reverse_path
from ripstop.kernel.controller_ports import ControllerPorts
from ripstop.kernel.monitor import InterfaceUpdate
from ripstop.kernel.owned import exchange
from ripstop.kernel.reconciler import Outcome, Reconciler
from ripstop.kernel.route_rules import RouteRule
from ripstop.kernel.routes import Route
from ripstop.kernel.wireguard_device import Device
from ripstop.messages.encryption import CLEAR
from ripstop.messages.feed_pb2 import EncryptionReport

_WATCH_SECONDS, _LOOK_SECONDS = 30.0, 0.05
"""After a change of key, for how long and how often to look for the others' new keys."""
_SCAN_SECONDS = 10.0
_BRIEF_SCAN_SECONDS, _REST_PER_SCAN = 0.1, 20
"""Changes wait for a scan, so a rest follows a longer one, unless the phase or a NAT changes."""
_MAX_NAMED = 8


class EncryptionManager(Manager):
    def __init__(
        self, kernel: Reconciler, overlay: OverlayManager, settings: DataplaneSettings, keys: Keys
    ) -> None:
        self._kernel = kernel
        self._overlay = overlay
        self._settings = settings
        self._keys = keys
        self._controller_ports = ControllerPorts()
        self._control_plane = ControlPlanePorts()
        self._phase = Phase()
        self._members: dict[str, Member] = {}
        self._planned_for: tuple[Overlay, Surroundings] | None = None
        self._plan: Plan | None = None
        self._routes: set[Route] = set()
        self._route_rules: set[RouteRule] = set()
        self._loosened: dict[str, int] = {}
        self._to_restore: set[str] = set()
        self._index = 0
        self._watch_until = self._next_scan = self._rest_until = 0.0
        self._nat: dict[Cidr, str] = {}
        self._in_use = InUse()
        self._was_required = False
        self._is_due = False
        self._cannot_start = ""
        self._failure = ""

    @property
    def problem(self) -> str:
        """A host that only holds up the turning on enforces all that it did, and has none."""
        if self._cannot_start and self._phase.is_required:
            effect = "" if self._index else ", so it is closed to the other hosts"
            return f"this host cannot encrypt{effect}: {self._cannot_start}"
        return self._failure

    @property
    def seconds_to_next_look(self) -> float:
        is_watching = self._kernel.wireguard.awaits_new_keys
        return _LOOK_SECONDS if is_watching and time.monotonic() < self._watch_until else math.inf

    def report(self) -> EncryptionReport | None:
        if not self._phase.step:
            return None
        report = EncryptionReport(step=self._phase.step, is_required=self._phase.is_required)
        if self._plan and self._planned_for:
            report.sends = self._phase.sends
            report.problem = self._cannot_start or self._failure
            report.clear_ports.extend(sorted(self._planned_for[1].served))
            report.unlisted_addrs.extend(self._plan.unlisted)
            report.unlisted_in_use.extend(sorted(self._in_use.unlisted))
            report.routed_in_use.extend(sorted(self._in_use.routed)[:_MAX_NAMED])
            report.nat_in_use.extend(sorted(self._in_use.behind_nat)[:_MAX_NAMED])
            report.pooled_in_use.extend(sorted(self._in_use.pooled)[:_MAX_NAMED])
            report.unreached.extend(self._kernel.wireguard.unreached)
            for generation, key in sorted(self._keys.held(self._phase.generations).items()):
                report.keys.add(generation=generation, key=public_key(key))
        return report

    def on_update(self, update: object) -> None:
        match update:
            case Phase():
                self._phase, self._plan, self._is_due = update, None, True
                self._watch_until = time.monotonic() + _WATCH_SECONDS
                self._rest_until = 0.0
            case MemberUpdate(name, member):
                self._members.pop(name, None)
                if member:
                    self._members[name] = member
                self._plan = None
            case _ if not self._phase.generations:
                return
            case InterfaceUpdate(name) if not name.startswith(self._settings.interface_prefixes):
                self._is_due = True
                # An address that went, if only for a moment, took the routes from it along.
                sources = self._plan.sources.values() if self._plan and name != "lo" else ()
                if not update.addresses.isdisjoint(sources):
                    self._kernel.routes.notice((), [self._index])
            case PeriodicCheck():
                self._is_due = True

    def complete_deferred_work(self) -> None:
        overlay = self._overlay.overlay
        if not self._phase.generations or not overlay:
            if self._is_due:
                self._turn_off()
            return
        if self.seconds_to_next_look < math.inf:
            self._kernel.wireguard.check()
        is_planned = self._plan and self._planned_for and self._planned_for[0] is overlay
        if is_planned and not self._is_due:
            return
        here = self._surroundings(overlay)
        if not (self._plan and is_planned and self._planned_for == (overlay, here)):
            self._plan = make_plan(self._settings.node, self._phase, self._members, overlay, here)
            self._planned_for, is_planned = (overlay, here), False
            self._next_scan = 0.0
        before = self._index
        self._index = self._start_device(self._plan, overlay)
        if not is_planned or self._index != before:
            self._route(self._plan if self._index else None)
        self._loosen(self._plan.interfaces if self._index else set())
        rules = replace(self._plan.rules, strict=frozenset(self._loosened))
        self._kernel.rules.set_encryption(rules if self._index or rules.is_required else None)
        self._is_due = False

    def on_applied(self, outcome: Outcome) -> None:
        ours = (each for each in outcome.failures if each.index in (0, self._index))
        self._failure = next((str(each) for each in ours if not each.link_is_going), "")
        while self._to_restore:
            reverse_path.restore(self._kernel.network.sysctls, self._to_restore.pop())
        self._scan_connections()

    def _scan_connections(self) -> None:
        """After the device is read, so that no report has a peer's handshake without its NAT."""
        plan, sends = self._plan, self._phase.sends != CLEAR
        if not plan or self._phase.is_required:
            self._in_use = InUse()
            return
        nat = nat_addresses(plan, self._kernel.wireguard.heard_at, sends=sends)
        if nat != self._nat or time.monotonic() >= max(self._next_scan, self._rest_until):
            began = time.thread_time()
            found = self._kernel.conntrack.open_connections(()) if nat or not sends else ()
            self._nat, self._in_use = nat, in_use(plan, nat, found, sends=sends)
            excess = time.thread_time() - began - _BRIEF_SCAN_SECONDS
            self._next_scan = time.monotonic() + _SCAN_SECONDS
            self._rest_until = time.monotonic() + _REST_PER_SCAN * excess

    def _turn_off(self) -> None:
        self._forget_sysctls()
        self._plan, self._index, self._cannot_start = None, 0, ""
        self._kernel.wireguard.set_desired(None)
        self._kernel.rules.set_encryption(None)
        self._route(None)
        self._loosen(set())
        self._is_due = False
        self._keys.keep(())

    def _start_device(self, plan: Plan, overlay: Overlay) -> int:
        """Its index, or 0 if there can be none."""
        kernel, generations = self._kernel, self._phase.generations
        own = self._phase.sends or generations[0]
        self._forget_sysctls()
        self._cannot_start = ""
        try:
            link = kernel.wireguard.create(overlay.plan.wireguard_mtu)
        except OSError as error:
            self._cannot_start = error.strerror or str(error)
            kernel.wireguard.set_desired(None)
            return 0
        try:
            self._keys.keep(
                generations, self._members.get(self._settings.node, Member()).withdrawn_keys
            )
        except OSError as error:
            self._cannot_start = f"cannot keep its keys: {error}"
        # On a full disk, the key that the host has goes on working.
        if not (key := self._keys.held(generations).get(own)):
            self._cannot_start = self._cannot_start or "its key is missing"
            kernel.wireguard.set_desired(None)
            return 0
        address = str(overlay.uplinks[4].address.ip) if 4 in overlay.uplinks else ""
        device = Device(key, plan.peers, address, own == generations[-1])
        kernel.wireguard.set_desired(device)
        # For a while, a host may send by the tunnel and be answered outside it.
        kernel.sysctls.set_desired(link.index, {reverse_path.path(WIREGUARD_DEVICE): "2"})
        return link.index

    def _forget_sysctls(self) -> None:
        if self._index:
            self._kernel.sysctls.forget(self._index)

    def _route(self, plan: Plan | None) -> None:
        kernel, sends = self._kernel, self._phase.sends != CLEAR
        wanted = set(routes(plan, self._index, sends=sends) if plan else ())
        before, after = _into_tunnel(kernel.routes.installed), _into_tunnel(wanted)
        # What it passes on for another host moves too, when that one leaves the tunnel.
        if bool(before) != bool(after) or (self._was_required and not self._phase.is_required):
            kernel.reroute(Cidr.parse(each.destination) for each in before + after)
        self._was_required = self._phase.is_required
        self._routes = exchange(kernel.routes, self._routes, wanted)
        rules = set(route_rules(plan.rules) if plan else ())
        self._route_rules = exchange(kernel.route_rules, self._route_rules, rules)

    def _loosen(self, interfaces: set[str]) -> None:
        network, before = self._kernel.network, self._loosened
        self._loosened = {}
        for index in before.values():
            self._kernel.sysctls.forget(index)
        for name in interfaces - {"lo"}:
            value = reverse_path.loosened(network.sysctls, name)
            if value and (link := network.links.find(name)):
                self._kernel.sysctls.set_desired(link.index, {reverse_path.path(name): value})
                self._loosened[name] = link.index
        self._to_restore |= before.keys() - self._loosened.keys()

    def _surroundings(self, overlay: Overlay) -> Surroundings:
        known, settings = self._kernel.rules.interfaces, self._settings
        inner = {SERVICE_INTERFACE, *known.container_bridges}
        addresses: dict[Interface, str] = {}
        inner_nets = set()
        for found in self._kernel.network.addresses.all():
            address = ip_interface(f"{found.ip}/{found.prefix_length}")
            name = known.addresses.get(address.ip.packed, "")
            if name in inner or address.is_loopback:
                inner_nets.add(Cidr.parse(str(address)))
            elif is_interface(name):
                addresses[address] = name
        served = {port for way, port in self._controller_ports.current() if way == "in"}
        # No key can be passed on until the store answers, nor a node's agent start.
        served.update(self._control_plane.served())
        called = {ClearPort(each.port, each.net) for each in settings.controller_links}
        called.update(map(ClearPort, self._phase.store_ports))
        pools = [Cidr.parse(pool.cidr) for pool in overlay.cluster.pools.values()]
        spans = [(pool.first, pool.last) for pool in pools]
        unpooled = (
            address
            for workload in self._kernel.rules.workloads.values()
            for address in workload.addresses
            if not any(len(a) == len(address) and a <= address <= b for a, b in spans)
        )
        return Surroundings(
            addresses,
            frozenset(inner_nets),
            frozenset(unpooled),
            frozenset(served),
            frozenset(called),
            # What kube-proxy forwards to another host gets this one's address.
            routes_for_others=not is_node(),
        )


def _into_tunnel(found: Iterable[Route]) -> list[Route]:
    return [each for each in found if each.table in (BLOCKS_TABLE, HOSTS_TABLE) and not each.throw]
