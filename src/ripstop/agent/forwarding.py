"""Turns forwarding on for the host's workloads, without making it a router for anybody else."""

from ripstop.agent.callbacks import Callbacks
from ripstop.agent.endpoints.ipvs import SERVICE_INTERFACE
from ripstop.agent.manager import Manager, PeriodicCheck
from ripstop.host.addresses import Family, pack
from ripstop.host.host_endpoints import can_match_interface
from ripstop.host.interfaces import HostInterfaces
from ripstop.host.packets import is_interface
from ripstop.host.settings import DataplaneSettings
from ripstop.host.workloads import Workload
from ripstop.kernel.bridges import find_bridges
from ripstop.kernel.forwarding import SYSCTLS, Forwarding
from ripstop.kernel.monitor import InterfaceUpdate
from ripstop.kernel.reconciler import Reconciler


class ForwardingManager(Manager):
    """Never turns forwarding off again: by then Docker or libvirt may rely on it."""

    def __init__(
        self, kernel: Reconciler, callbacks: Callbacks, settings: DataplaneSettings
    ) -> None:
        self._kernel = kernel
        self._prefixes = settings.interface_prefixes
        self._routes_all = settings.transit or settings.failsafe_preset == "calico"
        self._forwarding = Forwarding(kernel.network)
        self._needed: set[Family] = set()
        self._due = True
        callbacks.workload.subscribe(self._on_workload)
        # For the rules that guard the host until the picture is complete.
        self._interfaces = {
            link.name: InterfaceUpdate(link.name, link)
            for link in kernel.network.links.all()
            if not link.name.startswith(self._prefixes)
        }
        self._describe_interfaces()

    def _on_workload(self, _: Workload | None, workload: Workload | None) -> None:
        if workload and not workload.families <= self._needed:
            self._needed |= workload.families
            self._due = True

    def on_update(self, update: object) -> None:
        if isinstance(update, InterfaceUpdate) and not update.name.startswith(self._prefixes):
            self._interfaces.pop(update.name, None)
            if update.link:
                self._interfaces[update.name] = update
            self._due = True
        self._due |= isinstance(update, PeriodicCheck)

    def complete_deferred_work(self) -> None:
        if not self._due:
            return
        for family in self._needed:
            if not self._forwarding.is_on(family):
                self._forwarding.take(family, self._interfaces)
        self._describe_interfaces()
        # The reconciler writes these only once the rules are in force.
        self._kernel.sysctls.set_desired(0, {SYSCTLS[family]: "1" for family in self._needed})
        self._due = False

    def _describe_interfaces(self) -> None:
        own = [each for name, each in sorted(self._interfaces.items()) if name != SERVICE_INTERFACE]
        bridges = find_bridges([each.link for each in own if each.link])
        no_transit = frozenset(() if self._routes_all else self._forwarding.ours())
        # Else each of Docker's containers would bring a change, with its veth's address.
        addresses = {
            pack(ip): each.name for each in own for ip in each.addresses if ip[:5] != "fe80:"
        }
        names = (each.name for each in own if no_transit and is_interface(each.name))
        vrfs = (each.name for each in own if each.link and each.link.kind == "vrf")
        self._kernel.rules.set_interfaces(
            HostInterfaces(
                addresses,
                {name: kind for name, kind in bridges.items() if is_interface(name)},
                no_transit,
                frozenset(filter(self._forwarding.forwarded_before, names)),
                frozenset(filter(can_match_interface, vrfs)),
            )
        )
