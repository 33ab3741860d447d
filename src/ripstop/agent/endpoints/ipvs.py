"""Switches endpoint marks on while kube-proxy runs in IPVS mode.

IPVS takes a service's packets in through INPUT and sends them out through OUTPUT, where their
interface is forgotten. The firewall then remembers it in a mark, and needs the host's real
addresses and the virtual services to tell those packets from the ones that are meant for the host.
"""

import logging

from ripstop.agent.manager import Manager, PeriodicCheck
from ripstop.host.state import DesiredState
from ripstop.kernel.ipvs import virtual_services
from ripstop.kernel.monitor import InterfaceUpdate

log = logging.getLogger(__name__)

SERVICE_INTERFACE = "kube-ipvs0"


class IpvsManager(Manager):
    def __init__(self, rules: DesiredState) -> None:
        self._rules = rules
        self._addresses: dict[str, frozenset[str]] = {}
        self._dirty = self._is_unreadable = False

    def on_update(self, update: object) -> None:
        self._dirty |= isinstance(update, PeriodicCheck) and SERVICE_INTERFACE in self._addresses
        prefixes = self._rules.settings.interface_prefixes
        if isinstance(update, InterfaceUpdate) and not update.name.startswith(prefixes):
            if update.link:
                self._addresses[update.name] = update.addresses
            else:
                self._addresses.pop(update.name, None)
            self._dirty = True

    def complete_deferred_work(self) -> None:
        if not self._dirty:
            return
        if SERVICE_INTERFACE in self._addresses:
            own = (found for name, found in self._addresses.items() if name != SERVICE_INTERFACE)
            self._rules.set_ipvs(sorted(frozenset[str]().union(*own)), self._services())
        else:
            self._rules.set_ipvs(None)
        self._dirty = False

    def _services(self) -> frozenset[tuple[bytes, int, int]]:
        try:
            services = virtual_services()
        except OSError as error:
            if not self._is_unreadable:
                log.warning("IPVS's services cannot be listed, so count as the host's: %s", error)
            self._is_unreadable = True
            return frozenset()
        self._is_unreadable = False
        return services
