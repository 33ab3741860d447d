"""Host endpoints: which one governs each of the host's own interfaces, and how each is doing."""

from collections.abc import Mapping

from ripstop.agent.callbacks import Callbacks
from ripstop.agent.endpoints.status import UP, Status, StatusReporter, down, error
from ripstop.host.addresses import pack
from ripstop.host.host_endpoints import ANY_INTERFACE, HostEndpoint
from ripstop.host.state import DesiredState
from ripstop.kernel.monitor import InterfaceUpdate
from ripstop.kernel.reconciler import Outcome


def find_candidates(
    endpoints: Mapping[str, HostEndpoint], interfaces: Mapping[str, InterfaceUpdate]
) -> dict[str, list[str]]:
    """The interfaces that each endpoint asks for.

    One that is asked for by name need not exist: it is then guarded from its first packet.
    """
    holders: dict[bytes, list[str]] = {}
    for interface in interfaces.values():
        for address in interface.addresses:
            holders.setdefault(pack(address), []).append(interface.name)
    return {
        host.id: [host.interface]
        if host.interface
        else sorted({name for address in host.addresses for name in holders.get(address, ())})
        for host in endpoints.values()
    }


class HostEndpoints:
    """A host has few of these and few interfaces of its own, so any change resolves them all."""

    def __init__(self, rules: DesiredState, callbacks: Callbacks) -> None:
        self._rules = rules
        self._callbacks = callbacks
        self._endpoints: dict[str, HostEndpoint] = {}
        self._interfaces: dict[str, InterfaceUpdate] = {}
        self._announced: dict[str, HostEndpoint] = {}
        self._candidates: dict[str, list[str]] = {}
        self._in_force: dict[str, HostEndpoint] = {}
        self._reported: set[str] = set()
        self._dirty = False

    def set_endpoint(self, endpoint_id: str, host: HostEndpoint | None) -> None:
        if host:
            self._endpoints[endpoint_id] = host
        else:
            self._endpoints.pop(endpoint_id, None)
        self._dirty = True

    def set_interface(self, update: InterfaceUpdate) -> None:
        if update.link:
            self._interfaces[update.name] = update
        else:
            self._interfaces.pop(update.name, None)
        self._dirty = True

    def resolve(self) -> None:
        if not self._dirty:
            return
        self._announce_endpoints()
        self._candidates = find_candidates(self._endpoints, self._interfaces)
        winners: dict[str, HostEndpoint] = {}
        # The lowest name wins, as in Felix; naming the interface gives no advantage.
        for endpoint_id in sorted(self._candidates):
            for name in self._candidates[endpoint_id]:
                winners.setdefault(name, self._endpoints[endpoint_id])
        for name in winners.keys() | self._in_force.keys():
            self._put_in_force(name, self._in_force.get(name), winners.get(name))
        self._in_force = winners
        self._dirty = False

    def _announce_endpoints(self) -> None:
        for endpoint_id in self._endpoints.keys() | self._announced.keys():
            host = self._endpoints.get(endpoint_id)
            if host != self._announced.get(endpoint_id):
                self._callbacks.host_endpoint.emit(endpoint_id, host)
        self._announced = dict(self._endpoints)

    def _put_in_force(self, name: str, old: HostEndpoint | None, new: HostEndpoint | None) -> None:
        if new is None:
            self._rules.remove_host_endpoint(name)
        elif new != old:
            self._rules.set_host_endpoint(name, new.policies)
        if (old and old.id) != (new and new.id):
            self._callbacks.interface.emit(name, new.id if new else None)

    def report(self, outcome: Outcome, reporter: StatusReporter) -> None:
        for endpoint_id in self._reported - self._endpoints.keys():
            reporter.post(endpoint_id, None)
        for host in self._endpoints.values():
            reporter.post(host.id, self._status(host, outcome))
        self._reported = set(self._endpoints)

    def _status(self, host: HostEndpoint, outcome: Outcome) -> Status:
        if host.problem:
            return error(host.problem)
        asked = self._candidates[host.id]
        if not asked:
            return error("no interface has any of its expected addresses")
        governed = [name for name in asked if self._in_force[name] is host]
        if not governed:
            return error(f"the interface {asked[0]} is governed by {self._in_force[asked[0]].id}")
        for name in governed:
            if name in outcome.closed:
                return error(outcome.closed[name])
        for name in governed:
            interface = self._interfaces.get(name)
            if interface is None and name != ANY_INTERFACE:
                return error(f"there is no interface {name}")
            if interface and interface.link and not interface.link.up:
                return down(f"the interface {name} is down")
        return UP
