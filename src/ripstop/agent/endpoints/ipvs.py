"""Switches endpoint marks on while kube-proxy runs in IPVS mode.

IPVS takes a service's packets in through INPUT and sends them out through OUTPUT, where their
interface is forgotten. The firewall then remembers it in a mark, and needs the host's real
addresses and the virtual services to tell those packets from the ones that are meant for the host.
"""

from ripstop.agent.manager import Manager, PeriodicCheck
from ripstop.host.addresses import pack, unpack
from ripstop.host.state import DesiredState, VirtualService
from ripstop.kernel.firewall.backends import NFTABLES
from ripstop.kernel.ipvs import virtual_services
from ripstop.kernel.monitor import InterfaceUpdate

SERVICE_INTERFACE = "kube-ipvs0"


class IpvsManager(Manager):
    def __init__(self, rules: DesiredState, backend: str) -> None:
        self._rules = rules
        self._backend = backend
        self._addresses: dict[str, frozenset[str]] = {}
        self._dirty = False
        self._failure = ""

    @property
    def problem(self) -> str:
        if self._failure and SERVICE_INTERFACE in self._addresses:
            return f"cannot list IPVS's services, so some calls are dropped: {self._failure}"
        local = self._rules.ipvs_local_services
        if not local or self._backend == NFTABLES:
            return ""
        address, _, port = min(local)
        others = f" and {len(local) - 1} more" if len(local) > 1 else ""
        return (
            f"calls to the IPVS service at {unpack(address)} port {port}{others} are dropped: "
            f"{self._backend} cannot judge a call to a backend on this host's own network; "
            'set backend = "nftables", or run kube-proxy in another mode'
        )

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
            self._follow_services()
        else:
            self._rules.set_ipvs(None)
        self._dirty = False

    def _follow_services(self) -> None:
        found = (found for name, found in self._addresses.items() if name != SERVICE_INTERFACE)
        own = frozenset[str]().union(*found)
        if (services := self._services()) is None:
            self._rules.set_ipvs(own)
            return
        packed = set(map(pack, own))
        local = frozenset(service for service, backends in services.items() if backends & packed)
        self._rules.set_ipvs(own, services, local)

    def _services(self) -> dict[VirtualService, set[bytes]] | None:
        """None if the kernel has no IPVS."""
        self._failure = ""
        try:
            return virtual_services()
        except FileNotFoundError:
            return None
        except OSError as error:
            self._failure = str(error)
            return {}
