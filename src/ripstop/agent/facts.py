"""Gathers what the controller cannot know about this host: its sockets, logins and settings."""

import asyncio
import socket
from collections.abc import Callable, Collection
from ipaddress import ip_address, ip_network

from ripstop.agent.failsafes import FailsafeManager, failsafe_facts
from ripstop.agent.hits import HitReader
from ripstop.agent.listeners import Listeners, Owner
from ripstop.agent.ssh import SshLogins
from ripstop.host.addresses import FAMILIES
from ripstop.host.settings import OVERLAY_DEVICE, DataplaneSettings
from ripstop.host.state import DesiredState
from ripstop.kernel.forwarding import Forwarding
from ripstop.kernel.listeners import Socket
from ripstop.kernel.network import Network
from ripstop.messages import feed_pb2 as pb
from ripstop.rules.dns import LISTENER, LISTENER_PORT

MAX_LISTENERS = 5000
MAX_LOGINS = 1000
LOOK_SECONDS = 1.0


class FactFinder:
    """`enforced` gives the facts that the dataplane knows, or None before it has rules."""

    def __init__(
        self,
        settings: DataplaneSettings,
        enforced: Callable[[], pb.HostFacts | None],
        backend: Callable[[], str],
    ) -> None:
        self._settings = settings
        self._enforced = enforced
        self._listeners = Listeners()
        self._logins = SshLogins()
        self._hits = HitReader(backend)
        self._seen: pb.HostFacts | None = None
        self._forwards: list[int] = []

    def current(self) -> pb.HostFacts | None:
        if (enforced := self._enforced()) is None:
            return None
        facts = pb.HostFacts(problem="its agent has only just started" * (self._seen is None))
        facts.audits = self._settings.audit
        facts.drops_workloads = self._settings.workload_to_host == "drop"
        facts.MergeFrom(enforced)
        facts.hits.clear()  # It only names them, and a count that was not read is not 0.
        facts.MergeFrom(self._seen or pb.HostFacts())
        facts.routes[:] = [family for family in enforced.routes if family in self._forwards]
        return facts

    async def run(self, on_change: Callable[[], object]) -> None:
        told = None
        while True:
            if enforced := self._enforced():
                self._seen = await asyncio.to_thread(self._look, enforced)
            if (facts := self.current()) != told:
                told = facts
                on_change()
            await asyncio.sleep(LOOK_SECONDS if enforced else LOOK_SECONDS / 10)

    def _look(self, enforced: pb.HostFacts) -> pb.HostFacts:
        try:
            with Network() as network:
                addresses = _own_addresses(network, self._settings)
                bridged = _networks_on(network, enforced.container_bridges)
                self._forwards = [each for each in FAMILIES if Forwarding(network).is_on(each)]
            logins = _login_messages(self._logins, list(enforced.ssh_ports))
            listeners = self._listeners.current()
        except OSError as error:
            return pb.HostFacts(problem=f"its agent cannot list the sockets: {error}")
        is_cut = len(listeners) > MAX_LISTENERS
        return pb.HostFacts(
            interfaces=addresses,
            container_networks=bridged,
            logins=logins,
            hits=self._hits.current(set(enforced.hits)),
            listeners=[_listener(self._settings, *each) for each in listeners[:MAX_LISTENERS]],
            problem=f"only {MAX_LISTENERS} of its {len(listeners)} sockets are listed" * is_cut,
        )


def _listener(settings: DataplaneSettings, found: Socket, owner: Owner) -> pb.Listener:
    address, port = owner.forwards_to or ("", 0)
    is_resolver = found.port == LISTENER_PORT and str(found.address) in LISTENER.values()
    is_vxlan = (found.protocol, found.port) == (socket.IPPROTO_UDP, settings.vxlan_port)
    is_overlay = is_vxlan and not owner.pid and _has_overlay()
    return pb.Listener(
        protocol=found.protocol,
        address=str(found.address),
        port=found.port,
        is_dual_stack=found.is_dual_stack,
        process=owner.process,
        pid=owner.pid,
        container=owner.container,
        forwards_to_address=str(address),
        forwards_to_port=port,
        serves="workloads" if is_resolver else "hosts" if is_overlay else "",
    )


def present_facts(settings: DataplaneSettings) -> pb.HostFacts:
    """As `present_logins`, with the listeners. Raises OSError."""
    facts = present_logins(settings)
    facts.listeners.extend(_listener(settings, *each) for each in Listeners().current())
    return facts


def present_logins(settings: DataplaneSettings) -> pb.HostFacts:
    """With SSH's failsafe, and for a host whose agent may not run yet. Raises OSError."""
    rules = DesiredState(settings)
    FailsafeManager(rules).complete_deferred_work()
    facts = failsafe_facts(rules)
    facts.audits = settings.audit
    facts.logins.extend(_login_messages(SshLogins(), list(facts.ssh_ports)))
    with Network() as network:
        facts.interfaces.update(_own_addresses(network, settings))
    return facts


def _has_overlay() -> bool:
    return any(name == OVERLAY_DEVICE for _, name in socket.if_nameindex())


def _own_addresses(network: Network, settings: DataplaneSettings) -> dict[str, str]:
    """Each with its interface. A link-local one counts where it is the only one of its family."""
    found = network.addresses.all()
    skipped = (*settings.interface_prefixes, OVERLAY_DEVICE)
    names = {index: name for index, name in socket.if_nameindex() if not name.startswith(skipped)}
    own = [(ip_address(each.ip), names[each.index]) for each in found if each.index in names]
    routable = {(address.version, name) for address, name in own if not address.is_link_local}
    # Not on the veths of another runtime's containers, which have nothing else.
    used = {name for _, name in routable}
    return {
        str(address): name
        for address, name in own
        if not address.is_loopback and name in used
        if not address.is_link_local or (address.version, name) not in routable
    }


def _networks_on(network: Network, interfaces: Collection[str]) -> list[str]:
    if not interfaces:
        return []
    indexes = {index for index, name in socket.if_nameindex() if name in interfaces}
    found = (each for each in network.addresses.all() if each.index in indexes)
    networks = (ip_network((each.ip, each.prefix_length), strict=False) for each in found)
    return sorted({str(each) for each in networks if not each.is_link_local})


def _login_messages(logins: SshLogins, ports: list[int]) -> list[pb.Login]:
    """One for each source address and port of this host, so that the report seldom changes."""
    found = sorted(logins.current(ports), reverse=True, key=lambda each: each.connection.inode)
    distinct = {
        (str(each.peer), str(each.address), each.port): (user, each.peer_port)
        for each, user in found
        if not each.peer.is_loopback
    }
    return [
        pb.Login(user=user, source=source, source_port=source_port, address=address, port=port)
        for (source, address, port), (user, source_port) in sorted(distinct.items())[:MAX_LOGINS]
    ]
